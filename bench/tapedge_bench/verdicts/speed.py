"""Times what follows a model's scores for each verdict, and `evaluate` on a table of many files."""

import csv
import os
import time
import timeit
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from tapedge.inspection.judging.judge import load_judge
from tapedge.taps.detector import taps_in_file
from tapedge.taps.table import read_table
from tapedge.tasks.evaluate import evaluate
from tapedge_bench.timing import peak_resident_mb


def main(
    model: Annotated[Path, typer.Argument(help="A model of taps, with a card.")],
    data: Annotated[Path, typer.Argument(help="A label table of its taps, one a file.")],
    rows: Annotated[int, typer.Option(min=1, help="Rows to evaluate; the table is repeated.")] = 100_000,
) -> None:
    judge, listed = load_judge(model), [(row.file.resolve(), row.label) for row in read_table(data)]
    taps = (tap for file, _ in listed for tap in taps_in_file(file, judge.framing))
    for verdict, tap in {judge.judge(tap).verdict: tap for tap in taps}.items():
        seconds = min(timeit.repeat(partial(judge.conclude, tap, judge.scores(tap)), number=200)) / 200
        print(f"From the scores to {verdict}: {seconds * 1e6:.0f} us")

    with TemporaryDirectory() as folder:
        with (table := Path(folder, "labels.csv")).open("w", newline="", encoding="utf-8") as text:
            csv.writer(text).writerows([("file", "label"), *islice(cycle(listed), rows)])
        start, cores = time.perf_counter(), os.cpu_count() or 1
        count = evaluate(model, table, "auto", [], cores).count
        seconds, peak_mb = time.perf_counter() - start, peak_resident_mb(os.getpid())
    print(f"Evaluate: {count:,} taps in {seconds:.1f} s on {cores} cores; main process {peak_mb:.0f} MB")


if __name__ == "__main__":
    typer.run(main)

"""How often green is right on specimens left out, through the commands. Prints a Markdown table."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge.cli.main import main as tapedge
from tapedge.taps.table import Row, read_table
from tapedge.taps.tapset import classes_of, sound_classes
from tapedge_calibration.folds import FOLDS, Folds, split

TRIALS = "defaults,unnamed,one-flaw,reference"
REFERENCE_SPECIMENS, ROWS_A_SPECIMEN = 4, 5
_WITHIN_FILES = ("start_s", "end_s", "row", "rate_hz")
BETWEEN = "between sound and defect"


@dataclass
class Result:
    """Verdicts summed over folds or draws. stopped: sound taps that a check kept from green."""

    sound: Counter[str] = field(default_factory=Counter)
    defects: Counter[str] = field(default_factory=Counter)
    stopped: int = 0

    def cells(self) -> list[str]:
        sound, defects = self.sound, self.defects
        green = [each["pass"] + each["match"] for each in (sound, defects)]
        shares = [
            *(count / sound.total() for count in (green[0], sound["defect"], self.stopped)),
            *(count / defects.total() for count in (green[1], defects["defect"])),
        ]
        names = [name for name in ("pass", "match") if sound[name] + defects[name]]
        return [*(f"{share:.1%}" for share in shares), ", ".join(names) or "none"]


class Rows:
    """A label table as the splitter sees it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.labels, self.specimens = np.array([x.label for x in rows]), np.array([x.specimen for x in rows])
        self.sources = self.spots = np.array([str(x.file) for x in rows])
        self.named_spots, self.positions = np.array([x.spot for x in rows]), np.full((len(rows), 2), np.nan)
        self.is_sound = np.isin(self.labels, sound_classes(classes_of(self.labels.tolist())))

    def write(self, path: Path, chosen: Array, named: bool = True) -> Path:
        with path.open("w", newline="", encoding="utf-8") as text:
            table = csv.writer(text)
            table.writerow(("file", "label", "specimen", "spot", "x_mm", "y_mm", "simulated", *_WITHIN_FILES))
            for row in (replace(self.rows[at], file=self.rows[at].file.resolve()) for at in chosen):
                place = (row.specimen * named, row.spot, *(row.position or ("", "")))
                within = row.start_s, row.end_s, row.index, row.rate_hz
                table.writerow((row.file, row.label, *place, "yes" * row.simulated, *within))
        return path


def run(*arguments: object) -> str:
    """What that command prints."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        try:
            tapedge([str(each) for each in arguments])
        except SystemExit as stop:
            if stop.code and not out.getvalue():
                raise RuntimeError(f"tapedge {arguments[0]} failed: {errors.getvalue()}") from None
    return out.getvalue()


def evaluate(result: Result, model: object, data: Rows, test: Array, folder: Path) -> None:
    for sound, counts in ((True, result.sound), (False, result.defects)):
        if len(rows := test[data.is_sound[test] == sound]):
            found: Any = json.loads(run("evaluate", model, data.write(folder / "test.csv", rows), "--json"))
            for verdicts in found["verdicts"].values():
                counts.update(verdicts)
            result.stopped += sound * sum(
                n for why, n in found["undecided_reasons"].items() if why != BETWEEN
            )


def trained(
    data: Rows, folds: Folds, options: Sequence[str], rates: Sequence[float], named: bool
) -> list[Result]:
    """At the default miss rate, then at each of `rates`."""
    results = [Result() for _ in range(1 + len(rates))]
    for train, test in folds:
        with TemporaryDirectory() as name:
            folder, model = Path(name), Path(name, "model.tflite")
            run("train", data.write(folder / "train.csv", train, named), "--out", model, *options)
            evaluate(results[0], model, data, test, folder)
            for rate, result in zip(rates, results[1:], strict=True):
                run("calibrate", model, "--miss-rate", rate, "--out", moved := folder / f"{rate}.tflite")
                evaluate(result, moved, data, test, folder)
    return results


def with_one_flaw(data: Rows, folds: Folds, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Each fold, trained on its sound rows and one flaw: a long recording, or a specimen's single taps."""
    for train, test in folds:
        defects = train[~data.is_sound[train]]
        one = rng.choice(defects)
        alike = (data.labels[defects] == data.labels[one]) & (data.specimens[defects] == data.specimens[one])
        flaw = defects[alike & (data.named_spots[defects] == data.named_spots[one])]
        yield (
            np.r_[train[data.is_sound[train]], flaw],
            test[data.is_sound[test] | (data.labels[test] == data.labels[one])],
        )


def references(data: Rows, draws: int, rng: np.random.Generator) -> Result:
    result = Result()
    for _ in range(draws):
        specimens = rng.choice(np.unique(data.specimens[data.is_sound]), REFERENCE_SPECIMENS, replace=False)
        good = [np.flatnonzero(data.is_sound & (data.specimens == each)) for each in specimens]
        train = np.concatenate([rng.permutation(rows)[:ROWS_A_SPECIMEN] for rows in good])
        with TemporaryDirectory() as name:
            os.environ["XDG_DATA_HOME"] = name  # So that the user's own references are left alone.
            run("reference", "trial", "--input", data.write(Path(name, "good.csv"), train))
            evaluate(result, "trial", data, np.flatnonzero(~np.isin(data.specimens, specimens)), Path(name))
    return result


def trials(
    data: Rows, wanted: Sequence[str], options: Sequence[str], folds: int, draws: int, seed: int
) -> Iterator[tuple[str, Result]]:
    parts, rng = split(data, folds, seed).folds, np.random.default_rng(seed)
    if "defaults" in wanted:
        yield from zip(("defaults", "miss rate 0.1"), trained(data, parts, options, [0.1], True), strict=True)
    if "unnamed" in wanted and (data.specimens != "").any():
        yield "no specimen column", trained(data, parts, options, [], False)[0]
    if "one-flaw" in wanted and (data.specimens != "").any():
        yield "one flaw", trained(data, list(with_one_flaw(data, parts, rng)), options, [], True)[0]
    if "reference" in wanted and len(set(data.specimens[data.is_sound].tolist())) > REFERENCE_SPECIMENS:
        yield "reference of 4 specimens", references(data, draws, rng)


def main(
    tables: Annotated[list[Path], typer.Argument(help="Label tables or class folders of recordings.")],
    only: Annotated[str, typer.Option(help="The trials to run.")] = TRIALS,
    train_with: Annotated[str, typer.Option(help="More options for train, such as '--arch densenet'.")] = "",
    folds: Annotated[int, typer.Option(min=2)] = FOLDS,
    draws: Annotated[int, typer.Option(min=1, help="References to make.")] = 20,
    seed: int = 0,
) -> None:
    print("| Data | Trial | Sound: green | red | stopped by a check | Defects: green | red | Green is |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for table in tables:
        data = Rows([row for row in read_table(table) if row.label])
        name = table.resolve().parent.name if table.is_file() else table.resolve().name
        for trial, result in trials(data, only.split(","), train_with.split(), folds, draws, seed):
            print(f"| {' | '.join([name, trial, *result.cells()])} |", flush=True)


if __name__ == "__main__":
    typer.run(main)

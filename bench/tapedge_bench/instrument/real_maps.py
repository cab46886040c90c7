"""How true real maps are: `python -m tapedge_bench.instrument.real_maps slabs/labels.csv`.

Each specimen in turn is scanned with `run`, by a model that `train` fitted to the others with its defaults.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.inspection.log.database import Log
from tapedge.report.survey import DEFECT, MATCH, PASS, Chart, Survey
from tapedge.taps.csv_text import csv_text
from tapedge.taps.table import Row, read_table
from tapedge.taps.tapset import sound_classes


def _table(path: Path, rows: Sequence[Row]) -> Path:
    cells = [(str(row.file.resolve()), row.label, row.specimen, *(row.position or ())) for row in rows]
    path.write_text(csv_text([("file", "label", "specimen", "x_mm", "y_mm"), *cells]))
    return path


def _tapedge(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "tapedge", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def scan(rows: Sequence[Row], specimen: str, folder: Path) -> Chart:
    """A log that is in `folder` already is used again."""
    model, log_path = folder / f"{specimen}.tflite", folder / f"{specimen}.db"
    if not log_path.exists():
        known = _table(folder / "known.csv", [row for row in rows if row.specimen != specimen and row.label])
        _tapedge("train", known, "--out", model)
        new = _table(folder / "new.csv", [row for row in rows if row.specimen == specimen])
        _tapedge("run", "--model", model, "--input", new, "--log", log_path)
    with Log(log_path) as log:
        chart = Survey.read(log).chart()
    assert chart
    return chart


def describe(chart: Chart, rows: Sequence[Row]) -> str:
    """A point with no label lies on the flaw's edge, so half of its cell counts."""
    lattice, sound = chart.lattice, sound_classes(sorted({row.label for row in rows if row.label}))
    cells = lattice.cells(*np.array([row.position for row in rows]).T)
    share = np.zeros(chart.states.shape)
    share.flat[cells] = [0 if row.label in sound else 1 if row.label else 0.5 for row in rows]
    area_mm2 = (share * lattice.areas_mm2).sum()
    true = [each for each in chart.indications if any(share[row, column] for column, row in each.cells)]
    false = [each for each in chart.indications if each not in true]
    green = np.isin(chart.states, (PASS, MATCH))
    figures = (
        len(true),
        f"{sum(each.area_mm2 for each in true) / area_mm2 - 1:+.0%}",
        f"{sum(each.called_mm2 for each in true) / area_mm2 - 1:+.0%}",
        f"{len(false)} ({sum(each.weak for each in false)})",
        f"{(chart.states == DEFECT)[share == 1].mean():.0%}",
        f"{green[share == 1].mean():.0%}",
        f"{green[share == 0].mean():.0%}",
    )
    return " | ".join(map(str, figures))


def main(
    table: Annotated[Path, typer.Argument(help="Grid scans with one flaw a specimen.")],
    keep: Annotated[Path | None, typer.Option(help="A folder for the models and the logs.")] = None,
    only: Annotated[str | None, typer.Option(help="Scan just this specimen.")] = None,
) -> None:
    """Compare each specimen's indications with its labels."""
    rows = read_table(table)
    print(
        "Specimen | Indications on the flaw | Their area | By defect cells | Elsewhere (weak) | "
        "Flaw red | Flaw green | Sound green"
    )
    with tempfile.TemporaryDirectory() as temporary:
        (folder := keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for specimen in [only] if only else sorted({row.specimen for row in rows}):
            own = [row for row in rows if row.specimen == specimen]
            print(f"{specimen} | {describe(scan(rows, specimen, folder), own)}", flush=True)


if __name__ == "__main__":
    typer.run(main)

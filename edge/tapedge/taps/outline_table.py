"""Reading the outlines of known defects from a CSV file."""

from pathlib import Path

from tapedge.errors import DataError
from tapedge.taps.outlines import Outline
from tapedge.taps.problems import Problem, report_problems
from tapedge.taps.spreadsheet import Record, folded, read_records
from tapedge.taps.table import speller

MAX_OUTLINES = 2000
_COLUMNS = ("label", "x_mm", "y_mm", "width_mm", "height_mm")


def read_outlines(table: Path) -> list[Outline]:
    """A row has a label, a centre and a size; optionally `shape` (rectangle or circle) and `corner_mm`."""
    outlines: list[Outline] = []
    problems: list[str] = []
    spell = speller()
    for record in read_records(table, _COLUMNS, problems):
        if len(outlines) == MAX_OUTLINES:
            raise DataError(f"{table} has over {MAX_OUTLINES:,} outlines, the limit.")
        try:
            outlines.append(_outline(record, spell(record["label"])))
        except DataError as error:
            problems.append(Problem.of(f"{record.where}: {error}", record.where))
    report_problems(problems)
    if not outlines:
        raise DataError(f"{table} lists no outlines.")
    return outlines


def _outline(record: Record, label: str) -> Outline:
    x_mm, y_mm, width, height = (record.millimetres(name) for name in _COLUMNS[1:])
    corner = record.millimetres("corner_mm") if record["corner_mm"] else 0.0
    shape = folded(record["shape"])
    if not label:
        raise DataError("it has no label.")
    if folded(label) in ("total", "sum"):
        raise DataError("it is a row of totals, not an outline; delete it.")
    if shape not in ("", "rectangle", "circle"):
        raise DataError(f"shape must be rectangle or circle, not {record['shape']!r}.")
    if not (0.01 <= width <= 1e6 and 0.01 <= height <= 1e6 and 0 <= corner <= min(width, height) / 2):
        raise DataError(
            "width_mm and height_mm must be from 0.01 mm to 1 km, and corner_mm at most half of each."
        )
    if shape == "circle" and width != height:
        raise DataError("a circle's width_mm and height_mm are both its diameter.")
    return Outline(label, x_mm, y_mm, width, height, width / 2 if shape == "circle" else corner)

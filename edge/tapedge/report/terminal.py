"""A job's map and indications in the terminal."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tapedge.inspection.log.database import Log
from tapedge.report.content import Report
from tapedge.report.drawing import COLOURS, HEADINGS, MEANINGS, largest, number, shrink, table_row
from tapedge.report.indications import Indication
from tapedge.report.survey import STATES, Survey
from tapedge.terminal import printable

# Two characters are about square, and these read the same without colour.
_MARKS = {"untapped": "  ", "pass": ". ", "match": "~~", "skipped": "--", "unsure": "??", "defect": "##"}
_MOST_MAPS = 12
_MOST_ROWS = 50
_MOST_INDICATIONS = 20


def show_maps(log_path: Path, jobs: Sequence[int], console: Console) -> None:
    """Those of the first few jobs; a job with no positions has none."""
    with Log(log_path) as log:
        for job in jobs[:_MOST_MAPS]:
            _show_map(Report(log, Survey.read(log, job)), console)
    if rest := jobs[_MOST_MAPS:]:
        console.print(f"\nJobs {rest[0]} to {rest[-1]} are not shown; `tapedge report --job N` gives each.")


def _show_map(report: Report, console: Console) -> None:
    if (chart := report.chart) is None:
        return
    survey = report.survey
    lattice, shown = chart.lattice, largest(chart, _MOST_INDICATIONS)
    title = f"{number(lattice.width_mm)} x {number(lattice.height_mm)} mm, from the top left"
    subject = "SIMULATED panel" if survey.job.simulated else printable(survey.job.title)
    console.print(Text(f"\n{subject}, {title}", "bold"))

    step = math.ceil(max(lattice.rows / _MOST_ROWS, lattice.columns / max(console.width // 2, 1)))
    cells = [[_cell(STATES[state]) for state in row] for row in shrink(chart.states, step).tolist()]
    for each in shown:
        column, row = each.cells[0]
        if each.number < 100:
            cells[row // step][column // step] = _cell(
                "defect" if each.called_mm2 else "unsure", f"{each.number:<2}"
            )
    for line in cells:
        console.print(Text.assemble(*line), no_wrap=True)
    key = (
        Text.assemble(_cell(state), f" {MEANINGS[state]}: {n:,}") for state, n in chart.counts.items() if n
    )
    console.print(Columns(key, padding=(0, 3)))
    if shown:
        console.print(_table(shown, len(chart.indications)))
    console.print(Text("\n".join(map(printable, report.gist))))


def _cell(state: str, text: str = "") -> tuple[str, str]:
    return text or _MARKS[
        state
    ], f"{'#ffffff' if state in ('defect', 'skipped') else '#000000'} on {COLOURS[state]}"


def _table(shown: Sequence[Indication], total: int) -> Table:
    headings = (textwrap.fill(name, 6, break_long_words=False) for name in HEADINGS)
    caption = f"The {len(shown)} largest" if len(shown) < total else None
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    columns[1].justify = "left"
    table = Table(*columns, box=box.SIMPLE_HEAD, caption=caption, padding=(0, 1, 0, 0))
    for each in shown:
        table.add_row(*(Text(printable(text)) for text in table_row(each)))
    return table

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

from tapedge.inspection.display import printable
from tapedge.inspection.log.database import Log
from tapedge.report.drawing import COLOURS, HEADINGS, MEANINGS, largest, number, shrink, summary, table_row
from tapedge.report.indications import Indication
from tapedge.report.survey import STATES, Survey

# Two characters are about square, and these read the same without colour.
_MARKS = {"untapped": "  ", "pass": ". ", "match": "~~", "unsure": "??", "defect": "##"}
_MOST_ROWS = 50
_MOST_INDICATIONS = 20


def show_map(log_path: Path, job: int | None, console: Console) -> None:
    """Print nothing if the job has no positions."""
    with Log(log_path) as log:
        survey = Survey.read(log, job)
    if (chart := survey.chart()) is None:
        return
    lattice, shown = chart.lattice, largest(chart, _MOST_INDICATIONS)
    title = f"{number(lattice.width_mm)} x {number(lattice.height_mm)} mm, from the top left"
    subject = "SIMULATED panel" if survey.job.simulated else printable(survey.job.title)
    console.print(Text(f"\n{subject}, {title}", "bold"))

    step = math.ceil(max(lattice.rows / _MOST_ROWS, lattice.columns / max(console.width // 2, 1)))
    cells = [[_cell(STATES[state]) for state in row] for row in shrink(chart.states, step).tolist()]
    for each in shown:
        column, row = each.cells[0]
        if each.number < 100:
            cells[row // step][column // step] = _cell("defect", f"{each.number:<2}")
    for line in cells:
        console.print(Text.assemble(*line), no_wrap=True)
    key = (
        Text.assemble(_cell(state), f" {MEANINGS[state]}: {n:,}") for state, n in chart.counts.items() if n
    )
    console.print(Columns(key, padding=(0, 3)))
    if shown:
        console.print(_table(shown, len(chart.indications)))
    console.print(Text(summary(chart)))


def _cell(state: str, text: str = "") -> tuple[str, str]:
    return text or _MARKS[state], f"{'#ffffff' if state == 'defect' else '#000000'} on {COLOURS[state]}"


def _table(shown: Sequence[Indication], total: int) -> Table:
    headings = (textwrap.fill(name, 6, break_long_words=False) for name in HEADINGS)
    caption = f"The {len(shown)} largest" if len(shown) < total else None
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    columns[1].justify = "left"
    table = Table(*columns, box=box.SIMPLE_HEAD, caption=caption, padding=(0, 1, 0, 0))
    for each in shown:
        table.add_row(*(Text(printable(text)) for text in table_row(each)))
    return table

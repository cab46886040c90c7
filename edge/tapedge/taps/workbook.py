"""The sheets of an .xlsx workbook, as CSV text."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from tapedge.errors import DataError

MAX_CELLS = 20_000_000
HEADER_ROWS = 100


def sheets_of(path: Path, max_bytes: int) -> dict[str, str]:
    """The visible ones, by name. A formula gives its saved value, and is never run."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * max_bytes:
                raise DataError(f"{path} unpacks past the limit of {4 * max_bytes >> 20} MB; save it as CSV.")
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                return {sheet.title: _as_csv(path, sheet, archive) for sheet in shown or [book.worksheets[0]]}
    except DataError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl share no error family
        raise DataError(
            f"{path} is damaged, has a password or is no .xlsx workbook; save it as CSV."
        ) from error


def _as_csv(path: Path, sheet: Any, archive: zipfile.ZipFile) -> str:
    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    rows: list[list[object]] = []
    cells = 0
    for row in sheet.iter_rows(values_only=True):
        rows.append(list(row))
        if (cells := cells + len(row) + 1) > MAX_CELLS:
            raise DataError(f"{path} spans over {MAX_CELLS:,} cells, the limit; save it as CSV.")
    width = max(map(len, rows), default=0)
    # Cells merged down a column name a specimen or a label once for all their rows. Streaming omits them.
    for area in re.findall(rb'mergeCell ref="([A-Z\d:]+)"', archive.read(sheet._worksheet_path)):
        column, top, _, bottom = (bound or 1 for bound in range_boundaries(area.decode()))
        value = rows[top - 1][column - 1 : column] if top <= len(rows) else []
        for row in rows[top:bottom] if value else ():
            row[:column] = [*row, *[None] * column][: column - 1] + value
    # No cell can have strayed over a separator here, so a note in the margin is no fault.
    for row in rows[:HEADER_ROWS]:
        row += [None] * (width - len(row))
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()

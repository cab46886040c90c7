"""CSV files as spreadsheets save them: any separator, title rows, empty rows, decimal commas."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tapedge.errors import DataError
from tapedge.files import text_of

MAX_BYTES = 128 << 20
HEADER_WITHIN = 50_000  # characters


@dataclass(frozen=True)
class Record:
    """One row. `record["x_mm"]` is the cell under `X (mm)` and the like, or empty if there is none."""

    where: str
    cells: dict[str, str]
    separator: str

    def __getitem__(self, heading: str) -> str:
        return self.cells.get(heading, "")

    def millimetres(self, heading: str) -> float:
        """Raises a clause, for the caller to put `where` to."""
        text = folded(self[heading]).replace("\N{MINUS SIGN}", "-").removesuffix("mm").strip()
        if grouped := re.fullmatch(r"-?[1-9]\d{0,2}(?:([.,])\d{3}(?!\1)[.,]\d+| \d{3}(?:[.,]\d+)?)", text):
            text = text.replace(grouped[1] or " ", "")
        thousands = "." if self.separator == ";" else ","  # Semicolons go with decimal commas.
        if re.fullmatch(rf"-?[1-9]\d{{0,2}}[{thousands}]\d{{3}}", text):
            either = f"{text.replace(thousands, '')} or {text}0"
            raise DataError(f"{heading} {text!r} is ambiguous; write {either}.")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{heading} must be a plain number of millimetres, not {self[heading]!r}.")
        return value


def folded(name: str) -> str:
    """What names have in common that differ only in case, spacing or how an accent is stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def read_records(table: Path, required: Sequence[str], problems: list[str]) -> Iterator[Record]:
    """The rows below the first that has every required heading. Malformed ones are added to `problems`."""
    text = _text_of(table)
    separator, header_row, header = _find_header(table, text, required)
    key = header.index(required[0])
    for number, cells in _rows(table, text, separator):
        if number <= header_row or not any(cells) or folded("".join(cells[key : key + 1])) == required[0]:
            continue
        where = f"{table} row {number}"
        if any(cells[len(header) :]):
            problems.append(
                f"{where} has more cells than the header; quote any cell that holds {separator!r}."
            )
        elif any("\n" in cell for cell, name in zip(cells, header, strict=False) if name in required):
            problems.append(f"{where} runs on into the next rows; is a quote left open?")
        else:
            yield Record(where, dict(zip(header, cells, strict=False)), separator)


def _text_of(table: Path) -> str:
    if not table.is_file() or table.stat().st_size > MAX_BYTES:
        raise DataError(f"{table} is not a table: expected a CSV file of at most {MAX_BYTES >> 20} MB.")
    if (text := text_of(table)) is None:
        raise DataError(f"{table} is not a text table. Give a CSV (from Excel: CSV UTF-8) or a folder.")
    return text


def _rows(table: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Numbered as a spreadsheet does."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise DataError(f"{table} line {reader.line_num} is not valid CSV: {error}.") from error


def _find_header(table: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, and the header's row number and headings."""
    nearest, found = (0, 0), "it is empty"
    for separator in ",;\t|":
        for number, cells in _rows(table, text[:HEADER_WITHIN], separator):
            header = ["_".join(re.findall(r"[^\W_]+", folded(cell))) for cell in cells]
            if set(required) <= set(header):
                if twice := [name for name, count in Counter(header).items() if name and count > 1]:
                    raise DataError(f"{table} row {number} has two columns named {twice[0]}; keep one.")
                return separator, number, header
            lacking = [name for name in required if name not in header]
            if (likeness := (len(required) - len(lacking), sum(map(bool, cells)))) > nearest:
                shown = separator.join(cells)[:80]
                nearest, found = likeness, f"row {number}, {shown!r}, lacks {' and '.join(lacking)}"
    raise DataError(f"{table} needs a header row with {', '.join(required)}; {found}.")

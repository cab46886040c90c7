"""CSV and .xlsx tables as people save them: any separator, title rows, empty rows, decimal commas."""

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
from tapedge.taps.problems import Problem, say_left_out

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
        """Like the other numbers, it raises a clause, for the caller to put `where` to."""
        text = self._without(heading, "mm")
        if grouped := re.fullmatch(r"-?[1-9]\d{0,2}(?:([.,])\d{3}(?!\1)[.,]\d+| \d{3}(?:[.,]\d+)?)", text):
            text = text.replace(grouped[1] or " ", "")
        thousands = "." if self.separator == ";" else ","  # Semicolons go with decimal commas.
        if re.fullmatch(rf"-?[1-9]\d{{0,2}}[{thousands}]\d{{3}}", text):
            either = f"{text.replace(thousands, '')} or {text.translate(str.maketrans('.,', ',.'))}"
            raise DataError(f"{heading} {text!r} is ambiguous; write {either}.")
        return self._number(text, heading, "millimetres")

    def seconds(self, heading: str) -> float:
        """Times are written to the millisecond, so the mark in 12,125 is a decimal one."""
        return self._number(self._without(heading, "s"), heading, "seconds")

    def whole(self, heading: str) -> int:
        text = self._without(heading, "hz")
        if (
            re.fullmatch(r"\d([.,]\d+)?e\+?0?\d", text)
            and (value := float(text.replace(",", "."))).is_integer()
        ):
            return int(value)  # As `numpy.savetxt` writes all numbers, and a spreadsheet large ones.
        if not (number := re.fullmatch(r"(\d{1,3}(?:[ .,]\d{3}){1,2}|\d{1,12})(?:[.,]00?)?", text)):
            raise DataError(f"{heading} must be a whole number from 0, not {self[heading]!r}.")
        return int(re.sub(r"\D", "", number[1]))

    def _without(self, heading: str, unit: str) -> str:
        return folded(self[heading]).replace("\N{MINUS SIGN}", "-").removesuffix(unit).strip()

    def _number(self, text: str, heading: str, units: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{heading} must be a plain number of {units}, not {self[heading]!r}.")
        return value


def folded(name: str) -> str:
    """What names have in common that differ only in case, spacing or how an accent is stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def read_records(table: Path, required: Sequence[str], problems: list[str]) -> Iterator[Record]:
    """The rows below the first that has every required heading. Malformed ones are added to `problems`."""
    if not table.is_file() or table.stat().st_size > MAX_BYTES:
        raise DataError(
            f"{table} is not a table: expected a CSV or .xlsx file of at most {MAX_BYTES >> 20} MB."
        )
    if table.suffix.lower() != ".xlsx":
        text = _text_of(table)
        yield from _records(str(table), text, _find_header(table, text, required), required, problems)
        return
    from tapedge.taps.workbook import sheets_of

    sheets, headers, errors = sheets_of(table, MAX_BYTES), {}, {}
    for name, text in sheets.items():
        try:
            headers[name] = _find_header(table, text, required)
        except DataError as error:
            errors[name] = error
    if not headers:
        raise errors[max(sheets, key=lambda name: len(sheets[name]))]
    say_left_out(f"the sheet {name!r} of {error}" for name, error in errors.items() if sheets[name].strip())
    for name, header in headers.items():
        title = f"{table} sheet {name!r}" if len(headers) > 1 else str(table)
        yield from _records(title, sheets[name], header, required, problems)


def _records(
    title: str, text: str, found: tuple[str, int, list[str]], required: Sequence[str], problems: list[str]
) -> Iterator[Record]:
    separator, header_row, header = found
    key = header.index(required[0])
    for number, cells in _rows(title, text, separator):
        if number <= header_row or not any(cells) or folded("".join(cells[key : key + 1])) == required[0]:
            continue
        where, fault = f"{title} row {number}", ""
        if any(cells[len(header) :]):
            fault = f"has more cells than the header; quote any cell that holds {separator!r}."
        elif any("\n" in cell for cell, name in zip(cells, header, strict=False) if name in required):
            fault = "runs on into the next rows; is a quote left open?"
        if fault:
            problems.append(Problem.of(f"{where} {fault}", f"row {number}"))
        else:
            yield Record(where, dict(zip(header, cells, strict=False)), separator)


def _text_of(table: Path) -> str:
    if (text := text_of(table)) is None:
        raise DataError(f"{table} is not a text table. Give a CSV, an .xlsx or a folder.")
    return text


def _rows(table: Path | str, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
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

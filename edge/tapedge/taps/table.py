"""DATA as a list of rows, from a label table or from a folder with a subfolder a class."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tapedge.errors import DataError
from tapedge.taps.folders import TABLE_SUFFIXES, Content, content_of, files_under, is_image, table_in
from tapedge.taps.npy import is_array
from tapedge.taps.problems import Problem, report_problems, say_left_out, summarised
from tapedge.taps.spreadsheet import Record, folded, read_records
from tapedge.taps.tap import RATES_HZ
from tapedge.terminal import say_once

_YES, _NO = {"yes", "y", "true", "1"}, {"", "no", "n", "false", "0"}


@dataclass(frozen=True)
class Row:
    """One file. An empty label means unlabelled; `where` names the row for messages.

    start_s, end_s: as in `Recording`. index, rate_hz: which row of an array, and its sample rate.
    """

    file: Path
    label: str
    where: str
    specimen: str = ""
    spot: str = ""
    position: tuple[float, float] | None = None
    simulated: bool = False
    start_s: float | None = None
    end_s: float | None = None
    index: int | None = None
    rate_hz: int | None = None


def read_table(data: Path, problems: list[str] | None = None, *, for_labels: bool = True) -> list[Row]:
    """The rows of DATA. Those that cannot be used go to `problems` if that is given, else into one error.

    Each file of a folder that is in no row is named on stderr, and `for_labels` each row that lacks one.
    """
    found: list[str] = [] if problems is None else problems
    if not data.exists():
        raise DataError(
            f"{data} does not exist; DATA is a table with file,label or a folder of class folders."
        )
    if data.is_dir():
        rows = _folder_rows(data, found)
    elif data.suffix.lower() not in TABLE_SUFFIXES and content_of(data) in ("recording", "image"):
        rows = [Row(data, "", str(data))]
    else:
        rows = list(table_rows(data, found))
    if not rows and not found:
        raise DataError(f"{data} lists no recordings or images.")
    if len(kinds := {is_image(file): file for file in {row.file for row in rows}}) > 1:
        odd = min(([row for row in rows if is_image(row.file) == kind] for kind in kinds), key=len)
        raise DataError(f"{data} mixes recordings and images, as at {odd[0].where}; keep one kind.")
    if problems is None or not rows:
        report_problems(found)
    if for_labels and len(unlabelled := [row for row in rows if not row.label]) < len(rows):
        remarks = (Problem.of(f"{row.where} has no label.", row.file.name, row.where) for row in unlabelled)
        for line in summarised(remarks):
            say_once(line)
    return rows


def holds_images(rows: Sequence[Row]) -> bool:
    return is_image(rows[0].file)


def unwanted(file: Path, content: Content, wanted: Content) -> Problem:
    """Why a file in a folder is not used."""
    if content == "unknown":
        return Problem.of(f"{file} cannot be read as a recording or an image; convert it, or move it.", file)
    return Problem.of(f"{file} is no {wanted}.", file)


def files_beside(table: Path, rows: Sequence[Row]) -> list[Path]:
    """Those in the table's folder that are in none of its rows. Not the note that `record` leaves there."""
    listed = {table, table.with_name("equipment.json"), *(row.file for row in rows)}
    if others := [file for file in files_under(table.parent) if file not in listed]:
        real = {file.resolve() for file in listed}
        return [file for file in others if file.resolve() not in real]
    return []


def _folder_rows(folder: Path, problems: list[str]) -> list[Row]:
    """Those of its table. Without one, its recordings or its images, whichever are more."""
    if table := table_in(folder):
        rows = list(table_rows(table, problems))
        say_left_out(Problem.of(f"{file} is not in {table}.", file) for file in files_beside(table, rows))
        return rows
    contents = {file: content_of(file) for file in files_under(folder)}
    kinds, spell = list(contents.values()), speller()
    wanted: Content = "image" if kinds.count("image") > kinds.count("recording") else "recording"
    say_left_out(unwanted(file, content, wanted) for file, content in contents.items() if content != wanted)
    return [
        Row(file, "" if file.parent == folder else spell(file.relative_to(folder).parts[0]), str(file))
        for file, content in contents.items()
        if content == wanted
    ]


def speller() -> Callable[[str], str]:
    """Spells each name as it was first met."""
    first: dict[str, str] = {}
    return cache(
        lambda name: first.setdefault(folded(name), " ".join(unicodedata.normalize("NFC", name).split()))
    )


def table_rows(table: Path, problems: list[str]) -> Iterator[Row]:
    labels, specimens, spots = speller(), speller(), speller()
    locate = _locator(table.parent)
    records = list(read_records(table, ("file", "label"), problems))
    axes = [name for name in ("x_mm", "y_mm") if any(record[name] for record in records)]
    for record in records:
        try:
            if not record["file"]:
                raise DataError("it names no file.")
            if (simulated := folded(record["simulated"])) not in _YES | _NO:
                raise DataError(f"simulated must be yes or no, not {record['simulated']!r}.")
            file = locate(record["file"])
            yield Row(
                file,
                labels(record["label"]),
                record.where,
                specimens(record["specimen"]),
                spots(record["spot"]),
                _position(record, axes),
                simulated in _YES,
                *_span(record),
                *(_array_row(record) if is_array(file) else (None, None)),
            )
        except DataError as error:
            path = table.parent / record["file"].replace("\\", "/")
            name = f"{record['file'][:200]} (row {record.where.rpartition(' ')[2]})"
            problems.append(Problem.of(f"{record.where}: {error}", name, record.where, path))


def _position(record: Record, axes: Sequence[str]) -> tuple[float, float] | None:
    """A table with one axis describes a line, such as a weld."""
    if not any(record[name] for name in axes):
        return None
    x_mm, y_mm = (record.millimetres(name) if name in axes else 0.0 for name in ("x_mm", "y_mm"))
    return x_mm, y_mm


def _span(record: Record) -> tuple[float | None, float | None]:
    if not (record["start_s"] or record["end_s"]):
        return None, None
    start_s, end_s = record.seconds("start_s"), record.seconds("end_s") if record["end_s"] else None
    if start_s < 0 or (end_s is not None and end_s <= start_s):
        raise DataError("start_s must be 0 or more, and end_s after it.")
    return start_s, end_s


def _array_row(record: Record) -> tuple[int | None, int | None]:
    index, rate_hz = (record.whole(name) if record[name] else None for name in ("row", "rate_hz"))
    if rate_hz is not None and rate_hz not in RATES_HZ:
        raise DataError(f"rate_hz must be {RATES_HZ[0]:,} to {RATES_HZ[-1]:,}, not {record['rate_hz']!r}.")
    return index, rate_hz


def _locator(base: Path) -> Callable[[str], Path]:
    """Finds files as Windows and macOS would: whatever the slashes, the case or the form of the accents."""

    @cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(folded(entry.name), []).append(entry)
        return found

    @cache
    def locate(name: str) -> Path:
        wanted = Path(name.replace("\\", "/"))
        try:
            if (path := base / wanted).exists():
                return path
            path = base
            for part in wanted.parts:
                alike = [path / part] if (path / part).exists() else entries(path).get(folded(part), [])
                if len(alike) != 1:
                    raise DataError(f"{base / wanted} does not exist.")
                path = alike[0]
        except OSError as error:
            raise DataError(f"{name[:200]!r} cannot be opened: {error.strerror}.") from error
        return path

    return locate

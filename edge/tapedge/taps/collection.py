"""Adding taps or images to a folder that is valid DATA: a file for each, and `labels.csv`."""

import re
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

import numpy as np

from tapedge.errors import DataError
from tapedge.files import write_atomically
from tapedge.taps.audio import wav_bytes
from tapedge.taps.csv_text import csv_text
from tapedge.taps.folders import content_of, files_under, is_image, locked, table_in
from tapedge.taps.problems import Problem, report_problems
from tapedge.taps.recording import Recording
from tapedge.taps.spreadsheet import read_records
from tapedge.taps.table import Row, speller

_COLUMNS = ("file", "label", "specimen", "spot", "x_mm", "y_mm", "simulated")
_KINDS = {False: "recordings", True: "images"}


def add_recordings(folder: Path, recordings: Iterable[Recording]) -> Path:
    """Return the table's path. File names hold a hash of the sound, so adding a tap again relabels it."""
    sounds = (
        (tap, wav_bytes(np.concatenate(list(tap.blocks(tap.rate_hz))), tap.rate_hz), tap.where, ".wav")
        for tap in recordings
    )
    with locked(folder):
        return _add(folder, sounds, images=False)


def add_images(folder: Path, rows: Iterable[Row]) -> Path:
    """The same for copies of image files."""
    copies = ((row, row.file.read_bytes(), row.file.stem, row.file.suffix) for row in rows)
    with locked(folder):
        return _add(folder, copies, images=True)


def _add(folder: Path, items: Iterable[tuple[Recording | Row, bytes, str, str]], images: bool) -> Path:
    """Each item is what the table says of it, its content, words for its name and its suffix."""
    table = table_in(folder) or folder / "labels.csv"
    if table.suffix.lower() != ".csv":
        raise DataError(f"Rows cannot be added to {table}; save it as labels.csv, or use a new folder.")
    rows = _rows_of(table) if table.exists() else _rows_of_classes(folder, images)
    if any(is_image(folder / str(row["file"])) != images for row in rows):
        raise DataError(
            f"{table} lists {_KINDS[not images]}, so {_KINDS[images]} need a folder of their own."
        )
    if table.exists() and (saved := table.read_bytes()) != _content(rows):
        # A spreadsheet may have added what the plain table has no place for: titles, or notes in a margin.
        write_atomically(table.with_suffix(f".{_hash(saved)}.bak"), saved, table.stat().st_mode & 0o777)
    row_of = {row["file"]: row for row in rows}
    try:
        for item, content, words, suffix in items:
            stem = "-".join(re.findall(r"[A-Za-z0-9]+", words))[:60]
            name = f"{stem}-{_hash(content)}{suffix}".lstrip("-")
            write_atomically(folder / name, content)
            if name not in row_of:
                rows.append(row_of.setdefault(name, {}))
            cells = (name, item.label, item.specimen, item.spot, *(item.position or ("", "")))
            row_of[name].update(zip(_COLUMNS, (*cells, "yes" if item.simulated else "no"), strict=True))
    finally:
        write_atomically(table, _content(rows))
    return table


def _content(rows: list[dict[str, object]]) -> bytes:
    header = list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row if name)]))
    text = csv_text([header, *([row.get(name, "") for name in header] for row in rows)])
    # Without the mark, Excel garbles accents.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def _hash(content: bytes) -> str:
    return blake2b(content, digest_size=6).hexdigest()


def _rows_of(table: Path) -> list[dict[str, object]]:
    """With any columns that a user added, however a spreadsheet saved them."""
    problems: list[str] = []
    rows: list[dict[str, object]] = []
    for record in read_records(table, _COLUMNS[:2], problems):
        try:
            numbers = {name: record.millimetres(name) for name in ("x_mm", "y_mm") if record[name]}
            numbers |= {name: record.seconds(name) for name in ("start_s", "end_s") if record[name]}
        except DataError as error:
            problems.append(Problem.of(f"{record.where}: {error}", record.where))
        else:
            rows.append({**record.cells, **numbers})
    report_problems(problems)
    return rows


def _rows_of_classes(folder: Path, images: bool) -> list[dict[str, object]]:
    """A new table hides the files that it does not list, so it lists those of the class folders."""
    wanted, spell = "image" if images else "recording", speller()
    files = [
        file
        for file in files_under(folder)
        if content_of(file) == wanted and not (file.parent == folder and _was_added(file))
    ]
    paths = [file.relative_to(folder) for file in files]
    labels = [spell(path.parts[0]) if len(path.parts) > 1 else "" for path in paths]
    if labels and (len(set(labels)) < 2 or "" in labels):
        raise DataError(
            f"{folder} holds {_KINDS[images]} that are not in a subfolder for each class, "
            "and a labels.csv would hide them; use a new folder."
        )
    return [{"file": f"./{path}", "label": label} for path, label in zip(paths, labels, strict=True)]


def _was_added(file: Path) -> bool:
    """By a command that was killed before it wrote the table. Running that again lists the file."""
    return bool(re.search(r"[0-9a-f]{12}$", file.stem)) and file.stem.endswith(_hash(file.read_bytes()))

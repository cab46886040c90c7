"""DATA as a list of rows, from a label table or from a folder with a subfolder a class."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tapedge.errors import DataError
from tapedge.taps.spreadsheet import folded, read_records

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".caf", ".au", ".wv"}
    | {".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".amr", ".3gp", ".wma"}
)
IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"})
PROBLEMS_SHOWN = 20

_LITTER = (".", "__MACOSX", "$RECYCLE", "System Volume Information", "lost+found")
_YES, _NO = {"yes", "y", "true", "1"}, {"", "no", "n", "false", "0"}


@dataclass(frozen=True)
class Row:
    """One file. An empty label means unlabelled; `where` names the row for messages."""

    file: Path
    label: str
    where: str
    specimen: str = ""
    spot: str = ""
    position: tuple[float, float] | None = None
    simulated: bool = False


def read_table(data: Path, problems: list[str] | None = None) -> list[Row]:
    """The rows of DATA. Those that cannot be used go to `problems` if that is given, else into one error."""
    found: list[str] = [] if problems is None else problems
    if not data.exists():
        raise DataError(f"{data} does not exist; DATA is a CSV with file,label or a folder of class folders.")
    data = table_in(data) or data
    rows = list(_folder_rows(data) if data.is_dir() else _table_rows(data, found))
    if not rows and not found:
        raise DataError(f"{data} lists no recordings or images.")
    if len({is_image(row.file) for row in rows}) > 1:
        odd = min(([row for row in rows if is_image(row.file) == kind] for kind in (True, False)), key=len)
        raise DataError(f"{data} mixes recordings and images, as at {odd[0].where}; keep one kind.")
    if problems is None or not rows:
        report_problems(found)
    return rows


def table_in(folder: Path) -> Path | None:
    """Its `labels.csv`, in any letter case."""
    return next((path for path in folder.glob("*") if folded(path.name) == "labels.csv"), None)


def report_problems(problems: Sequence[str]) -> None:
    """Raises one error that lists them, if there are any."""
    if len(problems) == 1:
        raise DataError(problems[0])
    if problems:
        more = [f"and {len(problems) - PROBLEMS_SHOWN:,} more."] if len(problems) > PROBLEMS_SHOWN else []
        lines = [f"The data has {len(problems):,} problems:", *problems[:PROBLEMS_SHOWN], *more]
        raise DataError("\n  ".join(lines))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def holds_images(rows: Sequence[Row]) -> bool:
    return is_image(rows[0].file)


def files_under(folder: Path) -> list[Path]:
    """Every file below it, in order, but for hidden ones and what macOS and Windows leave behind."""
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse_locked, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_LITTER))
        found += [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
    return found


def _refuse_locked(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise DataError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error


def files_named(paths: Iterable[Path], suffixes: frozenset[str], what: str) -> list[Path]:
    """The files among `paths`, and those in its folders that have one of the suffixes."""
    found: list[Path] = []
    for path in paths:
        inside = [file for file in files_under(path) if file.suffix.lower() in suffixes]
        if path.is_dir() and not inside:
            raise DataError(f"{path} holds no {what}.")
        found += inside or [path]
    return found


def speller() -> Callable[[str], str]:
    """Spells each name as it was first met."""
    first: dict[str, str] = {}
    return cache(
        lambda name: first.setdefault(folded(name), " ".join(unicodedata.normalize("NFC", name).split()))
    )


def _folder_rows(folder: Path) -> Iterator[Row]:
    files = files_under(folder)
    recordings = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]
    images = [file for file in files if is_image(file)]
    spell = speller()
    for file in max(recordings, images, key=len):
        *folders, _ = file.relative_to(folder).parts
        yield Row(file, spell(folders[0]) if folders else "", str(file))


def _table_rows(table: Path, problems: list[str]) -> Iterator[Row]:
    labels, specimens, spots = speller(), speller(), speller()
    locate = _locator(table.parent)
    for record in read_records(table, ("file", "label"), problems):
        try:
            if not record["file"]:
                raise DataError("it names no file.")
            if (simulated := folded(record["simulated"])) not in _YES | _NO:
                raise DataError(f"simulated must be yes or no, not {record['simulated']!r}.")
            placed = record["x_mm"] or record["y_mm"]
            yield Row(
                locate(record["file"]),
                labels(record["label"]),
                record.where,
                specimens(record["specimen"]),
                spots(record["spot"]),
                (record.millimetres("x_mm"), record.millimetres("y_mm")) if placed else None,
                simulated in _YES,
            )
        except DataError as error:
            problems.append(f"{record.where}: {error}")


def _locator(base: Path) -> Callable[[str], Path]:
    """Finds files as Windows and macOS would: whatever the slashes, the case or the form of the accents."""

    @cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(folded(entry.name), []).append(entry)
        return found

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

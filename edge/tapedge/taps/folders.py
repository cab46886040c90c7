"""The files in a folder, and what each holds."""

import os
import re
import warnings
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from tapedge.errors import AudioError, DataError
from tapedge.files import written_by_tapedge
from tapedge.taps.audio import sample_rate
from tapedge.taps.problems import say_left_out
from tapedge.taps.spreadsheet import folded

Content = Literal["recording", "image", "note", "unknown"]
"""A note is surely no recording or image: text, a document, or one of tapedge's own files."""

IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "PPM", "WEBP", "AVIF")
"""Those of Pillow's decoders that may be tried. Some of the others start a program."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_DOCUMENTS = (*TABLE_SUFFIXES, ".md", ".pdf", ".doc", ".docx", ".odt", ".pptx", ".bak", ".tflite", ".onnx")
_PROMISED: dict[str, Content] = {
    **dict.fromkeys((".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".npy"), "recording"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".heic", ".heif"), "image"),
}
"""These are not opened twice: their decoder says what is wrong when they are read."""

_LITTER = (".", "__MACOSX", "$RECYCLE", "System Volume Information", "lost+found", "Thumbs.db", "desktop.ini")
_HEAD_BYTES = 8192


def files_under(folder: Path) -> list[Path]:
    """Every file below it, 2 before 10, but for hidden ones and what macOS and Windows leave behind."""
    found: list[Path] = []
    seen: dict[Path, str] = {}
    for parent, folders, files in os.walk(folder, onerror=_refuse_locked, followlinks=True):
        if (first := seen.setdefault(Path(parent).resolve(), parent)) != parent:
            say_left_out([f"{parent} is the same folder as {first}."])
            folders.clear()
            continue
        folders[:] = _shown(folders)
        found += [Path(parent, name) for name in _shown(files)]
    return found


def _shown(names: list[str]) -> list[str]:
    shown = sorted(name for name in names if not name.startswith(_LITTER))
    return sorted(shown, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _refuse_locked(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise DataError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error


def table_in(folder: Path) -> Path | None:
    """Its `labels.csv`, or else its `labels.xlsx`, in any letter case."""
    tables = {folded(path.name): path for path in folder.glob("[Ll][Aa][Bb][Ee][Ll][Ss].*")}
    return tables.get("labels.csv") or tables.get("labels.xlsx")


def locked(folder: Path) -> AbstractContextManager[object]:
    """Several commands may add to one folder, and each must see what the others wrote."""
    from filelock import FileLock

    return FileLock(folder / ".labels.lock")


def is_log(path: Path) -> bool:
    return _head(path).startswith(b"SQLite format 3")


def is_image(path: Path) -> bool:
    return (_PROMISED.get(path.suffix.lower()) or content_of(path)) == "image"


def content_of(path: Path) -> Content:
    """The decoders decide. What they cannot read might still be a recording, and is `unknown`."""
    suffix = path.suffix.lower()
    if suffix in _PROMISED:
        return "note" if suffix == ".png" and written_by_tapedge(path) else _PROMISED[suffix]
    head = _head(path)
    if is_log(path) or path.name.endswith(("-wal", "-shm", "-lock")) or written_by_tapedge(path):
        return "note"
    if head and _opens_as_image(path):
        return "image"
    text = head.replace(b"\0", b"") if head[:2] in (b"\xff\xfe", b"\xfe\xff") else head
    if text and not re.search(rb"[\0-\x08]", text):
        return "unknown" if _stands_for_samples(text) else "note"
    with suppress(AudioError):
        sample_rate(path)
        return "recording"
    return "note" if suffix in _DOCUMENTS else "unknown"


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


def _opens_as_image(path: Path) -> bool:
    from PIL import Image

    # Pillow's decoders share no error family.
    with suppress(Exception), warnings.catch_warnings(action="ignore"), Image.open(path, "r", IMAGE_FORMATS):
        return True
    return False


def _stands_for_samples(text: bytes) -> bool:
    """Columns of numbers, as an oscilloscope saves, or what Git LFS leaves in a large file's place."""
    numbers = re.findall(rb"(?m)^[-+.,;eE\d \t]*\d[,; \t\r]*$", text)
    return len(numbers) >= 64 or text.startswith(b"version https://git-lfs")

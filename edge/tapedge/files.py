"""Users' files: reading their text, and the one rule for outputs.

A file that tapedge did not write is never replaced. A model or a reference that it did write is first copied
to a numbered backup. A command calls `check_output` on each of its files before it starts work, and writes
them with `write_output`.
"""

import mmap
import os
import re
import secrets
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

from tapedge.errors import SettingsError, TapedgeError
from tapedge.terminal import say

_Kind = Literal["model", "reference", "result"]

_MARKS: tuple[tuple[_Kind, bytes], ...] = (
    ("model", rb"....TFL3.*?(\x07\0\0\0tapedge|\x0c\0\0\0tapedge\.card)\0"),  # Its description, or a card.
    ("model", rb"\x08.(\x12\x07tapedge|.*?\x0a\x0ctapedge\.card\x12)"),  # ONNX: its producer, or a card.
    ("model", rb"PK\x03\x04.{26}version\.npy.*PK\x01\x02.{42}card\.json"),
    ("reference", rb'\{"version":\d+,"name":".{1,2000}?","card":\{'),
    ("result", rb"PK\x03\x04.{26}tapedge_taps\.npy"),
    ("result", rb"(\xef\xbb\xbf)?tap,source,time_s,"),
    ("result", rb'\{"version":\d+,"simulated":'),
    ("result", rb"\x89PNG.{0,60}tEXtSoftware\0tapedge"),
    ("result", rb'\s*<!doctype html>.{0,500}<meta name="generator" content="tapedge'),
    # Release 0.1.0 signed a report only at its foot. Its training pictures are told by their two sizes.
    ("result", rb"\s*<!doctype html>.*certifies nothing\. Written by tapedge "),
    ("result", rb"\x89PNG.{8}IHDR\0\0(\x02\x10|\x06\x30)\0\0\x01\xe4.{17}Software\0Matplotlib"),
)
"""How each file that tapedge writes begins. A result can be made again in moments, so it gets no backup."""


def text_of(path: Path) -> str | None:
    """As an editor or a spreadsheet saved it. None if it is no text."""
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    # Its own ranking takes a short UTF-8 text with a dash or a minus sign for Windows text.
    ranked = sorted(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset)
    return next((text.lstrip("\N{BYTE ORDER MARK}") for text in map(str, ranked) if "\0" not in text), None)


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuses a path that cannot be written, is one of the `inputs`, or holds a file that must be kept."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if (out.exists() and not out.is_file()) or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SettingsError(f"Cannot write {out}: it must be a file in a folder that you may write to.")
    if out.resolve() in [path.resolve() for path in inputs if path]:
        raise SettingsError(f"{out} is an input, and must be kept; give --out another name.")
    _kept_mode(out)
    if _kind_of(out) == "reference":
        raise SettingsError(f"{out} is a reference, and must be kept; give --out another name.")


def write_output(path: Path, content: bytes, mode: int = 0o666) -> None:
    """`write_atomically`, under the rule. The backups of `m.onnx` are `m.onnx.1.bak`, `m.onnx.2.bak`, ..."""
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    if _kind_of(path) in ("model", "reference"):
        names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
        backup = next(name for name in names if not os.path.lexists(name))
        write_atomically(backup, path.read_bytes(), _kept_mode(path) & 0o666)
        say(f"The earlier {path.name} is kept as {backup}.")
    write_atomically(path, content, mode)


def written_by_tapedge(path: Path) -> _Kind | None:
    """The kind of file that it is, if it is one of ours."""
    with suppress(OSError, ValueError):  # An empty file cannot be mapped.
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return next((kind for kind, mark in _MARKS if re.match(mark, content, re.DOTALL)), None)
    return None


def _kind_of(path: Path) -> _Kind | None:
    """What tapedge wrote there; None where there is nothing to lose. Anyone else's file is an error."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    if kind := written_by_tapedge(path):
        return kind
    raise SettingsError(f"{path} was not written by tapedge, and must be kept; move it, or use another name.")


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` with `content`, or leave it as it was. Missing folders are made."""
    draft = path.parent / f".{secrets.token_hex(8)}.part"
    try:
        mode &= _kept_mode(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TapedgeError(f"Cannot write {path}: {error.strerror}.") from error


def _kept_mode(path: Path) -> int:
    """A rename heeds no permission of the old file, so a private one would open up and a read-only one go."""
    mode = path.stat().st_mode if path.exists() else 0o777
    if not mode & stat.S_IWUSR:
        raise SettingsError(f"Cannot write {path}: it is read-only.")
    return mode

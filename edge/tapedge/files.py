"""Users' files: reading their text, and writing so that no reader, or power cut, sees half of one."""

import os
import secrets
import stat
from pathlib import Path

from tapedge.errors import SettingsError, TapedgeError


def text_of(path: Path) -> str | None:
    """As an editor or a spreadsheet saved it. None if it is no text."""
    from charset_normalizer import from_bytes

    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    return None if text is None or "\0" in str(text) else str(text).lstrip("\N{BYTE ORDER MARK}")


def check_output(out: Path, *inputs: Path | None) -> None:
    """Minutes of work must not end at a path that could never be written, nor over one of their inputs."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SettingsError(f"Cannot write {out}: it must be a file in a folder that you may write to.")
    if out.resolve() in [path.resolve() for path in inputs if path]:
        raise SettingsError(f"{out} is an input, and must be kept; give --out another name.")
    _kept_mode(out)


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

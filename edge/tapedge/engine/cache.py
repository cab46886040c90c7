"""Keeps costly results on disk, by what they are of and the version of the code that made them.

An entry is the SHA-256 of its key and content, then the content, so a damaged or misplaced one is rebuilt.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

import tapedge
from tapedge.errors import TapedgeError
from tapedge.files import write_atomically

MAX_ENTRIES = 256
_DIGEST_BYTES = 32


@cache
def _version() -> bytes:
    """Any change to the package makes every entry stale, since much of it builds or reads graphs."""
    sources = sorted(Path(tapedge.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()


def remembered(kind: str, key: bytes, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, or gives now."""
    if (content := recall(kind, key)) is None:
        keep(kind, key, content := build())
    return content


def recall(kind: str, key: bytes) -> bytes | None:
    path = _path(kind, key)
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _digest(path, content := entry[_DIGEST_BYTES:]):
            return content
    return None


def keep(kind: str, key: bytes, content: bytes) -> None:
    """An unwritable cache only costs time."""
    path = _path(kind, key)
    with suppress(OSError, TapedgeError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _digest(path, content) + content, mode=0o600)
        for oldest in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
            oldest.unlink()


def _path(kind: str, key: bytes) -> Path:
    return platformdirs.user_cache_path("tapedge") / kind / hashlib.sha256(_version() + key).hexdigest()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()

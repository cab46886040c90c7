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
    """What `build` gave for this key before, or gives now. An unwritable cache only costs time."""
    name = hashlib.sha256(_version() + key).digest()
    folder = platformdirs.user_cache_path("tapedge") / kind
    path = folder / name.hex()
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == hashlib.sha256(name + entry[_DIGEST_BYTES:]).digest():
            return entry[_DIGEST_BYTES:]
    content = build()
    with suppress(OSError, TapedgeError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(name + content).digest() + content, mode=0o600)
        for oldest in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime)[:-MAX_ENTRIES]:
            oldest.unlink()
    return content

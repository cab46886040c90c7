"""The kernels that were compiled before for a CPU, kept on disk.

A kernel holds no weights and few sizes, so a new model mostly needs kernels that an earlier one had. Its
compile is then little more than planning.
"""

import json
from collections.abc import Callable
from typing import Any

import llvmlite

from tapedge.engine import cache
from tapedge.engine.compiler import jit
from tapedge.engine.compiler.linker import Piece
from tapedge.engine.compiler.target import Target

MAX_KERNELS = 1000


class Library:
    """One cache entry holds them all. Of two processes that add to it at once, one's work may be lost."""

    def __init__(self, target: Target) -> None:
        self._target, self._key = target, f"{llvmlite.__version__}{target}".encode()
        self._pieces: dict[str, list[Any]] = json.loads(cache.recall("kernels", self._key) or b"{}")
        self._grown = False

    def piece(self, name: str, write: Callable[[], Any]) -> Piece:
        """The machine code of the module from `write`. `name` says all that the module depends on."""
        # Putting it back last keeps the entries in the order of their last use.
        if (kept := self._pieces.pop(name, None)) is None:
            image, *rest = jit.compile_piece(write(), self._target)
            kept, self._grown = [image.hex(), *rest], True
        self._pieces[name] = kept
        return Piece(bytes.fromhex(kept[0]), *kept[1:])

    def save(self) -> None:
        if self._grown:
            newest = dict(list(self._pieces.items())[-MAX_KERNELS:])
            cache.keep("kernels", self._key, json.dumps(newest).encode())

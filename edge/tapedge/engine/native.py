"""Runs compiled networks: one native call a tap, with no allocation but the result."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from tapedge.arrays import Array, Floats
from tapedge.engine.compiler.binary import Binary
from tapedge.engine.compiler.loader import Errand, address_of, cached, load_function, load_gateway
from tapedge.errors import ModelError
from tapedge.graph.form import Graph

_ALIGNMENT = 64


def _aligned(size: int) -> Array:
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size]


@dataclass(frozen=True, slots=True)
class _Workspace:
    """One arena, which lives as long as the view of its `outputs`."""

    gateway: Callable[[object], bool]
    outputs: Floats
    errand: Errand


class Program:
    """A compiled network. Threads may share it: each call in flight has an arena of its own.

    `allocate` gives the memory for the constants and for each arena, as bytes.
    """

    def __init__(self, binary: Binary, allocate: Callable[[int], Array] = _aligned) -> None:
        self.binary = binary
        self.input_shape, self.output_shape = binary.input_shape, binary.output_shape
        self.ends_in_softmax = binary.ends_in_softmax
        self._allocate = allocate
        self._function = load_function(binary.code, pointers=2, integers=2)
        self._constants = allocate(len(binary.constants))
        self._constants[:] = np.frombuffer(binary.constants, np.uint8)
        self._idle = [self._workspace()]

    def _workspace(self) -> _Workspace:
        binary, arena = self.binary, self._allocate(self.binary.arena_bytes)
        places = address_of(self._function), arena.ctypes.data, self._constants.ctypes.data
        errand = Errand(*places, binary.calls, arena.ctypes.data + binary.input_offset)
        outputs = arena[binary.output_offset :][: prod(self.output_shape) * 4].view(np.float32)
        return _Workspace(load_gateway(binary.gateway, errand), outputs, errand)

    def run(self, x: ArrayLike) -> Floats:
        """The flat output for `x`, which holds as many values as the input, in any shape."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        try:
            # An unpickled array has a float32 type of its own, which `view` swaps for NumPy's.
            if workspace.gateway(x) or workspace.gateway(np.asarray(x, np.float32).ravel().view(np.float32)):
                return workspace.outputs.copy()
            raise ModelError(
                f"The model takes {prod(self.input_shape):,} values, and was given {np.size(x):,}."
            )
        finally:
            self._idle.append(workspace)

    def run_calls(self, first: int, count: int) -> None:
        """Repeat some of the kernel calls on what the last run left in its arena, to time them."""
        errand = self._idle[-1].errand
        self._function(errand.arena, errand.constants, first, count)


def _build(graph: Graph) -> Binary:
    # A warm cache never needs the compiler itself.
    from tapedge.engine.compiler.build import build
    from tapedge.engine.compiler.target import host

    return build(graph, host())


def compile_graph(graph: Graph) -> Program:
    return Program(_build(graph))


def load_program(key: bytes, read: Callable[[], Graph]) -> Program:
    """The program that was compiled for `key` before, else that of the graph from `read`."""
    return Program(Binary.from_bytes(cached(key, lambda: _build(read()).to_bytes())))

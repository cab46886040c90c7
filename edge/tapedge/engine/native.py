"""Runs compiled networks: one native call a tap, with no allocation but the result."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from tapedge.arrays import Array, Floats
from tapedge.engine.compiler.binary import Binary
from tapedge.engine.compiler.loader import CallContext, address_of, cached, load_function, load_trampoline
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

    trampoline: Callable[[object], bool]
    outputs: Floats
    context: CallContext


class Program:
    """A compiled network. Threads may share it: each call in flight has an arena of its own.

    `places` says where each named output lies in what `run` gives. `allocate` gives the memory for
    the constants and for each arena, as bytes.
    """

    def __init__(self, binary: Binary, allocate: Callable[[int], Array] = _aligned) -> None:
        self.binary = binary
        self.input_shape, self.output_size = binary.input_shape, sum(binary.output_sizes.values())
        ends = pairwise(accumulate(binary.output_sizes.values(), initial=0))
        self.places = {name: slice(*both) for name, both in zip(binary.output_sizes, ends, strict=True)}
        self.ends_in_softmax = binary.ends_in_softmax
        self._allocate = allocate
        self._function = load_function(binary.code, pointers=2, integers=2)
        self._constants = allocate(len(binary.constants))
        self._constants[:] = np.frombuffer(binary.constants, np.uint8)
        self._idle = [self._workspace()]

    def _workspace(self) -> _Workspace:
        binary, arena = self.binary, self._allocate(self.binary.arena_bytes)
        places = address_of(self._function), arena.ctypes.data, self._constants.ctypes.data
        context = CallContext(*places, binary.calls, arena.ctypes.data + binary.input_offset)
        outputs = arena[binary.output_offset :][: self.output_size * 4].view(np.float32)
        return _Workspace(load_trampoline(binary.trampoline, context), outputs, context)

    def run(self, x: ArrayLike) -> Floats:
        """The outputs, flat and end to end, for an `x` of as many values as the input, in any shape."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        try:
            # An unpickled array has a float32 type of its own, which `view` swaps for NumPy's.
            call = workspace.trampoline
            if call(x) or call(np.asarray(x, np.float32).ravel().view(np.float32)):
                return workspace.outputs.copy()
            raise ModelError(
                f"The model takes {prod(self.input_shape):,} values, and was given {np.size(x):,}."
            )
        finally:
            self._idle.append(workspace)

    def run_batch(self, inputs: ArrayLike) -> Floats:
        """(batch, output values) for `inputs`, which holds any number of whole inputs in any shape."""
        batch = np.asarray(inputs).reshape(-1, prod(self.input_shape))
        results = np.empty((len(batch), self.output_size), np.float32)
        for result, x in zip(results, batch, strict=True):
            result[:] = self.run(x)
        return results

    def run_calls(self, first: int, count: int) -> None:
        """Repeat some of the kernel calls on what the last run left in its arena, to time them."""
        context = self._idle[-1].context
        self._function(context.arena, context.constants, first, count)


def _build(graph: Graph) -> Binary:
    # A warm cache never needs the compiler itself.
    from tapedge.engine.compiler.build import build
    from tapedge.engine.compiler.target import host

    return build(graph, host())


def compile_graph(graph: Graph) -> Program:
    """Compiles it now, and does not keep the program in the cache."""
    return Program(_build(graph))


def load_graph(graph: Graph) -> Program:
    """Its program from the cache, where it is kept by its content, or else compiled now."""
    return load_program(_digest(graph), lambda: graph)


def _digest(graph: Graph) -> bytes:
    numbers = {tensor: at for at, tensor in enumerate([graph.input, *(node.output for node in graph.nodes)])}
    outputs = [(name, numbers[tensor]) for name, tensor in graph.outputs.items()]
    digest = sha256(repr((graph.input.shape, outputs)).encode())
    for node in graph.nodes:
        inputs = [numbers[tensor] for tensor in node.inputs]
        digest.update(repr((type(node.op), inputs, node.output.quant)).encode())
        for value in vars(node.op).values():
            array = isinstance(value, np.ndarray)
            digest.update(repr((value.dtype, value.shape) if array else value).encode())
            digest.update(value.tobytes() if array else b";")
    return digest.digest()


def load_program(key: bytes, read: Callable[[], Graph]) -> Program:
    """The program that was compiled for `key` before, else that of the graph from `read`."""
    return Program(Binary.from_bytes(cached(key, lambda: _build(read()).to_bytes())))

"""Where a compiled network's time goes, layer by layer, against the most that this core can multiply."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from llvmlite import ir

from tapedge.engine.compiler import jit
from tapedge.engine.compiler.code import F32, I16, Code, Variable
from tapedge.engine.compiler.dots import choose_dot
from tapedge.engine.compiler.loader import load_function
from tapedge.engine.compiler.target import host
from tapedge.engine.native import compile_graph
from tapedge.graph.read import read_graph
from tapedge_bench.timing import Work, back_to_back, medians

_PEAK_TILE = 6, 2
_PEAK_ROUNDS = 50_000


@dataclass(frozen=True)
class LayerTime:
    name: str
    time_us: float
    multiplies: int
    share_of_peak: float


def peak_multiplies_per_us(int8: bool) -> float:
    """Measured on the compiler's own multiply step, with enough sums in flight and loads that always hit."""
    target, (rows, vectors) = host(), _PEAK_TILE
    dot, lanes = choose_dot(target, np.ones(1, I16 if int8 else F32)), target.vector_bytes // 4
    module = ir.Module()
    code = Code(module, target, "peak", pointers=1)
    (memory,) = code.arguments
    sums = [[Variable(code.constant(0, dot.sum, lanes)) for _ in range(vectors)] for _ in range(rows)]
    with code.loop(_PEAK_ROUNDS) as index:
        # Operands that change with the round keep LLVM from lifting the products out of the loop.
        first = memory + (index & 1) * 512
        inputs = [(first + vector * 64).load(dot.word, lanes) for vector in range(vectors)]
        for row, row_sums in enumerate(sums):
            weights = (first + 128 + row * 4).load(dot.word).tile(lanes)
            for total, vector in zip(row_sums, inputs, strict=True):
                total.set(dot.step(total.get(), vector, weights))
    for at, total in enumerate(total for row_sums in sums for total in row_sums):
        (memory + 1024 + at * 64).store(total.get())
    code.finish()
    function, scratch = (
        load_function(jit.machine_code(module, target), 1),
        np.zeros(4096, np.uint8),
    )
    best_us = back_to_back({"peak": partial(function, scratch.ctypes.data + 63 & -64)}, 0.2)["peak"].min()
    return float(_PEAK_ROUNDS * rows * vectors * lanes * dot.group / best_us)


def profile(model: Path, seconds: float = 1) -> list[LayerTime]:
    """Each layer on its own with warm caches, less the cost of the call, then the whole network."""
    graph = read_graph(model)
    program, peak = (
        compile_graph(graph),
        peak_multiplies_per_us(any(node.output.quant for node in graph.nodes)),
    )
    x = np.random.default_rng(0).normal(0, 0.1, graph.input.size).astype(np.float32)
    layers = program.binary.nodes
    parts: dict[str, Work] = {
        str(at): partial(program.run_calls, layer.first_call, layer.calls) for at, layer in enumerate(layers)
    }
    parts |= {"all": partial(program.run, x), "none": partial(program.run_calls, 0, 0)}
    times = medians(back_to_back(parts, seconds))
    rows = [
        (layer.name, max(times[str(at)] - times["none"], 0.01), layer.multiplies)
        for at, layer in enumerate(layers)
    ]
    rows.append(("Whole network, from Python", times["all"], sum(layer.multiplies for layer in layers)))
    return [LayerTime(name, time_us, count, count / peak / time_us) for name, time_us, count in rows]

"""Writes a plan's kernels, and the function that runs its calls, as one LLVM module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tapedge.engine.compiler import jit
from tapedge.engine.compiler.binary import Binary
from tapedge.engine.compiler.code import I32, Code, Pointer
from tapedge.engine.compiler.lower import lower
from tapedge.engine.compiler.plan import RECORD_WORDS, Address, Argument, Plan, Rows, RowTable
from tapedge.engine.compiler.target import Target
from tapedge.engine.compiler.trampoline import write_trampoline
from tapedge.graph.form import Graph
from tapedge.graph.head import gives_probabilities


def build(graph: Graph, target: Target) -> Binary:
    lowered = lower(graph, target)
    plan = lowered.plan
    linked = plan.link([lowered.input, lowered.output])
    return Binary(
        code=jit.machine_code(write_module(plan), target),
        trampoline=jit.machine_code(write_trampoline(target, graph.input.size), target),
        constants=linked.constants,
        calls=len(plan.calls),
        arena_bytes=linked.arena_bytes,
        input_offset=linked.places[0],
        output_offset=linked.places[1],
        input_shape=graph.input.shape,
        output_sizes={name: tensor.size for name, tensor in graph.outputs.items()},
        ends_in_softmax=gives_probabilities(graph),
        nodes=plan.nodes,
    )


def write_module(plan: Plan) -> Any:
    """Its entry is `run(arena, constants, first call, number of calls)`. Kernel n is named `kernel<n>`."""
    module = ir.Module()
    main = Code(module, plan.target, "run", pointers=2, integers=2)
    arena, constants, first, count = main.arguments
    with main.loop(count, may_be_empty=True) as index:
        record = constants + (first + index) * (RECORD_WORDS * 4)
        number = record.load(I32)
        for each, (kernel, example) in enumerate(plan.kernels().items()):
            code = Code(module, plan.target, f"kernel{each}", pointers=3)
            code.function.linkage = "internal"
            code.function.attributes.add("noinline")
            for pointer in code.function.args:
                pointer.add_attribute("noalias")
            kernel.emit(code, *_read_arguments(example, *code.arguments))
            code.finish()
            with main.when(number.compare("==", each)):
                main.builder.call(code.function, [arena.ir, constants.ir, record.ir])
    main.finish()
    return module


def _read_arguments(
    example: Sequence[Argument], arena: Pointer, constants: Pointer, record: Pointer
) -> list[Any]:
    arguments: list[Any] = []
    for index, argument in enumerate(example, 1):
        word = (record + index * 4).load(I32).to(np.dtype(np.int64))
        match argument:
            case Address():
                arguments.append(arena + word)
            case Rows():
                arguments.append(RowTable(arena, constants + word))
            case np.ndarray():
                arguments.append(constants + word)
            case _:
                arguments.append(word)
    return arguments

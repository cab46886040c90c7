"""Writes a plan's kernels, and the function that runs its calls, as LLVM modules, and links them."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from tapedge.engine.compiler.binary import Binary
from tapedge.engine.compiler.code import I32, I64, Code, Pointer, Value
from tapedge.engine.compiler.library import Library
from tapedge.engine.compiler.linker import link
from tapedge.engine.compiler.lower import lower
from tapedge.engine.compiler.plan import RECORD_WORDS, Address, Argument, Kernel, Rows, RowTable
from tapedge.engine.compiler.target import Target
from tapedge.engine.compiler.trampoline import write_trampoline
from tapedge.graph.form import Graph
from tapedge.graph.head import gives_probabilities


def build(graph: Graph, target: Target) -> Binary:
    lowered = lower(graph, target)
    plan, library, size = lowered.plan, Library(target), graph.input.size
    kernels = plan.kernels()
    pieces = [library.piece(_name(*both), partial(write_kernel, target, *both)) for both in kernels.items()]
    code, (run, *entries) = link([library.piece("run", partial(_write_run, target)), *pieces])
    trampoline, _ = link([library.piece(f"trampoline {size}", partial(write_trampoline, target, size))])
    library.save()
    offsets = {kernel: entry - run for kernel, entry in zip(kernels, entries, strict=True)}
    linked = plan.link([lowered.input, lowered.output], offsets)
    return Binary(
        code=code,
        trampoline=trampoline,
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


def _name(kernel: Kernel, example: Sequence[Argument]) -> str:
    """The same in every process, so without the addresses of functions."""
    kinds = (type(each).__name__ if isinstance(each, Address | Rows | np.ndarray) else "" for each in example)
    return re.sub(r" at 0x\w+", "", repr(kernel)) + ",".join(kinds)


def write_kernel(target: Target, kernel: Kernel, example: Sequence[Argument]) -> Any:
    """`kernel(arena, constants, the call's record)`"""
    module = ir.Module()
    code = Code(module, target, "kernel", pointers=3)
    for pointer in code.function.args:
        pointer.add_attribute("noalias")
    kernel.emit(code, *_read_arguments(example, *code.arguments))
    code.finish()
    return module


def _write_run(target: Target) -> Any:
    """`run(arena, constants, first call, number of calls)`. It finds each kernel by its own address."""
    module = ir.Module()
    code = Code(module, target, "run", pointers=2, integers=2)
    code.function.linkage = "dso_local"
    arena, constants, first, count = code.arguments
    own = Value(code, code.builder.ptrtoint(code.function, ir.IntType(64)), I64).address()
    with code.loop(count, may_be_empty=True) as index:
        record = constants + (first + index) * (RECORD_WORDS * 4)
        (own + record.load(I32)).call(arena, constants, record)
    code.finish()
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

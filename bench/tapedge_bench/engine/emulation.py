"""Runs a network that was compiled for another CPU under QEMU, as a static program with no C library."""

import subprocess
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from llvmlite import ir

from tapedge.arrays import Array, Floats
from tapedge.engine.compiler.binary import Binary
from tapedge.engine.compiler.build import build
from tapedge.engine.compiler.code import Code, Pointer
from tapedge.engine.compiler.loader import ENTRY_BYTES
from tapedge.engine.compiler.target import Target
from tapedge.graph.form import Graph

TOOLS = ("llc-19", "ld.lld", "qemu-aarch64-static", "qemu-x86_64-static")
"""From Debian's llvm-19, lld and qemu-user-static."""

_SYSTEM_CALLS = {
    "aarch64": ("svc 0", "={x0},{x8},{x0},{x1},{x2},~{memory}", {"read": 63, "write": 64, "exit": 93}),
    "x86_64": (
        "syscall",
        "={ax},{ax},{di},{si},{dx},~{rcx},~{r11},~{memory}",
        {"read": 0, "write": 1, "exit": 60},
    ),
}


def run_emulated(graph: Graph, inputs: Array, target: Target, folder: Path, options: Sequence[str]) -> Floats:
    """(len(inputs), outputs). QEMU takes the `options`, and stops at an instruction that its CPU lacks.

    The executable is left in `folder` as `program`.
    """
    binary = build(graph, target)
    (folder / "start.ll").write_text(_starter(binary, target, len(inputs)))
    (folder / "input").write_bytes(binary.constants + np.asarray(inputs, np.float32).tobytes())
    # llvmlite can assemble a system call only for the CPU that it runs on.
    subprocess.run(
        ["llc-19", f"-mtriple={target.triple}", "-filetype=obj", "start.ll"], cwd=folder, check=True
    )
    subprocess.run(["ld.lld", "-static", "--strip-all", "start.o", "-o", "program"], cwd=folder, check=True)
    command = [f"qemu-{_architecture(target)}-static", *options, "./program"]
    with (folder / "input").open("rb") as data:
        done = subprocess.run(command, stdin=data, cwd=folder, capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.float32).reshape(len(inputs), -1)


def _architecture(target: Target) -> str:
    return target.triple.partition("-")[0]


def _starter(binary: Binary, target: Target, count: int) -> str:
    """The IR of a program that reads the constants and `count` inputs, and writes each output."""
    module, word, pointer = ir.Module(), ir.IntType(64), ir.PointerType()
    code = Code(module, target, "_start", pointers=0)
    code.function.attributes.alignstack = 64
    instruction, registers, numbers = _SYSTEM_CALLS[_architecture(target)]

    def memory(name: str, size: int) -> Pointer:
        block = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), size), name)
        block.linkage, block.align, block.type = "internal", 64, pointer
        return Pointer(code, block)

    def system(name: str, first: int, place: Pointer, size: int) -> None:
        signature = ir.FunctionType(word, [word, word, pointer, word])
        operands = [word(numbers[name]), word(first), place.ir, word(size)]
        code.builder.asm(signature, instruction, registers, operands, side_effect=True)

    arena, constants = memory("arena", binary.arena_bytes), memory("constants", len(binary.constants))
    image = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(binary.code)), "image")
    image.initializer = image.value_type(bytearray(binary.code))
    image.linkage, image.section, image.align, image.type = "internal", ".text", 4096, pointer
    image.global_constant = True
    start = Pointer(code, image) + int.from_bytes(binary.code[:ENTRY_BYTES], "little")
    run = ir.FunctionType(ir.VoidType(), [pointer, pointer, word, word])
    entry = code.builder.inttoptr(code.builder.ptrtoint(start.ir, word), run.as_pointer())
    system("read", 0, constants, len(binary.constants))
    with code.loop(count):
        system("read", 0, arena + binary.input_offset, prod(binary.input_shape) * 4)
        code.builder.call(entry, [arena.ir, constants.ir, word(0), word(binary.calls)])
        system("write", 1, arena + binary.output_offset, sum(binary.output_sizes.values()) * 4)
    system("exit", 0, arena, 0)
    code.finish()
    return str(module)

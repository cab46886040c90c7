"""Makes this process see an x86 CPU with AVX2 and nothing later.

LiteRT, ONNX Runtime and LLVM all choose their kernels by the `cpuid` instruction, and none has a switch.
Linux can make that instruction fault, so a signal handler answers it with the later features left out.
"""

import ctypes
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

import llvmlite.binding as llvm
from llvmlite import ir

from tapedge.engine.compiler import jit
from tapedge.engine.compiler.code import I32, Code, Value
from tapedge.engine.compiler.loader import load_function
from tapedge.engine.compiler.target import X86, Target, host
from tapedge.errors import UnsupportedError

_LIBC = ctypes.CDLL(None)
_ARCH_PRCTL, _ARCH_SET_CPUID, _SA_SIGINFO = 158, 0x1012, 4
_CPUID = b"\x0f\xa2"
_REGISTERS_AT, _ANSWERS, _RAX, _RCX, _RIP = 40, (13, 11, 14, 12), 13, 14, 16
"""Where a `ucontext_t` keeps its registers, and their numbers there. `cpuid` answers in eax to edx."""
_HIDDEN = {(7, 0): (0, 0xDC230000, 0x5942, 0x3C0010C), (7, 1): (0xFFFFFFFF,) * 4}
"""By leaf and subleaf, the bits of AVX-512, GFNI and AMX, and all of those that came with AVX-VNNI."""
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _Action(ctypes.Structure):
    """A `struct sigaction`."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


@contextmanager
def held_to_avx2() -> Iterator[None]:
    """Enter it before the runtimes are imported. They keep what they saw until the process ends."""
    if {"onnxruntime", "ai_edge_litert.interpreter"} & set(sys.modules):
        raise UnsupportedError("A runtime has already chosen its kernels; start a new process.")
    if not host().has("avx2"):
        raise UnsupportedError("This CPU has no AVX2.")
    if not (host().has("avx512f") or host().has("avxvnni")):
        yield
        return
    cpuid = _compile_cpuid()
    action, before = (
        _Action(_Handler(lambda _, __, context: _answer(cpuid, context)), flags=_SA_SIGINFO),
        _Action(),
    )
    # Compiled code is kept by the real CPU's name, so it must not meet the user's cache.
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        _LIBC.sigaction(signal.SIGSEGV, ctypes.byref(action), ctypes.byref(before))
        try:
            _allow_cpuid(False)
            host.cache_clear()
            yield
        finally:
            _LIBC.syscall(_ARCH_PRCTL, _ARCH_SET_CPUID, 1)
            _LIBC.sigaction(signal.SIGSEGV, ctypes.byref(before), None)


def _allow_cpuid(allowed: bool) -> None:
    if _LIBC.syscall(_ARCH_PRCTL, _ARCH_SET_CPUID, int(allowed)):
        raise UnsupportedError("This machine cannot trap cpuid. An AMD CPU needs Linux 6.17 or later for it.")


def _answer(cpuid: Callable[..., None], context: int) -> None:
    registers = (ctypes.c_uint64 * 23).from_address(context + _REGISTERS_AT)
    if ctypes.string_at(registers[_RIP], len(_CPUID)) != _CPUID:
        os.abort()  # A real fault.
    asked, answers = (registers[_RAX] & 0xFFFFFFFF, registers[_RCX] & 0xFFFFFFFF), (ctypes.c_uint32 * 4)()
    _allow_cpuid(True)
    cpuid(answers, *asked)
    _allow_cpuid(False)
    for register, bits, hidden in zip(_ANSWERS, answers, _HIDDEN.get(asked, (0,) * 4), strict=True):
        registers[register] = bits & ~hidden
    registers[_RIP] += len(_CPUID)


def _compile_cpuid() -> Callable[..., None]:
    """`cpuid(four answers, leaf, subleaf)`"""
    llvm.initialize_native_asmparser()
    module, word = ir.Module(), ir.IntType(32)
    code = Code(module, Target(X86, "x86-64", ()), "cpuid", pointers=1, integers=2)
    out, *asked = code.arguments
    signature = ir.FunctionType(ir.LiteralStructType([word] * 4), [word] * 2)
    operands = [value.to(I32).ir for value in asked]
    answers = code.builder.asm(signature, "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", operands, True)
    for index in range(4):
        (out + index * 4).store(Value(code, code.builder.extract_value(answers, index), I32))
    code.finish()
    return load_function(jit.machine_code(module, code.target), pointers=1, integers=2)

"""Writes the built-in function through which Python runs a network.

After a pause between taps, with cold caches, a NumPy copy and a ctypes call each take longer than a small
network. The trampoline does both at once: `trampoline(x)` copies in a contiguous float32 array of the right
size, runs the network without the GIL and returns True. Anything else it leaves alone, and returns False.
"""

import ctypes
from typing import Any

from llvmlite import ir

from tapedge.engine.compiler.code import I8, I32, I64, Code, Pointer, Value, Variable
from tapedge.engine.compiler.loader import CallContext
from tapedge.engine.compiler.target import Target

_C_CONTIGUOUS = 1


class _Array(ctypes.Structure):
    """The start of an `ndarray`, which is part of NumPy's binary interface."""

    _fields_ = (
        ("references", ctypes.c_byte * (object.__basicsize__ - 8)),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("nd", ctypes.c_int),
        ("dimensions", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("descr", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


def write_trampoline(target: Target, input_values: int) -> Any:
    """A `PyCFunction` of one argument, whose `self` is a `CallContext` as an int64 array."""
    module = ir.Module()
    code = Code(module, target, "trampoline", pointers=2, result=I64)
    self, x = code.arguments
    context = dict(zip(CallContext._fields, _words(_data(self), len(CallContext._fields)), strict=True))

    def require(holds: Value) -> None:
        with code.when(holds ^ 1):
            code.finish(context["to_bool"].address().call(code.constant(0)))

    require((x + _Array.type.offset).load(I64).compare("==", context["array_type"]))
    require((x + _Array.descr.offset).load(I64).compare("==", context["float32"]))
    require(((x + _Array.flags.offset).load(I32) & _C_CONTIGUOUS).compare("!=", 0))
    require(_size(x).compare("==", input_values))
    _copy(_data(x), context["input"].address(), input_values * 4)
    thread = context["release_gil"].address().call()
    context["network"].address().call(
        context["arena"], context["constants"], code.constant(0), context["calls"]
    )
    context["take_gil"].address().call(thread)
    code.finish(context["to_bool"].address().call(code.constant(1)))
    return module


def _words(first: Pointer, count: int) -> list[Value]:
    return [(first + index * 8).load(I64) for index in range(count)]


def _data(array: Pointer) -> Pointer:
    return (array + _Array.data.offset).load(I64).address()


def _size(array: Pointer) -> Value:
    code, dimensions = array.code, (array + _Array.dimensions.offset).load(I64).address()
    size = Variable(code.constant(1))
    with code.loop((array + _Array.nd.offset).load(I32).to(I64), may_be_empty=True) as axis:
        size.set(size.get() * (dimensions + axis * 8).load(I64))
    return size.get()


def _copy(source: Pointer, destination: Pointer, size: int) -> None:
    """In whole pieces, of which the last may overlap the one before."""
    piece = min(size, 4 * source.code.target.vector_bytes)
    with source.code.loop(-(-size // piece)) as index:
        at = (index * piece).minimum(size - piece)
        (destination + at).store((source + at).load(I8, piece))

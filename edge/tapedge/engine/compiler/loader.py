"""Makes compiled code callable, and keeps it on disk for this CPU. Neither needs LLVM."""

import ctypes
import mmap
import platform
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numpy as np

from tapedge.engine.cache import remembered
from tapedge.errors import UnsupportedError

ENTRY_BYTES = 8
"""Linked code begins with its entry point's offset, in this many bytes."""

_NAME, _METH_O = ctypes.create_string_buffer(b"trampoline"), 8


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class CallContext(NamedTuple):
    """What a trampoline is told: the number of kernel calls, and otherwise addresses."""

    network: int
    arena: int
    constants: int
    calls: int
    input: int
    array_type: int = id(np.ndarray)
    float32: int = id(np.dtype(np.float32))
    to_bool: int = address_of(ctypes.pythonapi.PyBool_FromLong)
    release_gil: int = address_of(ctypes.pythonapi.PyEval_SaveThread)
    take_gil: int = address_of(ctypes.pythonapi.PyEval_RestoreThread)


@cache
def _cpu() -> str:
    """What Linux says of the first core, and what NumPy found by asking it, which an emulator may change."""
    cpuinfo = Path("/proc/cpuinfo")
    first = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else ""
    lines = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.MULTILINE)
    return f"{platform.machine()}{lines}{np.show_config(mode='dicts').get('SIMD Extensions')}"


def cached(key: bytes, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key on this kind of CPU, LLVM and Python, before; or what it gives now."""
    return remembered("compiled", f"{llvmlite.__version__}{sys.version}{_cpu()}".encode() + key, build)


def load_function(code: bytes, pointers: int, integers: int = 0) -> Callable[..., None]:
    """What `machine_code` made for this CPU, with the arguments of its `Code`. Calls release the GIL."""
    memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
    memory.write(code)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    # The kernel brings the instruction cache up to date when a page first becomes executable.
    if ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(start), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise UnsupportedError("this system does not let a program run code that it has made")
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * pointers, *[ctypes.c_int64] * integers)
    function: Any = prototype(start + int.from_bytes(code[:ENTRY_BYTES], "little"))
    function.memory = memory  # The code stays mapped as long as the function lives.
    return function  # type: ignore[no-any-return]


def load_trampoline(code: bytes, context: CallContext) -> Callable[[object], bool]:
    """The function of `write_trampoline`. The caller keeps alive all that the context points to."""
    function = load_function(code, pointers=2)
    # A `PyMethodDef`. Python reads it as the built-in dies, and the collector never empties an array early.
    definition = np.array([ctypes.addressof(_NAME), address_of(function), _METH_O, 0], np.int64)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # A built-in holds on to its third argument, meant for its module.
    trampoline: Callable[[object], bool] = new_builtin(
        definition.ctypes.data, np.array(context, np.int64), (function, definition)
    )
    return trampoline

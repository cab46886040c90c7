"""Both edges of the coil's pulse in one call of machine code, which no stall of Python can come between.

The wait starts once the pin has risen, so a late start cannot shorten the pulse. lgpio's own waves keep to a
schedule instead: under load they cut a late pulse short, and do not say so.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tapedge.engine.compiler.loader import address_of, cached, load_function
from tapedge.errors import RigError

REAL_TIME_PRIORITY = 10  # The systemd unit allows this much.
_MONOTONIC = 1  # CLOCK_MONOTONIC on Linux
_ARGUMENTS = 3
_RECORD_WORDS = 1 + _ARGUMENTS + 1  # a function's address, its arguments and its result


def native_pulse(write: Any, handle: int, line: int) -> Callable[[int], float]:
    """A function that holds `line` high for so many microseconds, and returns how many it really took.

    `write` is a C function with the arguments of `lgGpioWrite`: the handle, the line and the level.
    """
    call_each = load_function(cached(Path(__file__).read_bytes(), _compile), pointers=1, integers=1)
    libc, times = ctypes.CDLL(None), np.zeros((2, 2), np.int64)
    clock, sleep = address_of(libc.clock_gettime), address_of(libc.usleep)

    def pulse(microseconds: int) -> float:
        calls = np.array(
            [
                (clock, _MONOTONIC, times[0].ctypes.data, 0, 0),
                (address_of(write), handle, line, 1, 0),
                (sleep, microseconds, 0, 0, 0),
                (address_of(write), handle, line, 0, 0),
                (clock, _MONOTONIC, times[1].ctypes.data, 0, 0),
            ],
            np.int64,
        )
        with _real_time():
            call_each(calls.ctypes.data, len(calls))
        if status := calls[[1, 3], -1].astype(np.int32).min():
            raise RigError(f"Cannot switch the coil's pin, GPIO {line} (lgpio's error {status}).")
        seconds, nanoseconds = (times[1] - times[0]).tolist()
        return float(seconds * 1e6 + nanoseconds / 1e3)

    return pulse


@contextmanager
def _real_time() -> Iterator[None]:
    """Where the user may, this thread runs ahead of all ordinary ones, so that it wakes on time."""
    with ExitStack() as stack:
        with suppress(OSError):
            before = os.sched_getscheduler(0), os.sched_getparam(0)
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(REAL_TIME_PRIORITY))
            stack.callback(os.sched_setscheduler, 0, *before)
        yield


def _compile() -> bytes:
    """`call_each(records, count)` calls the function of each record in turn, and stores its result."""
    from llvmlite import ir

    from tapedge.engine.compiler.code import I64, Code
    from tapedge.engine.compiler.jit import machine_code
    from tapedge.engine.compiler.target import host

    module = ir.Module()
    code = Code(module, host(), "call_each", pointers=1, integers=1)
    records, count = code.arguments
    with code.loop(count) as index:
        record = records + index * (8 * _RECORD_WORDS)
        function, *arguments = ((record + 8 * word).load(I64) for word in range(1 + _ARGUMENTS))
        (record + 8 * (1 + _ARGUMENTS)).store(function.address().call(*arguments))
    code.finish()
    return machine_code(module, host())

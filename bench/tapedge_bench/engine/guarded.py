"""Memory between two pages that stop the process when touched."""

import ctypes
import mmap

import numpy as np

from tapedge.arrays import Array

_LIBC = ctypes.CDLL(None)
_GUARD_BYTES = 64 * mmap.PAGESIZE


def guarded(size: int, at_end: bool) -> Array:
    """`size` bytes of 0xFF, which is NaN as a float, flush with the guard at their end or at their start."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * _GUARD_BYTES), np.uint8)
    whole[_GUARD_BYTES:-_GUARD_BYTES] = 0xFF
    for start in (0, _GUARD_BYTES + inner):
        if _LIBC.mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(_GUARD_BYTES), 0):
            raise OSError("mprotect failed")
    return whole[_GUARD_BYTES + (inner - size) * at_end :][:size]

"""Finding a tap that has been seen before: the same samples, or those at another level, depth or rate."""

from hashlib import blake2b
from typing import Generic, TypeVar

import numpy as np

from tapedge.arrays import Array, Floats

SAMPLES, BINS = 2048, 256
ALIKE = 0.15
"""Fingerprints of lossless copies lie within about 0.05, and those of two strikes 0.5 or more apart."""
TABLES, BITS, BUCKET = 6, 32, 16

_PLANES = np.random.default_rng(0).standard_normal((TABLES * BITS, BINS), np.float32)

Owner = TypeVar("Owner")


class Copies(Generic[Owner]):
    """Locality-sensitive hashing by random hyperplanes, so each tap is compared with only a few others."""

    def __init__(self) -> None:
        self._exact: dict[bytes, Owner] = {}
        self._tables: list[dict[int, list[tuple[Array, Owner]]]] = [{} for _ in range(TABLES)]

    def earlier(self, window: Floats, owner: Owner) -> Owner | None:
        """The owner of an earlier copy. If there is none, this window is remembered."""
        if (digest := blake2b(window.tobytes(), digest_size=12).digest()) in self._exact:
            return self._exact[digest]
        mine = _fingerprint(window)
        keys = np.packbits(_PLANES @ mine[0] > 0).view(np.uint32).tolist()
        buckets = [table.setdefault(key, []) for table, key in zip(self._tables, keys, strict=True)]
        for theirs, first in (entry for bucket in buckets for entry in bucket):
            if np.linalg.norm(theirs - mine) < ALIKE:
                return first
        self._exact[digest], entry = owner, (mine.astype(np.float16), owner)
        for bucket in buckets:
            bucket += [entry] * (len(bucket) < BUCKET)
        return None


def found_in(windows: Floats, known: Floats) -> Array:
    """For each of `windows`, whether one of `known` is a copy of it. Both are (taps, samples)."""
    copies = Copies[bool]()
    for window in known:
        copies.earlier(window, True)
    return np.array([bool(copies.earlier(window, False)) for window in windows], bool)


def _fingerprint(window: Floats) -> Array:
    """(2, BINS): the spectrum's fine ripple, which noise makes unique to each strike, and its outline."""
    samples = window[:SAMPLES].astype(np.float64)
    sizes = np.abs(np.fft.rfft(samples * np.hanning(len(samples))))[2 : BINS + 3]
    sizes += 1e-9 * sizes.max() + 1e-30
    parts = np.array([np.diff(np.log(sizes)), sizes[1:]])
    found = np.zeros((2, BINS), np.float32)
    found[:, : parts.shape[1]] = parts / (np.linalg.norm(parts, axis=1, keepdims=True) + 1e-30) * [[1], [4]]
    return found

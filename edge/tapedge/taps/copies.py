"""Finding a tap that has been seen before: the same samples, or those at another level, depth or rate."""

from collections.abc import Hashable, Sequence
from hashlib import blake2b
from typing import Generic, TypeVar

import numpy as np

from tapedge.arrays import Array, Floats

SAMPLES, BINS = 2048, 256
ALIKE = 0.15
"""Fingerprints of lossless copies lie within about 0.05, and those of two strikes 0.5 or more apart."""
TABLES, BITS, BUCKET = 6, 32, 16
SAME_MS = 3
"""A copy's onset may move by a cycle or two."""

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


class Overlaps(Generic[Owner]):
    """`Copies` for recordings. One tap that two of them share shows how they overlap in time, and so which
    others they share, even where clipping or a moved onset has changed the fingerprint.
    """

    def __init__(self) -> None:
        self._copies = Copies[tuple[Hashable, int]]()
        self._owners: dict[tuple[Hashable, int], Owner] = {}

    def earlier(self, source: Hashable, taps: Sequence[tuple[Floats, float, Owner]]) -> list[Owner | None]:
        """For each (window, time in seconds, owner) of one recording, the owner of an earlier copy."""
        times_ms = [round(1000 * time_s) for _, time_s, _ in taps]
        firsts = []
        for (window, _, owner), ms in zip(taps, times_ms, strict=True):
            if not (first := self._copies.earlier(window, (source, ms))):
                self._owners.setdefault((source, ms), owner)
            firsts.append(first)
        pairs = list(zip(firsts, times_ms, strict=True))
        shifts = dict.fromkeys(
            (first[0], first[1] - ms) for first, ms in pairs if first and first[0] != source
        )
        owners = []
        for first, ms in pairs:
            near = (
                (other, ms + shift + off) for other, shift in shifts for off in range(-SAME_MS, SAME_MS + 1)
            )
            place = first or next((each for each in near if each in self._owners), None)
            owners.append(self._owners[place] if place else None)
        return owners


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

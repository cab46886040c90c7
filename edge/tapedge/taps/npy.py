"""Recordings in a `.npy` file: one a row."""

import warnings
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import AudioError
from tapedge.taps.tap import LENGTHS


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_rows(path: Path) -> Array:
    """(taps, samples), at a full scale of 1. Floats stay on disk until they are used."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise AudioError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # NumPy's header parser has no one error family.
        raise AudioError(f"{path} is damaged, or is not an array of numbers from numpy.save.") from error
    rows = np.atleast_2d(values.squeeze())
    if rows.dtype.kind not in "fiu" or rows.ndim != 2 or not rows.size or rows.shape[1] < LENGTHS[0]:
        raise AudioError(
            f"Expected real numbers of shape (taps, samples) in {path}, with {LENGTHS[0]} samples or more; "
            f"found {values.dtype.name} of shape {values.shape}."
        )
    if rows.dtype.kind == "f":
        return rows
    # A wide integer often holds the counts of a narrower converter.
    peak = max(int(rows.max()), -1 - int(rows.min()))
    signed = rows.dtype.kind == "i"
    bits = next(bits for bits in (min(8 * rows.itemsize, 16), 24, 32, 64) if peak < 2 ** (bits - signed))
    return np.asarray(rows.astype(np.float32) * 2.0 ** (1 - bits) - (not signed))

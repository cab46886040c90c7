"""The families of tap features that release 0.1.0 fitted its KELMs to, as graph builders.

Stored models depend on every number here. Each family takes a window at unit power. That release took
transforms of any length, so those that are no power of two are spelt out as matrix products.
"""

from math import isqrt

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.builder import Expression, column, concat
from tapedge.graph.form import MAX_SPECTRUM_SIZE
from tapedge.graph.spectral import banded, decibels, pre_emphasis, unit_power

_LOW_HZ, _KNEE_HZ, _HIGH_HZ = 250.0, 700.0, 15_000.0
_FRAME_S = 0.0027
_MODE_WIDTH = 0.01
_LONGEST_DIRECT = 4096


def _decay(window: Expression, rate_hz: int) -> Expression:
    hop = int(np.clip(round(_FRAME_S * rate_hz / 16) * 8, 4, window.size // 16))
    spectra = _power(window.pad(hop, 0), np.hanning(2 * hop), hop)
    hz = np.fft.rfftfreq(2 * hop, 1 / rate_hz)
    heard = (hz >= min(_KNEE_HZ, rate_hz / 8)) & (hz <= min(_HIGH_HZ, 0.45 * rate_hz))
    bands = np.zeros((6, len(hz)))
    bands[:, heard] = _triangles(np.log(hz[heard] + _KNEE_HZ), 6)
    power = _triangles(np.log(np.arange(spectra.shape[1]) + 2), 8) @ (bands @ spectra).T
    return decibels(power / (power.mean() + 1e-12), 1e-5)


def _timbre(window: Expression, rate_hz: int) -> Expression:
    whole, _ = unit_power(pre_emphasis(window))
    contact = whole[:, : 2 * round(np.clip(_FRAME_S * rate_hz, 16, whole.size // 4))]
    outlines = []
    for part, width in ((whole, 0.04), (contact, 0.08)):
        fading = np.hanning(2 * part.size)[part.size :] * np.minimum(np.arange(part.size) / 48, 1)
        outlines.append(_level(_smoothed(_power(part, fading), rate_hz, width)))
    return column([outline - outline.mean() for outline in outlines])


def _modes(window: Expression, rate_hz: int) -> Expression:
    step = window.size // 16
    early, late, whole = (
        _power(window[:, start * step : stop * step], np.hanning((stop - start) * step))
        for start, stop in ((1, 10), (6, 16), (1, 16))
    )
    early, late, levels = (_level(_smoothed(power, rate_hz, _MODE_WIDTH)) for power in (early, late, whole))
    sharpness = levels - _smoothed(_level(whole), rate_hz, _MODE_WIDTH)
    return column([early[1:] - early[:-1], late[1:] - late[:-1], sharpness])


FAMILIES = {"decay-1": _decay, "timbre-2": _timbre, "modes-2": _modes}


def _level(power: Expression) -> Expression:
    return decibels(power, 1e-7)


def _power(sound: Expression, taper: Array, hop: int = 1) -> Expression:
    """(bins, frames) by a transform of the taper's own length."""
    size, taper = len(taper), taper / np.linalg.norm(taper)
    if size.bit_count() == 1 and size <= MAX_SPECTRUM_SIZE:
        return sound.spectrum(taper, hop)
    if sound.size == size:
        return _in_two_steps(sound * taper)
    waves = (_waves(size // 2 + 1, size, size) * taper)[:, None]
    return sound.conv(waves.real, stride=hop).square() + sound.conv(waves.imag, stride=hop).square()


def _in_two_steps(sound: Expression) -> Expression:
    """Cooley and Tukey: lay the samples in rows, transform the columns, twiddle, and transform the rows."""
    size = sound.size
    across = next(count for count in range(isqrt(size), 0, -1) if size % count == 0)
    rows, grid = size // across, sound.reshape(-1, across)
    first, twiddle = _waves(rows, rows, rows), _waves(rows, across, size)
    real, imag = first.real @ grid, first.imag @ grid
    turned = [real * twiddle.real - imag * twiddle.imag, real * twiddle.imag + imag * twiddle.real]
    both, second = concat([part.T for part in turned]), _waves(across // 2 + 1, across, across)
    real, imag = np.hstack([second.real, -second.imag]) @ both, np.hstack([second.imag, second.real]) @ both
    power: Expression = real.square() + imag.square()
    return power.reshape(-1, 1)[: size // 2 + 1]


def _waves(bins: int, samples: int, size: int) -> Array:
    if max(bins, samples) > _LONGEST_DIRECT:
        raise ModelError(
            f"its features need a transform of {size:,} samples, which is too long; train it again"
        )
    return np.asarray(np.exp(-2j * np.pi / size * np.outer(np.arange(bins), np.arange(samples))))


def _smoothed(spectrum: Expression, rate_hz: int, width: float) -> Expression:
    """Means under Gaussians, `width` times their frequency wide and as far apart, but at least a bin."""
    bin_hz = rate_hz / 2 / (spectrum.size - 1)
    rows, centre = list[Array](), _LOW_HZ / bin_hz
    while len(rows) < 2 or centre * bin_hz < min(_HIGH_HZ, 0.45 * rate_hz):
        step = max(width * (centre + _KNEE_HZ / bin_hz), 1)
        near = np.arange(np.ceil(centre - 4 * step), centre + 4 * step)
        bell = np.exp(-0.5 * ((near - centre) / step) ** 2)
        rows.append(
            np.bincount(near.astype(int).clip(0, spectrum.size - 1), bell / bell.sum(), spectrum.size)
        )
        centre += step
    return banded(np.array(rows), spectrum)


def _triangles(axis: Array, count: int) -> Array:
    places = np.interp(axis, axis[[0, -1]], [0, count - 1]) if len(axis) else axis
    weights = np.maximum(1 - np.abs(places - np.arange(count)[:, None]), 0)
    return np.asarray(weights / (weights.sum(1, keepdims=True) + 1e-12))

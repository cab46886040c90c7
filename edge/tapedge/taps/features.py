"""Spectral and decay features of taps, for a KELM. None depends on a tap's level or polarity.

A model file names the families that it was fitted on, as in `decay-1+timbre-2`. A family that changes gets a
new number, so that no model is ever fed features other than its own.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import ModelError
from tapedge.taps.spectrum import HIGH_HZ, KNEE_HZ, decibels, slope_of

RUMBLE_HZ = 700.0
"""Wind and handling lie below, and would swamp a decay."""
HUM_HZ = 250.0
"""Mains hum lies below, and can tell two days' recordings apart better than a defect does."""

FRAME_S = 0.0027
DECAY_BANDS = 6
DECAY_STAGES = 8
MODE_WIDTH = 0.01
SAMPLES_AT_ONCE = 1 << 18


def tap_features(windows: Array, rate_hz: int, kind: str) -> Floats:
    """(n, features) from (n, samples) that begin at, or just before, the strike."""
    check_kind(kind)
    rows = max(SAMPLES_AT_ONCE // windows.shape[1], 1)
    parts = []
    for start in range(0, len(windows), rows):
        some = np.asarray(windows[start : start + rows], np.float32)
        some = some / (np.sqrt(np.vecdot(some, some) / some.shape[1])[:, None] + 1e-12)
        parts.append(np.hstack([FAMILIES[name](some, rate_hz) for name in kind.split("+")]))
    return np.concatenate(parts)


def check_kind(kind: str) -> None:
    names = kind.split("+")
    if not FAMILIES.keys() >= set(names) or len(set(names)) < len(names):
        known = ", ".join(FAMILIES)
        raise ModelError(f"The model needs the features {kind!r}, but this tapedge has {known}; update it.")


def _decay(windows: Floats, rate_hz: int) -> Floats:
    """How the sound dies away: the level of a few wide bands, at stages that lengthen with time."""
    hop = int(np.clip(round(FRAME_S * rate_hz / 16) * 8, 4, windows.shape[1] // 16))
    hops = windows[:, : windows.shape[1] // hop * hop].reshape(len(windows), -1, hop)
    frames = np.zeros((*hops.shape[:2], 2 * hop), np.float32)
    frames[:, 1:, :hop], frames[:, :, hop:] = hops[:, :-1], hops
    stages, bands = _decay_weights(hops.shape[1], hop, rate_hz)
    power = (stages @ _power(frames, _hann(2 * hop)) @ bands).reshape(len(windows), -1)
    return decibels(power / (power.mean(1, keepdims=True) + 1e-12) + 1e-5)


def _timbre(windows: Floats, rate_hz: int) -> Floats:
    """The spectrum's outline, over the window and over the contact, which is longer on a soft spot."""
    windows = slope_of(windows)[0]  # So short a stretch would otherwise spread hum over its low bands.
    contact = windows[:, : 2 * round(np.clip(FRAME_S * rate_hz, 16, windows.shape[1] // 4))]
    outlines = [
        _level(_smoothed(_power(part, _fading(part.shape[1])), rate_hz, width))
        for part, width in ((windows, 0.04), (contact, 0.08))
    ]
    return np.hstack([outline - outline.mean(1, keepdims=True) for outline in outlines])


def _modes(windows: Floats, rate_hz: int) -> Floats:
    """Where the part rings once the blow is over, with no regard to how strongly each mode was struck.

    The fine spectrum's slope, early and late, places the peaks; a band's mean power over its mean level says
    how sharp they are. A microphone's colour or another point of impact changes neither much.
    """
    sixteenth = windows.shape[1] // 16
    early, late, whole = (
        _power(windows[:, start * sixteenth : stop * sixteenth], _hann((stop - start) * sixteenth))
        for start, stop in ((1, 10), (6, 16), (1, 16))
    )
    slopes = [np.diff(_level(_smoothed(power, rate_hz, MODE_WIDTH))) for power in (early, late)]
    sharpness = _level(_smoothed(whole, rate_hz, MODE_WIDTH)) - _smoothed(_level(whole), rate_hz, MODE_WIDTH)
    return np.hstack([*slopes, sharpness])


FAMILIES: dict[str, Callable[[Floats, int], Floats]] = {
    "decay-1": _decay,
    "timbre-2": _timbre,
    "modes-2": _modes,
}


def _power(samples: Floats, taper: Floats) -> Floats:
    spectrum = np.fft.rfft(samples * taper)
    return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)


def _level(power: Floats) -> Floats:
    return decibels(power + 1e-7)


def _smoothed(spectra: Floats, rate_hz: int, width: float) -> Floats:
    """Means of (n, bins) under Gaussians, `width` times their frequency wide and as far apart."""
    bins, weights, starts = _gaussians(spectra.shape[1], rate_hz, width)
    return np.add.reduceat(spectra.take(bins, 1) * weights, starts, 1)


@lru_cache(64)
def _gaussians(count: int, rate_hz: int, width: float) -> tuple[Array, Floats, Array]:
    """Each band's bins and weights, end to end, and where each band starts. None is narrower than a bin."""
    bin_hz = rate_hz / 2 / (count - 1)
    bins, weights = list[Array](), list[Array]()
    centre = HUM_HZ / bin_hz
    while len(bins) < 2 or centre * bin_hz < min(HIGH_HZ, 0.45 * rate_hz):
        step = max(width * (centre + KNEE_HZ / bin_hz), 1)
        near = np.arange(np.ceil(centre - 4 * step), centre + 4 * step)
        bell = np.exp(-0.5 * ((near - centre) / step) ** 2)
        bins.append(near.astype(int).clip(0, count - 1))
        weights.append(bell / bell.sum())
        centre += step
    starts = np.cumsum([0, *map(len, bins[:-1])])
    return np.concatenate(bins), np.concatenate(weights, dtype=np.float32), starts


@lru_cache(16)
def _decay_weights(frames: int, hop: int, rate_hz: int) -> tuple[Floats, Floats]:
    """(stages, frames) and (bins, bands)."""
    hz = np.fft.rfftfreq(2 * hop, 1 / rate_hz)
    heard = (hz >= min(RUMBLE_HZ, rate_hz / 8)) & (hz <= min(HIGH_HZ, 0.45 * rate_hz))
    bands = np.zeros((len(hz), DECAY_BANDS), np.float32)
    bands[heard] = _triangles(np.log(hz[heard] + KNEE_HZ), DECAY_BANDS).T
    return _triangles(np.log(np.arange(frames) + 2), DECAY_STAGES), bands


def _triangles(axis: Array, count: int) -> Floats:
    """(count, points): weighted means that overlap by half, evenly spaced along `axis`."""
    places = np.interp(axis, axis[[0, -1]], [0, count - 1]) if len(axis) else axis
    weights = np.maximum(1 - np.abs(places - np.arange(count)[:, None]), 0)
    return np.asarray(weights / (weights.sum(1, keepdims=True) + 1e-12), np.float32)


@lru_cache(64)
def _hann(length: int) -> Floats:
    return _unit(np.hanning(length))


@lru_cache(16)
def _fading(length: int) -> Floats:
    """A taper that spares the attack."""
    return _unit(np.hanning(2 * length)[length:] * np.minimum(np.arange(length) / 48, 1))


def _unit(taper: Array) -> Floats:
    return np.asarray(taper / np.linalg.norm(taper), np.float32)

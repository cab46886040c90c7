"""The power of sounds, in frequency bands and in stretches of time."""

from functools import lru_cache

import numpy as np

from tapedge.arrays import Array, Floats

LOW_HZ = 100.0
HIGH_HZ = 15_000.0
"""Lossy formats drop what lies above it."""
KNEE_HZ = 700.0
"""Bands are evenly spaced below about this frequency, and in proportion above it, as on the mel scale."""

Ramps = tuple[float, float]
"""The shares of a taper that rise and that fall."""
SPARES_ATTACK, HANN = (1 / 64, 1 / 4), (1 / 2, 1 / 2)


def band_powers(
    samples: Array,
    rate_hz: int,
    bands: int,
    low_hz: float = LOW_HZ,
    ramps: Ramps = SPARES_ATTACK,
    hiss: float = 0.0,
) -> Array:
    """(..., bands) from (..., samples), as they would be beside white noise of power `hiss`."""
    taper, weights = _filters(samples.shape[-1], rate_hz, bands, low_hz, ramps)
    powers: Array = (np.abs(np.fft.rfft(samples * taper)[..., : len(weights)]) ** 2 + hiss) @ weights
    return powers


def slope_of(samples: Array) -> tuple[Floats, Floats]:
    """The slope, where 50 Hz is 40 dB weaker than 5 kHz, at unit power; and its level (..., 1) in dB."""
    slope = np.zeros(samples.shape, np.float32)
    slope[..., 1:] = samples[..., 1:] - samples[..., :-1]
    power = mean_power(slope)[..., None] + 1e-20
    slope /= np.sqrt(power)
    return slope, decibels(power)


def decibels(power: Array) -> Floats:
    return np.asarray(10 * np.log10(power + 1e-14), np.float32)


def split(samples: Array, parts: int) -> Array:
    """(..., parts, samples in each); any left over are dropped."""
    each = samples.shape[-1] // parts
    return samples[..., : each * parts].reshape(*samples.shape[:-1], parts, each)


def mean_power(samples: Array) -> Array:
    """(...,) from (..., samples)."""
    power: Array = np.vecdot(samples, samples) / samples.shape[-1]
    return power


@lru_cache(64)
def _filters(length: int, rate_hz: int, bands: int, low_hz: float, ramps: Ramps) -> tuple[Floats, Floats]:
    """A taper of unit energy, and overlapping triangles (bins, bands) no narrower than a bin."""
    time = (np.arange(length) + 0.5) / length
    taper = np.sin(np.pi / 2 * np.minimum(time / ramps[0], (1 - time) / ramps[1]).clip(0, 1)) ** 2
    high_hz = min(HIGH_HZ, 0.45 * rate_hz)  # Resamplers cut the rest.
    edges = np.geomspace(low_hz + KNEE_HZ, high_hz + KNEE_HZ, bands + 2) - KNEE_HZ
    widths = np.maximum((edges[2:] - edges[:-2]) / 2, rate_hz / length)
    distance = np.abs(np.fft.rfftfreq(length, 1 / rate_hz)[:, None] - edges[1:-1])
    weights = np.maximum(1 - distance / widths, 0) * 2 / length
    used = np.flatnonzero(weights.any(1))[-1] + 1
    return (taper / np.linalg.norm(taper)).astype(np.float32), weights[:used].astype(np.float32)

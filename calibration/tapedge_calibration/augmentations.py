"""Random changes to windows (n, length), from which vetoes learn what to stop and what to let be."""

import numpy as np

from tapedge.arrays import Array
from tapedge.taps.tap import Framing


def _each(low: float, high: float, windows: Array, rng: np.random.Generator) -> Array:
    return rng.uniform(low, high, (len(windows), 1))


def _delayed(windows: Array, samples: Array) -> Array:
    sources = np.arange(windows.shape[1]) - samples.astype(int)
    inside = (sources >= 0) & (sources < windows.shape[1])
    return np.where(inside, np.take_along_axis(windows, sources * inside, 1), 0)


def _peaks(windows: Array) -> Array:
    peaks: Array = np.abs(windows).max(1, keepdims=True)
    return peaks


def _with_noise(
    windows: Array, snr_db: Array, slope: Array, framing: Framing, rng: np.random.Generator
) -> Array:
    """slope: 0 is hiss, 1 is rumble."""
    hz = np.fft.rfftfreq(windows.shape[1], 1 / framing.rate_hz)
    shape = (hz > 0) * np.hypot(hz, 30 * 10 ** _each(0, 1.3, windows, rng)) ** -slope
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=windows.shape)) * shape, windows.shape[1])
    gain = windows.std(1, keepdims=True) / noise.std(1, keepdims=True) * 10 ** (-snr_db / 20)
    noisy: Array = windows + noise * gain
    return noisy


def jittered(windows: Array, framing: Framing, rng: np.random.Generator) -> Array:
    """Changes that a veto must not mind: a little gain, delay and noise."""
    moved = _delayed(windows, _each(-1e-4, 2e-4, windows, rng) * min(framing.rate_hz, 24 * framing.length))
    noisy = _with_noise(moved, _each(30, 50, windows, rng), _each(0, 1, windows, rng), framing, rng)
    jittered: Array = noisy * 10 ** (_each(-3, 1, windows, rng) / 20)
    return jittered


def limited(windows: Array, framing: Framing, rng: np.random.Generator) -> Array:
    driven = windows / _peaks(windows) * 10 ** (_each(2, 20, windows, rng) / 20)
    release = np.arange(windows.shape[1]) / (framing.rate_hz * 10 ** _each(-2.6, -1, windows, rng))
    envelope = np.maximum.accumulate(np.log(np.abs(driven) + 1e-9) + release, 1) - release
    limited: Array = driven * np.exp(-envelope.clip(0)) * _peaks(windows).max()
    return limited


def overdriven(windows: Array, framing: Framing, rng: np.random.Generator) -> Array:
    driven = windows / _peaks(windows) * 10 ** (_each(0, 12, windows, rng) / 20)
    rounded = np.where(_each(0, 1, windows, rng) < 0.7, np.tanh(driven), driven.clip(-1, 1))
    overdriven: Array = rounded * _peaks(windows).max()
    return overdriven


def in_noise(windows: Array, framing: Framing, rng: np.random.Generator) -> Array:
    """Rumble or hiss, and the hum of mains or a motor."""
    turns = _each(20, 180, windows, rng) * np.arange(windows.shape[1]) / framing.rate_hz
    hum = np.sin(2 * np.pi * (turns + _each(0, 1, windows, rng))) * 10 ** (-_each(5, 45, windows, rng) / 20)
    humming = windows + hum * windows.std(1, keepdims=True)
    return _with_noise(humming, _each(10, 35, windows, rng), _each(0.3, 2, windows, rng), framing, rng)


def hit_twice(windows: Array, framing: Framing, rng: np.random.Generator) -> Array:
    """Within the first third of a usual window, where a second hit hides in the ringing."""
    span = min(framing.length, framing.rate_hz * Framing.length / Framing.rate_hz)
    second = _delayed(rng.permutation(windows), _each(0.1, 0.35, windows, rng) * span)
    ceiling = _peaks(windows).max()
    both: Array = (windows + _each(0.5, 1, windows, rng) * second).clip(-ceiling, ceiling)
    return both

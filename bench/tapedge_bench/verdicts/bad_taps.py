"""Ways for a tap to go wrong, and sounds that are no tap at all. Windows are (n, length) at `rate_hz`."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d
from scipy.signal import lfilter

from tapedge.arrays import Array

GAINS_DB = (-20, -12, -6, 6, 12, 20)


def rms(windows: Array) -> Array:
    level: Array = windows.std(-1, keepdims=True) + 1e-12
    return level


def as_loud_as(sounds: Array, taps: Array, rng: np.random.Generator) -> Array:
    """Each at the level of a real tap, so that its level alone does not give it away."""
    loud: Array = (sounds * rms(taps)[rng.integers(len(taps), size=len(sounds))] / rms(sounds)).clip(-1, 1)
    return loud


def excerpts(recordings: list[Array], count: int, length: int, rng: np.random.Generator) -> Array:
    """From random places where a recording is not silent."""
    found: list[Array] = []
    while len(found) < count:
        recording = recordings[rng.integers(len(recordings))]
        start = rng.integers(len(recording) - length)
        if (part := recording[start : start + length]).std() > 1e-4:
            found.append(part)
    return np.array(found)


def synthetic(count: int, length: int, rate_hz: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    time = np.arange(length) / rate_hz

    def each(low: float, high: float) -> Array:
        return rng.uniform(low, high, (count, 1))

    voices = np.diff(np.floor(each(80, 300) * time + each(0, 1)), prepend=0) + each(0, 0.1) * rng.normal(
        size=(count, length)
    )
    for voice in voices:
        for formant_hz in rng.uniform((300, 900, 2200, 3500), (900, 2300, 3200, 6000)):
            pole = np.exp(np.pi * (2j * formant_hz - rng.uniform(60, 300)) / rate_hz)
            voice[:] = lfilter([1, -1], np.poly([pole, pole.conjugate()]).real, voice)
    yield "speech-like sound", voices
    yield "bursts of noise", rng.normal(size=(count, length)) * np.exp(-time / each(0.002, 0.05))
    yield "beeps and pings", np.sin(2 * np.pi * each(200, 12_000) * time) * np.exp(-time / each(0.003, 0.1))


def in_noise(taps: Array, noise: list[Array], rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    for snr_db in (30, 20, 10):
        beds = excerpts(noise, len(taps), taps.shape[1], rng)
        yield f"real noise, {snr_db} dB SNR", taps + beds * rms(taps) / rms(beds) * 10 ** (-snr_db / 20)


def in_hum(taps: Array, rate_hz: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Mains at 50 or 60 Hz, with its third harmonic."""
    turns = rng.choice([50, 60], (len(taps), 1)) * np.arange(taps.shape[1]) / rate_hz
    phase = 2 * np.pi * (turns + rng.random((len(taps), 1)))
    hum = np.sin(phase) + 0.3 * np.sin(3 * phase)
    for snr_db in (30, 20):
        yield f"mains hum, {snr_db} dB SNR", taps + hum * rms(taps) / rms(hum) * 10 ** (-snr_db / 20)


def misses(count: int, length: int, rng: np.random.Generator) -> Array:
    """Silence, the microphone's hiss, and the click of a striker that hits nothing."""
    hiss = rng.normal(size=(count, length)) * 10 ** rng.uniform(-5, -2, (count, 1))
    hiss[::10] = 0
    hiss[1::2, :40] += rng.normal(size=(count // 2, 40)) * rng.uniform(0.02, 0.3, (count // 2, 1))
    return hiss


def spoilt(taps: Array, rate_hz: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Each way of spoiling every tap, where the spoilt tap must be struck again."""
    count, length = taps.shape
    index, ms = np.arange(length), rate_hz / 1000

    def each(low: float, high: float) -> Array:
        return rng.integers(int(low), int(high), (count, 1))

    def moved(windows: Array, sources: Array) -> Array:
        return np.take_along_axis(windows, sources.clip(0, length - 1), 1)

    for name, first, last in (("5-12", 5 * ms, 12 * ms), ("12-40", 12 * ms, min(40 * ms, 0.94 * length))):
        delay = each(first, last)
        second = moved(taps[rng.permutation(count)], index - delay) * (index >= delay)
        yield f"second hit after {name} ms", (taps + rng.uniform(0.5, 1, (count, 1)) * second).clip(-1, 1)
    start = each(ms, 0.85 * length)
    lost = (index >= start) & (index < start + each(0.5 * ms, 10 * ms))
    yield "dropout to zero", np.where(lost, 0, taps)
    yield "dropout that holds a value", np.where(lost, moved(taps, start), taps)
    skipped = index + (index >= start) * lost.sum(1, keepdims=True)
    yield "dropout that leaves no gap", moved(taps, length - 1 - np.abs(length - 1 - skipped))
    peaks = np.abs(taps).max(1, keepdims=True)
    ceiling = peaks * rng.uniform(0.1, 0.3, (count, 1))
    yield "heavy clipping", taps.clip(-ceiling, ceiling) * peaks / ceiling


def relevelled(taps: Array, rate_hz: int) -> Iterator[tuple[str, Array]]:
    """Each change of level: still a tap, so a sound one may pass."""
    for gain_db in GAINS_DB:
        yield f"gain {gain_db:+} dB", (taps * 10 ** (gain_db / 20)).clip(-1, 1)
    release = np.exp(np.arange(taps.shape[1]) / (0.02 * rate_hz))
    for gain_db in GAINS_DB[3:]:
        louder = taps * 10 ** (gain_db / 20)
        envelope = np.maximum.accumulate(np.abs(louder) * release, 1) / release
        yield f"gain {gain_db:+} dB, limiter", louder / np.maximum(envelope, 1)
        ahead = minimum_filter1d(1 / np.maximum(np.abs(louder), 1), rate_hz // 500)
        yield f"gain {gain_db:+} dB, look-ahead limiter", louder * uniform_filter1d(ahead, rate_hz // 500)
        yield f"gain {gain_db:+} dB, soft limiter", np.tanh(louder)

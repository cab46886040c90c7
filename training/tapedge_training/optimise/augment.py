"""What a hand-held tool does to a tap: timing, microphone colour, noise, gain with clipping, and polarity."""

import numpy as np
from scipy import fft

from tapedge.arrays import Floats

SHIFT_SAMPLES = 24
COLOUR_DB = 1.5
"""The standard deviation of the microphone's response, which is smooth on a scale of octaves."""
COLOUR_TERMS = 6
GAIN_DB = (-18.0, 9.0)
QUIET_SNR_DB = (30.0, 80.0)
LOUD_SHARE = 0.08
"""Of the taps, whatever their class, are heard in loud noise and rumble.

Else a network may learn nothing but a hum that one class was recorded with, and fail when that is masked.
"""
LOUD_SNR_DB = (5.0, 35.0)
RUMBLE_SNR_DB = (0.0, 18.0)
RUMBLE_OCTAVES = (-9.0, -5.5)
"""Where it ends, below half the sample rate: 50 to 500 Hz at 48 kHz."""
NOISE_COLOUR_DB = 6.0


def augment(windows: Floats, rng: np.random.Generator) -> Floats:
    """Another take of each of (taps, samples) windows of audio."""
    count, length = windows.shape
    # The padding takes up the shift and the filter's ringing, which would otherwise wrap round.
    padded = fft.next_fast_len(length + 8 * SHIFT_SAMPLES, real=True)
    spectra = fft.rfft(windows, padded)
    pitch = np.linspace(0, 1, spectra.shape[1], dtype=np.float32)
    octaves = np.log2(np.maximum(pitch, 2.0**-8))
    ripples = np.cos(np.arange(1, COLOUR_TERMS + 1, dtype=np.float32)[:, None] * octaves * np.pi / 8)

    def each(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (count, 1)).astype(np.float32)

    def colour(deviation_db: float) -> Floats:
        weights = rng.standard_normal((count, COLOUR_TERMS), np.float32)
        return _ratio(weights @ ripples * (deviation_db * (2 / COLOUR_TERMS) ** 0.5))

    delay = each(-SHIFT_SAMPLES, SHIFT_SAMPLES) * np.pi * pitch
    spectra *= colour(COLOUR_DB) * (np.cos(delay) - 1j * np.sin(delay))

    loud = each(0, 1) < LOUD_SHARE
    # From white to brown, as rooms, traffic and wind are.
    noise = _unit(2 ** (octaves * each(-1, 0)) * colour(NOISE_COLOUR_DB))
    noise /= _ratio(np.where(loud, each(*LOUD_SNR_DB), each(*QUIET_SNR_DB)))
    rumble = _unit(1 / (1 + np.square(np.square(pitch / 2 ** each(*RUMBLE_OCTAVES)))))
    rumble *= loud / _ratio(each(*RUMBLE_SNR_DB))
    white = rng.standard_normal((count, 2 * len(pitch)), np.float32).view(np.complex64)
    level = np.linalg.norm(spectra, axis=1, keepdims=True) / 2**0.5
    taken = fft.irfft(spectra + white * ((noise + rumble) * level), padded)[:, :length]

    full_scale = np.maximum(np.abs(windows).max(axis=1, keepdims=True), 1)
    louder: Floats = np.clip(taken * _ratio(each(*GAIN_DB)) * np.sign(each(-1, 1)), -full_scale, full_scale)
    return louder


def stretch(windows: Floats, octaves: float, rng: np.random.Generator) -> Floats:
    """Each of (taps, samples) windows played faster or slower, by up to `octaves`, at its old length."""
    count, length = windows.shape
    stretched = np.zeros_like(windows)
    ratios = np.exp2(rng.uniform(-octaves, octaves, count))
    for row, spectrum, ratio in zip(stretched, fft.rfft(windows), ratios, strict=True):
        samples = fft.irfft(spectrum, fft.next_fast_len(round(length * ratio)))
        row[: len(samples)] = samples[:length] * (len(samples) / length)
    return stretched


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.sqrt(np.vecdot(rows, rows))[:, None])


def _ratio(decibels: Floats) -> Floats:
    return np.asarray(np.exp(decibels * np.float32(np.log(10) / 20)))

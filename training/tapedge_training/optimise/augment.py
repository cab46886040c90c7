"""What a hand-held tool does to a tap: timing, microphone colour, noise, gain with clipping, and polarity."""

import numpy as np
from scipy import fft

from tapedge.arrays import Floats

SHIFT_SAMPLES = 24
COLOUR_DB = 1.5
"""The standard deviation of the microphone's response, which is smooth on a scale of octaves."""
COLOUR_TERMS = 6
SNR_DB = (30.0, 80.0)
GAIN_DB = (-18.0, 9.0)


def augment(windows: Floats, rng: np.random.Generator) -> Floats:
    """Another take of each of (taps, samples) windows of audio."""
    count, length = windows.shape
    # The padding takes up the shift and the filter's ringing, which would otherwise wrap round.
    padded = fft.next_fast_len(length + 8 * SHIFT_SAMPLES, real=True)
    spectra = fft.rfft(windows, padded)
    bins = np.arange(spectra.shape[1], dtype=np.float32)
    octaves = np.log2(np.maximum(bins / bins[-1], 2.0**-8))

    def each(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (count, 1)).astype(np.float32)

    ripples = np.cos(np.arange(1, COLOUR_TERMS + 1, dtype=np.float32)[:, None] * octaves * np.pi / 8)
    colour_db = rng.standard_normal((count, COLOUR_TERMS), np.float32) @ ripples
    delay = each(-SHIFT_SAMPLES, SHIFT_SAMPLES) * bins * (2 * np.pi / padded)
    spectra *= _ratio(colour_db * COLOUR_DB * (2 / COLOUR_TERMS) ** 0.5) * (
        np.cos(delay) - 1j * np.sin(delay)
    )

    # From white to brown, as rooms, traffic and wind are.
    white = rng.standard_normal((count, 2 * len(bins)), np.float32).view(np.complex64)
    noise = white * 2 ** (octaves * each(-1, 0))
    level = np.linalg.norm(spectra, axis=1, keepdims=True) / np.linalg.norm(noise, axis=1, keepdims=True)
    taken = fft.irfft(spectra + noise * (level / _ratio(each(*SNR_DB))), padded)[:, :length]

    full_scale = np.maximum(np.abs(windows).max(axis=1, keepdims=True), 1)
    louder: Floats = np.clip(taken * _ratio(each(*GAIN_DB)) * np.sign(each(-1, 1)), -full_scale, full_scale)
    return louder


def _ratio(decibels: Floats) -> Floats:
    return np.asarray(np.exp(decibels * np.float32(np.log(10) / 20)))

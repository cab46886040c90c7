"""The spectral front end, as graph builders. A model's features and the checks of a tap both use it.

>>> tap, _ = unit_power(pre_emphasis(Expression.input(1, 2048)))
>>> powers = band_powers(tap, 48_000, 24, hann(256), hop=128)
>>> decibels(powers @ stage_weights(powers.shape[1], 8).T, floor=1e-4).shape
(24, 8)

Tapers have unit energy and bands are weighted means, so white noise of power 1 has power 1 in every band.
"""

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.builder import Expression, concat

BandHz = tuple[float, float]
"""The lowest and the highest frequency that is listened to."""

HUM_HZ = 250.0
"""Mains hum lies below, and can tell two days' recordings apart better than a defect does."""
LOSSY_HZ = 15_000.0
"""Lossy formats drop what lies above."""
AUDIO_RATE_HZ = 48_000
KNEE_HZ = 700.0
"""Bands are evenly spaced below about this frequency, and in proportion above it, as on the mel scale."""
ROWS_A_BLOCK = 32


def usual_band(rate_hz: int) -> BandHz:
    """All that recordings at this rate can be trusted to hold. Above audio rates it grows with the rate."""
    high_hz = min(LOSSY_HZ * max(rate_hz / AUDIO_RATE_HZ, 1), 0.45 * rate_hz)  # Resamplers cut the rest.
    return min(HUM_HZ, high_hz / 8), high_hz


def pre_emphasis(sound: Expression) -> Expression:
    """The first difference of (1, samples), in which 50 Hz is 40 dB weaker than 5 kHz. It starts with 0."""
    return (sound[:, 1:] - sound[:, :-1]).pad(1, 0)


def unit_power(sound: Expression) -> tuple[Expression, Expression]:
    """The sound scaled to a mean power of 1, and the mean power (1, 1) that it had. Silence stays silent."""
    power = sound.square().mean() + 1e-20
    return sound * power.rsqrt(), power


def decibels(power: Expression, floor: float = 1e-14) -> Expression:
    """10 log10(power + floor). Whatever is much fainter than `floor` changes nothing."""
    return (power + floor).log() * float(10 / np.log(10))


def band_powers(
    sound: Expression, rate_hz: int, bands: int, taper: Array, hop: int = 1, band_hz: BandHz | None = None
) -> Expression:
    """(bands, frames) from (1, samples). A taper as long as the sound gives one frame."""
    spectrum = sound.spectrum(taper, hop)
    return banded(band_weights(spectrum.shape[0], rate_hz, bands, band_hz or usual_band(rate_hz)), spectrum)


def band_weights(bins: int, rate_hz: int, bands: int, band_hz: BandHz, width: float = 1.0) -> Array:
    """(bands, bins): triangles that reach `width` bands to each side, and never less than one bin."""
    edges = np.geomspace(band_hz[0] + KNEE_HZ, band_hz[1] + KNEE_HZ, bands + 2)[:, None] - KNEE_HZ
    hz = np.linspace(0, rate_hz / 2, bins)
    reach = np.maximum(width * (edges[2:] - edges[:-2]) / 2, hz[1])
    return _as_means(1 - np.abs(hz - edges[1:-1]) / reach)


def stage_weights(frames: int, stages: int) -> Array:
    """(stages, frames): triangles that lengthen with time, since a sound changes fastest at its start."""
    return triangles(np.log(np.arange(frames) + 2), stages)


def triangles(axis: Array, count: int) -> Array:
    """(count, points): overlapping means, centred at even steps from one end of `axis` to the other."""
    centres, step = np.linspace(axis[0], axis[-1], count, retstep=True)
    return _as_means(1 - np.abs(axis - centres[:, None]) / max(step, np.diff(axis).max(initial=1e-9)))


def banded(matrix: Array, x: Expression) -> Expression:
    """`matrix @ x` for a matrix that is zero away from its diagonal, without storing most of the zeros."""
    parts = []
    for block in np.array_split(matrix, -(-len(matrix) // ROWS_A_BLOCK)):
        used = np.flatnonzero(block.any(0))
        span = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        parts.append(block[:, span] @ x[span])
    return concat(parts) if len(parts) > 1 else parts[0]


def taper(length: int, rise: float, fall: float) -> Array:
    """Raised-cosine ramps over those shares of the length. A short rise spares a strike's attack."""
    time = (np.arange(length) + 0.5) / length
    values = np.sin(np.pi / 2 * np.minimum(time / rise, (1 - time) / fall).clip(0, 1)) ** 2
    return np.asarray(values / np.linalg.norm(values))


def hann(length: int) -> Array:
    return taper(length, 0.5, 0.5)


def _as_means(weights: Array) -> Array:
    kept = np.maximum(weights, 0)
    return np.asarray(kept / kept.sum(1, keepdims=True))

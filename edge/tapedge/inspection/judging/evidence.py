"""What references and guards hear of a tap, which is never a steady background.

Sound and defect taps are often recorded on different days, so a hum can tell them apart better than the
defect does. All here is therefore measured on the sound's slope, from `LOWEST_HZ` up, and over a floor that
hides faint noise. Windows are (..., length).
"""

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.graph.card import BURSTS
from tapedge.taps.spectrum import HANN, band_powers, decibels, mean_power, slope_of, split
from tapedge.taps.tap import Framing

LOWEST_HZ = 250.0
"""Above the mains and its strong third harmonic."""
FLOOR = 10 ** (-25 / 10)
"""Of the slope's power: a little over the noise that a green tap may have."""
RINGING_FLOOR = 10 ** (-40 / 10)
"""Deeper, for faint modes. Only guards listen there, and they are trained in noise."""
FINE_BANDS = 200
DECAY_BANDS = 16

_STAGES = np.repeat(np.eye(5, dtype=np.float32), [1, 1, 2, 4, 8], 1)  # Of 16 stretches.
_BROAD = np.repeat(np.eye(FINE_BANDS // 10, dtype=np.float32) / 10, 10, 0)  # Means of ten fine bands.
_PEAK_RANKS = [62, 60, 56, 48, 40, 32, 16]  # Of 64 stretches; a limiter evens their peaks out.


def views_of(windows: Array, framing: Framing) -> tuple[Floats, Floats]:
    """For a reference, in dB of full scale: the fine spectrum, and how broad bands die away."""
    slope, level_db = slope_of(windows)
    spectrum = decibels(band_powers(slope, framing.rate_hz, FINE_BANDS, LOWEST_HZ, hiss=FLOOR))
    return spectrum + level_db, _decay(slope, framing) + level_db


def evidence_of(windows: Array, bursts_db: Array, framing: Framing) -> Floats:
    """For guards: (..., features) of level, envelope, decay and ringing. bursts_db: as in `Quality`."""
    slope, level_db = slope_of(windows)
    parts = [level_db, _outline(slope, windows), _decay(slope, framing), _ringing(slope, framing)]
    return np.concatenate([*parts, bursts_db[..., BURSTS // 2 :]], -1)


def _decay(slope: Floats, framing: Framing) -> Floats:
    """Broad bands, at stages that lengthen with time."""
    stretches = split(slope[..., framing.sound], 16)
    powers = _STAGES @ band_powers(stretches, framing.rate_hz, DECAY_BANDS, LOWEST_HZ, hiss=FLOOR)
    return decibels(powers.reshape(*slope.shape[:-1], -1))


def _ringing(slope: Floats, framing: Framing) -> Floats:
    """Early and late: the steps between fine bands, which place the modes, and how far those stand out."""
    step = framing.length // 16
    spans = np.stack([slope[..., start * step : (start + 9) * step] for start in (1, 7)], -2)
    powers = band_powers(spans, framing.rate_hz, FINE_BANDS, LOWEST_HZ, HANN, RINGING_FLOOR)
    levels = decibels(powers)
    sharpness = decibels(powers @ _BROAD) - levels @ _BROAD
    return np.concatenate([levels[..., 1:] - levels[..., :-1], sharpness], -1).reshape(*slope.shape[:-1], -1)


def _outline(slope: Floats, windows: Array) -> Floats:
    """The envelope, which shows a second hit, and how even and how near the ceiling the peaks are."""
    peaks = np.sort(split(slope**2, 64).max(-1))
    size = np.abs(windows)
    near_top = (size > 0.9 * size.max(-1, keepdims=True)).sum(-1, keepdims=True) / size.shape[-1]
    parts = [mean_power(split(slope, 32)), peaks[..., _PEAK_RANKS] / (peaks[..., -1:] + 1e-9), near_top]
    return decibels(np.concatenate([*parts, mean_power(slope**2)[..., None]], -1) + 1e-3)

"""Where a strike starts, and the window that is cut there."""

import math

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.taps.tap import Framing, Tap

ATTACK_S = 0.004
"""A strike may take this long to build, so its background ends this much earlier."""
BACKGROUND_S = 0.03
ONSET_SHARE = 0.3
SLIGHT_OFFSET = 0.03


def finite(samples: Floats) -> Array:
    """In float64, with zeros for what is not a number."""
    values = samples.astype(np.float64)
    values[~np.isfinite(samples)] = 0
    return values


def mean_and_variance(values: Array) -> tuple[float, float]:
    """In a third of the time that NumPy's own take."""
    mean = float(values.sum()) / len(values)
    centred = values - mean
    return mean, float(centred @ centred) / len(values)


def onset_of(sound: Floats, background: Floats) -> tuple[int, float]:
    """The index of the first sample that reaches 30 % of the peak and stands clear of noise; and the peak."""
    values, before = finite(sound), finite(background)
    offset, noise_power = mean_and_variance(before) if len(before) >= 8 else (values.mean(), 0.0)
    size = np.abs(values - offset)
    peak = float(size.max())
    level = min(max(ONSET_SHARE * peak, 5 * math.sqrt(noise_power)), 0.75 * peak)
    return int((size >= level).argmax()), peak


def is_one_window(samples: int, framing: Framing) -> bool:
    """Allows for the rounding of a change of rate."""
    return abs(samples - framing.length) <= framing.length // 500


def _offset_and_noise(background: Array, framing: Framing) -> tuple[float, float]:
    """The noise is an RMS, with all below about 400 Hz doubled: a little there misleads a model."""
    step = framing.samples(0.001)
    rumble = background[: len(background) // step * step].reshape(-1, step).sum(1) / step
    offset, power = mean_and_variance(background)
    return offset, math.sqrt(power + 3 * mean_and_variance(rumble)[1])


def cut(samples: Floats, onset: int, framing: Framing, spare: int = 0) -> Tap:
    """The tap whose onset is at that index. What lies outside `samples` is zeros.

    The DC offset is that of the background. A window's own mean is part of its sound, which models use; so
    with no background the offset comes from the window's tail, and is taken off only where it is marked.
    """
    start, attack = onset - framing.lead, onset - framing.samples(ATTACK_S)
    before = finite(samples[max(attack - framing.samples(BACKGROUND_S), 0) : max(attack, 0)])
    offset, noise = 0.0, None
    if len(before) >= framing.samples(ATTACK_S):
        offset, noise = _offset_and_noise(before, framing)
    elif len(inside := finite(samples[max(start, 0) : start + framing.length])):
        tail = float(inside[len(inside) // 2 :].mean())
        offset = tail if abs(tail) > SLIGHT_OFFSET * np.abs(inside).max() else 0.0
    wide = np.zeros(framing.length + 2 * spare, np.float32)
    part, at = samples[max(start - spare, 0) : start + framing.length + spare], max(spare - start, 0)
    wide[at : at + len(part)] = part.clip(-1e30, 1e30) - offset
    missing = min(max(start + framing.length - len(samples), 0), framing.length)
    return Tap(
        wide[spare : spare + framing.length], onset, onset / framing.rate_hz, noise, missing, wide=wide
    )

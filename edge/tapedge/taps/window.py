"""Where a strike starts, and the window that is cut there."""

import math
from functools import lru_cache

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.taps.tap import Framing, Tap

ATTACK_S = 0.004
"""A strike may take this long to build, so its background ends this much earlier."""
BACKGROUND_S = 0.03
ONSET_SHARE = 0.3
SLIGHT_OFFSET = 0.03
LOUDEST = 1e30  # Samples are held within this, so that taking the offset off cannot overflow.


def finite(samples: Floats) -> Array:
    """In float64, with zeros for what is not a number."""
    values = samples.astype(np.float64)
    if not math.isfinite(values.dot(values)):
        values[~np.isfinite(samples)] = 0
    return values


def mean_and_variance(values: Array) -> tuple[float, float]:
    """In a third of the time that NumPy's own take."""
    mean = float(np.add.reduce(values)) / len(values)
    centred = values - mean
    return mean, float(centred.dot(centred)) / len(values)


def onset_of(sound: Floats, background: Floats) -> tuple[int, float]:
    """The index of the first sample that reaches 30 % of the peak and stands clear of noise; and the peak."""
    values, before = finite(sound), finite(background)
    offset, noise_power = mean_and_variance(before) if len(before) >= 8 else (values.mean(), 0.0)
    size = np.abs(values - offset)
    peak = float(size[size.argmax()])
    level = min(max(ONSET_SHARE * peak, 5 * math.sqrt(noise_power)), 0.75 * peak)
    return int((size >= level).argmax()), peak


def is_one_window(samples: int, framing: Framing) -> bool:
    """Allows for the rounding of a change of rate."""
    return abs(samples - framing.length) <= framing.length // 500


def offset_and_noise(samples: Floats, onset: int, framing: Framing) -> tuple[float, float | None]:
    """The DC offset and the noise of the background before that onset. With no background, noise is None.

    The noise is an RMS, with all below about 400 Hz doubled: a little there misleads a model.
    A window's own mean is part of its sound, which models use; so with no background the offset comes
    from the window's tail, and is taken off only where it is marked.
    """
    start, attack = onset - framing.lead, framing.samples(ATTACK_S)
    end = max(onset - attack, 0)
    before = finite(samples[max(end - framing.samples(BACKGROUND_S), 0) : end])
    if len(before) >= attack:
        step = framing.samples(0.001)
        rumble = before[: len(before) // step * step].reshape(-1, step).dot(_averager(step, np.float64))
        offset, power = mean_and_variance(before)
        return offset, math.sqrt(power + 3 * mean_and_variance(rumble)[1])
    inside = finite(samples[max(start, 0) : start + framing.length])
    tail = float(inside[len(inside) // 2 :].mean()) if len(inside) else 0.0
    return tail if abs(tail) > SLIGHT_OFFSET * np.abs(inside).max(initial=0) else 0.0, None


def excerpt(samples: Floats, start: int, length: int, offset: float) -> Floats:
    """A copy without the offset. What lies outside `samples` is zeros."""
    part = samples[max(start, 0) : start + length]
    if not np.vdot(part, part) < LOUDEST:
        part = part.clip(-LOUDEST, LOUDEST)
    if len(part) == length:
        return np.subtract(part, offset, dtype=np.float32)
    whole = np.zeros(length, np.float32)
    whole[max(-start, 0) :][: len(part)] = part - offset
    return whole


def cut(samples: Floats, onset: int, framing: Framing, spare: int = 0) -> Tap:
    """The tap whose onset is at that index."""
    start, (offset, noise) = onset - framing.lead, offset_and_noise(samples, onset, framing)
    wide = excerpt(samples, start - spare, framing.length + 2 * spare, offset)
    missing = min(max(start + framing.length - len(samples), 0), framing.length)
    return Tap(
        wide[spare : spare + framing.length], onset, onset / framing.rate_hz, noise, missing, wide=wide
    )


def powers_of(samples: Floats, hop: int) -> Floats:
    """(2, hops): the power of the sound, and of its slope, which shows a click through a rumble.

    A hop that holds anything but numbers has none.
    """
    hops = samples.reshape(-1, hop)
    both = np.empty((2, *hops.shape), np.float32)
    with np.errstate(all="ignore"):
        np.subtract(hops, np.vecdot(hops, _averager(hop, np.float32))[:, None], out=both[0])
        np.subtract(samples[1:], samples[:-1], out=both[1].reshape(-1)[1:])
        both[1, :, 0] = 0
        powers: Floats = np.vecdot(both, both) / hop
    if not math.isfinite(np.vdot(powers, powers)):
        powers[~np.isfinite(powers)] = 0
    return powers


@lru_cache(16)
def _averager(length: int, dtype: type[np.floating]) -> Array:
    """A product with it gives the mean of each short row, in a fraction of the time of `mean`."""
    return np.full(length, 1 / length, dtype)

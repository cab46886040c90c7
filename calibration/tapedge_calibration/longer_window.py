"""Whether recordings allow a longer window, in which modes that lie close together come apart."""

from dataclasses import replace

import numpy as np

from tapedge.arrays import Array
from tapedge.taps.dataset import Data, read_taps
from tapedge.taps.tapset import TapSet

MOST_TAPS = 20_000
LONGEST_S = 0.25
"""What the log keeps of a tap."""
WHOLE_SHARE = 0.95
STRETCHES = 8
"""Of the short window."""
SECOND_HIT = 4.0
"""The power of a stretch over that of the loudest in the half window before it."""
FAINT = 1e-3
"""Of the loudest stretch. A rise that stays below it is the background."""


def lengthened(data: Data, taps: TapSet) -> TapSet | None:
    """`taps`, the labelled ones of `data`, in four times the window, or else twice.

    Nearly all must fill it, with no second hit: where a clip ends says nothing about the part.
    """
    framing = taps.framing
    lengths = [n for n in (4 * framing.length, 2 * framing.length) if n <= framing.samples(LONGEST_S)]
    if not lengths or len(taps) > MOST_TAPS:
        return None
    spare, allowed = lengths[0] - framing.length, (1 - WHOLE_SHARE) * len(taps)
    wide, cut_short = [], 0
    for source, tap in read_taps(data, framing, [], spare):
        if source.label and tap.wide is not None:
            wide.append(tap.wide[spare:].copy())
            if (cut_short := cut_short + (not wide[-1][lengths[-1] - 1 :].any())) > allowed:
                return None
    if len(wide) != len(taps):
        return None
    windows = np.array(wide)
    recorded = lengths[0] - (windows[:, ::-1] != 0).argmax(1)
    for length in lengths:
        missing = (length - recorded).clip(0)
        if ((missing > 0) | _hit_again(windows[:, :length], framing.length // STRETCHES)).sum() <= allowed:
            longer = replace(framing, length=length)
            return replace(taps, framing=longer, wide=windows[:, :length], missing=missing)
    return None


def _hit_again(windows: Array, stretch: int) -> Array:
    """(n,) whether the sound rises again after the first `STRETCHES` of that many samples."""
    slopes = np.diff(windows, prepend=windows[:, :1])[:, : windows.shape[1] // stretch * stretch]
    stretches = slopes.reshape(len(windows), -1, stretch)
    power = np.vecdot(stretches, stretches)
    before = np.lib.stride_tricks.sliding_window_view(power, STRETCHES // 2, 1)[:, STRETCHES // 2 : -1].max(2)
    least = np.maximum(SECOND_HIT * before, FAINT * power.max(1, keepdims=True))
    return np.asarray((power[:, STRETCHES:] > least).any(1))

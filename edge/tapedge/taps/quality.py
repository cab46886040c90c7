"""What a tap sounds like, and whether it was struck and recorded well enough to judge."""

import math
from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.graph.card import BURSTS, Limits
from tapedge.taps.spectrum import band_powers, decibels, mean_power, slope_of, split
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet

BANDS = 24
STRETCHES = 8
BOOM_S = 0.002
PREDICTOR_ORDER = 32
BURST_HOPS = BURSTS // 2 + 3

_LAGS = np.abs(np.arange(PREDICTOR_ORDER)[:, None] - np.arange(PREDICTOR_ORDER))
_HOPS_BEFORE = np.arange(2, BURST_HOPS - 1)


@dataclass(frozen=True)
class Quality:
    """descriptor: band levels and envelope, in dB of the whole window, for the gates.

    level_db: RMS, of full scale. noise_db: what came before the strike, in dB of the window, if known.
    boom_db: what lies below about 250 Hz, in dB of the window.
    clipping: the share of samples near the peak. bursts_db, click_db: see `excitation`.
    dropout_ms: the longest flat run inside the sound. missing: the share of the window after it is cut off.
    """

    descriptor: Array
    level_db: float
    noise_db: float | None
    boom_db: float
    clipping: float
    bursts_db: Array
    click_db: float
    dropout_ms: float
    missing: float


def measure(tap: Tap, framing: Framing) -> Quality | None:
    """None for a tap that is silent or not finite."""
    size = np.abs(tap.window)
    peak = float(size.max())
    if not 1e-7 < peak < 1e7:
        return None
    length = len(size)
    rms = math.sqrt(mean_power(tap.window))
    window = tap.window / rms
    bands, envelope = band_powers(window, framing.rate_hz, BANDS), mean_power(split(window, STRETCHES))
    pieces = split(window, max(round(length / (BOOM_S * framing.rate_hz)), 1))
    slow = pieces.sum(1) / pieces.shape[1]
    bursts_db, click_db = excitation(tap.window, framing)
    dropout, cut_off = _flat_runs(tap.window[framing.sound], peak)
    return Quality(
        decibels(np.concatenate([bands + 3e-4, envelope + 1e-3])),
        20 * math.log10(rms),
        None if tap.noise is None else 20 * math.log10(tap.noise / rms + 1e-9),
        10 * math.log10(mean_power(slow) + 1e-9),
        np.count_nonzero(size > 0.9 * peak) / length,
        bursts_db,
        click_db,
        1000 * dropout / framing.rate_hz,
        max(tap.missing, cut_off) / length,
    )


def measure_all(taps: TapSet) -> list[Quality]:
    qualities = []
    for tap, source in zip(taps, taps.sources, strict=True):
        if (quality := measure(tap, taps.framing)) is None:
            raise DataError(f"{source} holds a tap that is silent or not finite.")
        qualities.append(quality)
    return qualities


def excitation(window: Floats, framing: Framing) -> tuple[Array, float]:
    """What is left of the slope when a linear predictor cancels the ringing, whose beats hide a second hit.

    Gives its power at each time, against all that came before and then against the strike; and its sharpest
    later spike against the samples round it, which is how samples that vanished without a gap show.
    """
    slope, _ = slope_of(window)
    lags = np.correlate(np.concatenate([slope, np.zeros(PREDICTOR_ORDER, np.float32)]), slope)
    lags[0] = 1.03 * len(slope)  # A noise floor of -15 dB, so that quiet bands are not raised over the sound.
    predictor = np.linalg.solve(lags[_LAGS], lags[1:])
    unforeseen = np.convolve(slope, np.concatenate([[np.float32(-1)], predictor]))
    hops = split(unforeseen[: len(window)][framing.sound], BURST_HOPS)
    powers = np.vecdot(hops, hops) + 1e-9
    bursts, so_far = (powers[2:-1] + powers[3:]) / 2, powers.cumsum()
    spikes = np.abs(hops[2:-1]).max(1) ** 2 * (3 * hops.shape[1]) / (powers[1:-2] + 2 * bursts + 1e-3)
    ratios = np.concatenate([bursts * _HOPS_BEFORE / so_far[1:-2], bursts * 3 / so_far[2]])
    return decibels(ratios + 1e-3), 10 * math.log10(spikes.max() + 1)


def _flat_runs(window: Floats, peak: float) -> tuple[int, int]:
    """The lengths of the longest run of equal samples inside the sound, and of one that ends it.

    A run counts only where the sound beside it is alive: a quiet tail may round to a constant.
    """
    same = window[1:] == window[:-1]
    if np.count_nonzero(same[2:] & same[1:-1] & same[:-2]) == 0:
        return 0, 0
    runs = np.diff(same, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
    before = window[np.maximum(runs[:, :1] - np.arange(16), 0)]
    runs = runs[np.ptp(before, axis=1) > 0.02 * peak]
    lengths, last = runs[:, 1] - runs[:, 0] + 1, runs[:, 1] == len(same)
    return int(lengths[~last].max(initial=0)), int(lengths[last].max(initial=0))


def fault_of(tap: Tap, quality: Quality | None, limits: Limits, slack_db: float = 0.0) -> str | None:
    """Why the tap must be repeated, if it must. slack_db: by how much a second hit must pass its limit."""
    if quality is None:
        return "silence" if np.abs(tap.window).max() < 1 else "samples that are not finite"
    second_hit_db = (quality.bursts_db - limits.bursts_db).max()
    checks = (
        (tap.lost, "lost samples"),
        (quality.level_db < limits.quietest_db, "too quiet"),
        (quality.clipping > limits.clipping, "clipped"),
        (quality.level_db > limits.loudest_db, "too loud"),
        (quality.dropout_ms > limits.dropout_ms, "lost samples"),
        (quality.missing > limits.missing, "the sound is cut off inside the window"),
        (quality.noise_db is not None and quality.noise_db > limits.noise_db, "too much noise"),
        (quality.boom_db > limits.boom_db, "it booms or rumbles more than sound taps do"),
        (second_hit_db > slack_db, "a second hit or another sound inside the window"),
        (quality.click_db > limits.click_db, "a click or lost samples"),
    )
    return next((reason for failed, reason in checks if failed), None)


def tap_fault(tap: Tap, framing: Framing) -> str | None:
    """The same, where there is no model to set the limits."""
    return fault_of(tap, measure(tap, framing), Limits())

"""From held-out scores to thresholds, and to what those promise.

The green threshold follows conformal risk control (Angelopoulos, Bates, Fisch, Lei and Schuster, 2022),
with a flaw as the unit: on average, at most the miss rate of a new flaw's taps reach it.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card, HeldOut, OperatingPoint, Promise
from tapedge.card.words import counted
from tapedge.errors import ModelError

FORGIVEN = 1 / 5
"""Of the miss rate. So much may be green however few the flaws, or one wrong label would end all green."""
ATYPICAL = 0.03
"""The share of sound examples that score too low for green, however far away the defects lie. This floor is
what protects against the next, milder flaw."""
ATYPICAL_FOR_ONE = 0.55
"""The same where no class has a second flaw. None was then held out, and the model may know no other."""
FALSE_CALLS = 0.05
"""The most that turn red."""
LEAST_SPECIMENS, LEAST_FLAWS = 3, 12
"""Two specimens cannot show how much the next may differ, and a handful of flaws backs no miss rate."""
REFERENCE_GREEN, REFERENCE_RED = -1.0, -1.25
"""A reference's score is scaled so that green ends at -1. Red starts a quarter further out, or later."""
MOST_TAPS_A_SPOT = 5
"""Spots with more taps use the threshold for this many."""
TABLE = (0.01, 0.02, 0.05, 0.1, 0.2)
CHANCE = 3.0
"""A correlation under this many standard errors is taken for none."""
CONFIDENCE = 0.95
ROUNDING = 1e-4
"""Of a score. It keeps ties, which int8 makes many of, on their side of a threshold."""


def with_miss_rate(card: Card, miss_rate: float) -> Card:
    """The card with the thresholds, the promise and the rates that this miss rate gives."""
    held, old, measured = card.held_out, card.thresholds, card.measured
    if not (held and old and measured):
        raise ModelError("its card keeps no held-out scores to set a miss rate from; give DATA too")
    sound = held.flaws == 0
    green = [_green(card, _combined(held, taps), miss_rate) for taps in range(1, MOST_TAPS_A_SPOT + 1)]
    red = _red(card, held)
    thresholds = old.changed(green=tuple(green), red=red, proven=not _lacking(held, miss_rate))

    passed, failed = (
        _passed(card, held, miss_rate),
        held.may_fail & (held.scores < _out_of_fold(held, partial(_red, card, held))),
    )
    measured = measured.changed(
        false_pass_rate=_share(passed[~sound]),
        sound_pass_rate=_share(passed[sound]),
        false_call_rate=_share(failed[sound]),
        undecided_rate=_share(~passed & ~failed),
    )
    promise = None if sound.all() or not card.sound else _promise(card, held, miss_rate)
    return card.changed(miss_rate=miss_rate, thresholds=thresholds, measured=measured, promise=promise)


def operating_point(card: Card, held: HeldOut, miss_rate: float) -> OperatingPoint:
    passed = _passed(card, held, miss_rate)
    return OperatingPoint(
        miss_rate=miss_rate,
        defects_green=min(float(passed @ _weights(held.flaws)), 1),
        sound_green=_share(passed[held.flaws == 0]),
        proven=not _lacking(held, miss_rate),
    )


def flaws_needed(miss_rate: float) -> int:
    """The count from which the bound's own share is no less than the forgiven one, so that it holds."""
    return max(math.ceil((1 - miss_rate) / (miss_rate * (1 - FORGIVEN)) - 1e-9), LEAST_FLAWS)


def _promise(card: Card, held: HeldOut, miss_rate: float) -> Promise:
    from scipy.special import betaincinv

    table = {rate: operating_point(card, held, rate) for rate in sorted({*TABLE, miss_rate})}
    flaws, detection = _worth(held), 1 - table[miss_rate].defects_green
    found = flaws * detection  # Clopper and Pearson's bound, with each flaw counted as found in part.
    return Promise(
        flaws=_count(held),
        specimens=held.specimens,
        classes=held.classes,
        detection=detection,
        least_detection=float(betaincinv(found, flaws - found + 1, 1 - CONFIDENCE)) if found else 0,
        lacking=_lacking(held, miss_rate),
        table=tuple(table.values()),
    )


def _lacking(held: HeldOut, miss_rate: float) -> str:
    worth = int(_worth(held)) if _count(held) else 0
    flaws = flaws_needed(miss_rate) - worth
    alike = f" (neighbouring recordings score alike, so these count as {worth})" * (worth < _count(held))
    specimens = 0 if held.specimens is None else LEAST_SPECIMENS - held.specimens
    wants = [
        (counted(flaws, "more flaw") + alike) * (flaws > 0),
        f"flaws on {counted(specimens, 'more specimen')}" * (specimens > 0),
        held.doubt,
    ]
    return ", and ".join(filter(None, wants))


def _green(card: Card, held: HeldOut, miss_rate: float, rows: Array | slice = slice(None)) -> float:
    """The threshold that those rows give: above nearly all defects, and typical of sound."""
    scores, flaws = held.scores[rows], held.flaws[rows]
    if card.kind == "reference":
        floor = REFERENCE_GREEN
    else:
        atypical = ATYPICAL_FOR_ONE if held.one_flaw_each else ATYPICAL
        floor = max(_lowest(scores[flaws == 0], atypical), 0.0) if (flaws == 0).any() else 0.0
    worth = _worth(held)
    allowed = max(((worth + 1) * miss_rate - 1) / worth, FORGIVEN * miss_rate)
    order = np.argsort(-scores)
    too_many = np.cumsum((_weights(flaws) * held.may_pass[rows])[order]) > allowed + 1e-12
    if not too_many.any():
        return floor
    allowance = card.thresholds.allowance if card.thresholds else 0.0
    return max(floor, float(scores[order[too_many.argmax()]]) + ROUNDING + allowance)


def _worth(held: HeldOut) -> float:
    """How many independent flaws the held-out ones are worth. It is their count where specimens are named.

    Neighbouring recordings that score alike are probably of one flaw. This is the effective sample size of
    the flaws' mean scores, from their autocorrelation up to the first lag where it is not positive.
    """
    defects = held.flaws > 0
    numbers = np.unique(held.flaws[defects], return_inverse=True)[1]
    means = np.bincount(numbers, held.scores[defects]) / np.bincount(numbers)
    if held.specimens is not None or len(means) < 2:
        return max(len(means), 1)
    sums = np.fft.irfft(np.abs(np.fft.rfft(means - means.mean(), 2 * len(means))) ** 2)
    correlations = sums[1 : len(means)] / (sums[0] + ROUNDING)
    if correlations[0] < CHANCE / math.sqrt(len(means)):
        return len(means)
    return max(float(len(means) / (1 + 2 * correlations[: np.argmax(correlations <= 0)].sum())), 1)


def _red(card: Card, held: HeldOut, rows: Array | slice = slice(None)) -> float:
    sound = held.scores[rows][held.flaws[rows] == 0]
    most = REFERENCE_RED if card.kind == "reference" else 0.0
    return min(_lowest(sound, FALSE_CALLS), most) if len(sound) else most


def _passed(card: Card, held: HeldOut, miss_rate: float) -> Array:
    return np.asarray(
        held.may_pass & (held.scores >= _out_of_fold(held, partial(_green, card, held, miss_rate)))
    )


def _out_of_fold(held: HeldOut, threshold: Callable[[Array | slice], float]) -> Array:
    """For each example, the threshold that the rows of the other folds give."""
    folds, numbers = np.unique(held.folds, return_inverse=True)
    others = [held.folds != fold if len(folds) > 1 else slice(None) for fold in folds]
    return np.asarray(np.array([threshold(rows) for rows in others])[numbers])


def _combined(held: HeldOut, taps: int) -> HeldOut:
    """As if each tap were judged with the next ones of its spot. A spot of one tap gains nothing by it."""
    order = held.spots.argsort(kind="stable")
    spots = held.spots[order]
    starts, ends = spots.searchsorted(spots)[:, None], spots.searchsorted(spots, "right")[:, None]
    following = starts + (np.arange(len(spots))[:, None] + np.arange(taps) - starts) % (ends - starts)
    rows = order[following][order.argsort()]
    return held.changed(scores=held.scores[rows].mean(1), may_pass=held.may_pass[rows].mean(1) > 0.5)


def _weights(flaws: Array) -> Array:
    """Each flaw weighs the same, and all weigh 1. Sound examples weigh nothing."""
    names, numbers, sizes = np.unique(flaws, return_inverse=True, return_counts=True)
    return np.asarray((flaws > 0) / (sizes[numbers] * max(int(np.count_nonzero(names)), 1)))


def _count(held: HeldOut) -> int:
    return int(np.count_nonzero(np.unique(held.flaws)))


def _lowest(scores: Array, share: float) -> float:
    """A score that at most that share fall under."""
    return float(np.quantile(scores, share, method="lower")) - ROUNDING


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None

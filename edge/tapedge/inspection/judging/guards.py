"""Guards: second opinions that a tap must get past before it is green.

A limiter or a rumble can make a defect sound good to a model that never heard either, and an early second
hit hides in the ringing. So the calibration taps are spoilt in those ways, and each way gets a linear
discriminant that nearly all sound taps pass. Guards need no model, and can only withhold green.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Card, Guard
from tapedge.inspection.judging import spoilers
from tapedge.inspection.judging.evidence import evidence_of
from tapedge.inspection.judging.gates import FOLDS
from tapedge.taps.quality import excitation

MOST_TAPS = 600
LEAST_COPIES = 120
LEAST_LOST, MOST_LOST, STRICT_LOST = 0.002, 0.02, 0.15
"""The shares of held-out sound taps that any guard may stop, one that does its job, and a strict one."""
HEADROOM = 2.0
"""Over the best-sounding spoilt tap, in standard deviations of the sound ones."""
ROOM = 15
"""Over the count of sound taps: the standard deviations by which the next may fall short of them."""


class _Examples(NamedTuple):
    evidence: Array
    folds: Array

    def without(self, fold: int) -> Array:
        """All of them, where no other fold has any."""
        rest = self.folds != fold
        return self.evidence[rest] if rest.any() else self.evidence


def with_guards(
    card: Card, windows: Array, is_sound: Array, is_defect: Array, folds: Array, strict: bool = False
) -> tuple[Card, list[tuple[Guard, ...]]]:
    """The card, and for each fold the guards fitted without it. The arrays have an entry a tap.

    strict: no trained model stands before them, so they must stop defects by themselves.
    """
    rng, card = np.random.default_rng(0), card.model_copy(update={"guards": ()})
    sound, defects = _sample(is_sound, rng), _sample(is_defect, rng)
    if len(np.unique(folds[sound])) < 2:
        return card, [()] * FOLDS
    jostled = spoilers.jostled(windows[sound], card.framing, rng)
    good = _examples(card, np.concatenate([windows[sound], jostled]), np.tile(folds[sound], 2))
    threats = [
        ("a defect", defects, spoilers.jostled),
        ("a defect heard through a limiter", defects, spoilers.limited),
        ("a defect recorded too loud", defects, spoilers.overdriven),
        ("a defect heard in noise", defects, spoilers.in_noise),
        ("two hits", sound, spoilers.hit_twice),
    ]
    threshold = partial(_threshold, distinct=len(set(sound)), strict=strict)
    found = [
        _fit_guard(
            name, good, _examples(card, spoil(windows[rows], card.framing, rng), folds[rows]), threshold
        )
        for name, rows, spoil in threats
        if len(rows)
    ]
    guards, *others = zip(*found, strict=True)
    return card.model_copy(update={"guards": guards}), others


def _sample(mask: Array, rng: np.random.Generator) -> Array:
    """Indices: a few taps are each taken several times, and of many only some."""
    found = rng.permutation(np.flatnonzero(mask))
    return np.resize(found, np.clip(len(found), LEAST_COPIES, MOST_TAPS)) if len(found) else found


def _examples(card: Card, windows: Array, folds: Array) -> _Examples:
    bursts_db = np.array([excitation(window, card.framing)[0] for window in windows])
    return _Examples(evidence_of(windows, bursts_db, card.framing), folds)


def _fit_guard(
    name: str, good: _Examples, bad: _Examples, threshold: Callable[[Array, Array], float]
) -> list[Guard]:
    """One from all the taps, then one without each fold. The latter set the threshold that all share."""
    others = [_discriminant(good.without(fold), bad.without(fold)) for fold in range(FOLDS)]
    weights, offsets = map(np.array, zip(*others, strict=True))
    least = threshold(*(np.vecdot(rows, weights[folds]) - offsets[folds] for rows, folds in (good, bad)))
    return [
        Guard(against=name, weights=each.astype(np.float32), least=least + offset)
        for each, offset in (_discriminant(good.evidence, bad.evidence), *others)
    ]


def _discriminant(good: Array, bad: Array) -> tuple[Array, float]:
    """Fisher's, shrunk halfway to independence. Less the offset, spoilt is near 0 and sound near 1."""
    rows = np.concatenate([(each - each.mean(0)) / (2 * len(each)) ** 0.5 for each in (good, bad)])
    spread = np.sqrt(np.square(rows).sum(0) + 0.05)
    rows, apart = rows / spread, (good.mean(0) - bad.mean(0)) / spread
    if len(rows) < len(apart):  # The same solution, from the smaller system.
        weights = apart - np.linalg.solve(rows @ rows.T + np.eye(len(rows)), rows @ apart) @ rows
    else:
        weights = np.linalg.solve(rows.T @ rows + np.eye(len(apart)), apart)
    weights /= spread * max(weights @ apart, 1e-9)
    return weights, float(weights @ bad.mean(0))


def _threshold(sound: Array, spoilt: Array, distinct: int, strict: bool) -> float:
    """Above all that is spoilt, as far as the sound taps allow."""
    loose, tight = np.quantile(sound, [LEAST_LOST, MOST_LOST]) - sound.std() * ROOM / distinct
    if strict:
        tight = np.quantile(sound, STRICT_LOST)
    elif np.mean(spoilt > tight) >= 0.1:  # It cannot do its job, so it should cost little.
        return float(loose)
    return float(min(tight, max(spoilt.max() + HEADROOM * sound.std(), (loose + spoilt.max()) / 2)))

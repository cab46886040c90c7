"""Carries a float model's card over to its int8 file."""

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card
from tapedge.inspection.judging.verdict import logits_of, score_of
from tapedge_calibration.promise import with_miss_rate

COVERED = 0.99


def carried_over(card: Card, exact: Array, found: Array) -> Card:
    """The card with an allowance for the int8 error, from both models' outputs on the same taps.

    Green then keeps that much further from the held-out defects. The allowance covers `COVERED` of the errors
    near the threshold. Fitting the card anew would flatter, on taps that the model was trained on.
    """
    if (old := card.thresholds) is None or not card.sound:
        return card
    before, after = (score_of(card, logits_of(card, x) / old.temperature) for x in (exact, found))
    nearest = np.argsort(np.abs(before - old.green[0]))[: max(len(before) // 10, 20)]
    rise = max(float(np.quantile((after - before)[nearest], COVERED)), 0.0)
    raised = old.changed(allowance=old.allowance + rise, green=tuple(each + rise for each in old.green))
    card = card.changed(thresholds=raised)
    return with_miss_rate(card, card.miss_rate) if card.held_out else card

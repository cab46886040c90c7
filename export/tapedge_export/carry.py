"""Carries a float model's card over to its int8 file."""

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.card import Card
from tapedge.inspection.judging.verdict import logits_of, margin_of

COVERED = 0.99


def check_carries_over(card: Card) -> None:
    if card.head and card.head.features == "network":
        raise ModelError(
            "The model was taught on its float features, which int8 changes. "
            "Export the model that it was taught from, then run `tapedge teach` on the int8 file."
        )


def carried_over(card: Card, exact: Array, found: Array) -> Card:
    """The card with its pass threshold raised by the int8 error, from both models' outputs on the same taps.

    The rise covers `COVERED` of the errors near the threshold, and is enough that no tap passes in int8 which
    did not in float. Fitting it anew could lower it, on taps that the model was trained on.
    """
    if card.thresholds is None or card.head or not card.sound:
        return card
    limit = card.thresholds.pass_margin
    before, after = (
        margin_of(card, logits_of(card, x) / card.thresholds.temperature) for x in (exact, found)
    )
    nearest = np.argsort(np.abs(before - limit))[: max(len(before) // 10, 20)]
    usual = np.quantile((after - before)[nearest], COVERED)
    raised = max(limit + max(usual, 0), after[before < limit].max(initial=-np.inf) + 1e-6)
    notes = card.notes
    if lost := np.sum((before >= limit) & (after < raised)):
        share = lost / np.sum(before >= limit)
        notes += (
            f"Rates are the float model's. To allow for int8, {share:.1%} of its passes are now unsure.",
        )
    thresholds = card.thresholds.model_copy(update={"pass_margin": float(raised)})
    return card.model_copy(update={"thresholds": thresholds, "notes": notes})

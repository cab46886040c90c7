"""The card of an adapted model, which is as sure as the target's labels allow and no more."""

from dataclasses import replace

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Card
from tapedge.taps.tapset import TapSet
from tapedge_calibration.calibrate import REAL_TAPS
from tapedge_calibration.card import fit_card

UNTESTED = (
    f"Not measured on this material: that takes {REAL_TAPS} held-out taps each of sound and defect, with "
    "every class labelled on two spots. Its thresholds are the source's, and it gives match, not pass."
)
NO_SOUND = (
    "Too few target taps seem sound to learn green from, so it gives none. Label some known sound taps."
)


def can_test(draft: Card, labelled: TapSet) -> bool:
    sound = draft.is_sound[labelled.targets(draft.classes)]
    return bool(min(sound.sum(), (~sound).sum()) >= REAL_TAPS)


def familiar_taps(draft: Card, source: TapSet, target: TapSet, guesses: Array, confirmed: Array) -> TapSet:
    """What the gates learn. Green comes from target taps labelled sound, or guessed so and `confirmed`.

    The source's defects join in, so that kinds of defect which the target has not shown are no strangers.
    """
    names = np.where(draft.is_sound[guesses] & ~confirmed, "", np.array(draft.classes)[guesses])
    guessed = replace(target, labels=np.where(target.labels == "", names, target.labels))
    return TapSet.join([guessed, source[~draft.is_sound[source.targets(draft.classes)]]])


def tested_card(draft: Card, scores: Array, held_out: TapSet, familiar: TapSet) -> Card:
    """From held-out target taps. If those are real, they clear the mark of a simulated source."""
    card = fit_card(draft, scores, held_out, "labelled in the target, with their spots left out", familiar)
    return card.model_copy(update={"simulated": held_out.simulated})


def cautious_card(draft: Card, scores: Array, held_out: TapSet, familiar: TapSet) -> Card:
    """From held-out source taps, whose rates say nothing of the target and are dropped."""
    card = fit_card(draft, scores, held_out, "", familiar, tested=False)
    assert card.thresholds
    thresholds, notes = card.thresholds, (*draft.notes, UNTESTED)
    if not card.class_gates:
        thresholds, notes = thresholds.model_copy(update={"usable": False}), (*notes, NO_SOUND)
    simulated = card.simulated or held_out.simulated
    return card.model_copy(
        update={"thresholds": thresholds, "measured": None, "notes": notes, "simulated": simulated}
    )

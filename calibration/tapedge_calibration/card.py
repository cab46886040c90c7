"""Fits a card to held-out scores, for every kind of model: its checks, its thresholds and its promise."""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card, HeldOut, Measured, Thresholds
from tapedge.errors import DataError
from tapedge.inspection.judging.verdict import Rule, Verdict, logits_of
from tapedge.taps.tapset import TapSet, targets_of
from tapedge_calibration.checks import image_checks, tap_checks
from tapedge_calibration.flaws import flaws_of
from tapedge_calibration.folds import Labelled, balanced_error, split
from tapedge_calibration.promise import LEAST_SPECIMENS, REFERENCE_GREEN, with_miss_rate

LOWEST_SCORE = -1e6
"""Stands for the score of a model with no sound class, which is minus infinity."""


@dataclass(frozen=True, eq=False)
class Described:
    """Labelled images, with the descriptors (n, d) that their checks weigh.

    sources: each one's file. An altered copy names its original's, and is no further flaw.
    """

    labels: Array
    specimens: Array
    sources: Array
    descriptors: Array

    @property
    def spots(self) -> Array:
        return self.sources

    @property
    def named_spots(self) -> Array:
        return np.full(len(self.labels), "")

    @property
    def positions(self) -> Array:
        return np.full((len(self.labels), 2), np.nan)


def fit_card(
    draft: Card, scores: Array, examples: TapSet | Described, validation: str, doubt: str = ""
) -> Card:
    """Completes `draft` from the model's scores (n, outputs) on labelled examples that it was not fitted to.

    An example whose scores are NaN was not held out: the checks learn from it, but no threshold or rate does.
    validation: how the others were held out, in words.
    doubt: what a `pass` would need instead, if the scores may flatter. Green is then `match`.
    """
    truth, logits = targets_of(examples.labels, draft.classes), logits_of(draft, scores)
    assert (truth >= 0).all(), "every example has a label"
    if not (held := np.isfinite(scores).all(1)).any():
        raise DataError("No labelled example with finite scores is left to set thresholds from.")
    if draft.kind == "reference":
        thresholds = Thresholds(green=(REFERENCE_GREEN,), red=REFERENCE_GREEN)
    else:
        thresholds = Thresholds(temperature=_fit_temperature(logits[held], truth[held]), green=(0,), red=0)
    card, folds = draft.changed(thresholds=thresholds, promise=None), split(examples).fold_of
    if isinstance(examples, TapSet):
        card = card.changed(framing=examples.framing, simulated=examples.simulated or card.simulated)
        checked = tap_checks(card, examples, truth, folds)
        checked.outputs["real"][:] = 0  # The rates show what the model would do without the simulated mark.
    else:
        checked = image_checks(card, examples.descriptors.T, truth, folds)

    card, names = checked.card, list(checked.outputs)
    rule, rows = Rule(card, names), np.array(list(checked.outputs.values())).T[held]
    judgements = [
        rule.decide(each, dict(zip(names, row, strict=True)))
        for each, row in zip(scores[held].tolist(), rows.tolist(), strict=True)
    ]
    tops = targets_of([each.label or "" for each in judgements], card.classes)
    flaws = flaws_of(examples, ~card.is_sound[truth])
    is_defect = held & (flaws > 0)
    clean = np.array([not each.failed for each in judgements])
    # A retap does not find a defect: the spot is struck again, and that tap may get through.
    retapped = np.array([each.verdict == Verdict.RETAP for each in judgements])
    held_out = HeldOut(
        scores=np.array([LOWEST_SCORE if x.score is None else x.score for x in judgements], np.float32),
        flaws=_compact(flaws[held]),
        spots=_compact(
            np.unique(np.char.add(examples.spots, truth.astype(str))[held], return_inverse=True)[1]
        ),
        folds=_compact(folds[held]),
        may_pass=card.is_sound[tops] & (clean | (retapped & is_defect[held])),
        may_fail=~card.is_sound[tops] & [not each.failed or each.failed.green_only for each in judgements],
        classes=tuple(card.classes[number] for number in np.unique(truth[is_defect])),
        specimens=_specimens(examples, is_defect),
        doubt=doubt or _lone_class(examples, is_defect),
        one_flaw_each=bool(flaws.max() <= len(set(truth[flaws > 0].tolist()))),
    )
    measured = Measured(
        validation=validation,
        count=len(tops),
        accuracy=float(np.mean(tops == truth[held])),
        balanced_accuracy=1 - balanced_error(tops, truth[held]),
    )
    card = with_miss_rate(card.changed(held_out=held_out, measured=measured), card.miss_rate)
    return card if card.sound else card.changed(held_out=None)


def _specimens(examples: Labelled, is_defect: Array) -> int | None:
    """How many named ones the flaws lie on; None where the data names none."""
    return (
        len(set(examples.specimens[is_defect].tolist()) - {""}) if (examples.specimens != "").any() else None
    )


def _lone_class(examples: Labelled, is_defect: Array) -> str:
    """What is lacking where there are enough specimens, but a class has one, which cannot be held out."""
    if (_specimens(examples, is_defect) or 0) < LEAST_SPECIMENS:
        return ""
    for label in np.unique(examples.labels[is_defect]).tolist():
        if len(set(examples.specimens[examples.labels == label].tolist()) - {""}) < 2:
            return f"a second specimen of {label}"
    return ""


def _compact(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(numbers.max()))


def _fit_temperature(logits: Array, truth: Array) -> float:
    """Minimises cross-entropy with Platt's softened labels, so that no result gives certainty."""
    count, classes = logits.shape
    centred = logits - logits.max(1, keepdims=True)
    doubt = 1 / (count + 2)
    wanted = (1 - doubt) * centred[np.arange(count), truth] + doubt * (
        centred.sum(1) - centred[np.arange(count), truth]
    ) / (classes - 1)
    low, high = np.log(np.array([1e-3, 1e3]) / max(float(-centred.mean()), 1e-6))
    for _ in range(24):  # The loss is convex in 1 / temperature, so bisect on its slope.
        odds = np.exp(centred * np.exp(middle := (low + high) / 2))
        slope = (np.vecdot(odds, centred) / odds.sum(1) - wanted).mean()
        low, high = (low, middle) if slope > 0 else (middle, high)
    return float(np.exp(-low).clip(1e-9, 1e9))

"""The verdict rules. `decide` is the one function that can say `pass`, whatever the model and the source."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.card import Card


class Verdict(StrEnum):
    PASS = "pass"
    DEFECT = "defect"
    UNSURE = "unsure"
    RETAP = "retap"
    MATCH = "match"


GREEN = (Verdict.PASS, Verdict.MATCH)


@dataclass(frozen=True)
class Judgement:
    """label: the top class, whatever the verdict. scores: the calibrated probability of each class.

    deviation: the distance from the reference, or from a model's sound examples; 1 is the limit.
    A reference gives no probabilities, and so no confidence.
    """

    verdict: Verdict
    label: str | None = None
    confidence: float | None = None
    reason: str = ""
    scores: tuple[float, ...] = ()
    deviation: float | None = None


MISSED = Judgement(Verdict.RETAP, reason="the strike was not heard")


def logits_of(card: Card, scores: Array) -> Array:
    """(..., classes) from what the model put out. A single output speaks for the second of two classes."""
    scores = np.asarray(scores, np.float64)
    as_probabilities = card.outputs == "probabilities"
    if scores.shape[-1] == 1:
        scores = np.concatenate([1 - scores if as_probabilities else np.zeros_like(scores), scores], -1)
    if scores.shape[-1] != len(card.classes):
        raise ModelError(f"The model gives {scores.shape[-1]} scores, but has {len(card.classes)} labels.")
    return np.log(np.maximum(scores, 1e-9)) if as_probabilities else scores


def margin_of(card: Card, logits: Array) -> Array:
    """(...,) log-odds of sound against defect, from (..., classes) logits that are already tempered."""
    sound = card.is_sound
    margin: Array = np.logaddexp.reduce(logits[..., sound], -1) - np.logaddexp.reduce(logits[..., ~sound], -1)
    return margin


def decide(
    card: Card,
    scores: Array,
    descriptor: Array | None,
    fault: str | None = None,
    doubt: str | None = None,
    bar: str | None = None,
) -> Judgement:
    """Judges one tap or image from the model's scores and a descriptor of the kind that its gates hold.

    Each of the last three is a reason: to tap again; to trust no class; to call a defect but give no green.
    """
    logits = logits_of(card, scores)
    if not np.isfinite(logits).all():
        verdict = Verdict.UNSURE if card.kind == "images" else Verdict.RETAP
        return Judgement(verdict, reason=fault or doubt or "the scores are not finite")
    thresholds = card.thresholds
    logits = logits / (thresholds.temperature if thresholds else 1)
    margin = float(margin_of(card, logits))
    if card.kind == "reference":
        top, strangeness, unlikeness, deviation = int(-margin > 1), 0.0, 0.0, -margin
    else:
        top = int(logits.argmax())
        strangeness, unlikeness, deviation = _distances(card, descriptor, card.classes[top])
    label = card.classes[top]

    # Comparisons are written so that NaN fails them.
    if fault:
        verdict, reason = Verdict.RETAP, fault
    elif doubt or thresholds is None:
        verdict, reason = Verdict.UNSURE, doubt or "the model has no card; run tapedge calibrate"
    elif not strangeness <= 1:
        verdict, reason = Verdict.UNSURE, f"unlike the {card.examples} that the model knows"
    elif not unlikeness <= 1:
        verdict, reason = Verdict.UNSURE, f"unlike the {label} {card.examples} that the model knows"
    elif margin <= thresholds.defect_margin and label not in card.sound:
        verdict, reason = (
            Verdict.DEFECT,
            "unlike the reference" if card.kind == "reference" else f"like {label}",
        )
    elif not thresholds.usable:
        verdict, reason = (
            Verdict.UNSURE,
            "the model cannot tell sound from defect well enough to pass anything",
        )
    elif not (margin >= thresholds.pass_margin and label in card.sound):
        verdict, reason = Verdict.UNSURE, "between sound and defect"
    elif bar:
        verdict, reason = Verdict.UNSURE, bar
    elif not thresholds.tested:
        verdict, reason = Verdict.MATCH, f"like {label} {card.examples}, but no known defect has tested that"
    else:
        verdict, reason = Verdict.PASS, f"like {label} {card.examples}"

    shown = deviation if math.isfinite(deviation) else None
    if card.kind == "reference":
        return Judgement(verdict, label, reason=reason, deviation=shown)
    odds = np.exp(logits - logits[top])
    probabilities = tuple((odds / odds.sum()).tolist())
    return Judgement(verdict, label, probabilities[top], reason, probabilities, shown)


def _distances(card: Card, descriptor: Array | None, label: str) -> tuple[float, float, float]:
    """From all that the model knows, from the class `label`, and from the nearest sound class."""
    if card.gate is None or descriptor is None:
        return math.nan, math.nan, math.nan
    overall = float(card.gate.distance(descriptor))
    own = {
        name: float(gate.distance(descriptor)) if (gate := card.class_gates.get(name)) else overall
        for name in {label, *card.sound}
    }
    return overall, own[label], min((own[name] for name in card.sound), default=math.nan)


def decide_spot(judgements: Sequence[Judgement]) -> Judgement:
    """One verdict from several taps of a spot: the majority's, but one red tap withholds green."""
    judged = [judgement for judgement in judgements if judgement.verdict != Verdict.RETAP]
    if not judged:
        return judgements[-1] if judgements else MISSED
    if len(judgements) == 1:
        return judgements[0]
    green = [judgement for judgement in judged if judgement.verdict in GREEN]
    red = [judgement for judgement in judged if judgement.verdict == Verdict.DEFECT]
    if not red and 2 * len(green) > len(judged):
        backing, verdict = green, min(judgement.verdict for judgement in green)  # "match" sorts before "pass"
    elif 2 * len(red) >= len(judged):
        backing, verdict = red, Verdict.DEFECT
    else:
        backing, verdict = judged, Verdict.UNSURE
    label = Counter(judgement.label for judgement in backing).most_common(1)[0][0]
    alike = sorted((each for each in backing if each.label == label), key=lambda each: each.confidence or 0)
    counts = Counter(judgement.verdict.value for judgement in judgements)
    reason = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return replace(alike[(len(alike) - 1) // 2], verdict=verdict, reason=f"{len(judgements)} taps: {reason}")

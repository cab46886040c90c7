"""The verdict rule. `Rule` alone can say `pass`, whatever the model and the source."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card, Check
from tapedge.errors import ModelError
from tapedge.inspection.judging.checks import checks_of, distance_from

LEAST_PROBABILITY = 1e-9


class Verdict(StrEnum):
    PASS = "pass"
    DEFECT = "defect"
    UNSURE = "unsure"
    RETAP = "retap"
    MATCH = "match"


GREEN = (Verdict.PASS, Verdict.MATCH)


class Judgement(NamedTuple):
    """label: the top class, whatever the verdict. scores: the calibrated probability of each class.

    deviation: the distance from the reference, or from a model's sound examples; 1 is the limit.
    score: the log-odds of sound against defect, or a reference's distance negated. Higher is sounder.
    failed: the first check that it failed, which withholds red if any of them does.
    A reference gives no probabilities or confidence.
    """

    verdict: Verdict
    label: str | None = None
    confidence: float | None = None
    reason: str = ""
    scores: tuple[float, ...] = ()
    deviation: float | None = None
    score: float | None = None
    failed: Check | None = None


MISSED = Judgement(Verdict.RETAP, reason="the strike was not heard")


def logits_of(card: Card, scores: Array) -> Array:
    """(n, classes) from what the model put out for many examples."""
    rows = [_logits(card, row) for row in np.asarray(scores, np.float64).tolist()]
    return np.array(rows).reshape(len(scores), len(card.classes))


def score_of(card: Card, logits: Array) -> Array:
    """(...,) log-odds of sound against defect, from (..., classes) logits that are already tempered."""
    sound = card.is_sound
    score: Array = np.logaddexp.reduce(logits[..., sound], -1) - np.logaddexp.reduce(logits[..., ~sound], -1)
    return score


def _logits(card: Card, scores: Sequence[float]) -> Sequence[float]:
    """A single output speaks for the second of two classes."""
    as_probabilities = card.outputs == "probabilities"
    if len(scores) == 1:
        scores = [1 - scores[0] if as_probabilities else 0.0, scores[0]]
    if len(scores) != len(card.classes):
        raise ModelError(f"The model gives {len(scores)} scores, but has {len(card.classes)} labels.")
    return [math.log(max(each, LEAST_PROBABILITY)) for each in scores] if as_probabilities else scores


class Rule:
    """A card's way from a model's outputs to a verdict. It runs for every tap, so it uses no arrays.

    `outputs` names what `decide` will be given, beside the scores.
    """

    def __init__(self, card: Card, outputs: Iterable[str]) -> None:
        self.card = card
        checks, known = checks_of(card), set(outputs)
        if unknown := [check.output for check in checks if check.output not in known]:
            raise ModelError(f"The card checks {unknown[0]!r}, which is not measured.")
        self._checks = [(each.output, each.low, each.high, each.label, each) for each in checks]
        self._is_sound, self._is_defect = card.is_sound.tolist(), (~card.is_sound).tolist()
        own = {distance_from(name) for name in card.sound}
        self._distances = [
            (each.output, each.high) for each in checks if each.output in own and each.high > 0
        ]
        covered = f", unlike {' or '.join(card.promise.classes)}" if card.promise else ""
        proven = card.thresholds is not None and card.thresholds.proven
        self._green = Verdict.PASS if proven else Verdict.MATCH
        self._green_words = f" {card.examples}{covered}" + ("" if proven else "; too little tested to pass")

    def decide(
        self, scores: Sequence[float], outputs: Mapping[str, float], given: Check | None = None
    ) -> Judgement:
        """Judges one tap or image. `given` is a check that the caller has seen it fail."""
        card, thresholds = self.card, self.card.thresholds
        logits = _logits(card, scores)
        finite = math.isfinite(sum(logits))
        label = card.classes[logits.index(best := max(logits))] if finite else None
        failures = [
            check
            for output, low, high, only_for, check in self._checks
            if not low <= outputs[output] <= high and only_for in (None, label)  # NaN fails.
        ]
        if given:
            failures.insert(len(failures) if given.green_only else 0, given)
        failed = failures[0] if failures else None
        if failed and failed.green_only and not all(each.green_only for each in failures):
            failed = failed.changed(green_only=False)
        if label is None or (failed and failed.output in ("power", "blank")):
            verdict = Verdict.UNSURE if card.kind == "images" else Verdict.RETAP
            return Judgement(verdict, reason=failed.reason if failed else "the scores are not finite")

        temperature = thresholds.temperature if thresholds else 1.0
        tempered = [(each - best) / temperature for each in logits]
        score = _log_total([*compress(tempered, self._is_sound)])
        score -= _log_total([*compress(tempered, self._is_defect)])
        if card.kind == "reference" and thresholds:
            label = card.classes[int(score < thresholds.red)]
            verdict, reason = self._verdict(score, label, failed, 1)
            return Judgement(verdict, label, None, reason, (), score / thresholds.red, score, failed)
        odds = [math.exp(each) for each in tempered]
        total = sum(odds)
        distance = min([outputs[name] / limit for name, limit in self._distances], default=math.nan)
        verdict, reason = self._verdict(score, label, failed, 1)
        return Judgement(
            verdict,
            label,
            1 / total,
            reason,
            tuple([each / total for each in odds]),
            distance if math.isfinite(distance) else None,
            score if math.isfinite(score) else None,
            failed,
        )

    def decide_spot(self, judgements: Sequence[Judgement]) -> Judgement:
        """One verdict from several taps of a spot, by their mean score. Retaps do not count.

        A tap that failed a check can only lower the mean. The check itself counts if half of the taps fail
        one, and a red tap withholds green.
        """
        taps = [each for each in judgements if each.verdict != Verdict.RETAP]
        if len(taps) < 2:
            return (taps or judgements or [MISSED])[-1]
        scores = [each.score for each in taps if each.score is not None]
        clean = [each.score for each in taps if each.score is not None and not each.failed]
        score = min(fmean(scores), fmean(clean or scores)) if scores else -math.inf
        failures = sorted((each.failed for each in taps if each.failed), key=lambda check: check.green_only)
        failed = failures[(len(taps) - 1) // 2] if 2 * len(failures) >= len(taps) else None
        typical = self._typical(taps, score)
        verdict, _ = self._verdict(score, typical.label, failed, len(taps))
        if verdict == Verdict.RETAP or (verdict in GREEN and any(x.verdict == Verdict.DEFECT for x in taps)):
            verdict = Verdict.UNSURE
        counts = Counter(each.verdict.value for each in judgements)
        reason = f"{len(judgements)} taps: {', '.join(f'{n} {name}' for name, n in counts.most_common())}"
        shown = score if scores else None
        return typical._replace(verdict=verdict, reason=reason, score=shown, failed=failed)

    def _typical(self, taps: Sequence[Judgement], score: float) -> Judgement:
        """The tap nearest the mean score, among those of the commonest class on that score's side."""
        thresholds = self.card.thresholds
        sound = score >= (thresholds.red if thresholds and self.card.kind == "reference" else 0)
        side = [each for each in taps if (each.label in self.card.sound) == sound] or taps
        label = Counter(each.label for each in side).most_common(1)[0][0]
        return min((x for x in side if x.label == label), key=lambda each: abs((each.score or 0) - score))

    def _verdict(
        self, score: float, label: str | None, failed: Check | None, taps: int
    ) -> tuple[Verdict, str]:
        card, thresholds = self.card, self.card.thresholds
        if failed and not failed.green_only:
            return Verdict(failed.effect), failed.reason
        if thresholds is None:
            return Verdict.UNSURE, "the model has no card; run tapedge calibrate"
        if score < thresholds.red and label not in card.sound:
            return Verdict.DEFECT, "unlike the reference" if card.kind == "reference" else f"like {label}"
        if failed:
            return Verdict(failed.effect), failed.reason
        if score >= thresholds.green[min(taps, len(thresholds.green)) - 1] and label in card.sound:
            return self._green, f"like {label}{self._green_words}"
        return Verdict.UNSURE, "between sound and defect"


def _log_total(chosen: Sequence[float]) -> float:
    """The log of the summed odds of some classes, from their logits."""
    if len(chosen) < 2:
        return chosen[0] if chosen else -math.inf
    most = max(chosen)
    return most + math.log(sum([math.exp(each - most) for each in chosen]))

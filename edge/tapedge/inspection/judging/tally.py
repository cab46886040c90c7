"""Verdicts against known labels, and the rates that follow from them."""

from collections import Counter
from dataclasses import dataclass
from math import sqrt

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card
from tapedge.inspection.judging.verdict import GREEN, Judgement, Verdict

Z_95 = 1.959964


@dataclass(frozen=True)
class Rate:
    """worth: how many independent examples would say as much as these `count`."""

    hits: int
    count: int
    worth: float

    @staticmethod
    def of(hit: Array, groups: Array) -> "Rate":
        """Examples of one group are near copies, so they are worth less the more the groups' rates differ."""
        hits, count = int(hit.sum()), len(hit)
        numbers = np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(numbers)
        if not 0 < hits < count or not 1 < len(sizes) < count:
            return Rate(hits, count, count)
        rate = hits / count
        scatter = ((np.bincount(numbers, hit) - rate * sizes) ** 2).sum() * len(sizes) / (len(sizes) - 1)
        return Rate(hits, count, count / max(float(scatter) / (count * rate * (1 - rate)), 1))

    @property
    def value(self) -> float | None:
        return self.hits / self.count if self.count else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, at 95 %."""
        if (rate := self.value) is None:
            return None
        middle = rate * self.worth + Z_95**2 / 2
        spread = Z_95 * sqrt(self.worth * rate * (1 - rate) + Z_95**2 / 4)
        total = self.worth + Z_95**2
        return max(min((middle - spread) / total, rate), 0.0), min(max((middle + spread) / total, rate), 1.0)


class Tally:
    """An example with no top class counts as wrong. A `match` shows green, so it counts as passed."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.reasons: Counter[str] = Counter()
        self.verdicts = [Counter[Verdict]() for _ in card.classes]
        self._rows: list[tuple[int, int, bool, bool, int]] = []
        self._scores: list[float | None] = []
        self._groups: dict[str, int] = {}

    def add(self, truth: int, judgement: Judgement, group: str = "") -> None:
        """group: the specimen or recording, if the example has near copies."""
        verdict, number = judgement.verdict, len(self._rows)
        top = -1 if judgement.label is None else self.card.classes.index(judgement.label)
        number = self._groups.setdefault(group, number) if group else number
        self._rows.append((truth, top, verdict in GREEN, verdict == Verdict.DEFECT, number))
        self._scores.append(judgement.score)
        self.verdicts[truth][verdict] += 1
        if verdict in (Verdict.UNSURE, Verdict.RETAP):
            self.reasons[judgement.reason] += 1

    @property
    def count(self) -> int:
        return len(self._rows)

    @property
    def confusion(self) -> Array:
        """(true class, top class)"""
        truth, top, *_ = np.array(self._rows).T
        counts = np.zeros((len(self.verdicts), len(self.verdicts) + 1), int)
        np.add.at(counts, (truth, top), 1)
        return counts[:, :-1]

    def rates(self) -> dict[str, Rate]:
        truth, top, green, red, groups = np.array(self._rows).T
        sound = self.card.is_sound[truth]
        return {
            "accuracy": Rate.of(truth == top, groups),
            "false_pass_rate": Rate.of(green[~sound], groups[~sound]),
            "false_call_rate": Rate.of(red[sound], groups[sound]),
            "undecided_rate": Rate.of(1 - green - red, groups),
            "sound_pass_rate": Rate.of(green[sound], groups[sound]),
        }

    def balanced_accuracy(self) -> tuple[float, tuple[float, float]]:
        """The mean recall of the classes that occur, and an interval that combines theirs."""
        truth, top, _, _, groups = np.array(self._rows).T
        recalls = [Rate.of(top[truth == each] == each, groups[truth == each]) for each in np.unique(truth)]
        values = np.array([recall.value for recall in recalls])
        reach = np.linalg.norm(np.array([recall.interval for recall in recalls]).T - values, axis=1) / len(
            values
        )
        mean = float(values.mean())
        return mean, (mean - float(reach[0]), mean + float(reach[1]))

    def auc(self) -> float | None:
        """The chance that a sound example scores above a defect, among those that got a score."""
        scores, sound = np.array(self._scores, float), self.card.is_sound[[row[0] for row in self._rows]]
        good, bad = scores[sound & np.isfinite(scores)], np.sort(scores[~sound & np.isfinite(scores)])
        if not len(good) or not len(bad):
            return None
        return float((bad.searchsorted(good, "left") + bad.searchsorted(good, "right")).mean() / 2 / len(bad))

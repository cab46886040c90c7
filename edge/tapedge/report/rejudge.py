"""A logged job as another model would have judged it. The log is left as it is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import job_equipment, spot_recordings, spots_of
from tapedge.inspection.log.records import Entry, Job
from tapedge.report.survey import STATES, Survey


@dataclass(frozen=True)
class SecondOpinion:
    """`before` and `after` are the same spots, without overrules, as `Survey.spots` gives them."""

    model: str
    judge: Judge
    survey: Survey
    before: Array
    after: Array

    @property
    def changed(self) -> list[tuple[int, str, str]]:
        """(tap, old verdict, new verdict), those that gain or lose a defect first."""
        rows = self.before["state"] != self.after["state"]
        columns = (self.after["tap"], self.before["state"], self.after["state"])
        changes = zip(*(column[rows].tolist() for column in columns), strict=True)
        ranked = sorted(changes, key=lambda change: -max(change[1:]))
        return [(tap, STATES[old], STATES[new]) for tap, old, new in ranked]

    def summary(self) -> list[str]:
        moves = Counter((old, new) for _, old, new in self.changed)
        return [
            f"{self.model} changes {moves.total():,} of {len(self.after):,} spots.",
            *(f"From {old} to {new}: {count:,}." for (old, new), count in moves.most_common()),
            *([f"It can pass nothing, as {self.judge.mismatch}."] if self.judge.mismatch else []),
        ]


def judge_again(log: Log, first: Survey, model: Path) -> SecondOpinion:
    judge = load_judge(model, equipment=job_equipment(first.job))
    second = Survey(first.job)
    second.add(_spots(log, first.job, judge, last_tap=first.revision[0]), lambda _: judge.card.is_sound)
    before, after = first.spots(overruled=False), second.spots()
    before = before[before["tap"].searchsorted(after["tap"])]
    return SecondOpinion(model.name, judge, second, before, after)


def _spots(log: Log, job: Job, judge: Judge, last_tap: int) -> Iterator[Entry]:
    for spot in spots_of(job, (entry for entry in log.each_entry(job.id) if entry.seq <= last_tap)):
        taps = [tap for each in spot_recordings(log, job, spot) for tap in each.taps(judge.framing)]
        if not taps:
            raise DataError(f"Tap {spot[-1].seq} of {log.path} has no audio to judge again.")
        result = judge.spot([judge.judge(tap) for tap in taps])
        verdict = "unsure" if result.verdict == "retap" else result.verdict.value
        yield spot[-1]._replace(
            verdict=result.verdict.value, scores=result.scores, spot_verdict=verdict, spot_label=result.label
        )

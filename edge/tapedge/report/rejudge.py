"""A logged job as another model would have judged it. The log is left as it is."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tapedge.arrays import Array
from tapedge.card.form import Card
from tapedge.errors import DataError
from tapedge.images.judge import ImageJudge, load_image_judge
from tapedge.images.rows import logged_file
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.verdict import Judgement
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import job_equipment, spot_recordings, spots_of
from tapedge.inspection.log.records import Entry, Job
from tapedge.inspection.loop import logged_score
from tapedge.report.survey import STATES, Survey


@dataclass(frozen=True)
class SecondOpinion:
    """`before` and `after` are the same spots, without overrules, as `Survey.spots` gives them."""

    model: str
    card: Card
    mismatch: str | None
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
            *([f"It can pass nothing, as {self.mismatch}."] if self.mismatch else []),
        ]


def judge_again(log: Log, first: Survey, model: Path) -> SecondOpinion:
    job, last_tap = first.job, first.revision[0]
    judge_spot: Callable[[Sequence[Entry]], Judgement]
    if job.rig == "images":
        viewer = load_image_judge(model)
        card, mismatch, judge_spot = viewer.card, None, partial(_judge_images, log, viewer)
    else:
        judge = load_judge(model, equipment=job_equipment(job))
        card, mismatch, judge_spot = judge.card, judge.mismatch, partial(_judge_taps, log, job, judge)
    spots = spots_of(job, (entry for entry in log.each_entry(job.id) if entry.seq <= last_tap))
    second = Survey(job)
    second.add(_entry(spot[-1], judge_spot(spot)) for spot in spots)
    before, after = first.spots(overruled=False), second.spots()
    before = before[before["tap"].searchsorted(after["tap"])]
    return SecondOpinion(model.name, card, mismatch, second, before, after)


def _judge_images(log: Log, judge: ImageJudge, spot: Sequence[Entry]) -> Judgement:
    return judge.judge_spot([judge.judge_file(logged_file(log, entry.seq)) for entry in spot])


def _judge_taps(log: Log, job: Job, judge: Judge, spot: Sequence[Entry]) -> Judgement:
    taps = [tap for each in spot_recordings(log, job, spot) for tap in each.taps(judge.framing)]
    if not taps:
        raise DataError(f"Tap {spot[-1].seq} of {log.path} has no audio to judge again.")
    return judge.judge_spot([judge.judge(tap) for tap in taps])


def _entry(logged: Entry, said: Judgement) -> Entry:
    """Nobody can tap again now, so a retap leaves the spot unsure."""
    settled = "unsure" if said.verdict == "retap" else said.verdict.value
    return logged._replace(
        verdict=said.verdict.value,
        scores=said.scores,
        score=logged_score(said),
        spot_taps=1,
        spot_verdict=settled,
        spot_label=said.label,
    )

"""The one inspection loop, for the real, the simulated and the replayed rig: hear, judge, light, log."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from tapedge.arrays import Position
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.verdict import MISSED, Judgement, Verdict
from tapedge.inspection.log.records import Clip, Entry, Event, EventKind, ImageFile, Job, JudgeInfo
from tapedge.inspection.log.writer import LogWriter
from tapedge.inspection.scan import Scan
from tapedge.inspection.sources.source import Heard, Source
from tapedge.rig.system import today


def logged_score(judgement: Judgement) -> float | None:
    """Above 0 leans to sound. A reference has no odds, so it gets the log of its deviation, negated."""
    if judgement.scores or judgement.deviation is None:
        return judgement.score
    return -math.log(max(judgement.deviation, 1e-9))


class Inspection:
    """The job in hand: its judge, its scan and the spot being tapped. `template` describes each new job."""

    def __init__(
        self, writer: LogWriter, template: Job, taps_a_spot: int = 1, limit: int | None = None
    ) -> None:
        self.writer, self.template = writer, template
        self.judge: Judge | None = None
        self.judge_images: Callable[[Sequence[Judgement]], Judgement] = itemgetter(-1)
        self.info = JudgeInfo("", "", "", {})
        self.job: Job | None = None
        self.jobs: list[Job] = []
        self.scan: Scan | None = None
        self.retaps = 0  # since the last spot was settled
        self.last: Entry | None = None  # the latest tap, for as long as its verdict is to be shown
        self._held: list[tuple[Entry, Clip | ImageFile | None]] = []
        self._taps_a_spot, self._taps_left = taps_a_spot, limit
        self._spot: list[Judgement] = []
        self._place: Position | str = ""

    @property
    def position(self) -> Position | None:
        return self.scan.position if self.scan else None

    @property
    def out_of_taps(self) -> bool:
        return self._taps_left == 0

    @property
    def scan_is_complete(self) -> bool:
        return self.scan is not None and self.scan.position is None

    @property
    def is_done(self) -> bool:
        return self.out_of_taps or self.scan_is_complete

    def run(self, source: Source, go_on: Callable[[], bool]) -> None:
        """`go_on` is called between steps, and may do whatever else the instrument has to."""
        try:
            while not source.ended and go_on():
                if heard := source.step():
                    self._judge(heard, source)
        except BaseException:
            source.tape.cut_short()
            self._release()
            raise

    def use(self, info: JudgeInfo) -> None:
        """Say in the log what judges from now on."""
        with self.writer.log() as log:
            self.info = replace(info, id=log.add_judge(info)) if log else info
        self.restart_spot()

    def start_job(self, job: Job) -> None:
        """A job with an id is one from the log, which is taken up where it stopped."""
        scan = Scan(job.grid) if job.grid else None
        self.end_job()
        with self.writer.log() as log:
            if log and job.id:
                scan = Scan.resume(log, job) if job.grid else None
                log.reopen_job(job.id)
            elif log:
                job = log.start_job(job)
        self.job, self.scan, self.last = job, scan, None
        self.restart_spot()
        self.jobs.append(job)

    def end_job(self, *, finished: bool = True) -> None:
        """One that is not `finished` stays open in the log."""
        self._release()
        if self.job and finished:
            with self.writer.log() as log:
                if log:
                    log.end_job(self.job.id, today())
        self.job = self.scan = None

    def job_for(self, part: str) -> Job:
        """The job in hand, or a new one where a table turns to another part."""
        part = part or self.template.part
        if self.job is None or part != self.job.part:
            self.start_job(replace(self.template, part=part))
        assert self.job
        return self.job

    def restart_spot(self) -> None:
        self._spot, self.retaps = [], 0

    def back(self, cell: Position | None) -> None:
        self._move("back", Scan.back, cell)

    def skip(self, cell: Position | None) -> None:
        if cell:
            self._move("skip", Scan.advance, cell)
        else:
            self.restart_spot()

    def redo(self, cell: Position | None) -> None:
        self._move("redo", Scan.redo, cell)

    def _move(
        self, kind: EventKind, move: Callable[[Scan, Position | None], None], cell: Position | None
    ) -> None:
        self.restart_spot()
        if self.scan:
            move(self.scan, cell)
            x_mm, y_mm = cell or (None, None)
            self.log_event(kind, x_mm=x_mm, y_mm=y_mm)

    def log_event(self, kind: EventKind, text: str = "", **details: Any) -> None:
        self.writer.put(Event(kind, self.job.id if self.job else None, text, **details))

    def unjudged(self, job: Job, source: str, reason: str, position: Position | None = None) -> None:
        """Log a file that gave no verdict, so that no report calls its job clean."""
        x_mm, y_mm = position or (None, None)
        entry = Entry(source, 0.0, Verdict.RETAP, reason=reason, x_mm=x_mm, y_mm=y_mm, spot_taps=0)
        self.record(entry._replace(unix_time=time.time(), job=job.id, judge=self.info.id))

    def ignored(self, job: Job, source: str, reason: str) -> None:
        """Log a file that is no recording, such as notes. The report names it, and may still be clean."""
        self.writer.put(Event("ignored", job.id, reason, label=source))

    def record(self, entry: Entry, judged: Clip | ImageFile | None = None) -> None:
        """Log and print what `conclude` gave.

        A spot that is short of taps is held back until it is known whether its file has more.
        """
        if self._held:
            first = self._held[0][0]
            if (entry.verdict, entry.source) == (Verdict.RETAP, first.source):
                self._held.append((entry, judged))
                return
            if entry.spot_taps > first.spot_taps:
                self._held[0] = (
                    first._replace(spot_verdict=None, spot_label=None, spot_taps=0),
                    self._held[0][1],
                )
            self._release()
        if 0 < entry.spot_taps < self._taps_a_spot and (entry.x_mm is None or self.scan):
            self._held.append((entry, judged))
        else:
            self.writer.put(entry, judged)

    def _release(self) -> None:
        held, self._held = self._held, []
        for each in held:
            self.writer.put(*each)

    def conclude(
        self, judgement: Judgement, heard: Heard, show: Callable[[str], None] | None = None
    ) -> Entry:
        """Count one more tap towards its spot, show what that settles, move on, and give the tap's record."""
        assert self.job
        spot = self._settle(judgement, heard)
        if show and (spot or judgement.verdict == Verdict.RETAP):
            show((spot or judgement).verdict)
        shown = time.perf_counter()
        x_mm, y_mm = heard.position or self.position or (None, None)
        entry = self.last = Entry(
            source=heard.source,
            time_s=heard.time_s,
            verdict=judgement.verdict.value,
            label=judgement.label,
            confidence=judgement.confidence,
            reason=judgement.reason,
            latency_ms=(shown - heard.arrived) * 1000,
            strike_to_light_ms=heard.struck and (shown - heard.struck) * 1000,
            deviation=judgement.deviation,
            scores=judgement.scores,
            x_mm=x_mm,
            y_mm=y_mm,
            spot_verdict=spot.verdict.value if spot else None,
            spot_label=spot.label if spot else None,
            spot_taps=len(self._spot) if spot else 0,
            score=logged_score(judgement),
            unix_time=time.time(),
            job=self.job.id,
            judge=self.info.id,
        )
        if spot and heard.position is None and len(self._spot) >= self._taps_a_spot:
            self.restart_spot()
            if self.scan:
                self.scan.advance()
        if self._taps_left:
            self._taps_left -= 1
        return entry

    def _settle(self, judgement: Judgement, heard: Heard) -> Judgement | None:
        """The spot's verdict, if this tap completes one. From files, any tap may be the last."""
        if heard.position:
            self.scan = None  # A table leads the way; a grid then only shapes the map.
        if (place := heard.position or heard.source) != self._place:
            if self._spot and self.scan and self.template.from_files:
                self.scan.advance()
            self._place, self._spot = place, []
        if judgement.verdict == Verdict.RETAP:
            self.retaps += 1
            return None
        self._spot.append(judgement)
        if not self.template.from_files and len(self._spot) < self._taps_a_spot:
            return None
        return (self.judge.judge_spot if self.judge else self.judge_images)(self._spot)

    def _judge(self, heard: Heard, source: Source) -> None:
        assert self.judge
        judgement = self.judge.judge(heard.tap) if heard.tap else MISSED
        if fault := source.objection():  # Asked only now, since judging may be what made the verdict late.
            judgement = self.judge.judge(heard.tap, fault) if heard.tap else MISSED._replace(reason=fault)
        if self.template.from_files:
            self.job_for(heard.part)
        entry = self.conclude(judgement, heard, source.show)
        if heard.tap and self.writer.keeps_log:
            framing = self.judge.framing
            spans_s = framing.lead / framing.rate_hz, (framing.length - framing.lead) / framing.rate_hz
            source.tape.mark(heard.onset, partial(self.record, entry), *spans_s)
        else:
            self.record(entry)

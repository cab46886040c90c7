"""The one inspection loop, for the real, the simulated and the replayed rig: hear, judge, light, log."""

import time
from collections.abc import Callable
from dataclasses import replace

from tapedge.inspection.choice import Chosen
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.verdict import MISSED, Judgement, Verdict, decide_spot
from tapedge.inspection.log.clerk import Clerk
from tapedge.inspection.log.records import Entry, Event, EventKind, Job, JudgeInfo, Position
from tapedge.inspection.scan import Scan
from tapedge.inspection.sources.source import Heard, Source


class Inspection:
    """The job in hand: its judge, its scan and the spot being tapped. `template` describes each new job."""

    def __init__(self, clerk: Clerk, template: Job, taps_a_spot: int = 1, limit: int | None = None) -> None:
        self.clerk, self.template = clerk, template
        self.judge: Judge | None = None
        self.info = JudgeInfo("", "", "", {})
        self.job: Job | None = None
        self.jobs: list[Job] = []
        self.scan: Scan | None = None
        self.retaps = 0  # since the last spot was settled
        self._taps_a_spot, self._taps_left = taps_a_spot, limit
        self._spot: list[Judgement] = []
        self._source = ""
        self._given: dict[Position, list[Judgement]] = {}

    @property
    def position(self) -> Position | None:
        return self.scan.position if self.scan else None

    @property
    def out_of_taps(self) -> bool:
        return self._taps_left == 0

    @property
    def scan_is_complete(self) -> bool:
        return self.scan is not None and self.scan.position is None

    def run(self, source: Source, go_on: Callable[[], bool]) -> None:
        """`go_on` is called between steps, and may do whatever else the instrument has to."""
        try:
            while not source.ended and go_on():
                if heard := source.step():
                    self._judge(heard, source)
                elif self.judge and source.imminent:
                    self.judge.rehearse()
        except BaseException:
            source.tape.cut_short()
            raise

    def use(self, chosen: Chosen) -> None:
        self.use_info(chosen[1])
        self.judge = chosen[0]

    def use_info(self, info: JudgeInfo) -> None:
        with self.clerk.log() as log:
            self.info, self._spot = replace(info, id=log.add_judge(info)) if log else info, []

    def start_job(self, job: Job) -> None:
        """A job with an id is one from the log, which is taken up where it stopped."""
        scan = Scan(job.grid) if job.grid else None
        self.end_job()
        with self.clerk.log() as log:
            if log and job.id and job.grid:
                scan = Scan.resume(log, job)
            elif log and not job.id:
                job = log.start_job(job)
        self.job, self.scan, self._spot, self._given = job, scan, [], {}
        self.jobs.append(job)

    def end_job(self) -> None:
        if self.job:
            with self.clerk.log() as log:
                if log:
                    log.end_job(self.job.id)
        self.job = self.scan = None

    def job_for(self, part: str) -> Job:
        """The job in hand, or a new one where a table turns to another part."""
        part = part or self.template.part
        if self.job is None or part != self.job.part:
            self.start_job(replace(self.template, part=part))
        assert self.job
        return self.job

    def back(self) -> None:
        self._spot, self.retaps = [], 0
        if self.scan:
            self.scan.back()

    def skip(self) -> None:
        self._spot, self.retaps = [], 0
        if self.scan and (position := self.position):
            self.clerk.put(self.event("skip")._replace(x_mm=position[0], y_mm=position[1]))
            self.scan.advance()

    def event(self, kind: EventKind, text: str = "") -> Event:
        return Event(kind, self.job.id if self.job else None, text)

    def settle(self, judgement: Judgement, source: str, given: Position | None = None) -> Judgement | None:
        """The spot's verdict, if this tap completes one. At a `given` position, every tap so far counts."""
        if given:
            self.scan = None  # A table leads the way; a grid then only shapes the map.
        if source != self._source:
            self._source, self._spot = source, []
        if judgement.verdict == Verdict.RETAP:
            self.retaps += 1
            return None
        spot = self._spot if given is None else self._given.setdefault(given, [])
        spot.append(judgement)
        if given is None and len(spot) < self._taps_a_spot:
            return None
        self._spot, self.retaps = [], 0
        return decide_spot(spot)

    def entry(self, judgement: Judgement, spot: Judgement | None, heard: Heard, judged: float) -> Entry:
        """The record of one more tap; the scan moves on if its spot is settled."""
        assert self.job
        x_mm, y_mm = heard.position or self.position or (None, None)
        if spot and self.scan:
            self.scan.advance()
        if self._taps_left:
            self._taps_left -= 1
        return Entry(
            source=heard.source,
            time_s=heard.time_s,
            verdict=judgement.verdict.value,
            label=judgement.label,
            confidence=judgement.confidence,
            reason=judgement.reason,
            latency_ms=(judged - heard.arrived) * 1000,
            strike_to_light_ms=heard.struck and (judged - heard.struck) * 1000,
            deviation=judgement.deviation,
            scores=judgement.scores,
            x_mm=x_mm,
            y_mm=y_mm,
            spot_verdict=spot.verdict.value if spot else None,
            spot_label=spot.label if spot else None,
            unix_time=time.time(),
            job=self.job.id,
            judge=self.info.id,
        )

    def _judge(self, heard: Heard, source: Source) -> None:
        assert self.judge
        judgement = self.judge.judge(heard.tap) if heard.tap else MISSED
        if objection := source.objection():
            judgement = replace(judgement, verdict=Verdict.RETAP, reason=objection)
        if heard.part or self.template.rig == "replay":
            self.job_for(heard.part)
        spot = self.settle(judgement, heard.source, heard.position)
        if spot or judgement.verdict == Verdict.RETAP:
            source.show((spot or judgement).verdict)
        entry = self.entry(judgement, spot, heard, time.perf_counter())
        if heard.tap and self.clerk.keeps_audio:
            framing = self.judge.framing
            spans_s = framing.lead / framing.rate_hz, (framing.length - framing.lead) / framing.rate_hz
            source.tape.mark(heard.onset, lambda clip: self.clerk.put(entry, clip), *spans_s)
        else:
            self.clerk.put(entry)

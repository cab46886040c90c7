"""What a live run does between taps: it obeys the second button and the page, and reports its state."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tapedge.errors import RigError, SettingsError, TapedgeError
from tapedge.inspection.collector import Collector, describe_check
from tapedge.inspection.display import say_fault
from tapedge.inspection.judges import Chosen, available_judges, choose_by_name
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.log.database import DETAILS
from tapedge.inspection.log.dataset import job_equipment
from tapedge.inspection.log.records import Event, Grid, Job, Outcome, Progress, Status
from tapedge.inspection.loop import Inspection
from tapedge.inspection.procedures import PROCEDURES, Order, model_path
from tapedge.inspection.scan import Lattice
from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig.buttons import Command
from tapedge.rig.rig import Rig
from tapedge.rig.signals import Fault
from tapedge.rig.system import today
from tapedge.taps.tap import Framing
from tapedge.terminal import say

SIMULATED_RETAPS = 3  # then the simulated inspector skips the cell
OLDEST_REQUEST_S = 5.0
_OF_A_JOB = ("back", "skip", "redo", "start_job", "resume_job", "end_job")


class Controller:
    """stay: wait for another job when one ends. checks: check a good spot before and after each job.

    given: the model that the run was started with, which the page can come back to, and its file.
    """

    def __init__(
        self,
        rig: Rig,
        inspection: Inspection,
        backend: str,
        *,
        stay: bool,
        checks: bool,
        given: tuple[Chosen, Path] | None = None,
    ) -> None:
        self._rig, self._inspection, self._writer = rig, inspection, inspection.writer
        self._backend, self._stay, self._checks, self._given = backend, stay, checks, given
        self._given_name = given[0][1].name if given else ""
        self._tapper = Tapper(rig, Framing(), self._on_fault)
        self._announced, self._mixer, self._equipment = False, rig.microphone.mixer, rig.equipment
        self._judges: dict[str, Judge] = {}  # by SHA-256, so that choosing one again lifts no mismatch
        self._first_job = inspection.template
        self._outcome: Outcome | None = None
        self._completed: Job | None = None
        self._taken = 0

    @property
    def jobs(self) -> list[Job]:
        return self._inspection.jobs

    @property
    def shut_down(self) -> bool:
        return self._tapper.command is Command.SHUT_DOWN

    def run(self, chosen: Chosen | None, job: Job) -> None:
        try:
            self._first_job = job
            if chosen:
                self._use(chosen)
            else:
                say("There is no reference to use: hold the second button for three beeps, or use the page.")
            if chosen or job.id:
                self._start(job)
            self._inspection.run(self._tapper, self._go_on)
            self._tapper.pause(self._rig.signals.done_at)
        except KeyboardInterrupt:
            pass
        except Exception as error:
            self._tapper.tape.cut_short()
            if not isinstance(error, BrokenPipeError):
                self._tapper.alarm(str(error) or repr(error))
            raise

    def _go_on(self) -> bool:
        inspection, tapper = self._inspection, self._tapper
        if trouble := self._writer.trouble:
            tapper.fail(Fault.DISK, trouble)
        else:
            tapper.recover(Fault.DISK)
        if self._rig.microphone.mixer != self._mixer:
            self._equip()
        if not self._announced and tapper.ready and inspection.judge:
            self._announced = True
            if not self._rig.simulated:
                say("Ready: press the trigger." if self._rig.coil else "Ready: tap by hand. Ctrl-C ends.")
                self._say_where()
        if inspection.last:
            self._outcome = None
        if not tapper.striking:
            if self._rig.simulated and inspection.retaps >= SIMULATED_RETAPS:
                inspection.skip(inspection.position)
            self._obey()
        if (inspection.scan_is_complete and not trouble) or (inspection.out_of_taps and not inspection.scan):
            self._tell()
            self._leave(ended=True)
            if not self._stay:
                return False
        if inspection.out_of_taps:
            return False
        tapper.armed, tapper.position = bool(inspection.job and inspection.judge), inspection.position
        self._rig.signals.waiting = not tapper.armed
        self._tell()
        return True

    def _tell(self, task: Progress | None = None) -> None:
        inspection, job, judge = self._inspection, self._inspection.job, self._inspection.judge
        status = Status(
            job=job.id if job else None,
            judge=inspection.info.name,
            position=inspection.position,
            fault=next(iter(self._tapper.faults.values()), ""),
            tap=inspection.last,
            task=task,
            outcome=self._outcome,
            mismatch=(judge.mismatch if judge else None) or "",
            given=self._given_name,
            simulated=self._rig.simulated,
            taken=self._taken,
        )
        self._writer.tell(status)

    def _obey(self) -> None:
        """One request, from the button or the page. Each leaves the coil waiting for a new press."""
        inspection, command = self._inspection, self._tapper.command
        if command and command is not Command.SHUT_DOWN:
            self._tapper.command = None
            # Just after a scan's last cell, going back means that scan.
            job = inspection.job or (self._completed if command is Command.BACK else None)
            x_mm, y_mm = inspection.position or (None, None)
            request = Event(
                "request", job.id if job else None, "", None, None, command.name.lower(), x_mm, y_mm
            )
        elif self._writer.requests:
            request = self._writer.requests.popleft()
        else:
            return
        self._tapper.pause()
        inspection.last, self._outcome, self._taken = None, None, request.seq or self._taken
        with self._refusing(request):
            if request.seq and time.time() - request.unix_time > OLDEST_REQUEST_S:
                raise RigError("The instrument was not answering when that was asked; ask again.")
            self._act(request, request.data if isinstance(request.data, dict) else {})
        self._say_where()

    def _watch(self, task: Progress) -> None:
        """Nothing that is asked during a task is left to happen after it."""
        while self._writer.requests:
            request = self._writer.requests.popleft()
            self._taken = request.seq
            if request.label == "cancel":
                raise RigError("Cancelled.")
            text = f"The instrument is busy ({task.name.lower()}): finish that, or cancel it."
            self._inspection.log_event("refusal", text, data={"request": request.seq})
        self._tell(task)

    def _say_where(self) -> None:
        if (position := self._inspection.position) and not self._rig.simulated:
            say(f"The next spot is {position[0]:g} mm from the left and {position[1]:g} mm from the top.")

    @contextmanager
    def _refusing(self, request: Event | None = None) -> Iterator[None]:
        """What cannot be done is said and logged, and the run goes on."""
        try:
            yield
        except (TapedgeError, PermissionError) as error:
            say(f"error: {error}")
            self._inspection.log_event("refusal", str(error), data={"request": request.seq if request else 0})
            self._outcome = Outcome(False, "Not done", str(error))
            self._tapper.show("retap")

    def _act(self, request: Event, data: dict[str, Any]) -> None:
        inspection, action = self._inspection, request.label
        if action in ("back", "skip", "redo") and request.job and not inspection.job:
            self._resume(request.job, check=False)
        if action in _OF_A_JOB and inspection.job and request.job != inspection.job.id:
            raise SettingsError("The instrument had moved on to another job, so nothing was done.")
        match action:
            case "back":
                inspection.back(request.position)
            case "skip":
                inspection.skip(request.position)
            case "redo":
                inspection.redo(request.position)
            case "start_job":
                job = self._job_of(data)
                self._leave()
                self._start(job)
            case "resume_job":
                self._resume(int(data.get("target", 0)), check=True)
            case "end_job":
                self._leave(ended=True)
            case "check":
                self._check()
            case "cancel":
                pass
            case "use_judge":
                self._choose(str(data.get("name")))
            case _:
                self._do_procedure(action or "", data)
        if inspection.judge and not inspection.job:
            # With no screen, making a reference is also how the next job is started.
            if not self.jobs:
                self._start(self._first_job)
            elif action == "reference" and not request.seq:
                self._start(inspection.template)

    def _do_procedure(self, action: str, data: dict[str, Any]) -> None:
        if not (procedure := PROCEDURES.get(action)):
            raise SettingsError(f"The instrument knows no request {action!r}.")
        info, judge = self._inspection.info, self._inspection.judge
        model = model_path(info.name) if info.kind == "model" else None
        order = Order(
            **{name: data[name] for name in Order._fields[:5] if name in data},
            reference=info.name if info.kind == "reference" else "",
            model=self._given[1] if self._given and info.name == self._given_name else model,
            mismatch=judge.mismatch if judge else None,
        )
        with self._task(procedure[0]) as collector:
            made, outcome = procedure[1](collector, order)
        if made:
            self._choose(made)
            rates = (f"{what} {green}" for what in ("Defects", "Sound") for green in ("passed", "matched"))
            measured = self._inspection.info.says(*rates, "Promise")
            outcome = outcome._replace(detail=f"{outcome.detail} {measured}".strip())
        self._outcome = outcome
        say(outcome.detail)

    @contextmanager
    def _task(self, name: str) -> Iterator[Collector]:
        """The rig is the collector's meanwhile, and no tap counts for the job."""
        self._inspection.restart_spot()
        self._inspection.last = None
        try:
            yield Collector(self._tapper, name, self._watch)
        finally:
            judge = self._inspection.judge
            if not self._tapper.ended:
                self._tapper.restart(judge.framing if judge else self._tapper.framing)

    def _job_of(self, data: dict[str, Any]) -> Job:
        try:
            grid = Grid(*map(float, data["grid"])) if data.get("grid") else None
        except (TypeError, ValueError):
            raise SettingsError(f"A grid is a width, a height and a pitch, not {data['grid']!r}.") from None
        if grid:
            Lattice.of(grid)
        details: dict[str, Any] = {name: str(data.get(name) or "") for name in DETAILS}
        return replace(self._inspection.template, **details, grid=grid)

    def _choose(self, name: str) -> None:
        if self._given and name == self._given_name:
            self._use(self._given[0])
            return
        with self._task("Loading") as collector, collector.working(f"Loading {name}."):
            chosen = choose_by_name(name, self._backend)
        self._use(chosen)

    def _use(self, chosen: Chosen) -> None:
        judge, info = chosen
        earlier = self._inspection.info
        with self._writer.log() as log:
            if log and log.last_check(info) == "failed":
                judge.check([])  # No taps fail it again.
        self._inspection.use(info)
        judge = self._inspection.judge = self._judges.setdefault(info.sha256, judge)
        judge.equip(self._rig.equipment)
        self._tapper.restart(judge.framing)
        if self._inspection.job and earlier != self._inspection.info:
            self._log_use()
        if judge.mismatch:
            say(f"Nothing can pass, as {judge.mismatch} (--check, or hold the second button for two beeps).")

    def _log_use(self) -> None:
        self._inspection.log_event("use", judge=self._inspection.info.id or None)

    def _start(self, job: Job, *, check: bool = True) -> None:
        if not job.id:
            settings = {**job.settings, "equipment": self._rig.equipment.model_dump()}
            job = replace(job, date=job.date or today(), settings=settings)
        self._inspection.start_job(job)
        self._log_use()
        self._equipment = job_equipment(job)
        self._equip()
        if check and self._checks and self._inspection.judge:
            self._check()

    def _resume(self, number: int, *, check: bool) -> None:
        """Take a job up where it stopped, with the reference or model that it had."""
        with self._writer.log() as log:
            if log is None:
                raise SettingsError("Without a log there is no job to go back to.")
            job, had = log.job(number), log.last_judge(number)
        if job.from_files or job.simulated != self._rig.simulated:
            raise SettingsError(f"{job.title} was not made with this kind of rig, and cannot go on here.")
        other = had.name if had and had.name != self._inspection.info.name else None
        if other and other not in (self._given_name, *available_judges()):
            raise SettingsError(f"{job.title} was judged by {other}, which this instrument no longer has.")
        self._leave()
        if other:
            self._choose(other)
        self._start(job, check=check)

    def _leave(self, *, ended: bool = False) -> None:
        """Put down the job in hand. A scan with cells to go stays unfinished, unless it is `ended`."""
        inspection = self._inspection
        self._tapper.pause(self._rig.signals.done_at)
        if self._checks and inspection.job and inspection.judge:
            self._check()
        self._completed = inspection.job if inspection.scan_is_complete else None
        inspection.end_job(finished=ended or inspection.position is None)

    def _check(self) -> None:
        if not (judge := self._inspection.judge):
            raise SettingsError("There is no reference or model to check against.")
        with self._refusing(), self._task("Checking") as collector:
            check = collector.check(judge)
            text, result = describe_check(check), "ok" if check.ok else "failed"
            self._inspection.log_event(
                "check", text, judge=self._inspection.info.id, verdict=result, data={"drift": check.drift}
            )
            self._outcome = Outcome(check.ok, "Check succeeded" if check.ok else "Check failed", text)
            say(text)

    def _on_fault(self, fault: Fault, cause: str | None) -> None:
        self._inspection.log_event("fault" if cause else "recovery", cause or "", label=fault.name.lower())
        self._inspection.last = None
        say_fault(fault, cause)
        if fault is Fault.UNPLUGGED and cause is None:
            self._equip()

    def _equip(self) -> None:
        """Plugging in, or alsamixer, can change the gain in the middle of a job."""
        self._mixer, equipment = self._rig.microphone.mixer, self._rig.equipment
        if self._inspection.judge:
            self._inspection.judge.equip(equipment)
        before, now = dict(self._equipment), equipment.model_dump(exclude_none=True)
        if changes := [f"{name} {value}" for name, value in now.items() if value != before[name]]:
            self._inspection.log_event("equipment", f"Now {', '.join(changes)}.", data=now)
            self._equipment = equipment

"""What a live run does between taps: faults, the second button, requests, checks and references."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tapedge.errors import SettingsError, TapedgeError
from tapedge.inspection.collector import REFERENCE_SPOTS, TAPS_A_SPOT, Collector, describe_check
from tapedge.inspection.display import say, say_fault
from tapedge.inspection.judges import Chosen, choose_by_name, choose_reference, make_reference
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.reference import REFERENCE_FRAMING
from tapedge.inspection.log.database import DETAILS
from tapedge.inspection.log.dataset import job_equipment
from tapedge.inspection.log.records import Grid, Job, Status
from tapedge.inspection.loop import Inspection
from tapedge.inspection.scan import Lattice
from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig.buttons import Command
from tapedge.rig.rig import Rig
from tapedge.rig.signals import Fault
from tapedge.rig.system import today

SIMULATED_RETAPS = 3  # then the simulated inspector skips the cell


class Controller:
    """stay: wait for another job when one ends. checks: check a good spot before and after each job."""

    def __init__(self, rig: Rig, inspection: Inspection, backend: str, *, stay: bool, checks: bool) -> None:
        self._rig, self._inspection, self._writer = rig, inspection, inspection.writer
        self._backend, self._stay, self._checks = backend, stay, checks
        self._tapper = Tapper(rig, REFERENCE_FRAMING, self._on_fault)
        self._announced, self._mixer, self._equipment = False, rig.microphone.mixer, rig.equipment
        self._judges: dict[str, Judge] = {}  # by SHA-256, so that choosing one again lifts no mismatch

    @property
    def jobs(self) -> list[Job]:
        return self._inspection.jobs

    @property
    def shut_down(self) -> bool:
        return self._tapper.command is Command.SHUT_DOWN

    def run(self, chosen: Chosen | None, job: Job) -> None:
        try:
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
        if not self._announced and tapper.ready:
            self._announced = True
            if not self._rig.simulated:
                say("Ready: press the trigger." if self._rig.coil else "Ready: tap by hand. Ctrl-C ends.")
                self._say_where()
        if not tapper.striking:
            if self._rig.simulated and inspection.retaps >= SIMULATED_RETAPS:
                inspection.skip()
            self._obey()
        if (inspection.scan_is_complete and not trouble) or (inspection.out_of_taps and not inspection.scan):
            self._end()
            if not self._stay:
                return False
        if inspection.out_of_taps:
            return False
        tapper.armed, tapper.position = bool(inspection.job and inspection.judge), inspection.position
        self._rig.signals.waiting = not tapper.armed
        job, fault = inspection.job.id if inspection.job else None, next(iter(tapper.faults.values()), "")
        self._writer.status = Status(job, inspection.info.name, inspection.position, fault)
        return True

    def _obey(self) -> None:
        """One request, from the button or the page. Each leaves the coil waiting for a new press."""
        command, data = self._tapper.command, None
        if command and command is not Command.SHUT_DOWN:
            action, self._tapper.command = command.name.lower(), None
        elif self._writer.requests:
            request = self._writer.requests.popleft()
            action, data = request.label or "", request.data
        else:
            return
        self._tapper.pause()
        with self._refusing():
            self._act(action, data if isinstance(data, dict) else {})
        self._say_where()

    def _say_where(self) -> None:
        if (position := self._inspection.position) and not self._rig.simulated:
            say(f"The next spot is {position[0]:g} mm from the left and {position[1]:g} mm from the top.")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """What cannot be done is said and logged, and the run goes on."""
        try:
            yield
        except TapedgeError as error:
            say(f"error: {error}")
            self._inspection.log_event("refusal", str(error))
            self._tapper.show("retap")

    def _act(self, action: str, data: dict[str, Any]) -> None:
        match action:
            case "back":
                self._inspection.back()
            case "skip":
                self._inspection.skip()
            case "check":
                self._check()
            case "reference":
                self._make_reference()
            case "start_job":
                job = self._job_of(data)
                self._end()
                self._start(job)
            case "end_job":
                self._end()
            case "use_judge":
                with self._rig.watchdog.slow():
                    self._use(choose_by_name(str(data.get("name")), self._backend))
            case _:
                raise SettingsError(f"The instrument knows no request {action!r}.")

    def _job_of(self, data: dict[str, Any]) -> Job:
        try:
            grid = Grid(*map(float, data["grid"])) if data.get("grid") else None
        except (TypeError, ValueError):
            raise SettingsError(f"A grid is a width, a height and a pitch, not {data['grid']!r}.") from None
        if grid:
            Lattice.of(grid)
        details: dict[str, Any] = {name: str(data.get(name) or "") for name in DETAILS}
        return replace(self._inspection.template, **details, grid=grid)

    def _use(self, chosen: Chosen) -> None:
        judge, info = chosen
        with self._writer.log() as log:
            if log and log.last_check(info.sha256) == "failed":
                judge.check([])  # No taps fail it again.
        self._inspection.use(info)
        judge = self._inspection.judge = self._judges.setdefault(info.sha256, judge)
        judge.equip(self._rig.equipment)
        self._tapper.restart(judge.framing)
        if judge.mismatch:
            say(f"Nothing can pass, as {judge.mismatch} (--check, or hold the second button for two beeps).")

    def _start(self, job: Job) -> None:
        if not job.id:
            settings = {**job.settings, "equipment": self._rig.equipment.model_dump()}
            job = replace(job, date=job.date or today(), settings=settings)
        self._inspection.start_job(job)
        self._equipment = job_equipment(job)
        self._equip()
        if self._checks and self._inspection.judge:
            self._check()

    def _end(self) -> None:
        self._tapper.pause(self._rig.signals.done_at)
        if self._checks and self._inspection.job and self._inspection.judge:
            self._check()
        self._inspection.end_job()

    def _check(self) -> None:
        if not (judge := self._inspection.judge):
            raise SettingsError("There is no reference or model to check against.")
        self._inspection.restart_spot()
        with self._refusing():
            check = Collector(self._tapper).check(judge)
            result = {"verdict": "ok" if check.ok else "failed", "data": {"drift": check.drift}}
            self._inspection.log_event(
                "check", describe_check(check), judge=self._inspection.info.id, **result
            )
            say(describe_check(check))

    def _make_reference(self) -> None:
        self._tapper.restart(REFERENCE_FRAMING)
        try:
            taps = Collector(self._tapper).collect_spots("good", REFERENCE_SPOTS, TAPS_A_SPOT)
            with self._rig.watchdog.slow():
                reference = make_reference(taps, self._rig.equipment)
                self._use(choose_reference(reference.name))
            say(f"Now comparing with the new reference {reference.name}.")
        finally:
            if judge := self._inspection.judge:
                self._tapper.restart(judge.framing)
        if self._inspection.job is None:
            self._start(self._inspection.template)

    def _on_fault(self, fault: Fault, cause: str | None) -> None:
        self._inspection.log_event("fault" if cause else "recovery", cause or "", label=fault.name.lower())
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

"""What a live run does between taps: faults, the second button, requests, checks and references."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tapedge.errors import SettingsError, TapedgeError
from tapedge.inspection.choice import Chosen, choose_by_name, choose_reference, unused_name
from tapedge.inspection.collect import REFERENCE_SPOTS, TAPS_A_SPOT, Collector, describe_check
from tapedge.inspection.display import say, say_fault
from tapedge.inspection.judging.reference import REFERENCE_FRAMING, fit_reference
from tapedge.inspection.log.database import DETAILS
from tapedge.inspection.log.records import Grid, Job, Status
from tapedge.inspection.loop import Inspection
from tapedge.inspection.scan import Lattice
from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig.buttons import Command
from tapedge.rig.rig import Rig
from tapedge.rig.signals import HOLD_S, Fault
from tapedge.rig.system import today

SIMULATED_RETAPS = 3  # then the simulated inspector skips the cell


class Attendant:
    """stay: wait for another job when one ends. checks: check a good spot before and after each job."""

    def __init__(self, rig: Rig, inspection: Inspection, backend: str, *, stay: bool, checks: bool) -> None:
        self._rig, self._inspection, self._clerk = rig, inspection, inspection.clerk
        self._backend, self._stay, self._checks = backend, stay, checks
        self.tapper = Tapper(rig, REFERENCE_FRAMING, self._on_fault)
        self._announced, self._mixer = False, rig.microphone.mixer
        self._mismatches: dict[str, str | None] = {}  # Choosing a judge again does not lift a failed check.

    def run(self, chosen: Chosen | None, job: Job) -> None:
        try:
            if chosen:
                self._use(chosen)
            else:
                say("There is no reference to use: hold the second button for three beeps, or use the page.")
            if chosen or job.id:
                self._start(job)
            self._inspection.run(self.tapper, self._go_on)
            self.tapper.idle(self._rig.clock() + (HOLD_S if self._rig.button else 0))
        except KeyboardInterrupt:
            pass
        except Exception as error:
            self.tapper.tape.cut_short()
            if not isinstance(error, BrokenPipeError):
                self.tapper.alarm(str(error) or repr(error))
            raise

    def _go_on(self) -> bool:
        inspection, tapper = self._inspection, self.tapper
        if trouble := self._clerk.trouble:
            tapper.fail(Fault.DISK, trouble)
        else:
            tapper.recover(Fault.DISK)
        if self._rig.microphone.mixer != self._mixer:
            self._mixer = self._rig.microphone.mixer
            self._equip()
        if not self._announced and tapper.ready:
            self._announced = True
            if not self._rig.simulated:
                say("Ready: press the trigger." if self._rig.coil else "Ready: tap by hand. Ctrl-C ends.")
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
        self._clerk.status = Status(job, inspection.info.name, inspection.position, fault)
        return True

    def _obey(self) -> None:
        """One request, from the button or the page. Each leaves the coil waiting for a new press."""
        command, data = self.tapper.command, None
        if command and command is not Command.SHUT_DOWN:
            action, self.tapper.command = command.name.lower(), None
        elif self._clerk.requests:
            request = self._clerk.requests.popleft()
            action, data = request.label or "", request.data
        else:
            return
        self.tapper.idle()
        self.tapper.forget_trigger()
        self._rig.signals.show(None)  # The loop may be away for longer than a light's hold.
        with self._refusing():
            self._act(action, data if isinstance(data, dict) else {})

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """What cannot be done is said and logged, and the run goes on."""
        try:
            yield
        except TapedgeError as error:
            say(f"error: {error}")
            self._clerk.put(self._inspection.event("refusal", str(error)))
            self.tapper.show("retap")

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
        judge.equip(self._rig.equipment)
        if self._inspection.judge:
            self._mismatches[self._inspection.info.sha256] = self._inspection.judge.mismatch
        judge.mismatch = judge.mismatch or self._mismatches.get(info.sha256)
        self._inspection.use(chosen)
        self.tapper.restart(judge.framing)
        if judge.mismatch:
            say(f"Nothing can pass, as {judge.mismatch} (--check, or hold the second button for two beeps).")

    def _start(self, job: Job) -> None:
        if not job.id:
            settings = {**job.settings, "equipment": self._rig.equipment.model_dump()}
            job = replace(job, date=job.date or today(), settings=settings)
        self._inspection.start_job(job)
        if self._checks and self._inspection.judge:
            self._check()

    def _end(self) -> None:
        self.tapper.idle()
        if self._checks and self._inspection.job and self._inspection.judge:
            self._check()
        self._inspection.end_job()

    def _check(self) -> None:
        if not (judge := self._inspection.judge):
            raise SettingsError("There is no reference or model to check against.")
        with self._refusing():
            check = Collector(self.tapper).check(judge)
            event = self._inspection.event("check", describe_check(check))
            self._clerk.put(
                event._replace(verdict="ok" if check.ok else "failed", data={"drift": check.drift})
            )
            say(event.text)

    def _make_reference(self) -> None:
        self.tapper.restart(REFERENCE_FRAMING)
        try:
            taps = Collector(self.tapper).collect_spots("good", REFERENCE_SPOTS, TAPS_A_SPOT)
            with self._rig.watchdog.slow():
                reference = fit_reference(unused_name(), taps, equipment=self._rig.equipment)
                reference.save()
                self._use(choose_reference(reference.name))
            say(f"Now comparing with the new reference {reference.name}.")
        finally:
            if judge := self._inspection.judge:
                self.tapper.restart(judge.framing)
        if self._inspection.job is None:
            self._start(self._inspection.template)

    def _on_fault(self, fault: Fault, cause: str | None) -> None:
        event = self._inspection.event("fault" if cause else "recovery", cause or "")
        self._clerk.put(event._replace(label=fault.name.lower()))
        say_fault(fault, cause)
        if fault is Fault.UNPLUGGED and cause is None:
            self._equip()

    def _equip(self) -> None:
        """Plugging in, or alsamixer, can change the gain in the middle of a job."""
        if self._inspection.judge:
            self._inspection.judge.equip(self._rig.equipment)

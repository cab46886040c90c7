"""`tapedge run` on a real or a simulated rig."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from tapedge.errors import DataError, ModelError, TapedgeError
from tapedge.graph.card_file import read_card
from tapedge.graph.modelfile import BUNDLED, find_model
from tapedge.inspection import choice
from tapedge.inspection.attendant import Attendant
from tapedge.inspection.display import Display, say
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log, is_disk_fault
from tapedge.inspection.log.records import Job
from tapedge.inspection.page import serve_page
from tapedge.inspection.tasks.run import RunOptions, choose, heading_of, open_inspection, open_log, show_maps
from tapedge.rig import system
from tapedge.rig.buttons import Command
from tapedge.rig.halt import halt
from tapedge.rig.rig import has_pins, open_rig, require_rig
from tapedge.rig.settings import load_settings, salvage_pins
from tapedge.rig.signals import Fault
from tapedge.taps.tap import Framing

DEMO_REPORT = Path("simulated-panel.html")
DEMO_ROWS = 10


def run_live(options: RunOptions) -> int:
    """Returns the exit status. A service tells of a failed start by its lights, and can always shut down."""
    started: list[Attendant] = []
    try:
        return _run(options, started.append)
    except (TapedgeError, OSError, ImportError) as error:
        running = started and started[0].tapper.command is not Command.SHUT_DOWN
        if running or options.rig == "sim" or not (system.Watchdog().address and has_pins()):
            raise
        say(f"error: {error}")
        if started:
            return system.SHUT_DOWN_STATUS
        return halt(Fault.DISK if is_disk_fault(error) else Fault.START, salvage_pins(options.settings))


def _run(options: RunOptions, on_start: Callable[[Attendant], None]) -> int:
    display = Display(as_json=options.as_json, taps_a_spot=options.taps_a_spot)
    if options.model and (card := read_card(options.model)) and card.kind == "images":
        raise ModelError(f"{options.model} judges images: name them with --input.")
    kind, settings = _rig_kind(options), load_settings(options.settings, options.rate_hz)
    simulated = kind == "sim"
    # An instrument with no screen starts all the same, and waits to be given a reference.
    unprepared = not (options.model or options.reference or list_references())
    can_wait = not simulated and (has_pins() or options.page)
    chosen = None if unprepared and can_wait else choose(options)
    require_rig(kind)
    facts = settings.strike.model_dump(exclude={"pulse_ms"}) | {"taps_a_spot": options.taps_a_spot}
    template = replace(options.job, rig=kind, simulated=simulated, settings=facts)

    with _log_path(options, simulated=simulated) as log_path:
        with ExitStack() as stack:
            log = open_log(stack, log_path)
            job = _job_to_do(log, template, options)
            if log and job.id:
                chosen = _resumed_judge(log, job, options, chosen)
            if simulated:
                display.heading("SIMULATED: the panel, the striker and the microphone are all simulated.")
                if job.grid and not options.page:
                    display.most_rows = DEMO_ROWS
            if chosen:
                display.heading(heading_of(chosen[1], chosen[0].backend))
            if log and options.page:
                say(stack.enter_context(serve_page(log.path, *options.page)))
            paced = not simulated or bool(options.page)
            inspection = stack.enter_context(open_inspection(options, display, log, template, live=paced))
            framing = chosen[0].framing if chosen else Framing()
            rig = stack.enter_context(open_rig(kind, settings, framing.rate_hz, paced=paced))
            stay = bool(options.page or rig.watchdog.address)
            attendant = Attendant(rig, inspection, options.backend, stay=stay, checks=options.checks)
            gc.freeze()  # A full collection of all that was imported would hold up a verdict.
            stack.callback(gc.unfreeze)
            on_start(attendant)
            attendant.run(chosen, job)
        if attendant.tapper.command is Command.SHUT_DOWN:
            return system.SHUT_DOWN_STATUS
        display.summarise("tap", simulated=simulated)
        if log_path and not options.as_json:
            _conclude(log_path, inspection.jobs, kept=bool(options.log) or not simulated)
    return 0


def _rig_kind(options: RunOptions) -> str:
    """Only the bundled model simulates unasked, and only off a Pi."""
    bundled = options.model is not None and find_model(options.model).parent == BUNDLED
    if bundled and options.rig is None and not has_pins():
        return "sim"
    if bundled and options.rig != "sim" and has_pins():
        raise ModelError(
            f"The bundled {options.model} was trained on simulation and cannot judge a real panel. Tap good "
            "spots with `tapedge reference` and run without --model, or collect taps with `tapedge record` "
            "and `tapedge train` a model; --rig sim shows the simulation."
        )
    return options.rig or "pi"


@contextmanager
def _log_path(options: RunOptions, *, simulated: bool) -> Iterator[Path | None]:
    """A simulation keeps no log unasked, but its map and its page are drawn from one."""
    draws = not options.as_json and (options.job.grid or not options.taps)
    if options.log or not simulated:
        yield options.log or choice.default_log_path()
    elif draws or options.page:
        with tempfile.TemporaryDirectory(prefix="tapedge-") as folder:
            yield Path(folder, "simulated.db")
    else:
        yield None


def _job_to_do(log: Log | None, wanted: Job, options: RunOptions) -> Job:
    """On request the log's last job, if it was broken off and nothing that was asked for differs from it."""
    asked = [name for name in ("rig", "grid", "part", "serial") if getattr(wanted, name)]
    for last in log.jobs()[-1:] if log else ():
        if not last.ended and all(getattr(last, name) == getattr(wanted, name) for name in asked):
            if options.resume and (last.grid or not last.simulated):
                say(f"Resuming job {last.id}.")
                return last
            if last.grid:
                say(f"Job {last.id} is an unfinished scan, which --resume would have taken up.")
    if options.resume:
        say("There is no such unfinished job to resume, so this is a new one.")
    if wanted.simulated and not (wanted.grid or options.taps):
        from tapedge.rig.simulator_demo import DemoPanel

        return replace(wanted, grid=DemoPanel.grid)
    return wanted


def _resumed_judge(
    log: Log, job: Job, options: RunOptions, chosen: choice.Chosen | None
) -> choice.Chosen | None:
    """The one that the job last used, unless another was asked for. A failed check still stands."""
    if (last := log.last_judge(job.id)) and not (options.model or options.reference):
        if last.name not in choice.available_judges():
            if system.Watchdog().address:
                return None  # A service that gave up would only be started again.
            raise DataError(f"Job {job.id} was judged by {last.name}: give that, or another, with --model.")
        chosen = choice.choose_by_name(last.name, options.backend)
    checks = [event.verdict for event in log.events(job.id) if event.kind == "check"]
    if chosen and checks[-1:] == ["failed"]:
        chosen[0].check([])
    return chosen


def _conclude(log: Path, jobs: Sequence[Job], *, kept: bool) -> None:
    scans = [job for job in jobs if job.grid][-1:]
    show_maps(log, scans)
    if kept:
        print(f"The log is {log}; `tapedge report` makes a report of it.")
    elif scans:
        from tapedge.report.write import write_report

        write_report(log, scans[0].id, DEMO_REPORT)
        print(f"The report of this simulated scan is {DEMO_REPORT}")

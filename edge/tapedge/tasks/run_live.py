"""`tapedge run` on a real or a simulated rig."""

import gc
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, replace
from pathlib import Path

from tapedge.errors import DataError, ModelError, TapedgeError
from tapedge.files import check_output
from tapedge.graph.modelfile import BUNDLED, find_model
from tapedge.inspection.controller import Controller
from tapedge.inspection.display import Display
from tapedge.inspection.judges import Chosen, available_judges, choose_by_name
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.file import default_log_path
from tapedge.inspection.log.records import Grid, Job
from tapedge.rig import system
from tapedge.rig.pins import has_pins
from tapedge.rig.rig import open_rig, require_rig
from tapedge.rig.settings import load_settings
from tapedge.taps.tap import Framing
from tapedge.tasks.page_process import serve_page
from tapedge.tasks.run import RunOptions, heading_of, open_inspection, show_maps
from tapedge.terminal import say

DEMO_REPORT = Path("simulated-panel.html")
DEMO_PITCH_MM = 5.0
DEMO_ROWS = 10


def run_live(options: RunOptions) -> int:
    """Returns the exit status. In a service it raises only for a failure to start."""
    if options.image_model:
        raise ModelError(f"{options.model} judges images: name them with --input.")
    display, kind = Display(as_json=options.as_json, taps_a_spot=options.taps_a_spot), _rig_kind(options)
    controller = None
    with _log_path(options, simulated=kind == "sim") as log_path:
        try:
            with ExitStack() as stack:
                controller, chosen, job = _prepare(stack, options, kind, log_path, display)
                controller.run(chosen, job)
        except Exception as error:
            if not (controller and system.in_service()):
                raise
            say(f"error: {error}" if isinstance(error, TapedgeError) else traceback.format_exc())
            return system.SHUT_DOWN_STATUS if controller.shut_down else 1
        if controller.shut_down:
            return system.SHUT_DOWN_STATUS
        display.summarise(simulated=kind == "sim")
        if log_path and not options.as_json:
            _conclude(log_path, controller.jobs, kept=bool(options.log) or kind != "sim")
    return 0


def _prepare(
    stack: ExitStack, options: RunOptions, kind: str, log_path: Path | None, display: Display
) -> tuple[Controller, Chosen | None, Job]:
    """Opens the log, the page and last the rig, which is thus the first to close."""
    settings, simulated = load_settings(options.settings, options.rate_hz), kind == "sim"
    # An instrument with no screen starts all the same, and waits to be given a reference.
    unprepared = not (options.model or options.reference or list_references())
    can_wait = options.page or (has_pins() and not simulated)
    chosen = None if unprepared and can_wait else options.choose()
    given = (chosen, options.model) if chosen and options.model else None
    require_rig(kind)
    facts = settings.strike.model_dump(exclude={"pulse_ms"}) | {"taps_a_spot": options.taps_a_spot}
    template = replace(
        options.job, rig=kind, simulated=simulated, settings=facts | {"options": _named(options)}
    )

    log = stack.enter_context(Log(log_path, record=True)) if log_path else None
    job = _job_to_do(log, template, options)
    if log and job.id:
        chosen = _resumed_judge(log, job, options, chosen)
    if simulated:
        display.heading("SIMULATED: the panel, the striker and the microphone are all simulated.")
        if job.grid and not options.page:
            display.most_rows = DEMO_ROWS
    if chosen:
        display.heading(heading_of(chosen))
    if log and options.page:
        say(stack.enter_context(serve_page(log.path, *options.page)))
    paced = not simulated or bool(options.page)
    inspection = stack.enter_context(open_inspection(options, display, log, template, live=paced))
    framing = chosen[0].framing if chosen else Framing()
    rig = stack.enter_context(open_rig(kind, settings, framing.rate_hz, paced=paced))
    gc.freeze()  # A full collection of all that was imported would hold up a verdict.
    stack.callback(gc.unfreeze)
    stay = bool(options.page) or system.in_service()
    controller = Controller(rig, inspection, options.backend, stay=stay, checks=options.checks, given=given)
    return controller, chosen, job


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
        yield options.log or default_log_path()
    elif draws or options.page:
        if draws:
            check_output(DEMO_REPORT)
        with tempfile.TemporaryDirectory(prefix="tapedge-") as folder:
            yield Path(folder, "simulated.db")
    else:
        yield None


def _named(options: RunOptions) -> dict[str, str]:
    """The options that say which job is meant. The page may change the job, but not what these were."""
    job, judge = options.job, options.model.name if options.model else options.reference
    grid = " ".join(map(str, astuple(job.grid))) if job.grid else ""
    return {"job": "|".join((grid, job.part, job.serial)), "judge": judge or ""}


def _job_to_do(log: Log | None, wanted: Job, options: RunOptions) -> Job:
    """On request the job last in hand, if it is unfinished, and is what the options ask for or was begun
    under the same options."""
    last = log.last_live_job() if log else None
    if last and not last.ended and last.rig == wanted.rig:
        asked = [name for name in ("grid", "part", "serial") if getattr(wanted, name)]
        same_options = last.settings.get("options", {}).get("job") == _named(options)["job"]
        if same_options or all(getattr(last, name) == getattr(wanted, name) for name in asked):
            if options.resume and (last.grid or not last.simulated):
                say(f"Resuming job {last.id}.")
                return last
            if last.grid:
                say(f"Job {last.id} is an unfinished scan, which --resume would have taken up.")
    if options.resume:
        say("There is no such unfinished job to resume, so this is a new one.")
    if wanted.simulated and not (wanted.grid or options.taps):
        from tapedge.rig.simulator import PANEL_MM

        return replace(wanted, grid=Grid(PANEL_MM, PANEL_MM, DEMO_PITCH_MM))
    return wanted


def _resumed_judge(log: Log, job: Job, options: RunOptions, chosen: Chosen | None) -> Chosen | None:
    """The one that the job last used, unless the options name another than they did when it began."""
    last, named = log.last_judge(job.id), _named(options)["judge"]
    if last is None or (
        named and (named == last.name or named != job.settings.get("options", {}).get("judge"))
    ):
        return chosen
    if last.name in available_judges():
        return choose_by_name(last.name, options.backend)
    if system.in_service():
        return None  # A service that gave up would only be started again.
    raise DataError(f"Job {job.id} was judged by {last.name}: give that, or another, with --model.")


def _conclude(log: Path, jobs: Sequence[Job], *, kept: bool) -> None:
    scans = [job for job in jobs if job.grid][-1:]
    show_maps(log, scans)
    if kept:
        print(f"The log is {log}; `tapedge report` makes a report of it.")
    elif scans:
        from tapedge.report.write import write_report

        write_report(log, scans[0].id, DEMO_REPORT)
        print(f"The report of this simulated scan is {DEMO_REPORT}")

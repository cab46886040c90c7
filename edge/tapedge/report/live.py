"""What the live page shows: the instrument as it describes itself, and one job as the log has it."""

from dataclasses import asdict
from typing import Any

from tapedge.inspection.judges import available_judges
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, Job, Status
from tapedge.report.content import Report
from tapedge.report.drawing import number
from tapedge.report.listing import Listing, Selection
from tapedge.report.markup import render
from tapedge.report.spot import spot_part
from tapedge.rig.system import SLOW_WATCHDOG_S

SILENT_S = 3.0  # without a heartbeat, which comes twice a second

Banner = tuple[str, str, str]
"""A state that gives the colour, a word, and a line of detail."""


def is_answering(log: Log, status: Status) -> bool:
    """It may be away for longer if it has said that it is computing."""
    computing = status.task is not None and not status.task.total
    return log.since_heartbeat_s() < (SLOW_WATCHDOG_S if computing else SILENT_S)


def instrument_state(status: Status) -> dict[str, Any]:
    names = dict.fromkeys(name for name in (status.judge, status.given, *available_judges()) if name)
    told = {name: getattr(status, name) for name in ("job", "judge", "position", "simulated", "taken")}
    return told | {"judges": [*names], "task": status.task and status.task._asdict()}


def banner(status: Status, job: Job | None, last_overrule: Event | None = None) -> Banner | None:
    """What the instrument has to say above `job`. A verdict stands only over the job that it belongs to."""
    if status.fault:
        return "fault", "Fault", status.fault
    if task := status.task:
        if not task.total:
            return "task", "Working", task.prompt
        return "task", f"{task.done} of {task.total}", f"{task.name}. {task.prompt}"
    if status.job is not None and (job is None or job.id != status.job):
        return "quiet", f"Job {status.job} is running", "This is another job."
    if outcome := status.outcome:
        return "task" if outcome.ok else "fault", outcome.headline, outcome.detail
    if not status.judge:
        return "fault", "No reference", "Taps are compared with good spots of the same build. Tap some first."
    if status.job is None:
        return "quiet", "No job is running", "Taps are ignored until one is started."
    if status.tap:
        return _verdict(status.tap, last_overrule)
    if status.mismatch:
        return "fault", "Check needed", f"Nothing can pass, as {status.mismatch}."
    return "untapped", "Ready", "Waiting for a tap."


def _verdict(tap: Entry, overrule: Event | None) -> Banner:
    if tap.spot_verdict is None:
        return "unsure", "Tap again", tap.reason if tap.verdict == "retap" else "This spot needs more taps."
    verdict, reason = tap.spot_verdict, tap.reason
    if overrule:
        verdict, reason = str(overrule.verdict), "set by the inspector"
    elif tap.verdict != verdict:
        reason = "from all of the spot's taps"
    where = f"At {number(tap.x_mm)}, {number(tap.y_mm)} mm: " if tap.position else ""
    return verdict, verdict.capitalize(), where + reason


def overrule_of_last(report: Report, status: Status) -> Event | None:
    """The inspector's word on the tap that the instrument is showing."""
    last = report.survey.last
    is_shown = last and status.tap and last.unix_time == status.tap.unix_time
    return report.survey.overrules.get(last.seq) if last and is_shown else None


def job_parts(report: Report, view: Selection) -> dict[str, Any]:
    """The parts of the page that are drawn from the job."""
    chart, listing = report.chart, Listing(report, view)
    heat = bool(chart and chart.has_scores and view.layer == "score")
    return {
        "result": render("result.html", report=report),
        "map": chart
        and {
            "html": render("map.html", report=report, heat=heat),
            "lattice": asdict(chart.lattice),
            "scored": chart.has_scores,
            "complete": not chart.counts["untapped"],
        },
        "findings": render("findings.html", report=report).strip(),
        "limits": render("limits.html", report=report),
        "list": {"html": render("list.html", report=report, listing=listing), "filters": listing.filters},
        "spot": spot_part(report, view, listing),
    }

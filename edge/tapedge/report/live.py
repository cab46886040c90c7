"""What the live page shows, read from the log alone."""

from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from tapedge.arrays import Position
from tapedge.errors import DataError
from tapedge.images.read import read_image
from tapedge.images.rows import logged_file
from tapedge.inspection.log.records import Clip, Entry, Status
from tapedge.report.content import Report
from tapedge.report.drawing import number, png_uri
from tapedge.report.markup import render
from tapedge.report.plots import plots_of
from tapedge.report.survey import PASS, STATES, Survey

_PREVIEW_PIXELS = 1000


def job_state(report: Report, status: Status | None, seen: str) -> dict[str, Any]:
    """What cannot have changed is left out if the browser has `seen` this revision."""
    survey = report.survey
    live = status if status and status.job == survey.job.id else None
    revision = "-".join(map(str, (survey.job.id, *survey.revision, bool(live))))
    state: dict[str, Any] = {
        "job": asdict(survey.job),
        "revision": revision,
        "live": live is not None,
        "next": live and live.position,
    }
    if live:
        state["banner"] = _live_banner(survey, live)
    if revision == seen:
        return state
    if not live:
        state["banner"] = (*report.result, "This job is not running.")
    recent = survey.spots()[:-11:-1][["tap", "state"]].tolist()
    return state | {
        "lattice": report.chart and asdict(report.chart.lattice),
        "map": render("map.html", report=report),
        "findings": render("findings.html", report=report, recent=[(tap, STATES[s]) for tap, s in recent]),
    }


def _live_banner(survey: Survey, status: Status) -> tuple[str, str, str]:
    """A state that gives the colour, a word, and a line of detail."""
    last = survey.last
    if status.fault:
        return "fault", "Fault", status.fault
    since = [event for event in survey.of_kind("fault", "check") if not last or event.after_tap >= last.seq]
    if since and since[-1].verdict == "failed":
        return "fault", "Check failed", since[-1].text
    if since or last is None:
        return "untapped", "Ready", "Waiting for a tap."
    if last.spot_verdict not in STATES:
        return "unsure", "Tap again", last.reason if last.verdict == "retap" else "This spot needs more taps."
    where = f"At {number(last.x_mm)}, {number(last.y_mm)} mm" if last.x_mm is not None else f"Tap {last.seq}"
    overrule = survey.overrules.get(last.seq)
    verdict, reason = (
        (overrule.verdict, "set by the inspector") if overrule else (last.spot_verdict, last.reason)
    )
    if not overrule and last.verdict != verdict:
        reason = "from all of the spot's taps"
    return str(verdict), str(verdict).capitalize(), f"{where}: {reason}"


def spot_state(report: Report, tap: int | None, position: Position | None) -> dict[str, Any]:
    """The details of one tap, or of the cell at a position."""
    log, survey, chart = report.log, report.survey, report.chart
    if position and chart and (cell := chart.lattice.cells(*np.array(position))) >= 0:
        tap = int(chart.taps.flat[cell])
    elif tap is None:
        raise DataError("That position is not on the map.")
    entry = log.entry(tap)
    if not position and (entry is None or entry.job != survey.job.id):
        raise DataError(f"Job {survey.job.id} has no tap {tap}.")
    if entry and not position and entry.x_mm is not None and entry.y_mm is not None:
        position = entry.x_mm, entry.y_mm
    history = [
        event
        for event in survey.of_kind("note", "overrule")
        if event.tap == tap or (position and (event.x_mm, event.y_mm) == position)
    ]
    clip = log.clip(tap)
    card = log.judges()[entry.judge].card if entry else {}
    against, reference = _reference(report, entry, card) if entry and clip else ("", None)
    plots = plots_of([each for each in (clip, reference) if each]) if clip else []
    overrule = survey.overrules.get(tap)
    values: dict[str, object] = {
        "entry": entry,
        "position": position,
        "overrule": overrule,
        "history": history,
    }
    values["image"], values["lost"] = _preview(report, tap) if log.image(tap) else ("", "")
    return {
        "tap": entry and entry.seq,
        "position": position,
        "audible": clip is not None,
        "classes": card.get("classes", []),
        "html": render("spot.html", report=report, plots=plots, against=against, **values),
    }


def _preview(report: Report, seq: int) -> tuple[str, str]:
    """A logged image as a data address, stretched from black to white; or else why it cannot be shown."""
    try:
        pixels = read_image(logged_file(report.log, seq), rgb=True).pixels
    except DataError as error:
        return "", str(error)
    pixels -= pixels.min()
    pixels *= 255 / (pixels.max() or 1)
    image = Image.fromarray(pixels.astype(np.uint8))
    image.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
    return png_uri(image), ""


def _reference(report: Report, entry: Entry, card: dict[str, Any]) -> tuple[str, Clip | None]:
    """The reference's typical tap. A model has none, so the nearest other spot that passed stands in."""
    if "example" in card:
        return "Reference", Clip(np.array(card["example"], np.float32), card["rate_hz"], card["lead"])
    spots = report.survey.spots()
    spots = spots[(spots["state"] == PASS) & (spots["tap"] != entry.seq)]
    if not len(spots):
        return "", None
    distances = np.hypot(spots["x_mm"] - (entry.x_mm or 0), spots["y_mm"] - (entry.y_mm or 0))
    tap = int(spots["tap"][np.nan_to_num(distances, nan=np.inf).argmin()])
    return f"Tap {tap}, which passed", report.log.clip(tap)

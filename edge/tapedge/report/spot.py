"""One spot as the page shows it: its verdict and history, and its sound or image beside a good one."""

import io
from typing import Any

import numpy as np
from PIL import Image

from tapedge.errors import DataError
from tapedge.images.read import read_image
from tapedge.images.rows import logged_file
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry
from tapedge.inspection.log.review import classes_for
from tapedge.report.content import Report
from tapedge.report.listing import Listing, Selection
from tapedge.report.markup import render
from tapedge.report.plots import plots_of
from tapedge.report.survey import MATCH, PASS, SKIPPED

_PREVIEW_PIXELS = 1000


def spot_part(report: Report, view: Selection, listing: Listing) -> dict[str, Any] | None:
    """None if nothing is selected. A cell shows whichever tap now stands for it."""
    log, survey, chart = report.log, report.survey, report.chart
    entry = log.entry(view.tap) if view.tap else None
    entry = entry if entry and entry.job == survey.job.id else None
    position = entry.position if entry else None if view.x is None or view.y is None else (view.x, view.y)
    cell = int(chart.lattice.cells(*np.array(position))) if chart and position else -1
    if chart and cell >= 0 and not (entry and entry.seq in report.items["tap"]):
        # A file that got no verdict has no colour on the map, but can be reviewed.
        there = report.items["tap"][chart.lattice.cells(report.items["x_mm"], report.items["y_mm"]) == cell]
        entry = log.entry(int(chart.taps.flat[cell] or there.max(initial=0)))
    elif entry is None:
        return None
    tap = entry.seq if entry else None
    history = [
        event
        for event in survey.of_kind("note", "overrule")
        if (tap and event.tap == tap) or (position and event.position == position)
    ]
    clip = log.clip(entry.seq) if entry else None
    against, good = good_clip(report, entry) if entry and clip else ("", None)
    html = render(
        "spot.html",
        report=report,
        entry=entry,
        position=position,
        skipped=chart and cell >= 0 and chart.states.flat[cell] == SKIPPED,
        overrule=survey.overrules.get(tap or 0),
        history=history,
        plots=plots_of([each for each in (clip, good) if each]) if clip else [],
        against=against,
        lost=_why_lost(log, entry.seq) if entry and log.image(entry.seq) else None,
    )
    previous, following = listing.neighbours(tap) if tap else (None, None)
    return {
        "html": html,
        "tap": tap,
        "position": position,
        "on_map": cell >= 0,
        "audible": clip is not None,
        "has_good": good is not None,
        "reviewable": tap is not None and tap in report.items["tap"],
        "unjudged": entry is not None and entry.verdict == "retap",
        "classes": [*classes_for(log, entry)] if entry else [],
        "previous": previous,
        "next": following,
    }


def good_clip(report: Report, entry: Entry) -> tuple[str, Clip | None]:
    """What it is, and the sound: the reference's typical tap, or else the nearest other green spot."""
    card = report.log.judges()[entry.judge].card
    if "example" in card:
        return "Reference", Clip(np.array(card["example"], np.float32), card["rate_hz"], card["lead"])
    items = report.items
    items = items[np.isin(items["state"], (PASS, MATCH)) & (items["tap"] != entry.seq)]
    if not len(items):
        return "", None
    distances = np.hypot(items["x_mm"] - (entry.x_mm or 0), items["y_mm"] - (entry.y_mm or 0))
    nearest = items[np.nan_to_num(distances, nan=np.inf).argmin()]
    did = "passed" if nearest["state"] == PASS else "matched"
    return f"Tap {nearest['tap']}, which {did}", report.log.clip(int(nearest["tap"]))


def _why_lost(log: Log, seq: int) -> str:
    """Empty if the image is still as it was judged."""
    try:
        logged_file(log, seq)
    except DataError as error:
        return str(error)
    return ""


def preview(log: Log, seq: int) -> bytes:
    """A logged image as a PNG, stretched from black to white."""
    pixels = read_image(logged_file(log, seq), rgb=True).pixels
    pixels -= pixels.min()
    pixels *= 255 / (pixels.max() or 1)
    image, content = Image.fromarray(pixels.astype(np.uint8)), io.BytesIO()
    image.thumbnail((_PREVIEW_PIXELS, _PREVIEW_PIXELS))
    image.save(content, "PNG")
    return content.getvalue()

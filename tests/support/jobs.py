"""Logged jobs for the tests of maps, reports and the page."""

import numpy as np

from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Event, Grid, Job, JudgeInfo
from tapedge.rig.simulator import Panel

CARD = {
    "describe": [["Defects passed", "0.4%"]],
    "classes": ["sound", "cavity", "disbond"],
    "sound": ["sound"],
    "measured": {"false_pass_rate": 0.004},
}
MARKS = {
    ".": ("pass", "sound"),
    "#": ("defect", "cavity"),
    "D": ("defect", "disbond"),
    "?": ("unsure", "sound"),
    "~": ("match", "sound"),
    "r": ("retap", None),
}
PANEL = Panel("gfrp", 3)
HOSTILE = "=1+1<img src=x onerror=\"document.title='ran'\">[red]$\\x$"


def add_tap(log, job, mark, position=None, settles=True, card=CARD):
    """One tap with the verdict that `MARKS` gives; it sounds like a cavity unless it is green."""
    verdict, label = MARKS[mark]
    judge = log.add_judge(JudgeInfo("model.tflite", "model", "ab" * 32, card))
    spot = {"spot_verdict": verdict, "spot_label": label} if settles and mark != "r" else {}
    x_mm, y_mm = position or (None, None)
    entry = Entry(
        "live", 0.5, verdict, label, 0.9, f"like {label}", x_mm=x_mm, y_mm=y_mm, job=job, judge=judge
    )._replace(score={"pass": 4.0, "match": 3.0, "defect": -5.0}.get(verdict, 0.5))
    cavity = PANEL.outlines[0]
    rng = np.random.default_rng(len(log.entries(job)))
    audio = PANEL.record(*((66, 66) if mark in ".~" else (cavity.x_mm, cavity.y_mm)), rng)
    return log.add_tap(entry._replace(**spot), Clip(audio, 48_000, 480))


def add_job(log, rows, pitch=10, guided=True, **details):
    """A job drawn as text, a mark a cell: those of `MARKS`, "s" for skipped and " " for untapped."""
    grid = Grid(len(rows[0]) * pitch, len(rows) * pitch, pitch) if guided else None
    with log.transaction():
        job = log.start_job(Job(grid=grid, rig="pi", **details))
        for row, marks in enumerate(rows):
            for column, mark in enumerate(marks):
                x_mm, y_mm = (column + 0.5) * pitch, (row + 0.5) * pitch
                if mark == "s":
                    log.add_event(Event("skip", job.id, x_mm=x_mm, y_mm=y_mm))
                elif mark != " ":
                    add_tap(log, job.id, mark, (x_mm, y_mm))
    return job


def write_log(path, rows, **details):
    with Log(path, record=True) as log:
        add_job(log, rows, **details)
    return path

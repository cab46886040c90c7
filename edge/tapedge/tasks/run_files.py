"""`tapedge run --input`: recordings and images."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tapedge.errors import DataError, SettingsError
from tapedge.inspection.display import Display, say
from tapedge.inspection.judges import model_info
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import ImageFile
from tapedge.inspection.loop import Inspection
from tapedge.inspection.sources.replay import Replay, part_of, rows_named
from tapedge.inspection.sources.source import Heard
from tapedge.rig import system
from tapedge.taps.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES, Row
from tapedge.tasks.run import RunOptions, heading_of, open_inspection, show_maps

if TYPE_CHECKING:
    from tapedge.images.judge import ImageJudge


def run_files(options: RunOptions) -> int:
    """Returns the exit status, which is 1 if any input could not be judged."""
    _refuse_live_options(options)
    model, heading = options.image_model, ""
    display = Display(as_json=options.as_json, taps_a_spot=options.taps_a_spot, images=bool(model))
    judge_rows: Callable[[Sequence[Row], Inspection, Display], None]
    if model:
        from tapedge.images.judge import load_image_judge

        judge = load_image_judge(model)
        info, judge_rows = model_info(model, judge.card, "numpy"), partial(_judge_images, judge)
        kind, suffixes = "images", IMAGE_SUFFIXES
    else:
        chosen = options.choose()
        info, judge_rows, heading = chosen[1], partial(_judge_recordings, chosen[0]), heading_of(chosen)
        kind, suffixes = "recordings", AUDIO_SUFFIXES

    rows, unlisted = rows_named(options.inputs, suffixes, kind)
    for _, problem in unlisted:
        display.complain(problem)
    if not rows:
        return 1
    if heading:
        display.heading(heading)
    simulated = any(row.simulated for row in rows)
    template = replace(options.job, rig=kind, simulated=simulated, date=system.today())
    with (
        Log(options.log, record=True) if options.log else nullcontext() as log,
        open_inspection(options, display, log, template) as inspection,
    ):
        inspection.use(info)
        judge_rows(rows, inspection, display)
        for job in inspection.jobs:  # Any of the parts may be the one that lacks these.
            for path, problem in unlisted:
                inspection.unjudged(job, str(path), problem)
    display.summarise(simulated=simulated)
    if options.log and not options.as_json and (template.grid or any(row.position for row in rows)):
        show_maps(options.log, inspection.jobs)
    return 1 if display.problems else 0


def _refuse_live_options(options: RunOptions) -> None:
    live_only = {
        "--rig": options.rig,
        "--serve": options.page,
        "--check": options.checks,
        "--resume": options.resume,
        "--rate": options.rate_hz,
    }
    if given := [name for name, value in live_only.items() if value]:
        raise SettingsError(f"{given[0]} is for live taps, and cannot go with --input.")


def _judge_recordings(judge: Judge, rows: Sequence[Row], inspection: Inspection, display: Display) -> None:
    def pass_over(row: Row, problem: str | None) -> None:
        reason = problem or f"{row.file} holds no tap."
        (display.complain if problem else say)(reason)
        inspection.unjudged(inspection.job_for(part_of(row)), str(row.file), reason, row.position)

    inspection.judge, replay = judge, Replay(rows, judge.framing, pass_over)
    inspection.run(replay, lambda: not inspection.is_done)
    replay.tape.cut_short()


def _judge_images(judge: "ImageJudge", rows: Sequence[Row], inspection: Inspection, display: Display) -> None:
    for row in rows:
        if inspection.is_done:
            break
        job = inspection.job_for(part_of(row))
        heard = Heard(None, str(row.file), 0.0, 0, time.perf_counter(), position=row.position)
        try:
            judgement = judge.judge_file(row.file)
        except DataError as error:
            display.complain(str(error))
            inspection.unjudged(job, heard.source, str(error), row.position)
            continue
        entry = inspection.conclude(judgement, heard)
        inspection.record(entry, ImageFile.of(row.file) if inspection.writer.keeps_log else None)

"""`tapedge run --input`: recordings and images."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tapedge.errors import DataError, SettingsError
from tapedge.inspection.display import Display
from tapedge.inspection.judges import model_info
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import ImageFile, Job
from tapedge.inspection.loop import Inspection
from tapedge.inspection.sources.replay import Replay, part_of
from tapedge.inspection.sources.source import Heard
from tapedge.rig import system
from tapedge.taps.problems import Problem, kind_of_problem, likewise, say_left_out, summarised
from tapedge.taps.recording import Recording, recordings_in
from tapedge.taps.table import Row
from tapedge.taps.tap import RATES_HZ
from tapedge.tasks.inputs import Inputs
from tapedge.tasks.run import RunOptions, heading_of, open_inspection, show_maps
from tapedge.terminal import say

if TYPE_CHECKING:
    from tapedge.images.judge import ImageJudge


def run_files(options: RunOptions) -> int:
    """Returns the exit status, which is 1 if any input could not be judged."""
    _refuse_live_options(options)
    model, heading = options.image_model, ""
    display = Display(as_json=options.as_json, taps_a_spot=options.taps_a_spot, images=bool(model))
    inputs = Inputs.of(options.inputs, "image" if model else "recording")
    judge_all: Callable[[Inspection, _Unjudged], None]
    rows: Sequence[Row | Recording]
    if model:
        from tapedge.images.judge import load_image_judge

        judge, rows = load_image_judge(model, options.backend), inputs.rows
        info, judge_all = (
            model_info(model, judge.card, judge.backend),
            partial(_judge_images, judge, inputs.rows),
        )
    else:
        chosen = options.choose()
        rows = recordings = recordings_in(inputs.rows, inputs.problems, _sample_rate(options))
        info, judge_all, heading = (
            chosen[1],
            partial(_judge_recordings, chosen[0], recordings),
            heading_of(chosen),
        )

    for line in summarised(inputs.problems):
        say(f"error: {line}")
    display.problems += len(inputs.problems)
    say_left_out(inputs.notes)
    if not rows:
        return 1
    if heading:
        display.heading(heading)
    simulated = any(row.simulated for row in rows)
    template = replace(options.job, rig=f"{inputs.wanted}s", simulated=simulated, date=system.today())
    with (
        Log(options.log, record=True) if options.log else nullcontext() as log,
        open_inspection(options, display, log, template) as inspection,
    ):
        inspection.use(info)
        judge_all(inspection, unjudged := _Unjudged(inspection, display))
        _log_in_every_job(inspection, inspection.unjudged, inputs.problems)
        _log_in_every_job(inspection, inspection.ignored, inputs.notes)
    unjudged.say_repeats()
    display.summarise(simulated=simulated)
    if options.log and not options.as_json and (template.grid or any(row.position for row in rows)):
        show_maps(options.log, inspection.jobs)
    return 1 if display.problems else 0


class _Unjudged:
    """Logs each file that gave no verdict. The first of a kind is told at once, and the others at the end."""

    def __init__(self, inspection: Inspection, display: Display) -> None:
        self._inspection, self._display = inspection, display
        self._kinds: dict[str, list[str]] = {}

    def add(self, row: Row | Recording, problem: Problem, damaged: bool) -> None:
        self._display.problems += damaged
        (alike := self._kinds.setdefault(kind_of_problem(problem), [])).append(problem)
        if len(alike) == 1:
            say("error: " * damaged + problem)
        job = self._inspection.job_for(part_of(row))
        self._inspection.unjudged(job, _source(row), str(problem), row.position)

    def add_rest(self, rows: Sequence[Row | Recording]) -> None:
        cause = "--taps was reached" if self._inspection.out_of_taps else "the grid was full"
        for row in rows:
            self.add(
                row, Problem.of(f"{_source(row)} was not judged to its end: {cause}.", _source(row)), False
            )

    def say_repeats(self) -> None:
        for first, *rest in self._kinds.values():
            if rest:
                say(f"{first} {likewise(rest)}")


def _source(row: Row | Recording) -> str:
    return str(row.file) if isinstance(row, Row) else row.source


def _log_in_every_job(
    inspection: Inspection, put: Callable[[Job, str, str], None], problems: Sequence[str]
) -> None:
    """Any of the parts may be the one that lacks these. The last job names each; the others get a summary."""
    lines = summarised(problems)
    for job in inspection.jobs[:-1]:
        for line in lines:
            put(job, "the inputs", line)
    for job in inspection.jobs[-1:]:
        for problem in problems:
            put(job, getattr(problem, "name", "the inputs"), str(problem))


def _sample_rate(options: RunOptions) -> int | None:
    if options.rate_hz is not None and round(options.rate_hz) not in RATES_HZ:
        raise SettingsError(
            f"With --input, --rate is an array's sample rate: {RATES_HZ[0]:,} to {RATES_HZ[-1]:,} Hz."
        )
    return round(options.rate_hz) if options.rate_hz else None


def _refuse_live_options(options: RunOptions) -> None:
    live_only = {
        "--rig": options.rig,
        "--serve": options.page,
        "--check": options.checks,
        "--resume": options.resume,
    }
    if given := [name for name, value in live_only.items() if value]:
        raise SettingsError(f"{given[0]} is for live taps, and cannot go with --input.")


def _judge_recordings(
    judge: Judge, recordings: Sequence[Recording], inspection: Inspection, unjudged: _Unjudged
) -> None:
    inspection.judge, replay = judge, Replay(recordings, judge.framing, unjudged.add)
    inspection.run(replay, lambda: not inspection.is_done)
    rest = replay.rest()
    replay.tape.cut_short()
    unjudged.add_rest(rest)


def _judge_images(
    judge: "ImageJudge", rows: Sequence[Row], inspection: Inspection, unjudged: _Unjudged
) -> None:
    inspection.judge_images = judge.judge_spot
    for number, row in enumerate(rows):
        if inspection.is_done:
            unjudged.add_rest(rows[number:])
            return
        inspection.job_for(part_of(row))
        heard = Heard(None, str(row.file), 0.0, 0, time.perf_counter(), position=row.position)
        try:
            judgement = judge.judge_file(row.file)
        except DataError as error:
            unjudged.add(row, Problem.of(str(error), row.file), True)
            continue
        entry = inspection.conclude(judgement, heard)
        inspection.record(entry, ImageFile.of(row.file) if inspection.writer.keeps_log else None)

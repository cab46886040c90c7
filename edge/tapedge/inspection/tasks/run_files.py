"""`tapedge run --input`: recordings and images."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tapedge.errors import DataError, SettingsError
from tapedge.graph.card_file import read_card
from tapedge.inspection import choice
from tapedge.inspection.display import Display, say
from tapedge.inspection.sources.replay import Replay, part_of, rows_named
from tapedge.inspection.sources.source import Heard
from tapedge.inspection.tasks.run import RunOptions, choose, heading_of, open_inspection, open_log, show_maps
from tapedge.rig import system
from tapedge.taps.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES


def run_files(options: RunOptions) -> int:
    """Returns the exit status, which is 1 if any input could not be judged."""
    display = Display(as_json=options.as_json, taps_a_spot=options.taps_a_spot)
    live_only = {
        "--rig": options.rig,
        "--serve": options.page,
        "--check": options.checks,
        "--resume": options.resume,
        "--rate": options.rate_hz,
    }
    if given := [name for name, value in live_only.items() if value]:
        raise SettingsError(f"{given[0]} is for live taps, and cannot go with --input.")
    card = read_card(options.model) if options.model else None
    if options.model and card and card.kind == "images":
        _run_images(options.model, options, display)
    else:
        _run_recordings(options, display)
    return 1 if display.problems else 0


def _run_recordings(options: RunOptions, display: Display) -> None:
    judge, info = choose(options)
    rows = rows_named(options.inputs, AUDIO_SUFFIXES, "recordings", display.complain)
    simulated = any(row.simulated for row in rows)
    template = replace(options.job, rig="replay", simulated=simulated, date=system.today())
    if rows:
        display.heading(heading_of(info, judge.backend))
    with ExitStack() as stack:
        log = open_log(stack, options.log)
        inspection = stack.enter_context(open_inspection(options, display, log, template))
        inspection.use((judge, info))
        replay = Replay(rows, judge.framing, display.complain, say)
        inspection.run(replay, lambda: not (inspection.out_of_taps or inspection.scan_is_complete))
        replay.tape.cut_short()
    display.summarise("tap", simulated=simulated)
    if options.log and not options.as_json and (template.grid or any(row.position for row in rows)):
        show_maps(options.log, inspection.jobs)


def _run_images(model: Path, options: RunOptions, display: Display) -> None:
    from tapedge.images.judge import load_image_judge

    judge = load_image_judge(model)
    rows = rows_named(options.inputs, IMAGE_SUFFIXES, "images", display.complain)
    template = replace(options.job, rig="files", date=system.today())
    with ExitStack() as stack:
        log = open_log(stack, options.log)
        inspection = stack.enter_context(open_inspection(options, display, log, template))
        inspection.use_info(choice.model_info(model, judge.card))
        for row in rows:
            if inspection.out_of_taps or inspection.scan_is_complete:
                break
            heard = Heard(None, str(row.file), 0.0, 0, time.perf_counter(), position=row.position)
            try:
                judgement = judge.judge_file(row.file)
            except DataError as error:
                display.complain(str(error))
                continue
            judged = time.perf_counter()
            inspection.job_for(part_of(row))
            spot = inspection.settle(judgement, heard.source, row.position)
            inspection.clerk.put(inspection.entry(judgement, spot, heard, judged))
    display.summarise("image")

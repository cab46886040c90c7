"""How true simulated maps are, and how fast reports: `python -m tapedge_bench.instrument.maps`."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer

from tapedge.inspection.attendant import SIMULATED_RETAPS
from tapedge.inspection.choice import Chosen, choose_model
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.verdict import MISSED, Verdict
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Grid, Job, Status
from tapedge.inspection.scan import Scan
from tapedge.report.indications import Comparison, compare
from tapedge.report.survey import PASS, Survey
from tapedge.report.write import FORMATS
from tapedge.rig.simulator import MATERIALS, PANEL_MM, SAMPLE_RATE, SOUND, Panel
from tapedge.taps.detector import find_taps
from tapedge.taps.outlines import label_positions
from tapedge_bench.instrument.browser import PHONE, chromium, served

GRID = Grid(PANEL_MM, PANEL_MM, 2.0)
FIRST_SEED = 800  # these panels had no part in training the bundled model, or in choosing how to size
TAPS_WITH_AUDIO = 1000


def scan_panel(panel: Panel, judge: Judge, grid: Grid = GRID) -> list[Entry]:
    """A tap a cell, through the detector and the judge. Retaps are made as on the simulated rig."""
    rng, scan, entries = np.random.default_rng(panel.seed), Scan(grid), []
    while position := scan.position:
        for _ in range(SIMULATED_RETAPS):
            tap = next(find_taps([panel.record(*position, rng)], judge.framing, simulated=True), None)
            if (said := judge.judge(tap) if tap else MISSED).verdict != Verdict.RETAP:
                break
        entry = Entry("simulator", scan.done / 10, said.verdict, said.label, said.confidence, said.reason)
        entry = entry._replace(scores=said.scores, x_mm=position[0], y_mm=position[1], seq=scan.done + 1)
        entries.append(entry._replace(spot_verdict=said.verdict, spot_label=said.label))
        scan.advance()
    return entries


def score_map(
    panel: Panel, judge: Judge, entries: Sequence[Entry], grid: Grid = GRID
) -> tuple[list[Comparison], Counter[str]]:
    survey = Survey(Job(grid=grid))
    survey.add(entries, lambda _: judge.card.is_sound)
    chart, spots = survey.chart(), survey.spots()
    assert chart
    known = compare(chart.lattice, chart.indications, panel.outlines)
    truth = np.array(label_positions(panel.outlines, spots["x_mm"], spots["y_mm"], SOUND, 0))
    clear = np.array(label_positions(panel.outlines, spots["x_mm"], spots["y_mm"], SOUND, 0.5)) != ""
    passed = spots["state"] == PASS
    counts = Counter({"untapped cells": chart.counts["untapped"]})
    true = {i.number for each in known for i in each.found}
    for each in chart.indications:
        name = "true indications" if each.number in true else "false indications"
        counts.update({name: 1, f"{name}, with a peak of 99% or more": int((each.peak or 0) >= 0.99)})
    for name, cells in (
        ("sound cells", truth == SOUND),
        ("defect cells", truth != SOUND),
        ("defect cells 0.5 mm or more inside", (truth != SOUND) & clear),
    ):
        counts.update({name: int(cells.sum()), f"{name}, passed": int((cells & passed).sum())})
    return known, counts


def _print_truth(known: list[Comparison], counts: Counter[str]) -> None:
    large = [each for each in known if each.outline.size_mm >= 10]
    for name, group in (
        ("Defects of 10 mm or more", large),
        ("Bubbles", [k for k in known if k not in large]),
    ):
        right = sum(each.outline.label in {i.label for i in each.found} for each in group)
        print(
            f"{name}: {sum(bool(each.found) for each in group)} of {len(group)} found, {right} in their class"
        )
    for name, areas in (
        ("Area", [each.area_mm2 for each in large]),
        ("Area of the defect cells", [sum(i.called_mm2 for i in each.found) for each in large]),
    ):
        errors = np.array(areas) / [each.outline.area_mm2 for each in large] - 1
        within = f"{(abs(errors) <= 0.15).sum()} of {len(large)} within 15%"
        spread = f"from {errors.min():+.1%} to {errors.max():+.1%}"
        print(f"{name}: {within}, median error {np.median(abs(errors)):.1%}, {spread}")
    print(*(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")


def _write_log(
    path: Path, panel: Panel, entries: Sequence[Entry], chosen: Chosen, tiles: tuple[int, int]
) -> None:
    """The panel's scan, repeated across and down."""
    rng = np.random.default_rng(0)
    with Log(path, record=True) as log, log.transaction():
        job = log.start_job(
            Job(simulated=True, grid=Grid(tiles[0] * PANEL_MM, tiles[1] * PANEL_MM, GRID.pitch_mm))
        )
        judge = log.add_judge(chosen[1])
        for number, (across, down, entry) in enumerate(product(range(tiles[0]), range(tiles[1]), entries)):
            x_mm, y_mm = (entry.x_mm or 0) + across * PANEL_MM, (entry.y_mm or 0) + down * PANEL_MM
            clip = Clip(panel.record(x_mm, y_mm, rng), SAMPLE_RATE, 480) if number < TAPS_WITH_AUDIO else None
            log.add_tap(entry._replace(x_mm=x_mm, y_mm=y_mm, job=job.id, judge=judge), clip)


def _seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def _time_reports(path: Path) -> None:
    for suffix in FORMATS:
        out = path.with_suffix(suffix)
        seconds = _seconds(
            subprocess.check_output, [sys.executable, "-m", "tapedge", "report", path, "--out", out]
        )
        print(f"  report{suffix}: {seconds:.2f} s, {out.stat().st_size / 1e6:.2f} MB")


def _time_page(path: Path, program: str) -> None:
    with Log(path, record=True) as log, served(path) as address, chromium(program) as browser:
        page = browser.new_context(**PHONE).new_page()
        log.set_status(Status(1, "", None, ""))
        (first,) = log.entries(1, limit=1)

        def shown(selector: str, text: str) -> None:
            page.wait_for_function(
                "([s, text]) => document.querySelector(s)?.textContent.includes(text)", arg=[selector, text]
            )

        def opening() -> None:
            page.goto(address)
            shown("#map", "Coverage")

        def selecting(tap: int) -> None:
            page.press("#map", "ArrowRight")
            shown("#spot h2", f"Tap {tap} ")

        def following(tap: int) -> None:
            log.add_tap(first._replace(reason=f"new tap {tap}"))
            shown("#banner", f"new tap {tap}")

        print(f"  page, first map: {_seconds(opening):.2f} s")
        for name, action in (
            ("key to a cell's plots", selecting),
            ("logged tap to banner and map", following),
        ):
            times = [_seconds(action, tap) for tap in range(1, 9)]
            print(f"  page, {name}: median {median(times):.2f} s, worst {max(times):.2f} s")


def main(
    panels: Annotated[int, typer.Option(min=1, help="How many, taking the materials in turn.")] = 12,
    model: Path = Path("densenet_int8.tflite"),
) -> None:
    """Scan simulated panels at a pitch of 2 mm, then time reports and the page on logs of those taps."""
    chosen = choose_model(model)
    known: list[Comparison] = []
    counts: Counter[str] = Counter()
    for index in range(panels):
        panel = Panel(list(MATERIALS)[index % len(MATERIALS)], FIRST_SEED + index)
        entries = scan_panel(panel, chosen[0])
        found, tally = score_map(panel, chosen[0], entries)
        known += found
        counts.update(tally)
    print(f"{panels} simulated panels at a pitch of {GRID.pitch_mm:g} mm")
    _print_truth(known, counts)
    with tempfile.TemporaryDirectory() as folder:
        for tiles in ((1, 1), (5, 2)):
            path = Path(folder, f"{tiles[0]}.db")
            _write_log(path, panel, entries, chosen, tiles)
            print(f"{tiles[0] * tiles[1] * len(entries):,} taps")
            _time_reports(path)
            if program := shutil.which("chromium"):
                _time_page(path, program)
            else:
                print("  page: not timed, as chromium is not on PATH")


if __name__ == "__main__":
    typer.run(main)

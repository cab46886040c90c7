"""How fast reports and the live page are: `python -m tapedge_bench.instrument.report_speed`."""

import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer

from tapedge.inspection.judges import choose_model
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Grid, Job, JudgeInfo, Status
from tapedge.report.write import FORMATS
from tapedge.rig.simulator import PANEL_MM, SAMPLE_RATE, Panel
from tapedge_bench.instrument.browser import PHONE, chromium, served
from tapedge_bench.instrument.maps import MODEL, scan_panel

PITCH_MM = 4.0
TAPS_WITH_AUDIO = 1000


def _write_log(path: Path, panel: Panel, entries: Sequence[Entry], info: JudgeInfo, taps: int) -> None:
    """The panel's scan, repeated across and down."""
    rng, side = np.random.default_rng(0), math.ceil(math.sqrt(taps / len(entries)))
    with Log(path, record=True) as log, log.transaction():
        job = log.start_job(Job(simulated=True, grid=Grid(side * PANEL_MM, side * PANEL_MM, PITCH_MM)))
        judge, tiled = log.add_judge(info), product(range(side), range(side), entries)
        for number, (down, across, entry) in enumerate(islice(tiled, taps)):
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
        (first,) = log.entries(1, limit=1)

        def shown(selector: str, text: str) -> None:
            page.wait_for_function(
                "([s, text]) => document.querySelector(s)?.textContent.includes(text)", arg=[selector, text]
            )

        def opening() -> None:
            page.goto(address)
            shown("#result", "Coverage")

        def selecting(tap: int) -> None:
            page.press("#map", "ArrowRight")
            shown("#spot h2", f"Tap {tap} ")

        def following(tap: int) -> None:
            with log.transaction():
                log.add_tap(entry := first._replace(reason=f"new tap {tap}"))
                log.set_status(Status(1, "model", tap=entry))
            log.heartbeat()
            shown("#banner", f"new tap {tap}")

        print(f"  page, first map: {_seconds(opening):.2f} s")
        for name, action in (
            ("key to a cell's plots", selecting),
            ("logged tap to banner and map", following),
        ):
            times = [_seconds(action, tap) for tap in range(1, 9)]
            print(f"  page, {name}: median {median(times):.2f} s, worst {max(times):.2f} s")


def main(
    taps: Annotated[
        list[int] | None, typer.Option(min=10, help="A log's size. Default: 10000 and 100000.")
    ] = None,
) -> None:
    """Time each format of report, and the page in Chromium, on logs of a simulated scan."""
    (judge, info), panel = choose_model(MODEL), Panel()
    entries = scan_panel(panel, judge, Grid(PANEL_MM, PANEL_MM, PITCH_MM))
    with tempfile.TemporaryDirectory() as folder:
        for count in taps or (10_000, 100_000):
            _write_log(path := Path(folder, f"{count}.db"), panel, entries, info, count)
            print(f"{count:,} taps")
            _time_reports(path)
            if program := shutil.which("chromium"):
                _time_page(path, program)
            else:
                print("  page: not timed, as chromium is not on PATH")


if __name__ == "__main__":
    typer.run(main)

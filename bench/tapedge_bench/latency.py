"""The time from a window's last sample to its verdict, stage by stage, and what a start costs."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from tapedge.arrays import Floats
from tapedge.card.file import read_card
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.taps.detector import Detector
from tapedge.taps.tap import Framing
from tapedge_bench.timing import TAP_INTERVAL_S, peak_resident_mb, percentiles

BLOCK_SAMPLES = 256
WARM_UP_TAPS = 10

T = TypeVar("T")
Stages = dict[str, float]
"""Milliseconds, by the name of the stage."""


@dataclass(frozen=True)
class Subject:
    """A loaded model. Each call of `judge_one` takes a new tap, or an image, to its verdict."""

    backend: str
    judge_one: Callable[[], Stages]


def open_subject(model: Path, backend: str) -> Subject:
    card = read_card(model)
    if card and card.kind == "images":
        from tapedge.images.judge import load_image_judge

        viewer = load_image_judge(model, backend)
        stages = viewer.stages()
        return Subject(viewer.backend, lambda: {name: _timed(work)[1] for name, work in stages.items()})
    judge = load_judge(model, backend)
    return Subject(judge.backend, _judge_taps(judge).__next__)


def _timed(work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.perf_counter_ns()
    result = work(*arguments)
    return result, (time.perf_counter_ns() - start) / 1e6


def _knock(framing: Framing) -> Floats:
    """A tenth of a second of quiet, then one ringing strike and time for the detector to rest."""
    quiet, ringing = framing.samples(0.1), np.arange(framing.length + framing.samples(0.05))
    sound = np.pad(0.4 * np.sin(0.3 * ringing) * np.exp(-ringing / framing.samples(0.004)), (quiet, 0))
    return np.asarray(sound + np.random.default_rng(0).normal(0, 3e-4, len(sound)), np.float32)


def _judge_taps(judge: Judge) -> Iterator[Stages]:
    """Streams strikes as a microphone would. `detect` is the block that brings a window's last sample."""
    detector, sound = Detector(judge.framing, 0.05, simulated=judge.card.simulated), _knock(judge.framing)
    while True:
        for start in range(0, len(sound), BLOCK_SAMPLES):
            taps, detect_ms = _timed(detector.feed, sound[start : start + BLOCK_SAMPLES])
            for tap in taps:
                yield {"detect": detect_ms, "judge": _timed(judge.judge, tap)[1]}


def measure(subject: Subject, taps: int, paced: bool) -> dict[str, dict[str, float]]:
    """Percentiles in milliseconds for each stage and the `total`."""
    for _ in range(WARM_UP_TAPS):
        subject.judge_one()
    runs = []
    for _ in range(taps):
        if paced:
            time.sleep(TAP_INTERVAL_S)
        stages = subject.judge_one()
        runs.append(stages | {"total": sum(stages.values())})
    return {name: percentiles(np.array([run[name] for run in runs])) for name in runs[0]}


def start_up(model: Path, backend: str) -> tuple[float, float]:
    """Seconds from launching Python to a first verdict, with a warm cache, and its peak in MB."""
    command = [sys.executable, "-P", "-m", __name__, str(model), backend]
    done, elapsed_ms = _timed(lambda: subprocess.run(command, capture_output=True, check=True))
    return elapsed_ms / 1e3, float(done.stdout)


if __name__ == "__main__":
    open_subject(Path(sys.argv[1]), sys.argv[2]).judge_one()
    print(peak_resident_mb())

"""Times a green tap from its last block to its verdict: for the DenseNet, the fullest KELM and a reference.

    python -m tapedge_bench.instrument.whole_tap --baseline OLDER/.venv/bin/python

Each version fits its own KELM and reference to the same simulated taps, and they take turns.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer

from tapedge.rig.simulator import SAMPLE_RATE, SOUND
from tapedge.rig.simulator_data import panels, recordings
from tapedge.rig.simulator_demo import DemoPanel
from tapedge.taps.collection import add_recordings
from tapedge.taps.dataset import Recording

JUDGES = {"DenseNet": "densenet_int8.tflite", "KELM": "kelm.npz", "Reference": "panel"}
STRIKES, STRIKE_SAMPLES = 20, 9984  # far enough apart for the KELM's long window
TAPS_A_TURN = {"back-to-back": 50, "paced": 2}

BaselineOption = Annotated[Path | None, typer.Option(help="The Python of an older install, to compare with.")]
KeepOption = Annotated[Path | None, typer.Option(help="A folder that keeps the models for the next run.")]


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[str]

    def times_us(self, pace: str, taps: int) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(pace, taps, file=self.process.stdin, flush=True)
        times: list[float] = json.loads(self.process.stdout.readline() or sys.exit("The worker failed."))
        return times


@dataclass(frozen=True)
class Contestant:
    """Its models are in `folder`. `python` has a version of tapedge installed."""

    folder: Path
    python: Path = Path(sys.executable)

    @property
    def environment(self) -> dict[str, str]:
        own = {"XDG_DATA_HOME": str(self.folder), "OPENBLAS_NUM_THREADS": "1"}
        return os.environ | own | ({} if self.python == Path(sys.executable) else {"PYTHONPATH": ""})

    def prepare(self) -> None:
        """The KELM has the longest window that `train` chooses, and from so few specimens all features."""
        if (self.folder / "stream.npy").exists():
            return
        panel = DemoPanel()
        taps = recordings([panel.panel, *panels(3, ["gfrp"])], 50, [SOUND, "large-cavity"])
        add_recordings(self.folder / "taps", (_lengthened(tap, panel) for tap in taps))
        add_recordings(self.folder / "good", recordings([panel.panel], per_class=40, classes=[SOUND]))
        for command in ("train taps --window 8192 --out kelm.npz", "reference panel --input good"):
            words = [str(self.python), "-m", "tapedge", *command.split()]
            subprocess.run(
                words, cwd=self.folder, env=self.environment, check=True, stdout=subprocess.DEVNULL
            )
        stream = panel.ambient(STRIKES * STRIKE_SAMPLES).reshape(STRIKES, -1)
        for row in stream:
            sound = panel.strike(None)
            row[SAMPLE_RATE // 100 :][: len(sound)] += sound
        np.save(self.folder / "stream.npy", stream)

    @contextmanager
    def worker(self, judge: str, under: Sequence[str] = ()) -> Iterator[Worker]:
        command = [*under, str(self.python), "-P", str(Path(__file__).with_name("tap_worker.py")), judge]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env=self.environment,
            text=True,
        ) as process:
            yield Worker(process)


def contestants_in(folder: Path, baseline: Path | None) -> list[Contestant]:
    older = [Contestant(folder / "baseline", baseline.absolute())] if baseline else []
    return [Contestant(folder / "now"), *older]


def _lengthened(tap: Recording, panel: DemoPanel) -> Recording:
    assert isinstance(tap.samples, np.ndarray)
    return replace(tap, samples=np.append(tap.samples, panel.ambient(STRIKE_SAMPLES)))


def _medians_us(workers: Sequence[Worker], pace: str, turns: int) -> list[float]:
    rounds = [[worker.times_us(pace, TAPS_A_TURN[pace]) for worker in workers] for _ in range(turns)]
    return [median(time for turn in own for time in turn) for own in zip(*rounds, strict=True)]


def main(baseline: BaselineOption = None, turns: int = 10, keep: KeepOption = None) -> None:
    """Prints a Markdown table of medians. Paced, the blocks come at the speed of life."""
    with ExitStack() as stack:
        folder = (keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tapedge-")))).resolve()
        contestants = contestants_in(folder, baseline)
        for contestant in contestants:
            contestant.prepare()
        heading = ["Judge", "Pace", "µs", *["Baseline, µs", "Faster by"] * bool(baseline)]
        print(f"| {' | '.join(heading)} |\n|---|---|{'--:|' * (len(heading) - 2)}")
        for name, judge in JUDGES.items():
            with ExitStack() as running:
                workers = [running.enter_context(each.worker(judge)) for each in contestants]
                _medians_us(workers, "back-to-back", 1)
                for pace in TAPS_A_TURN:
                    now, *before = _medians_us(workers, pace, turns)
                    against = "".join(f" {each:.0f} | {each / now:.1f} x |" for each in before)
                    print(f"| {name} | {pace} | {now:.0f} |{against}", flush=True)


if __name__ == "__main__":
    typer.run(main)

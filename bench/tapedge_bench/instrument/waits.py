"""Times each command on simulated inputs: `python -m tapedge_bench.instrument.waits`."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from tapedge.rig.simulator_data import panels, recordings
from tapedge.taps.collection import add_recordings

MODEL = "densenet_int8.tflite"
COMMANDS = (
    "--help",
    f"info {MODEL}",
    f"run --model {MODEL} --input taps/labels.csv --log job.db",
    f"run --model {MODEL}",
    "report job.db --out job.html",
    f"calibrate {MODEL} taps/labels.csv --out calibrated.tflite",
    f"evaluate {MODEL} taps/labels.csv",
    "reference panel --input taps/labels.csv",
    "cut taps/labels.csv --out windows.npz",
    f"teach {MODEL} taps/labels.csv --out taught.tflite",
    "train taps/labels.csv --out spectral.npz",
    "export spectral.npz --out spectral.onnx",
)


def main(commands: int = len(COMMANDS), panel_count: Annotated[int, typer.Option("--panels")] = 6) -> None:
    """Print a Markdown table. A panel is 70 taps; the first run of each command has an empty cache."""
    print("| `tapedge` | First run, s | Later, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        add_recordings(Path(name) / "taps", recordings(panels(panel_count, ["gfrp"]), per_class=10))
        for number, command in enumerate(COMMANDS[:commands]):
            seconds = []
            for run in range(2):
                own = {"XDG_CACHE_HOME": f"{name}/cache{number}", "XDG_DATA_HOME": f"{name}/data{run}"}
                words, start = [sys.executable, "-m", "tapedge", *shlex.split(command)], time.perf_counter()
                subprocess.run(words, cwd=name, env=os.environ | own, capture_output=True, check=True)
                seconds.append(f"{time.perf_counter() - start:.2f}")
            print(f"| `{command.replace(MODEL, 'MODEL')}` | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)

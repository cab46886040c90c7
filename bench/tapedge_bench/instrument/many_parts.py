"""Times `tapedge run --log` on tables of many specimens with positions, one simulated tap each.

python -m tapedge_bench.instrument.many_parts
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

from tapedge.rig.simulator import SAMPLE_RATE
from tapedge.rig.simulator_demo import DemoPanel
from tapedge.taps.audio import wav_bytes


def cpu_seconds(folder: Path, parts: int) -> float:
    rows = (f"tap.wav,,P{part},5,5,yes" for part in range(parts))
    (folder / "parts.csv").write_text("\n".join(["file,label,specimen,x_mm,y_mm,simulated", *rows]))
    command = f"-m tapedge run --model densenet_int8.tflite --input parts.csv --log {parts}.db"
    before = os.times()
    subprocess.run([sys.executable, *command.split()], cwd=folder, check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def main(parts: int = 2000) -> None:
    with tempfile.TemporaryDirectory(prefix="tapedge-") as name:
        Path(name, "tap.wav").write_bytes(wav_bytes(DemoPanel().strike(None), SAMPLE_RATE))
        cpu_seconds(Path(name), 1)  # fills the compiler's cache
        for count in (parts // 4, parts // 2, parts):
            print(f"{count:,} specimens: {cpu_seconds(Path(name), count):.1f} s of CPU time")


if __name__ == "__main__":
    typer.run(main)

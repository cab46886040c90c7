"""Times `tapedge run --input`, launch included, on long recordings of simulated taps.

python -m tapedge_bench.instrument.replay_speed --baseline OLDER/.venv/bin/python
"""

import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import typer

from tapedge.rig.simulator import SAMPLE_RATE
from tapedge.rig.simulator_demo import DemoPanel
from tapedge_bench.instrument.whole_tap import BaselineOption, Contestant, contestants_in
from tapedge_bench.timing import peak_resident_mb

PIECE_S = 10
COPY_MODEL = (
    "import sys; from pathlib import Path; from tapedge_bench.instrument.as_if_real import copy_as_if_real\n"
    "print(copy_as_if_real(Path(sys.argv[1]), Path(sys.argv[2])))"
)


def write_recording(path: Path, seconds: int, taps_a_second: int) -> None:
    panel = DemoPanel()
    piece = panel.ambient(PIECE_S * SAMPLE_RATE)
    for start in range(SAMPLE_RATE // 100, len(piece), SAMPLE_RATE // taps_a_second):
        sound = panel.strike(None)
        piece[start : start + len(sound)] += sound
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for _ in range(seconds // PIECE_S):
            file.writeframes((piece * 32767).astype("<i2").tobytes())


def replay(
    contestant: Contestant, model: str, recording: Path, *options: str
) -> tuple[float, float, int, list[float]]:
    """Seconds to the first verdict and to the end, the taps, and the peak memory at every hundredth."""
    command = [
        str(contestant.python),
        "-m",
        "tapedge",
        "run",
        f"--model={model}",
        f"--input={recording}",
        "--json",
    ]
    start, first_s, taps, peaks_mb = time.perf_counter(), 0.0, 0, []
    with subprocess.Popen(
        [*command, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=contestant.environment
    ) as run:
        for taps, _ in enumerate(run.stdout or (), 1):
            first_s = first_s or time.perf_counter() - start
            if taps % 100 == 10:
                peaks_mb.append(peak_resident_mb(run.pid))
    if run.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return first_s, time.perf_counter() - start, taps, peaks_mb


def _own_copy(contestant: Contestant, model: Path) -> str:
    """Each version has a bundled model of its own."""
    contestant.folder.mkdir()
    command = [str(contestant.python), "-c", COPY_MODEL, str(model), str(contestant.folder)]
    return subprocess.check_output(command, env=contestant.environment, text=True).strip()


def main(
    minutes: int = 60, model: Path = Path("densenet_int8.tflite"), baseline: BaselineOption = None
) -> None:
    """The recording with ten taps a second is a sixth as long."""
    with tempfile.TemporaryDirectory(prefix="tapedge-") as folder:
        models = {each: _own_copy(each, model) for each in contestants_in(Path(folder), baseline)}
        for seconds, taps_a_second in ((60 * minutes, 1), (10 * minutes, 10)):
            write_recording(recording := Path(folder, "taps.wav"), seconds, taps_a_second)
            for contestant, copy in models.items():
                replay(contestant, copy, recording, "--taps=1")  # fills the compiler's cache
                first_s, total_s, taps, peaks_mb = replay(contestant, copy, recording)
                print(
                    f"{contestant.folder.name}: {seconds:,} s, {taps:,} taps: {seconds / total_s:,.0f} x "
                    f"real time; first verdict after {first_s:.2f} s; peak {peaks_mb[0]:.0f} MB early, "
                    f"{peaks_mb[-1]:.0f} MB late"
                )


if __name__ == "__main__":
    typer.run(main)

"""The live path, timed: real PyAudio through a PulseAudio null sink, mock pins, and the log on disk.

python -m tapedge_bench.instrument.live_path --minutes 15
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import typer

from tapedge.inspection.log.database import Log
from tapedge.rig.simulator_demo import DemoPanel
from tapedge_bench.instrument.as_if_real import copy_as_if_real
from tapedge_bench.instrument.mock_instrument import STRUCK, mock_instrument
from tapedge_bench.instrument.null_sink import NullSink, null_sink
from tapedge_bench.timing import peak_resident_mb, percentiles

LAUNCHES = 5
TAP_SAMPLES = 3072  # so that one has been played out before the next strike


def seconds_to_ready(sink: NullSink, model: Path) -> float:
    command = [sys.executable, "-m", "tapedge", "run", "--rig", "pi", "--model", str(model), "--json"]
    environment = {**sink.environment, "GPIOZERO_PIN_FACTORY": "mock"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as run:
        said = []
        for line in run.stderr or ():
            said.append(line)
            if line.startswith("Ready"):
                seconds = time.perf_counter() - start
                run.terminate()
                return seconds
    sys.exit("".join(said))


def soak(sink: NullSink, model: Path, log_path: Path, count: int) -> dict[str, bool]:
    panel, peaks_mb = DemoPanel(), []
    options = ("--model", model, "--log", log_path, "--taps", count)
    with mock_instrument(sink, lambda: panel.strike(None)[:TAP_SAMPLES], *options) as (run, edges):
        printed = []
        for number, line in enumerate(run.stdout or ()):
            printed.append(json.loads(line))
            if number % 10 == 0 and number < count - 1:
                peaks_mb.append(peak_resident_mb(run.pid))
        run.wait()
    with Log(log_path) as log:
        entries = log.entries(log.job().id)
        heard = [entry for entry in entries if entry.scores]
        faults = Counter(event.label for event in log.events() if event.kind == "fault")
    if not heard:
        sys.exit("No strike was heard.")
    latency_ms = percentiles(np.array([entry.latency_ms for entry in heard]))
    light_ms = percentiles(np.array([entry.strike_to_light_ms for entry in heard]))
    steady = entries[1:]  # The first comes of the press, the rest of holding on.
    rate_hz = (len(steady) - 1) / (steady[-1].time_s - steady[0].time_s)
    growth_mb = peaks_mb[-1] - peaks_mb[len(peaks_mb) // 5]
    strikes = edges.count(STRUCK)
    print("Last sample to LED: p50 {p50:.2f}, p99 {p99:.2f}, max {max:.2f} ms".format(**latency_ms))
    print("Strike to LED: p50 {p50:.0f}, p99 {p99:.0f}, max {max:.0f} ms".format(**light_ms))
    print(f"{strikes:,} strikes at {rate_hz:.2f} a second: {len(heard):,} heard, {len(entries):,} logged")
    print(f"Verdicts: {dict(Counter(each['verdict'] for each in printed))}; faults: {dict(faults) or 'none'}")
    print(f"Peak resident memory: {peaks_mb[-1]:.1f} MB, {growth_mb:+.1f} MB after the first fifth")
    return {
        "p99 of 1 ms": latency_ms["p99"] <= 1,
        "10 taps a second": rate_hz >= 9.95,
        "none lost": strikes == len(heard) == len(printed) and not faults,
        "120 MB": peaks_mb[-1] <= 120,
        "flat memory": growth_mb <= 3,  # SQLite's page cache fills its 2 MB in the first minutes.
    }


def main(minutes: float = 0.5, model: Path = Path("densenet_int8.tflite")) -> None:
    """The log is written in the working directory, and removed."""
    with null_sink() as sink, tempfile.TemporaryDirectory(prefix=".live-path-", dir=".") as folder:
        copy = copy_as_if_real(model, Path(folder))
        ready_s = [seconds_to_ready(sink, copy) for _ in range(LAUNCHES + 1)][1:]
        print(f"Launch to ready, warm: median {median(ready_s):.2f} s, max {max(ready_s):.2f} s")
        met = {"ready in 1 s": median(ready_s) <= 1}
        met |= soak(sink, copy, Path(folder, "soak.db"), max(round(minutes * 600), 20))
    print(f"Targets missed: {', '.join(target for target, good in met.items() if not good) or 'none'}.")


if __name__ == "__main__":
    typer.run(main)

"""Times the coil's pulse, on no pin, while other programs keep every core busy.

python -m tapedge_bench.instrument.pulse_lengths
"""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import typer

from tapedge.rig.coil import Coil
from tapedge.rig.pulse import native_pulse


def main(pulses: int = 100, pulse_ms: float = 8.0, busy_a_core: int = 2) -> None:
    """Run it as root for the real-time priority that the service has."""
    pulse, lengths_ms = native_pulse(ctypes.CDLL(None).abs, 0, 17), []

    def noted(microseconds: int) -> float:
        lengths_ms.append((lasted_us := pulse(microseconds)) / 1000)
        return lasted_us

    coil, retaps = Coil(noted, pulse_ms, time.monotonic), 0
    with ExitStack() as stack:
        for _ in range(busy_a_core * (os.cpu_count() or 1)):
            stack.callback(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill
            )
        for _ in range(pulses):
            time.sleep(coil.min_interval_s)
            retaps += coil.fire() is not None
    print(f"{pulses} pulses of {min(lengths_ms):.2f} to {max(lengths_ms):.2f} ms; {retaps} would be retapped")


if __name__ == "__main__":
    typer.run(main)

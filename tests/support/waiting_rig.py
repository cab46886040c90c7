"""`tapedge run --serve` in a process of its own, on a simulated rig that waits for its trigger."""

import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

SPEED = 4  # of the rig's clock


class Instrument:
    def __init__(self, process):
        self.process = process
        lines = iter(process.stderr.readline, "")
        self.address = next(line for line in lines if "The page is at" in line).split()[-1]

    def tap(self, *spots):
        """One press of the trigger on each of these: "good" or "bad"."""
        print(*spots, sep="\n", file=self.process.stdin, flush=True)


@contextmanager
def instrument(*options):
    command = [sys.executable, __file__, "run", "--rig", "sim", "--serve", "--port", "0", *map(str, options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=os.environ | {"PYTHONSAFEPATH": "1"}, **pipes) as process:
        try:
            yield Instrument(process)
        finally:
            process.kill()


def _give_it_a_trigger():
    from tapedge.rig import simulated
    from tapedge.rig.buttons import Button
    from tapedge.rig.simulator_demo import DemoPanel
    from tapedge.tasks import run_live

    presses, open_rig = queue.SimpleQueue(), run_live.open_rig
    threading.Thread(target=lambda: [presses.put(line.strip()) for line in sys.stdin], daemon=True).start()
    simulated.time = SimpleNamespace(sleep=lambda s: time.sleep(s / SPEED), perf_counter=time.perf_counter)

    # Every block has the same noise, so that how long the rig has listened changes no tap and no verdict.
    striker, noise = DemoPanel(), DemoPanel().ambient(4096)
    simulated.DemoPanel = lambda seed: SimpleNamespace(
        panel=striker.panel, strike=striker.strike, ambient=lambda count: noise[:count].copy()
    )

    @contextmanager
    def open_waiting_rig(*arguments, **options):
        with open_rig(*arguments, **options) as rig:
            aim, flaw, pressed = rig.aim, rig.find_flaw("large"), SimpleNamespace(at=-1.0)

            def is_down():
                if rig.clock() > pressed.at + 0.5 and not presses.empty():
                    aim(flaw if presses.get() == "bad" else None)
                    pressed.at = rig.clock()
                return rig.clock() < pressed.at + 0.1

            rig.aim, rig.trigger = (lambda _: None), Button(is_down, rig.clock)
            yield rig

    run_live.open_rig = open_waiting_rig


if __name__ == "__main__":
    from tapedge.cli.main import main

    _give_it_a_trigger()
    main()

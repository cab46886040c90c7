"""`tapedge run` on mock pins, in a process of its own, with a coil that is heard through a null sink.

The process is the real command line but for its pins: the trigger is held down, and each rise of the coil's
pin is sent to the parent, which plays a tap.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tapedge.arrays import Array
    from tapedge_bench.instrument.null_sink import NullSink

STRUCK, RELEASED = b"1", b"0"
PRESS_AGAIN_S = 1.5  # after a fault, as an inspector would


@contextmanager
def mock_instrument(
    sink: "NullSink", sound: Callable[[], "Array"], *options: object
) -> Iterator[tuple[subprocess.Popen[str], list[bytes]]]:
    """The process, whose stdout is a pipe, and the coil pin's history so far."""
    reader, writer = os.pipe()
    edges: list[bytes] = []

    def strike() -> None:
        with os.fdopen(reader, "rb", buffering=0) as coil, suppress(OSError, ValueError):
            while edge := coil.read(1):
                edges.append(edge)
                if edge == STRUCK:
                    sink.play(sound())

    command = [sys.executable, "-m", __name__, str(writer), "run", "--rig=pi", "--json", *map(str, options)]
    environment = {**sink.environment, "GPIOZERO_PIN_FACTORY": "mock"}
    with subprocess.Popen(
        command, env=environment, pass_fds=[writer], stdout=subprocess.PIPE, text=True
    ) as run:
        os.close(writer)
        (striker := threading.Thread(target=strike)).start()
        try:
            yield run, edges
        finally:
            run.kill()
            striker.join()


def _be_the_instrument(coil_pipe: int, arguments: list[str]) -> None:
    from gpiozero import Device
    from gpiozero.pins.mock import MockFactory, MockPin

    from tapedge.cli.main import main

    last_strike = [0.0]

    def change_state(pin: Any, value: bool) -> bool:
        """Keeps no history, which would grow for as long as the run."""
        changed = bool(MockPin._change_state(pin, value))
        pin.clear_states()
        if changed and pin.info.name == "GPIO17":
            last_strike[0] = time.monotonic()
            os.write(coil_pipe, STRUCK if value else RELEASED)
        return changed

    def hold_trigger() -> None:
        trigger = factory.pin(27)
        while True:
            time.sleep(0.2)
            if trigger.pull == "up" and time.monotonic() > last_strike[0] + PRESS_AGAIN_S:
                last_strike[0] = time.monotonic()
                trigger.drive_high()
                time.sleep(0.3)
                trigger.drive_low()

    factory = Device.pin_factory = MockFactory(
        pin_class=type("Pin", (MockPin,), {"_change_state": change_state})
    )
    threading.Thread(target=hold_trigger, daemon=True).start()
    main(arguments)


if __name__ == "__main__":
    _be_the_instrument(int(sys.argv[1]), sys.argv[2:])

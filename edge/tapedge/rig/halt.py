"""Showing a fault on a rig of which only the lights and the second button are known.

The systemd unit runs this module, with the run's options, after a signal has killed the run. It imports no
numerical library, since one of those may be what crashed.
"""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from tapedge.errors import RigError
from tapedge.rig import system
from tapedge.rig.buttons import Button, Command, Menu
from tapedge.rig.pins import has_pins, open_pins
from tapedge.rig.settings import Pins, salvage_pins
from tapedge.rig.signals import Fault, Signals

RETRY_S = 15.0
CRASH_S = 2.9  # one round of seven flashes


def _pins_of(arguments: Sequence[str]) -> Pins | None:
    pairs = list(pairwise(part for word in arguments for part in word.split("=", 1)))
    # The suffix finds the file after a misspelt option. Another file's light could be this one's coil.
    named = [Path(word) for before, word in pairs if before == "--settings" or word.lower().endswith(".toml")]
    wired = has_pins() and ("--rig", "sim") not in pairs
    return salvage_pins(named[-1] if named else None) if wired else None


def halt(fault: Fault, arguments: Sequence[str], seconds: float) -> int:
    """Show `fault` until systemd should try again, and return the exit status.

    `seconds` is infinite for a mistake that no new try mends. The run's `arguments` may be that very mistake,
    so they come unparsed.
    """
    pins = _pins_of(arguments)
    clock, watchdog, wiring = time.monotonic, system.Watchdog(), None
    with system.stop_on_signals() as stop, ExitStack() as stack:
        with suppress(RigError, ImportError, OSError):  # The pins may be the very fault.
            wiring = pins and stack.enter_context(open_pins(pins))
        if seconds == math.inf and not wiring:
            return system.MISTAKE_STATUS
        signals = Signals(wiring.switches if wiring else {}, clock)
        button = Button(wiring.button_is_down if wiring else lambda: False, clock)
        signals.show_fault(fault)
        menu, until = Menu(button, lambda: None), clock() + seconds
        while clock() < until or button.held_s is not None:
            if stop.is_set():
                return 0
            if menu.poll() is Command.SHUT_DOWN:
                return system.SHUT_DOWN_STATUS
            watchdog.feed()
            signals.update()
            time.sleep(0.02)
    return 1


def show_crash(arguments: Sequence[str]) -> None:
    halt(Fault.START, arguments, CRASH_S)


if __name__ == "__main__":
    show_crash(sys.argv[1:])

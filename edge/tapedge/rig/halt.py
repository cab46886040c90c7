"""Showing a fault on a rig of which only the lights and the second button are known."""

import math
import time
from contextlib import ExitStack, suppress

from tapedge.errors import RigError
from tapedge.rig import system
from tapedge.rig.buttons import Button, Command, Menu
from tapedge.rig.pins import open_pins
from tapedge.rig.settings import Pins
from tapedge.rig.signals import Fault, Signals

RETRY_S = 15.0


def halt(fault: Fault, pins: Pins | None, *, mistake: bool) -> int:
    """Show `fault` until systemd should try again, which mends no `mistake`. Returns the exit status."""
    clock, watchdog, wiring = time.monotonic, system.Watchdog(), None
    with system.stop_on_signals() as stop, ExitStack() as stack:
        with suppress(RigError, ImportError, OSError):  # The pins may be the very fault.
            wiring = pins and stack.enter_context(open_pins(pins))
        if mistake and not wiring:
            return system.MISTAKE_STATUS
        signals = Signals(wiring.switches if wiring else {}, clock)
        button = Button(wiring.button_is_down if wiring else lambda: False, clock)
        signals.show_fault(fault)
        menu, until = Menu(button, lambda: None), math.inf if mistake else clock() + RETRY_S
        while clock() < until or button.held_s is not None:
            if stop.is_set():
                return 0
            if menu.poll() is Command.SHUT_DOWN:
                return system.SHUT_DOWN_STATUS
            watchdog.feed()
            signals.update()
            time.sleep(0.02)
    return 1

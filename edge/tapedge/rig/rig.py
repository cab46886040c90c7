"""A rig is all that the loop touches. One that is missing is an error, and never becomes a simulation."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from tapedge.arrays import Position
from tapedge.card.form import Equipment
from tapedge.errors import RigError
from tapedge.rig import system
from tapedge.rig.buttons import Button
from tapedge.rig.coil import Coil
from tapedge.rig.microphone import LiveMicrophone, Microphone
from tapedge.rig.pins import has_pins, open_pins
from tapedge.rig.settings import Settings
from tapedge.rig.signals import Signals

SWITCH_INTERVAL_S = 0.001  # Python's own 5 ms would let one thread hold up PortAudio's for a whole block.


@dataclass
class Rig:
    """kind: "pi", "listen" or "sim". With no coil someone taps by hand; with no trigger it taps unasked."""

    kind: str
    settings: Settings
    clock: Callable[[], float]
    microphone: Microphone
    signals: Signals
    coil: Coil | None = None
    trigger: Button | None = None
    button: Button | None = None
    aim: Callable[[Position | None], None] = lambda _: None
    find_flaw: Callable[[str], Position | None] = lambda _: None  # These two stand in for the inspector.
    stop: threading.Event = field(default_factory=threading.Event)
    watchdog: system.Watchdog = field(default_factory=system.Watchdog)

    @property
    def simulated(self) -> bool:
        return self.kind == "sim"

    @property
    def equipment(self) -> Equipment:
        """A pulse of 0 stands for tapping by hand."""
        mixer, pulse_ms = self.microphone.mixer, self.settings.strike.pulse_ms if self.coil else 0.0
        gain = mixer.gain if mixer else None
        return Equipment(microphone=self.microphone.name or None, gain=gain, pulse_ms=pulse_ms)


def require_rig(kind: str) -> None:
    if kind == "pi" and not has_pins():
        raise RigError(
            "This is no Raspberry Pi, so there is no coil to fire: use --rig listen to tap by hand, "
            "--rig sim for a simulated panel, or `tapedge run --input` for recordings."
        )


@contextmanager
def open_rig(
    kind: str, settings: Settings, rate_hz: int, *, paced: bool = False, seed: int = 0
) -> Iterator[Rig]:
    """Start any other process before this: a child that inherits the pins keeps them busy."""
    require_rig(kind)
    with ExitStack() as stack:
        stop = stack.enter_context(system.stop_on_signals())
        if kind == "sim":
            from tapedge.rig.simulated import SimulatedBench

            bench = SimulatedBench(paced=paced, seed=seed)
            coil = Coil(bench.pulse, settings.strike.pulse_ms, bench.clock)
            rig = Rig(kind, settings, bench.clock, bench, Signals({}, bench.clock), coil, stop=stop)
            rig.aim, rig.find_flaw = bench.aim, bench.find_flaw
            yield rig
            return
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        clock = time.monotonic
        # The microphone opens first, so that the pins are made safe before anything waits for it to close.
        microphone = LiveMicrophone(settings.microphone.name, rate_hz, wait=system.in_service())
        stack.enter_context(closing(microphone))
        rig = Rig(kind, settings, clock, microphone, Signals({}, clock), stop=stop)
        # Once the pins are safe: a kill while the log closes would turn a shut-down into a restart.
        stack.callback(rig.watchdog.relax)
        if has_pins():
            wiring = stack.enter_context(open_pins(settings.pins))
            rig.signals, rig.button = Signals(wiring.switches, clock), Button(wiring.button_is_down, clock)
            if kind == "pi":
                rig.coil = Coil(wiring.striker(), settings.strike.pulse_ms, clock)
                rig.trigger = Button(wiring.trigger_is_down, clock)
        yield rig

"""A live rig as a source of taps: it strikes, finds the sound of each strike, and stops at any fault."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tapedge.arrays import Position
from tapedge.inspection.sources.pacer import SLACK_S, Pacer
from tapedge.inspection.sources.source import Heard
from tapedge.inspection.sources.stream import StreamDetector
from tapedge.inspection.sources.tape import AFTER_S, Tape
from tapedge.rig.buttons import Command, Menu
from tapedge.rig.microphone import Block
from tapedge.rig.rig import Rig
from tapedge.rig.signals import BEEPS, SHORT, Fault
from tapedge.taps.detector import REBOUND_S
from tapedge.taps.tap import Framing, Tap

COIL_HOLDOFF_S = 0.05
SILENCE_S = 1.0
ALARM_S = 2.7
PASSING_FAULTS = (Fault.OVERFLOW, Fault.LATE)
"""Over at once, but shown until the next press of the trigger, or the next tap by hand."""


@dataclass(frozen=True)
class _Strike:
    stream_s: float
    struck: float


class Tapper:
    """`on_fault` hears of each fault with its cause, and again with None when it is over.

    After any fault, and whenever `armed` has been off, the coil waits for a new press of the trigger.
    """

    def __init__(self, rig: Rig, framing: Framing, on_fault: Callable[[Fault, str | None], None]) -> None:
        self.rig, self.framing, self.on_fault = rig, framing, on_fault
        self.armed = False
        self.position: Position | None = None
        self.wait_for_beeps = False
        self.faults: dict[Fault, str] = {}
        self.command: Command | None = None
        self.tape = Tape(framing.rate_hz)
        self._menu = rig.button and Menu(rig.button, lambda: rig.signals.beep(SHORT))
        self._stream: StreamDetector | None = None
        self._strike: _Strike | None = None
        self._misfire: str | None = None
        self._pacer, self._fresh, self._started = Pacer(rig), False, rig.clock()
        self._origin_s = self._deaf_until_s = self._rebounds_until_s = 0.0

    @property
    def ended(self) -> bool:
        return self.rig.stop.is_set()

    @property
    def ready(self) -> bool:
        return self._stream is not None and self._stream.ready

    @property
    def striking(self) -> bool:
        """A strike has been made and not yet heard."""
        return self._strike is not None

    def restart(self, framing: Framing) -> None:
        """Listen afresh, after the loop has been away."""
        self.tape.cut_short()
        while self.rig.microphone.behind():
            self.rig.microphone.read()
        self.framing, self._stream, self._strike = framing, None, None
        self._pacer.answered()
        self._pacer.forget()

    def step(self) -> Heard | None:
        self.rig.watchdog.feed()
        self._read_buttons()
        if self._strike_is_due():
            self._fire()
        block = self.rig.microphone.read()
        self._fresh = block is not None
        if trouble := self.rig.microphone.trouble:
            self.fail(Fault.UNPLUGGED, trouble)
            heard = self._heard(None, time.perf_counter()) if self._strike else None
            self.restart(self.framing)
        else:
            heard = self._hear(block) if block else None
        self._check_deadline()
        self.rig.signals.update()
        return heard

    def objection(self) -> str | None:
        self._check_deadline()
        self._pacer.answered()
        return next(iter(self.faults.values()), self._misfire)

    def show(self, verdict: str) -> None:
        self.rig.signals.show(verdict)
        self.beep(BEEPS.get(verdict, ()))

    def beep(self, lengths_s: tuple[float, ...]) -> None:
        """Once the tap's clip is complete, so that the buzzer is not in it."""
        self.rig.signals.beep(lengths_s, AFTER_S)

    def fail(self, fault: Fault, cause: str) -> None:
        self._pacer.forget()
        if fault not in self.faults:
            self.faults[fault] = cause
            self._show_fault()
            self.on_fault(fault, cause)

    def recover(self, *faults: Fault) -> None:
        for fault in faults:
            if self.faults.pop(fault, None):
                self._show_fault()
                self.on_fault(fault, None)

    def alarm(self, cause: str) -> None:
        """The run cannot go on. Show that once, since the lights go out with it."""
        self.fail(Fault.WORKER, cause)
        until = time.monotonic() + ALARM_S
        while self.rig.button and time.monotonic() < until and not self.ended:
            time.sleep(0.02)
            self.rig.watchdog.feed()
            self.rig.signals.update()

    def idle(self, until: float = 0.0) -> None:
        """Without striking or judging, until the last clip is complete and the rig's clock reads `until`."""
        self.armed = False
        while not self.ended and (self.tape.busy or self.rig.clock() < until):
            self.step()
        self.tape.cut_short()

    def pause(self, until: float = 0.0) -> None:
        """`idle`, before the loop goes away, as to wait for the disk: no verdict or beep is left on."""
        self.idle(until)
        self._pacer.forget()
        self.rig.signals.clear()

    def _show_fault(self) -> None:
        self.rig.signals.show_fault(max(self.faults, key=lambda fault: fault.value, default=None))

    def _read_buttons(self) -> None:
        if self._pacer.poll():
            self.recover(*PASSING_FAULTS)
        if self.faults or not self.armed:
            self._pacer.forget()
        if self._menu and (command := self._menu.poll()):
            self.command = command
            if command is Command.SHUT_DOWN:
                self.rig.stop.set()

    def _strike_is_due(self) -> bool:
        rig = self.rig
        if not (rig.coil and self.armed and self._pacer.due) or self.faults or self.ended:
            return False
        hearing = self.ready and self._fresh and not rig.microphone.behind() and not self._strike
        beeping = rig.clock() < rig.signals.quiet_at if self.wait_for_beeps else rig.signals.noisy
        return hearing and not beeping and rig.coil.rested

    def _fire(self) -> None:
        assert self.rig.coil and self._stream
        self.rig.signals.hush()
        self.rig.signals.show(None)
        self.rig.aim(self.position)
        self._pacer.struck()
        self._strike = _Strike(self._stream.recorded_s, time.perf_counter())
        self._misfire = self.rig.coil.fire()
        self.tape.cut_short()

    def _check_deadline(self) -> None:
        if waited_s := self._pacer.overdue_s:
            cause = f"The verdict was still owed {waited_s * 1000:.0f} ms after its strike"
            self.fail(Fault.LATE, f"{cause}: {self._hold_up()}.")

    def _hold_up(self) -> str:
        if self.rig.microphone.behind():
            return "the processor was busy"
        return "the audio came late" if self._strike else "judging ended too late"

    def _hear(self, block: Block) -> Heard | None:
        rig = self.rig
        if self._stream is None:
            holdoff_s = COIL_HOLDOFF_S if rig.coil else REBOUND_S
            self._stream = StreamDetector(self.framing, block.rate_hz, holdoff_s, simulated=rig.simulated)
            self.tape, self._deaf_until_s, self._rebounds_until_s = self._stream.tape, 0.0, 0.0
            self._pacer.lag_s = self._stream.lag_s
            self._origin_s = max(rig.clock() - self._started - len(block.samples) / block.rate_hz, 0)
            self.recover(Fault.UNPLUGGED)
        stream = self._stream
        taps = stream.feed(block)
        if stream.silent_s >= SILENCE_S:
            self.fail(
                Fault.SILENT, "The microphone is silent: check its power, its cable and its mute switch."
            )
        elif stream.ready and not stream.silent_s:
            self.recover(Fault.SILENT)
        if block.after_gap and stream.ready:
            self.fail(Fault.OVERFLOW, "The microphone's buffer overflowed, and samples were lost.")
        return (self._sound_of_strike if rig.coil else self._sound_of_hand)(stream, taps, block)

    def _sound_of_hand(self, stream: StreamDetector, taps: list[Tap], block: Block) -> Heard | None:
        if self.rig.signals.noisy:
            self._deaf_until_s = stream.recorded_s
        onset_s = stream.pending_s or 0
        if onset_s > max(self._deaf_until_s, self._rebounds_until_s) and not block.after_gap:
            self._rebounds_until_s = onset_s + REBOUND_S
            self.recover(*PASSING_FAULTS)
            self.rig.signals.hush()
            self.rig.signals.show(None)
        taps = [tap for tap in taps if self.armed and tap.time_s > self._deaf_until_s]
        return self._heard(taps[0], block.arrived) if taps else None

    def _sound_of_strike(self, stream: StreamDetector, taps: list[Tap], block: Block) -> Heard | None:
        if not (strike := self._strike):
            return None
        latest_s = strike.stream_s + self.rig.settings.strike.max_delay_ms / 1000
        for tap in taps:
            if strike.stream_s <= tap.time_s <= latest_s:
                return self._heard(tap, block.arrived)
        # An onset just past the limit may yet be moved before it; but one in time would be a tap by `lag_s`.
        nothing_near = min(stream.searched_s, stream.pending_s or math.inf) > latest_s + SLACK_S
        if nothing_near or stream.recorded_s >= latest_s + stream.lag_s:
            return self._heard(None, block.arrived)
        return None

    def _heard(self, tap: Tap | None, arrived: float) -> Heard:
        """`tap` answers the strike, if one was made; None means that it made no sound."""
        strike, self._strike = self._strike, None
        strike_s = strike.stream_s if strike else 0.0
        stream_s = tap.time_s if tap else strike_s
        return Heard(
            tap,
            source="simulated" if self.rig.simulated else "microphone",
            time_s=self._origin_s + stream_s,
            onset=round(stream_s * self.tape.rate_hz),
            arrived=arrived,
            struck=strike.struck if strike and not self.rig.simulated else None,
            delay_s=stream_s - strike_s if strike and tap else None,
        )

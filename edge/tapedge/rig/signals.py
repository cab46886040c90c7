"""What the three lights and the buzzer say. The loop drives every blink, so none outlives it."""

import math
from collections.abc import Callable, Mapping
from enum import Enum

Switch = Callable[[bool], None]

LIGHTS = ("green", "amber", "red")
HOLD_S = 0.8
FLASH_S = 0.15
PAUSE_FLASHES = 6
BEEP_GAP_S = 0.08
ECHO_S = 0.1  # how long the microphone may still hear a beep

SHORT, TWICE, LONG, RISING = (0.04,), (0.04, 0.04), (0.3,), (0.04, 0.04, 0.3)

LIT = {
    "pass": ("green",),
    "match": ("green", "amber"),
    "unsure": ("amber",),
    "retap": ("amber",),
    "defect": ("red",),
}
BEEPS = {"unsure": SHORT, "retap": TWICE, "defect": LONG}


class Fault(Enum):
    """Red and amber flash together this many times, then pause."""

    OVERFLOW = 1
    LATE = 2
    SILENT = 3
    UNPLUGGED = 4
    DISK = 5
    WORKER = 6
    START = 7


class Signals:
    """`switches` has any of green, amber, red and buzzer; a rig may lack them all."""

    def __init__(self, switches: Mapping[str, Switch], clock: Callable[[], float]) -> None:
        self._switches, self._clock = switches, clock
        self._on: set[str] = set()
        self._verdict: str | None = None
        self._fault: Fault | None = None
        self._since = 0.0
        self._beeps: list[tuple[float, float]] = []
        self.waiting = False  # there is no job to tap for: amber winks

    def show(self, verdict: str | None) -> None:
        """Light a verdict for a short while, or put it out. A fault's pattern is never replaced."""
        if self._fault is None:
            self._verdict, self._since = verdict, self._clock()
            self.update()

    def show_fault(self, fault: Fault | None) -> None:
        if fault != self._fault:
            self._fault, self._verdict, self._since = fault, None, self._clock()
            self.update()

    def beep(self, lengths_s: tuple[float, ...], after_s: float = 0.0) -> None:
        if "buzzer" in self._switches:
            start = self._clock() + after_s
            self._beeps = []
            for length in lengths_s:
                self._beeps.append((start, start + length))
                start += length + BEEP_GAP_S

    def clear(self) -> None:
        """Put out the verdict and the buzzer."""
        self._verdict, self._beeps = None, []
        self.update()

    @property
    def done_at(self) -> float:
        """When the last verdict will have been shown and sounded in full."""
        return max(self._since + HOLD_S if self._verdict and self._switches else -math.inf, self.quiet_at)

    def hush(self) -> None:
        """Drop the beeps, unless they have begun."""
        if not self.noisy:
            self._beeps = []

    @property
    def noisy(self) -> bool:
        """The microphone may be hearing the buzzer."""
        return bool(self._beeps) and self._beeps[0][0] <= self._clock() < self.quiet_at

    @property
    def quiet_at(self) -> float:
        return self._beeps[-1][1] + ECHO_S if self._beeps else -math.inf

    def update(self) -> None:
        now = self._clock()
        wanted = set(self._lit(now - self._since))
        if any(start <= now < end for start, end in self._beeps):
            wanted.add("buzzer")
        # Off before on, and green last on and first off, so that `match` never shows as `pass`.
        for name in sorted(self._on - wanted, key=lambda name: name != "green"):
            self._switch(name, False)
        for name in sorted(wanted - self._on, key=lambda name: name == "green"):
            self._switch(name, True)
        self._on = wanted

    def _switch(self, name: str, on: bool) -> None:
        if name in self._switches:
            self._switches[name](on)

    def _lit(self, age_s: float) -> tuple[str, ...]:
        beat = int(age_s / FLASH_S)
        if self._fault:
            beat %= 2 * self._fault.value + PAUSE_FLASHES
            return ("red", "amber") if beat < 2 * self._fault.value and beat % 2 == 0 else ()
        if self._verdict and age_s < HOLD_S:
            return () if self._verdict == "retap" and beat % 2 else LIT[self._verdict]
        return ("amber",) if self.waiting and beat % 14 == 13 else ()

"""The limits that keep the coil from burning. No setting reaches them."""

import math
from collections.abc import Callable

from tapedge.errors import RigError

MIN_PULSE_MS = 1.0
MAX_PULSE_MS = 20.0
MAX_DUTY = 0.1
MAX_RATE_HZ = 10.0
TOLERANCE = 0.25  # A pulse that is off by more than this share makes another strike than the reference heard.
WAKING_MS = 1.0  # Even an idle system may take this long to end a pulse.

SAFE_PINS = (12, 13, 17, 22, 23, 24, 25, 26, 27)
"""The rest are high at power-up (0-8), or driven by SPI (9-11), the console (14, 15) or I2S (16, 18-21)."""

Pulse = Callable[[int], float | None]
"""Makes a whole pulse of so many microseconds. A real one returns how many it lasted."""


class Coil:
    """The one way to the electromagnet."""

    def __init__(self, pulse: Pulse, pulse_ms: float, clock: Callable[[], float]) -> None:
        if not MIN_PULSE_MS <= pulse_ms <= MAX_PULSE_MS:
            raise RigError(f"A pulse must last {MIN_PULSE_MS:g} to {MAX_PULSE_MS:g} ms, not {pulse_ms:g}.")
        self._pulse, self._pulse_ms, self._clock = pulse, pulse_ms, clock
        self.min_interval_s = pulse_ms / 1000 / MAX_DUTY
        self._fired_at = -math.inf

    @property
    def rested(self) -> bool:
        return self._clock() >= self._fired_at + self.min_interval_s

    def fire(self) -> str | None:
        """Strikes, and returns what was wrong with the pulse, if anything."""
        if not self.rested:
            raise RigError(f"The coil must rest {self.min_interval_s * 1000:g} ms between strikes.")
        self._fired_at = self._clock()
        lasted_us = self._pulse(round(self._pulse_ms * 1000))
        share = 1.0 if lasted_us is None else lasted_us / 1000 / self._pulse_ms
        if 1 - TOLERANCE <= share <= 1 + TOLERANCE + WAKING_MS / self._pulse_ms:
            return None
        return f"the coil's pulse lasted {share * self._pulse_ms:.1f} ms instead of {self._pulse_ms:g}"

"""When the trigger calls for a strike: once for each press, and on a steady beat while it is held."""

import math

from tapedge.rig.coil import MAX_RATE_HZ
from tapedge.rig.rig import Rig

STEADY_AFTER_S = 0.4  # a shorter press is one tap
SLACK_S = 0.006  # a block of audio


class Pacer:
    """With no trigger the beat never stops. `lag_s` is the time from an onset's arrival to its tap."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._trigger = rig, rig.trigger
        self._pressed = False
        self._beat = -math.inf
        self._owed_since: float | None = None
        self.lag_s = 0.0

    def poll(self) -> bool:
        """True once for each press."""
        pressed = self._trigger is not None and self._trigger.poll()
        self._pressed |= pressed
        return pressed

    def forget(self) -> None:
        """Wait for a new press."""
        self._pressed = False
        if self._trigger:
            self._trigger.forget()

    @property
    def due(self) -> bool:
        return self._wanted and self._rig.clock() + 1e-9 >= self._beat + self._period_s

    @property
    def overdue_s(self) -> float | None:
        """The time since the last strike, if the next is due and that one still has no verdict."""
        if self._owed_since is None or self._trigger is None:
            return None
        waited_s = self._rig.clock() - self._owed_since
        return waited_s if self._wanted and waited_s > self._period_s else None

    def struck(self) -> None:
        # Strikes fall on the edges of blocks; keeping to the beat stops that from lowering the rate.
        now, due = self._rig.clock(), self._beat + self._period_s
        self._beat = due if now - due < 2 * SLACK_S else now
        self._owed_since, self._pressed = now, False

    def answered(self) -> None:
        self._owed_since = None

    @property
    def _wanted(self) -> bool:
        return self._pressed or self._trigger is None or (self._trigger.held_s or 0) >= STEADY_AFTER_S

    @property
    def _period_s(self) -> float:
        """Long enough for the latest sound that counts to be judged, and for the coil to rest."""
        strike, coil = self._rig.settings.strike, self._rig.coil
        rate_hz = MAX_RATE_HZ if self._pressed else strike.rate_hz  # A press does not wait for a slow beat.
        longest_s = strike.max_delay_ms / 1000 + self.lag_s + SLACK_S
        return max(1 / rate_hz, coil.min_interval_s if coil else 0, longest_s)

"""One tap, and how a model wants it cut and scaled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import SettingsError

RATES_HZ = range(1_000, 10_000_001)
LENGTHS = range(64, 1_000_001)

Scaling = Literal["none", "peak", "standard"]


@dataclass(frozen=True)
class Framing:
    """A window is `length` samples at `rate_hz`, of which `lead` come before the onset."""

    rate_hz: int = 48_000
    length: int = 2048
    lead: int = 64

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("sample rate", self.rate_hz, RATES_HZ),
            ("window length", self.length, LENGTHS),
            ("count of samples before the onset", self.lead, range(self.length)),
        ):
            if value not in allowed:
                raise SettingsError(f"The {name} must be {allowed[0]:,} to {allowed[-1]:,}, not {value:,}.")

    @property
    def sound(self) -> slice:
        """The part of a window from its onset on, but at least half of it."""
        return slice(min(self.lead, self.length // 2), None)

    def samples(self, seconds: float) -> int:
        return round(seconds * self.rate_hz)


@dataclass(eq=False, slots=True)
class Tap:
    """A window, without its DC offset, and what is known of how it was recorded.

    onset: the strike's sample count in its stream.
    noise: the level of what came just before the strike; None where that was not recorded.
    missing: how many of the window's last samples lay past the recording's end, and are zeros.
    lost: the stream dropped samples inside the window.
    wide: the window with the spare samples on each side that were asked for.
    """

    window: Floats
    onset: int = 0
    time_s: float = 0.0
    noise: float | None = None
    missing: int = 0
    lost: bool = False
    simulated: bool = False
    wide: Floats | None = None


def scale_windows(windows: Array, scaling: Scaling, level: float = 1.0) -> Floats:
    """Model inputs from windows (..., length): `level` is a gain, the peak, or the standard deviation."""
    if scaling == "none":
        return np.asarray(windows if level == 1 else windows * level, np.float32)
    size = np.abs(windows).max(-1, keepdims=True) if scaling == "peak" else windows.std(-1, keepdims=True)
    return np.asarray(windows * (level / np.maximum(size, 1e-12)), np.float32)

"""What the inspection loop needs of the place that taps come from."""

from dataclasses import dataclass
from typing import Protocol

from tapedge.arrays import Position
from tapedge.inspection.sources.tape import Tape
from tapedge.taps.tap import Tap


@dataclass(frozen=True)
class Heard:
    """tap: None for a strike that made no sound in time. onset: where on the source's tape.

    arrived: `time.perf_counter()` when the window's last sample came. struck: the same, for the strike.
    delay_s: from the strike to the onset. position, part: where a table gives them.
    """

    tap: Tap | None
    source: str
    time_s: float
    onset: int
    arrived: float
    struck: float | None = None
    position: Position | None = None
    part: str = ""
    delay_s: float | None = None


class Source(Protocol):
    tape: Tape

    @property
    def ended(self) -> bool: ...

    def step(self) -> Heard | None:
        """Listen for a moment."""

    def objection(self) -> str | None:
        """Why the verdict that was just reached must not be given."""

    def show(self, verdict: str) -> None: ...

"""What a user can say of a model that was trained elsewhere."""

from dataclasses import dataclass

from tapedge.taps.tap import Scaling


@dataclass(frozen=True)
class Options:
    """None keeps what the model's card says, if it has one."""

    labels: str | None = None
    sound: str | None = None
    held_out: bool = False
    rate_hz: int | None = None
    scaling: Scaling | None = None
    level: float | None = None
    miss_rate: float | None = None
    mean: str | None = None
    std: str | None = None

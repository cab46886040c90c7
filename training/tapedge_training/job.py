"""What `train` is asked for, and the files that it and `adapt` leave."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tapedge.card.form import MISS_RATE, Card
from tapedge.errors import TapedgeError
from tapedge.inspection.display import aligned


@dataclass(frozen=True)
class TrainOptions:
    """As `tapedge train --help` describes them."""

    arch: str | None = None
    folds: int | None = None
    seed: int = 0
    sound: str | None = None
    recipe: str = "default"
    steps: int | None = None
    window: int | None = None
    rate_hz: int | None = None
    crop: str | None = None
    preprocess: bool = False
    miss_rate: float = MISS_RATE


@dataclass(frozen=True)
class Outcome:
    """`findings` are (name, text) lines for people, to follow the card's."""

    card: Card
    findings: list[tuple[str, str]]

    def __str__(self) -> str:
        return aligned(self.card.describe() + self.findings)


def float_path(model: Path) -> Path:
    return model.with_suffix(".float.onnx")


def picture_path(model: Path) -> Path:
    return model.with_suffix(".training.png")


@contextmanager
def resumable(out: Path) -> Iterator[Path]:
    """The folder that holds progress until the model is written."""
    folder = out.with_name(f"{out.name}.resume")
    try:
        yield folder
    except KeyboardInterrupt:
        raise TapedgeError(f"Interrupted. Progress is in {folder}; run the same command to go on.") from None
    for state in folder.glob("[0-9a-f]" * 24 + ".npz"):  # As `state_path` names them; all else is the user's.
        state.unlink()
    with suppress(OSError):
        folder.rmdir()

"""A reference: about 20 taps on known good spots, against which later taps are compared with no training."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from platformdirs import user_data_path
from pydantic import model_validator

from tapedge.arrays import Array
from tapedge.card.form import Card, Equipment
from tapedge.card.stored import Matrix, Stored
from tapedge.errors import DataError, ModelError
from tapedge.files import write_output
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.outputs import Compilable, Values
from tapedge.taps.tap import Framing

REFERENCE_FRAMING = Framing()
MAX_BYTES = 64 << 20
SPECTRUM, DULLNESS, LIKENESS = "spectrum", "dullness", "likeness"
"""A reference's probes: how unlike the good taps a tap sounds, how far its bands fall short of theirs and,
once it is tested, how like the known defects the tap is."""


class Reference(Stored):
    """A model of sound taps alone. It keeps those taps, so that known defects can test it later.

    For each tap: its window, the most typical one first; its noise, or 0; its specimen's and spot's names.
    """

    name: str
    card: Card
    windows: Matrix
    noise: tuple[float, ...]
    specimens: tuple[str, ...]
    spots: tuple[str, ...]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        card, counts = self.card, {len(self.noise), len(self.specimens), len(self.spots)}
        if not self.spots or len(counts) > 1 or self.windows.shape != (len(self.spots), card.framing.length):
            raise ValueError("expected a window, a noise level, a specimen and a spot for each good tap")
        if card.kind != "reference" or not {SPECTRUM, DULLNESS} <= set(card.probes) or len(card.classes) != 2:
            raise ValueError("its card is not a reference's")
        if card.thresholds is None or card.thresholds.red >= 0:
            raise ValueError("expected a limit on the deviation")
        return self

    @property
    def example(self) -> Array:
        """The most typical good window."""
        return np.asarray(self.windows[0])

    @property
    def path(self) -> Path:
        return path_of(self.name)

    def save(self) -> None:
        """It becomes the newest, even where the clock has stepped back, as a Pi's does after a power cut."""
        times = [path.stat().st_mtime + 2 for path in _folder().glob("*.json")]  # FAT keeps even seconds.
        write_output(self.path, self.to_json())
        os.utime(self.path, (newest := max([time.time(), *times]), newest))

    def judge(self, equipment: Equipment | None = None) -> Judge:
        return Judge(
            self.card, Compilable(b"reference", lambda _, heard: distance(heard)), "native", equipment
        )


def distance(outputs: Mapping[str, Values]) -> Values:
    """The largest of those probes. It is the reference's one score: the logit of `deviant`."""
    largest = outputs[SPECTRUM]
    for other in [outputs[name] for name in (DULLNESS, LIKENESS) if name in outputs]:
        largest = (other - largest).clip(0) + largest
    return largest


def list_references() -> list[str]:
    """The names of those kept, newest first."""
    files = sorted(_folder().glob("*.json"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return [path.stem for path in files if not path.name.startswith(".")]


def load_reference(name: str | None = None) -> Reference:
    """The newest, if no name is given."""
    names = list_references()
    if not names:
        raise DataError("There is no reference yet. Make one with `tapedge reference`, or give --model.")
    if name is not None and name not in names:
        raise DataError(f"There is no reference named {name!r}; there are {', '.join(names)}.")
    return _read(path_of(name or names[0]))


def find_reference(path: Path) -> Reference | None:
    """The reference that a command was given in place of a model, as a file or by name; else None."""
    if path.is_file():
        return _read(path) if path.suffix.lower() == ".json" else None
    return load_reference(str(path)) if str(path) in list_references() else None


def _read(path: Path) -> Reference:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ModelError(f"it is over {MAX_BYTES >> 20} MB")
        reference = Reference.from_json(path.read_bytes())
    except ModelError as error:
        raise DataError(f"Cannot use {path}: {error}. Make it again with `tapedge reference`.") from error
    return reference.changed(name=path.stem)


def _folder() -> Path:
    return user_data_path("tapedge") / "references"


def path_of(name: str) -> Path:
    """Refuses a name that no file could have."""
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise DataError(f"A reference's name is up to 60 letters, digits, spaces and . + - _, not {name!r}.")
    return _folder() / f"{name}.json"

"""Which taps are held out, and what that does and does not show."""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.taps.tapset import TapSet
from tapedge_calibration.folds import FOLDS, Folds, runs_of, specimens_per_class, validation_folds

LEAST_TAPS = 4


@dataclass(frozen=True, eq=False)
class Validation:
    """groups: what stays together. notes: for the card."""

    folds: Folds
    groups: Array
    words: str
    notes: tuple[str, ...]


def plan_validation(taps: TapSet, folds: int, seed: int) -> Validation:
    """Leaves out the largest unit of which every class has two."""
    classes = np.array(taps.classes)
    labels = taps.targets(taps.classes)
    if (counts := np.bincount(labels)).min() < LEAST_TAPS:
        rare = counts.argmin()
        raise DataError(
            f"The class '{classes[rare]}' has {counts[rare]} taps (in {taps.sources[labels == rare][0]}), "
            f"but a class needs at least {LEAST_TAPS}. Record more, or check the label's spelling."
        )
    units = {"specimens": taps.groups} if taps.grouped_by == "specimen" else {}
    units |= {"spots": taps.spots, "runs of taps": runs_of(labels, FOLDS)}
    why = "the data names no specimens, or only one"
    for unit, groups in units.items():
        if (held := specimens_per_class(labels, groups)).min() > 1:
            break
        why = f"all taps of '{classes[held.argmin()]}' come from one {unit[:-1]}"
    if unit == "spots" and (taps.spots == taps.sources).all():
        unit = "recordings"
    note = f"Specimens could not be left out: {why}. Expect less than this accuracy on a new specimen."
    parts = validation_folds(labels, groups, folds, seed)
    words = (
        f"with whole {unit} left out in {len(parts)} folds"
        if folds > 1
        else f"from whole {unit} kept out of training"
    )
    return Validation(parts, groups, words, () if unit == "specimens" else (note,))

"""What is held out. Examples of one specimen are near copies, so they stay on one side of every split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError

Specimens = Sequence[str] | Array | None
"""A name or number for each row. A row with an empty name, or every row for None, is its own specimen."""
Folds = Sequence[tuple[Array, Array]]
"""(training rows, held-out rows)"""
FOLDS = 5
LEAST_OF_A_CLASS = 4
ONE_SPOT = (
    "{!r} was learnt and tested on one and the same spot, so these rates may only show that two spots "
    "differ. Record more spots."
)


class Labelled(Protocol):
    """Taps or images, as `TapSet` describes them."""

    @property
    def labels(self) -> Array: ...
    @property
    def specimens(self) -> Array: ...
    @property
    def spots(self) -> Array: ...
    @property
    def named_spots(self) -> Array: ...
    @property
    def sources(self) -> Array: ...
    @property
    def positions(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Split:
    """groups: (n,) numbers of what stays together. words and notes: what the card says of it."""

    folds: Folds
    groups: Array
    words: str
    notes: tuple[str, ...]

    @property
    def fold_of(self) -> Array:
        """(n,) the fold that holds each example out; one past the last for those that none does."""
        numbers = np.full(len(self.groups), len(self.folds))
        for number, (_, held) in enumerate(self.folds):
            numbers[held] = number
        return numbers


def split(examples: Labelled, folds: int = FOLDS, seed: int = 0) -> Split:
    """Holds out whole specimens. A class with fewer than two is cut into runs of neighbouring files instead,
    since neighbours are usually one specimen or one sitting.

    One fold holds out a fifth, or more where a class has under five groups.
    """
    classes, labels = np.unique(examples.labels, return_inverse=True)
    named = examples.specimens != ""
    groups = np.unique(examples.specimens, return_inverse=True)[1] + (runs := max(folds, FOLDS))
    lacking, cautions = [], []
    for label, name in enumerate(classes.tolist()):
        rows = labels == label
        if len(set(groups[rows & named].tolist())) < 2:
            lacking.append(name)
            if len(set(examples.spots[rows].tolist())) == 1:
                cautions.append(ONE_SPOT.format(name))
        else:
            rows &= ~named
        if rows.any():
            groups[rows] = _runs(examples.spots[rows], examples.sources[rows], runs)
    by_specimen, groups = groups >= runs, np.unique(groups, return_inverse=True)[1]

    count = folds if folds > 1 else int(np.clip(specimens_per_class(labels, groups).min(), 2, FOLDS))
    parts = specimen_folds(labels, groups, count, seed)[:folds]
    units = [
        unit
        for unit, rows in (("whole specimens", by_specimen), ("runs of neighbouring files", ~by_specimen))
        if rows.any()
    ]
    words = f"with {' and '.join(units)} left out" + (f" in {len(parts)} folds" if folds > 1 else "")
    if by_specimen.all():
        return Split(parts, groups, words, ())
    why = f"{lacking[0]!r} has fewer than two" if lacking else f"{(~named).sum():,} examples name none"
    note = f"Specimens could not be left out: {why if named.any() else 'the data names none'}."
    return Split(
        parts, groups, words, (f"{note} Expect less than these rates on a new specimen.", *cautions[:1])
    )


def require_enough(examples: Labelled) -> None:
    """Refuses a class that is too small to be both trained on and tested."""
    classes, firsts, counts = np.unique(examples.labels, return_index=True, return_counts=True)
    if counts[rare := counts.argmin()] < LEAST_OF_A_CLASS:
        raise DataError(
            f"The class '{classes[rare]}' has {counts[rare]} taps (in {examples.sources[firsts[rare]]}), "
            f"but a class needs at least {LEAST_OF_A_CLASS}. Record more, or check the label's spelling."
        )


def _runs(spots: Array, sources: Array, count: int) -> Array:
    """(n,) run numbers for one class. Spots stay whole, unless there is only one.

    Runs of one number are left out together, whatever their class: they often lie alike on their parts, and
    then sound more like each other than like their own classes.
    """
    _, firsts, numbers = np.unique(spots, return_index=True, return_inverse=True)
    if len(firsts) == 1:
        return np.arange(len(spots)) * count // len(spots)
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) for name in sources[firsts].tolist()]
    ranks = np.lexsort((firsts, np.array(names))).argsort()
    return np.asarray(ranks[numbers] * min(count, len(ranks)) // len(ranks))


def specimen_numbers(specimens: Specimens, count: int) -> Array:
    """(count,) numbers from 0 up, equal for rows of one specimen."""
    if specimens is None:
        return np.arange(count)
    names, numbers = np.unique(np.asarray(specimens).astype(str), return_inverse=True)
    numbers = np.where(names[numbers] == "", len(names) + np.arange(count), numbers)
    return np.unique(numbers, return_inverse=True)[1]


def specimens_per_class(labels: Array, specimens: Specimens) -> Array:
    """How many specimens show each class. A class needs two to be both trained on and tested."""
    pairs = np.unique(np.stack([labels, specimen_numbers(specimens, len(labels))]), axis=1)
    return np.bincount(pairs[0])


def specimen_folds(labels: Array, specimens: Specimens, folds: int = FOLDS, seed: int = 0) -> Folds:
    """`labels` are class numbers. Every row is held out once.

    Each class is spread over the folds as evenly as whole specimens allow. With no more specimens than
    `folds`, each specimen is a fold.
    """
    numbers = specimen_numbers(specimens, len(labels))
    shares = np.zeros((numbers.max() + 1, labels.max() + 1))
    np.add.at(shares, (numbers, labels), 1 / np.bincount(labels)[labels])
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    filled = np.zeros((min(folds, len(shares)), shares.shape[1]))
    fold_of = np.empty(len(shares), int)
    for specimen in shuffled[np.argsort(-shares[shuffled].max(axis=1), kind="stable")]:
        # The fold with least of this specimen's classes; among equals, the one with least of anything.
        fold_of[specimen] = fold = np.argmin(filled @ (shares[specimen] + 1e-9))
        filled[fold] += shares[specimen]
    held = fold_of[numbers]
    return [(np.flatnonzero(held != fold), np.flatnonzero(held == fold)) for fold in range(len(filled))]


def balanced_error(said: Array, labels: Array) -> float:
    """The mean of the classes' error rates."""
    return float(np.mean([np.mean(said[labels == label] != label) for label in np.unique(labels)]))

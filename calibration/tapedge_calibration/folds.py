"""Cross-validation folds that keep a specimen's rows together, since rows of one specimen are near copies."""

from collections.abc import Sequence

import numpy as np

from tapedge.arrays import Array

Specimens = Sequence[str] | Array | None
"""A name or number for each row. A row with an empty name, or every row for None, is its own specimen."""
Folds = Sequence[tuple[Array, Array]]
"""(training rows, held-out rows)"""
FOLDS = 5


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


def validation_folds(labels: Array, specimens: Specimens, folds: int, seed: int) -> Folds:
    """As `--folds` asks. One fold holds out a fifth, or more where a class has under five specimens."""
    if folds > 1:
        return specimen_folds(labels, specimens, folds, seed)
    parts = np.clip(specimens_per_class(labels, specimens).min(), 2, FOLDS)
    return specimen_folds(labels, specimens, parts, seed)[:1]


def runs_of(labels: Array, count: int) -> Array:
    """(n,) groups for rows that name none: each class's rows, in their order, cut into `count` runs."""
    runs = labels * count
    for label, rows in enumerate(np.bincount(labels)):
        runs[labels == label] += np.arange(rows) * count // rows
    return runs


def turns_of(labels: Array, spots: Array) -> Array:
    """(n,) 0 for the taps of each class's first spot, 1 for its second, and so on. A spot has one turn.

    Spots of one turn are left out together: they often lie alike on their parts, and then sound more like
    each other than like their own classes.
    """
    _, firsts, numbers = np.unique(spots, return_index=True, return_inverse=True)
    turns = np.empty(len(firsts), int)
    for label in np.unique(labels):
        own = np.flatnonzero(labels[firsts] == label)
        turns[own[firsts[own].argsort()]] = np.arange(len(own))
    return np.asarray(turns[numbers])


def balanced_error(said: Array, labels: Array) -> float:
    """The mean of the classes' error rates."""
    return float(np.mean([np.mean(said[labels == label] != label) for label in np.unique(labels)]))

"""How far a tap lies from a few known good ones: how unlike theirs its spectrum is, and how much duller."""

from collections.abc import Sequence

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Gate
from tapedge.inspection.judging.gates import scaled, whitened

TOLERANCE_DB = 1.0
DULLNESS_WEIGHT = 0.3
"""Per standard deviation, where the spectrum of a typical good tap counts 1."""
SOUND_SHARE = 0.95
LEAST_LIMIT = 1.25


def fit_views(views: Sequence[Array], folds: Array) -> tuple[Gate, Gate]:
    """A gate for each of `views_of`, scaled so that a deviation of 1 is the limit."""
    held_out = np.zeros((2, len(folds)))
    for fold in np.unique(folds):
        out = folds == fold
        held_out[:, out] = _distances(_gates(*(view[~out] for view in views)), [view[out] for view in views])
    units = np.array([max(np.median(held_out[0]), 1), 1 / DULLNESS_WEIGHT])
    limit = max(np.quantile((1 / units) @ held_out, SOUND_SHARE), LEAST_LIMIT)
    spectrum, decay = _gates(*views)
    return scaled(spectrum, limit * units[0]), scaled(decay, limit * units[1])


def deviation_of(gates: Sequence[Gate], views: Sequence[Array]) -> Array:
    """(...,)"""
    unlikeness, dullness = _distances(gates, views)
    deviation: Array = unlikeness + dullness
    return deviation


def _gates(spectra: Array, decays: Array) -> tuple[Gate, Gate]:
    spread = np.sqrt((decays.var(0) + TOLERANCE_DB**2) * decays.shape[1])
    return whitened(spectra, TOLERANCE_DB), Gate(mean=decays.mean(0), whitening=np.diag(1 / spread))


def _distances(gates: Sequence[Gate], views: Sequence[Array]) -> tuple[Array, Array]:
    """Of the decay, only levels under the usual count: a crack or a loose skin takes sound away."""
    return gates[0].distance(views[0]), gates[1].distance(np.minimum(views[1], gates[1].mean))

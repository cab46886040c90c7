"""Choosing a KELM's settings by cross-validation over groups of rows, such as specimens.

Throughout, `features` are (n, f), `labels` are (n,) class numbers and `groups` are (n,) names or numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.kelm import Kelm
from tapedge_calibration.folds import specimen_folds, specimen_numbers, specimens_per_class
from tapedge_calibration.kelm import balanced_sample, row_weights, solve_kelm, trial_scores
from tapedge_calibration.projections import Projection

SEARCH_ROWS = 800
"""Settings are compared on at most this many rows."""
SEARCH_FOLDS = 5


class Setting(NamedTuple):
    """The name of a projection, and `solve_kelm`'s other two arguments."""

    projection: str
    gamma: float
    c: float


@dataclass(frozen=True)
class Search:
    """The settings that compete. Of equally good ones the earlier wins, so put the simplest first.

    With `finalists`, only that many projections, the best at the middle gamma, are tried at every gamma.
    """

    projections: Mapping[str, Projection]
    gammas: Sequence[float]
    cs: Sequence[float]
    finalists: int | None = None


def fit_kelm(
    features: Array, labels: Array, groups: Array, search: Search, seed: int = 0, classes: int | None = None
) -> tuple[Kelm, Setting]:
    """The best setting of `search`, fitted on all rows. `classes` is as for `solve_kelm`."""
    errors = setting_errors(features, labels, groups, search, seed)
    name, gamma, c = best = min(errors, key=errors.__getitem__)
    return solve_kelm(features, labels, search.projections[name], gamma, c, classes, seed), best


def setting_errors(
    features: Array, labels: Array, groups: Array, search: Search, seed: int = 0
) -> dict[Setting, float]:
    """Each setting's smoothed error rate on groups left out, or on rows left out if groups are too few."""
    rows = balanced_sample(labels, SEARCH_ROWS, seed)
    groups = specimen_numbers(groups, len(labels))[rows]
    features, labels = features[rows], np.unique(labels[rows], return_inverse=True)[1]
    if (specimens_per_class(labels, groups) > 1).sum() < 2:
        groups = np.arange(len(rows))
    testable = (specimens_per_class(labels, groups) > 1)[labels]
    names, usual = list(search.projections), search.gammas[len(search.gammas) // 2]
    if labels.max() == 0 or not testable.any():
        return {Setting(names[0], usual, search.cs[len(search.cs) // 2]): 0.5}
    folds = specimen_folds(labels, groups, SEARCH_FOLDS, seed)

    def errors_of(name: str, gammas: Sequence[float]) -> dict[Setting, float]:
        settings = [Setting(name, gamma, c) for gamma, c in product(gammas, search.cs)]
        scores = np.empty((len(settings), len(labels), labels.max() + 1))
        for fold in folds:
            scores[:, fold[1]] = trial_scores(
                features, labels, fold, search.projections[name], gammas, search.cs
            )
        errors = (_soft_error(found[testable], labels[testable]) for found in scores)
        return dict(zip(settings, errors, strict=True))

    errors: dict[Setting, float] = {}
    gammas = search.gammas
    if search.finalists:
        heats = {name: errors_of(name, [usual]) for name in names}
        names = sorted(names, key=lambda name: min(heats[name].values()))[: search.finalists]
        errors, gammas = heats[names[0]], [gamma for gamma in gammas if gamma != usual]
    for name in names:
        errors |= errors_of(name, gammas)
    return errors


def _soft_error(scores: Array, labels: Array) -> float:
    """The class-balanced error rate, smoothed so that near misses rank settings whose errors tie."""
    own = labels[:, None] == np.arange(scores.shape[1])
    margins = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    wrongness = 0.5 - 0.5 * np.tanh(4 * margins / (np.abs(margins).mean() + 1e-30))
    return float(np.average(wrongness, weights=row_weights(labels)))

"""Fitting probes: what is usual for some examples, or what tells two kinds apart. Features are (f, n)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Probe
from tapedge.inspection.judging.outputs import probed

RESOLUTION_DB = 0.5
"""No measure of a tap repeats better than this, whatever a few examples suggest."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """probe: fitted to all its examples. held_out: (n,) each example's output, with its fold left out."""

    probe: Probe
    held_out: Array


def cross_fitted(fit: Callable[[int | None], Probe], features: Array, folds: Array) -> Fitted:
    """`fit(fold)` must leave that fold out, and `fit(None)` none."""
    held_out = np.zeros(len(folds))
    for fold in np.unique(folds).tolist():
        probe = fit(fold)
        held_out[folds == fold] = probed(probe, {probe.features: features[:, folds == fold]})
    return Fitted(fit(None), held_out)


def usual_for(fit: Callable[[Array], Probe], features: Array, members: Array, folds: Array) -> Fitted:
    """A probe of what the `members` are like. Where they all lie in one fold, that fold is not left out."""

    def without(fold: int | None) -> Probe:
        rest = members & (folds != fold)
        return fit(features[:, rest if rest.any() else members])

    return cross_fitted(without, features, folds)


def distance(name: str, tolerance: Array | float, features: Array) -> Probe:
    """A Mahalanobis distance, in standard deviations a feature. `tolerance` is added to each one's spread.

    The fewer the examples, the more it is shrunk towards independent features.
    """
    width, count = features.shape
    mean = features.mean(1, dtype=np.float64)
    centred = features - mean[:, None]
    covariance = centred @ centred.T / max(count - 1, 1) + np.diag(tolerance**2 + (1e-6 * mean) ** 2 + 1e-24)
    shrink = 0.01 + 0.99 * width / (width + 4 * count)
    spread = np.sqrt(covariance.diagonal())
    factor = np.linalg.cholesky((1 - shrink) * covariance / np.outer(spread, spread) + shrink * np.eye(width))
    weights = np.linalg.inv(factor).T / spread[:, None] / np.sqrt(width)
    return Probe(features=name, mean=mean, weights=weights.astype(np.float32))


def shortfall(name: str, tolerance: float, features: Array) -> Probe:
    """How far features lie under their usual level, in standard deviations a feature."""
    weights = -1 / np.sqrt((features.var(1) + tolerance**2) * len(features))
    return Probe(features=name, mean=features.mean(1), weights=weights, pooling="excess")


def ceiling(name: str, features: Array) -> Probe:
    """How far any one feature rises over its median, against its usual rise."""
    middle, high = np.quantile(features, [0.5, 0.9], axis=1)
    return Probe(features=name, mean=middle, weights=1 / (high - middle + RESOLUTION_DB), pooling="largest")


class Moments:
    """The mean and covariance of features with any one fold left out, from sums that are made once."""

    def __init__(self, features: Array, folds: Array) -> None:
        parts = {fold: features[:, folds == fold].astype(np.float64) for fold in np.unique(folds).tolist()}
        self._sums = {fold: (x.shape[1], x.sum(1), x @ x.T) for fold, x in parts.items()}

    def without(self, fold: int | None) -> tuple[Array, Array]:
        kept = [sums for other, sums in self._sums.items() if other != fold] or list(self._sums.values())
        count, total, products = (sum(each) for each in zip(*kept, strict=True))
        mean = np.asarray(total / count)
        return mean, products / count - np.outer(mean, mean)


def discriminant(name: str, good: Moments, bad: Moments, fold: int | None) -> Probe:
    """Fisher's, shrunk halfway to independent features. It is near 0 for the good and near 1 for the bad."""
    (good_mean, good_covariance), (bad_mean, bad_covariance) = good.without(fold), bad.without(fold)
    covariance, apart = (good_covariance + bad_covariance) / 2, bad_mean - good_mean
    weights = np.linalg.solve(covariance + np.diag(covariance.diagonal() + RESOLUTION_DB**2), apart)
    weights = (weights / max(weights @ apart, 1e-9)).astype(np.float32)
    return Probe(
        features=name, mean=good_mean.astype(np.float32), weights=weights[:, None], pooling="largest"
    )

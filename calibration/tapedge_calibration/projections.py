"""Linear maps from features to the codes that a KELM's kernel compares."""

from collections.abc import Callable

import numpy as np

from tapedge.arrays import Array

Projection = Callable[[Array, Array], Array]
"""(features (n, f), class numbers (n,)) -> a matrix (f, codes) or scales (f,), up to any common factor."""


def varying(features: Array) -> Array:
    """Which features differ between rows by more than float32's rounding."""
    low, high = features.min(axis=0), features.max(axis=0)
    return np.asarray(high - low > 1e-6 * np.maximum(-low, high) + 1e-20)


def standardise(features: Array, labels: Array) -> Array:
    """Every feature gets unit variance, and a constant one is dropped."""
    scales: Array = varying(features) / np.maximum(features.std(axis=0, dtype=np.float64), 1e-300)
    return scales


def whiten(features: Array, labels: Array, shrink: float = 0.3) -> Array:
    """Makes the scatter within classes round, so that what varies inside a class counts for little.

    `shrink` is added to the scatter, as a share of its mean variance; large values approach `standardise`.
    """
    scale = standardise(features, labels)
    residuals = features * scale
    for label in np.unique(labels):
        residuals[labels == label] -= residuals[labels == label].mean(axis=0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    matrix: Array = scale[:, None] * axes / np.sqrt(variances + shrink * variances.mean() + 1e-9)
    return matrix


def even(features: Array, labels: Array) -> Array:
    """As `standardise`, for features in one unit: those that hardly vary are not blown up."""
    variances = features.var(axis=0)
    return np.asarray(1 / np.sqrt(variances + 0.05 * variances.mean() + 1e-30))


def separating(features: Array, labels: Array) -> Array:
    """Scales (f,) that favour features whose class means lie far apart for their spread within classes.

    Every pair of classes has the same total weight to give, so an easy pair cannot drown a hard one.
    Few taps show a feature's merit poorly, so the weights even out as a class's taps fall below about 30.
    """
    classes = [features[labels == label] for label in np.unique(labels)]
    means, variances = np.array([c.mean(0) for c in classes]), np.array([c.var(0) for c in classes])
    total = variances.mean(0) + means.var(0)
    floor = 0.05 * total.mean() + 1e-30
    trust = 2 / (1 + 30 * len(classes) / len(labels))
    merit = np.full(features.shape[1], 1e-9)
    for one in range(1, len(classes)):
        ratios = ((means[:one] - means[one]) ** 2 / (variances[:one] + variances[one] + floor)) ** trust
        merit += (ratios / (ratios.mean(1, keepdims=True) + 1e-30)).sum(0)
    return np.asarray(np.sqrt(merit / (total + floor)))


def on_columns(columns: slice, projection: Projection) -> Projection:
    """`projection` of some of the features. The others get zero weight, so feature sets can compete."""

    def fit(features: Array, labels: Array) -> Array:
        part = projection(features[:, columns], labels)
        part = np.diag(part) if part.ndim == 1 else part
        matrix = np.zeros((features.shape[1], part.shape[1]))
        matrix[columns] = part
        return matrix

    return fit

"""Fitting a KELM in closed form.

With K the Gaussian kernel of the training rows and Y targets of ±1, the weights are (K + I/C)^-1 Y. Each
row's C is weighted so that every class counts the same. Past `MAX_CENTRES` rows the same loss is minimised
over that many centres (Nyström's low-rank form), so the model's size stays fixed and time grows linearly.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, lapack

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.graph.kelm import ROWS_AT_ONCE, Kelm, project, squared_distances
from tapedge_calibration.projections import Projection

MAX_CENTRES = 1600


def solve_kelm(
    features: Array,
    labels: Array,
    projection: Projection,
    gamma: float,
    c: float,
    classes: int | None = None,
    seed: int = 0,
    most_centres: int | None = None,
) -> Kelm:
    """The kernel is exp(-gamma d²), where d² between two projected rows of `features` is 1 on average.

    labels: class numbers. Give `classes` when the last ones may be missing from them.
    """
    features = _checked(features)
    mean, matrix = _normalised(projection, features, labels)
    # Rounded as they are stored before the weights are solved for, so that rounding costs nothing.
    mean, matrix = mean.astype(np.float32), (matrix * np.sqrt(gamma)).astype(np.float32)
    codes = project(features - mean, matrix)
    stored = codes[balanced_sample(labels, most_centres or MAX_CENTRES, seed)].astype(np.float32)
    centres = stored.astype(np.float64)
    kernel = _kernel(squared_distances(centres, centres))
    targets, importance = _targets(labels, classes or labels.max() + 1), row_weights(labels)
    if len(centres) == len(codes):
        return Kelm(mean, matrix, stored, _solve_ridged(kernel, 1 / (c * importance), targets))
    normal, moments = (kernel / c).T, np.zeros((len(centres), targets.shape[1]))
    for start in range(0, len(codes), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        root = np.sqrt(importance[rows, None])
        block = _kernel(squared_distances(codes[rows], centres))
        block *= root
        normal = blas.dsyrk(1.0, block.T, beta=1.0, c=normal, lower=True, overwrite_c=True)
        moments += block.T @ (targets[rows] * root)
    # Equal centres make the system singular; this ridge is just above its rounding error.
    return Kelm(mean, matrix, stored, _solve_ridged(normal.T, 1e-14 * normal.trace(), moments))


def solve_linear(
    features: Array, labels: Array, projection: Projection, c: float, classes: int
) -> tuple[Array, Array]:
    """Weights (f, classes) and a bias (classes,) for the same loss and the same scale: ridge regression."""
    features = _checked(features)
    _, scales = _normalised(projection, features, labels)
    targets, importance = _targets(labels, classes), row_weights(labels)
    mean, middle = (np.average(values, 0, importance) for values in (features, targets))
    root = np.sqrt(importance[:, None])
    codes, aims = project(features - mean, scales) * root, (targets - middle) * root
    if len(codes) < codes.shape[1]:
        solution = codes.T @ _solve_ridged(codes @ codes.T, 1 / c, aims)
    else:
        solution = _solve_ridged(codes.T @ codes, 1 / c, codes.T @ aims)
    weights = project(solution.T, scales.T).T
    return weights, middle - mean @ weights


def trial_scores(
    features: Array,
    labels: Array,
    fold: tuple[Array, Array],
    projection: Projection,
    gammas: Sequence[float],
    cs: Sequence[float],
) -> Array:
    """(gammas x cs, held-out rows, classes) for a fold of (training rows, held-out rows).

    It is `solve_kelm` for each pair, but all share the distances, and each gamma's Cs its kernel.
    """
    features, (train, test), classes = _checked(features), fold, labels.max() + 1
    targets, importance = _targets(labels[train], classes), row_weights(labels[train])
    mean, matrix = _normalised(projection, features[train], labels[train])
    codes = project(features - mean, matrix)
    squares = squared_distances(codes[np.concatenate(fold)], codes[train])
    scores = []
    for gamma in gammas:
        known, unseen = np.split(_kernel(squares * gamma), [len(train)])
        scores += [unseen @ _solve_ridged(known, 1 / (c * importance), targets) for c in cs]
    return np.reshape(scores, (-1, len(test), classes))


def _kernel(squares: Array) -> Array:
    """In place, since at these sizes fresh memory costs more than the arithmetic."""
    kernel: Array = np.exp(np.negative(squares, out=squares), out=squares)
    return kernel


def _solve_ridged(symmetric: Array, ridge: Array | float, right: Array) -> Array:
    """(symmetric + diag(ridge))^-1 right, from the upper triangle."""
    system = symmetric.copy()
    system.flat[:: len(system) + 1] += ridge
    _, solution, failed = lapack.dposv(system.T, right, lower=True, overwrite_a=True)
    if failed:
        raise DataError("The KELM's equations are singular: use a smaller C.")
    return np.ascontiguousarray(solution)


def _checked(features: Array) -> Array:
    if not (np.abs(features) < 1e30).all():
        raise DataError("Cannot fit a KELM: expected finite features.")
    return np.asarray(features, np.float64)


def _normalised(projection: Projection, features: Array, labels: Array) -> tuple[Array, Array]:
    """The rows' mean, and the projection scaled so that two rows' squared distance is 1 on average."""
    matrix = projection(features, labels)
    return features.mean(axis=0), matrix / (np.sqrt(2 * project(features, matrix).var(axis=0).sum()) or 1)


def _targets(labels: Array, classes: int) -> Array:
    return np.where(labels[:, None] == np.arange(classes), 1.0, -1.0)


def row_weights(labels: Array) -> Array:
    """They have a mean of 1 and the same total for each class."""
    counts = np.bincount(labels)
    weights: Array = len(labels) / np.count_nonzero(counts) / counts[labels]
    return weights


def balanced_sample(labels: Array, count: int, seed: int) -> Array:
    """Up to `count` row numbers, ascending, taken from each class in turn so that rare ones stay whole."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        rows = shuffled[labels[shuffled] == label]
        turn[rows] = np.arange(len(rows))
    return np.sort(np.argsort(turn, kind="stable")[:count])

"""The classical rows of the coin-tap paper's Table IV.

As in the paper, all work on the 232 wavelet-packet statistics, and TCA, JDA and CORAL end in a
nearest-neighbour classifier. Labelled target taps, if any, join the source taps in training it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from tapedge.arrays import Array
from tapedge_bench.learning.classical import svm_on, wavelet_packet_statistics

Transfer = Callable[[Array, Array, Array, Array, Array], Array]
"""(source windows, their classes, target windows, their classes or -1, test windows) -> their classes."""
Alignment = Callable[[Array, Array, Array], tuple[Array, Array]]
"""(source features, their classes, target features) -> each domain's matrix into a shared space."""

COMPONENTS = 30
JDA_ROUNDS = 10


def svm(source: Array, source_classes: Array, target: Array, target_classes: Array, test: Array) -> Array:
    """No transfer: one SVM on every labelled tap."""
    known = target_classes >= 0
    windows, classes = np.r_[source, target[known]], np.r_[source_classes, target_classes[known]]
    return np.asarray(svm_on(wavelet_packet_statistics).fit(windows, classes).predict(test))


def coral(source: Array, classes: Array, target: Array) -> tuple[Array, Array]:
    """Correlation alignment: whiten the source, then give it the target's covariance."""

    def covariance_power(features: Array, power: float) -> Array:
        values, axes = np.linalg.eigh(np.cov(features.T))
        return np.asarray(axes * (values + 1) ** power @ axes.T)

    return covariance_power(source, -0.5) @ covariance_power(target, 0.5), np.eye(source.shape[1])


def tca(source: Array, classes: Array, target: Array) -> tuple[Array, Array]:
    """Transfer component analysis, linear: keep variance, but not along the gap between the domains."""
    matrix = _components(source, target, [source.mean(0) - target.mean(0)])
    return matrix, matrix


def jda(source: Array, classes: Array, target: Array) -> tuple[Array, Array]:
    """Joint distribution adaptation: TCA, repeated with each class's gap too, from guessed target classes."""
    matrix, _ = tca(source, classes, target)
    for _round in range(JDA_ROUNDS):
        guessed = _nearest(source @ matrix, classes, target @ matrix)
        gaps = [source[classes == c].mean(0) - target[guessed == c].mean(0) for c in np.unique(guessed)]
        matrix = _components(source, target, [source.mean(0) - target.mean(0), *gaps])
    return matrix, matrix


def _components(source: Array, target: Array, gaps: list[Array]) -> Array:
    cost = np.array(gaps).T @ np.array(gaps) + np.eye(source.shape[1])
    variances, axes = scipy.linalg.eigh(np.cov(np.r_[source, target].T), cost)
    return np.asarray(axes[:, -COMPONENTS:] / np.sqrt(variances[-COMPONENTS:].clip(1e-12)))


def _nearest(known: Array, classes: Array, asked: Array) -> Array:
    return np.asarray(KNeighborsClassifier(1).fit(known, classes).predict(asked))


def aligned(
    align: Alignment, source: Array, source_classes: Array, target: Array, target_classes: Array, test: Array
) -> Array:
    """Nearest neighbour after `align`, which never sees the test taps."""
    source, target, test = map(wavelet_packet_statistics, (source, target, test))
    source, target, test = map(StandardScaler().fit(np.r_[source, target]).transform, (source, target, test))
    of_source, of_target = align(source, source_classes, target)
    known = target_classes >= 0
    codes = np.r_[source @ of_source, target[known] @ of_target]
    return _nearest(codes, np.r_[source_classes, target_classes[known]], test @ of_target)


TRANSFERS: dict[str, Transfer] = {
    "SVM, no transfer": svm,
    "TCA": partial(aligned, tca),
    "JDA": partial(aligned, jda),
    "CORAL": partial(aligned, coral),
}

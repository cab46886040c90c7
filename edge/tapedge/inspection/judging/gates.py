"""Learning what examples are like: the gates and the quality limits of a card or a reference."""

from collections.abc import Sequence

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Gate, Limits
from tapedge.taps.quality import Quality

FOLDS = 5
JUDGED_NOISE_DB, GREEN_NOISE_DB = -16, -28
"""This much noise is allowed whatever the calibration taps had, which pre-cut ones do not show."""
GREEN_BOOM_DB = -18
"""References and guards are deaf to a hum, and so to a drummy spot, which only this limit catches."""


def folds_of(groups: Array) -> Array:
    """A fold number for each example. Groups stay whole, unless there is only one."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return (numbers if numbers.any() else np.arange(len(numbers))) % FOLDS


def fit_gate(
    descriptors: Array, folds: Array, tolerance: Array | float, share: float, slack: float
) -> tuple[Gate, list[Gate]]:
    """Of all examples, and of all but each fold. 1 is `slack` times what `share` of the held-out reach."""
    gate = whitened(descriptors, tolerance)
    others = [
        whitened(descriptors[rest], tolerance) if (rest := folds != fold).any() and not rest.all() else gate
        for fold in range(FOLDS)
    ]
    held_out = [other.distance(descriptors[folds == fold]) for fold, other in enumerate(others)]
    limit = max(slack * float(np.quantile(np.concatenate(held_out), share)), 1.0)
    return scaled(gate, limit), [scaled(other, limit) for other in others]


def scaled(gate: Gate, limit: float) -> Gate:
    return Gate(mean=gate.mean, whitening=gate.whitening / np.float32(limit))


def whitened(descriptors: Array, tolerance: Array | float) -> Gate:
    """A Mahalanobis distance, shrunk towards independent features the fewer the examples are.

    `tolerance`, in the descriptors' units, is added to each one's spread.
    """
    count, width = descriptors.shape
    mean = descriptors.mean(0, dtype=np.float64)
    covariance = (descriptors - mean).T @ (descriptors - mean) / max(count - 1, 1)
    spread = np.sqrt(covariance.diagonal() + tolerance**2 + (1e-6 * mean) ** 2 + 1e-24)
    shrink = 0.01 + width / (width + 4 * count)
    correlation = (covariance + tolerance**2 * np.eye(width)) / np.outer(spread, spread)
    factor = np.linalg.cholesky((1 - shrink) * correlation + shrink * np.eye(width))
    whitening = np.linalg.inv(factor).T / spread[:, None]
    return Gate(mean=mean, whitening=whitening.astype(np.float32))


def fit_limits(qualities: Sequence[Quality], for_green: bool = False) -> Limits:
    """A little past the worst that these taps show, leaving out the odd bad one in a large set."""

    def worst(name: str, sign: int = 1) -> float:
        values = [sign * value for quality in qualities if (value := getattr(quality, name)) is not None]
        return sign * float(np.quantile(values, 0.998, method="higher")) if values else -np.inf

    return Limits(
        quietest_db=worst("level_db", -1) - 3,
        loudest_db=worst("level_db") + 3,
        noise_db=max(worst("noise_db") + 3, GREEN_NOISE_DB if for_green else JUDGED_NOISE_DB),
        boom_db=max(worst("boom_db") + 3, GREEN_BOOM_DB) if for_green else Limits().boom_db,
        clipping=1.25 * worst("clipping") + 0.005,
        bursts_db=_ceiling(np.array([quality.bursts_db for quality in qualities])),
        click_db=max(worst("click_db") + 0.3 + 30 / len(qualities), 14),
        dropout_ms=max(1.5 * worst("dropout_ms"), 0.15),
        missing=worst("missing") + 0.02,
    )


def _ceiling(bursts_db: Array) -> Array:
    """A curve that nearly all rows stay wholly under, and that is looser the fewer they are."""
    middle, high = np.quantile(bursts_db, [0.5, 0.9], axis=0)
    spread = np.maximum(high - middle, 0.5) + 3 / np.sqrt(len(bursts_db))
    reach = np.quantile(((bursts_db - middle) / spread).max(1), 0.995)
    highest = np.quantile(bursts_db, 0.999, axis=0) + 1 + 15 / np.sqrt(len(bursts_db))
    return np.asarray(np.minimum(middle + max(reach, 2.5) * spread, highest), np.float32)

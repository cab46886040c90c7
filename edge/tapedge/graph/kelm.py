"""A kernel extreme learning machine (KELM) as four fixed matrices, which NumPy alone evaluates.

    codes  = (features - mean) @ projection
    scores = exp(-|codes - centres|²) @ weights

Scaling, whitening, an encoder and the kernel's width are all linear, so they are folded into `projection`.
`tapedge_calibration.kelm` fits it. A model of images is one KELM, and a model of taps a `Blend` of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.builder import Expression

ROWS_AT_ONCE = 512
LEAST_EXPONENT = -60.0
"""Keeps a far centre's term clear of subnormal numbers, which are slow."""


def project(rows: Array, projection: Array) -> Array:
    """`projection` is a matrix, or a vector that stands for a diagonal one."""
    codes: Array = rows * projection if projection.ndim == 1 else rows @ projection
    return codes


def squared_distances(rows: Array, centres: Array, centre_norms: Array | None = None) -> Array:
    """(n, m) from (n, d) and (m, d); `centre_norms` are the centres' squared lengths, where known."""
    found: Array = (rows * -2) @ centres.T
    found += np.einsum("ij,ij->i", rows, rows)[:, None]
    found += np.einsum("ij,ij->i", centres, centres) if centre_norms is None else centre_norms
    return np.maximum(found, 0, out=found)


def require_finite(matrices: Mapping[str, Array]) -> None:
    for name, matrix in matrices.items():
        if matrix.dtype.kind != "f" or not matrix.size or not (np.abs(matrix) < 1e30).all():
            raise ModelError(f"its KELM is damaged: expected finite numbers in its {name}")


@dataclass(frozen=True, eq=False)
class Kelm:
    """mean: (features,); projection: (features, codes), or (features,) if it only scales;
    centres: (centres, codes); weights: (centres, classes)."""

    mean: Array
    projection: Array
    centres: Array
    weights: Array

    def __post_init__(self) -> None:
        require_finite(self.matrices())
        if not (
            [matrix.ndim for matrix in self.matrices().values()] in ([1, 1, 2, 2], [1, 2, 2, 2])
            and (len(self.projection), self.projection.shape[-1]) == (len(self.mean), self.centres.shape[1])
            and len(self.weights) == len(self.centres)
        ):
            shapes = ", ".join(f"{name} {matrix.shape}" for name, matrix in self.matrices().items())
            raise ModelError(f"its KELM is damaged: the matrices do not fit together ({shapes})")

    @classmethod
    def of(cls, matrices: Mapping[str, Array]) -> "Kelm":
        """The inverse of `matrices`. Other entries are ignored."""
        if missing := [field.name for field in fields(cls) if field.name not in matrices]:
            raise ModelError(f"it is no KELM written by tapedge: it has no {', '.join(missing)}")
        return cls(*(matrices[field.name] for field in fields(cls)))

    def matrices(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def feature_count(self) -> int:
        return len(self.mean)

    @property
    def class_count(self) -> int:
        return int(self.weights.shape[1])

    @cached_property
    def _wide(self) -> tuple[Array, Array, Array]:
        """Projection, centres and their norms in float64, since the weights are large and cancel."""
        centres = self.centres.astype(np.float64)
        return self.projection.astype(np.float64), centres, (centres**2).sum(axis=1)

    def scores(self, features: Array) -> Array:
        """(n, classes) for (n, features), or (classes,) for (features,): near +1 for the class and -1 for the
        others. A row that is not finite gives NaN."""
        if features.shape[-1] != self.feature_count:
            raise ModelError(f"The KELM takes rows of {self.feature_count} features, found {features.shape}.")
        (projection, centres, norms), rows = self._wide, np.atleast_2d(features)
        scores = np.empty((len(rows), self.class_count))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            centred = rows[start : start + ROWS_AT_ONCE].astype(np.float64) - self.mean
            centred[~np.isfinite(centred)] = np.nan
            squares = squared_distances(project(centred, projection), centres, norms)
            scores[start : start + ROWS_AT_ONCE] = np.exp(-squares) @ self.weights
        return scores.reshape(*features.shape[:-1], self.class_count)

    def expression(self, features: Expression) -> Expression:
        """`scores` as operators of a graph: (classes, 1) from (features, 1)."""
        if features.size != self.feature_count:
            raise ModelError(
                f"its KELM takes {self.feature_count:,} features, but is given {features.size:,}"
            )
        projection, centres, norms = self._wide
        centred = features.reshape(-1, 1) - self.mean
        codes = centred * projection if projection.ndim == 1 else centred.dense(projection.T)
        exponents = codes.dense(2 * centres, -norms) - codes.square().sum()
        return exponents.clip(LEAST_EXPONENT, 0).exp().dense(self.weights.T)

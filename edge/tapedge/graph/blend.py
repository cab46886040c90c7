"""A closed-form model of taps: one linear head over all the features, plus KELMs that each take some of them.

    scores = features @ linear + bias + sum(kelm.scores(features[columns]) for each KELM)

Each head's share of the blend is folded into its weights. `tapedge_calibration.blend` fits it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.builder import Expression
from tapedge.graph.kelm import Kelm, require_finite


@dataclass(frozen=True, eq=False)
class Blend:
    """linear: (features, classes); bias: (classes,); kelms: each with the columns that it takes."""

    linear: Array
    bias: Array
    kelms: tuple[tuple[Array, Kelm], ...] = ()

    def __post_init__(self) -> None:
        require_finite({"linear head": self.linear, "bias": self.bias})
        fits = self.linear.ndim == 2 and self.bias.shape == self.linear.shape[1:]
        if not fits or not all(
            (columns.shape, columns.dtype.kind, len(self.bias)) == (kelm.mean.shape, "i", kelm.class_count)
            and 0 <= columns.min() <= columns.max() < len(self.linear)
            for columns, kelm in self.kelms
        ):
            raise ModelError("its KELMs are damaged: the matrices do not fit together")

    @classmethod
    def of(cls, matrices: Mapping[str, Array]) -> "Blend":
        """The inverse of `matrices`."""
        kelms = []
        for number in takewhile(lambda number: f"columns{number}" in matrices, count()):
            own = {name.removesuffix(str(number)): matrix for name, matrix in matrices.items()}
            kelms.append((own["columns"], Kelm.of(own)))
        blend = cls(matrices["linear"], matrices.get("bias", np.zeros(0)), tuple(kelms))
        if blend.matrices().keys() != matrices.keys():
            raise ModelError("its KELMs are damaged: some arrays belong to none of them")
        return blend

    def matrices(self) -> dict[str, Array]:
        """`linear` and `bias`; then `columns0`, `mean0` and so on for each KELM."""
        found = {"linear": self.linear, "bias": self.bias}
        for number, (columns, kelm) in enumerate(self.kelms):
            own = {"columns": columns, **kelm.matrices()}
            found |= {f"{name}{number}": matrix for name, matrix in own.items()}
        return found

    @property
    def feature_count(self) -> int:
        return len(self.linear)

    def on(self, kept: Array) -> "Blend":
        """The same model for only those features, in ascending order. It must use no others."""
        kelms = tuple((np.searchsorted(kept, columns), kelm) for columns, kelm in self.kelms)
        return Blend(self.linear[kept], self.bias, kelms)

    def scores(self, features: Array) -> Array:
        """(n, classes) for (n, features): near +1 for the class and -1 for the others."""
        kernels = (kelm.scores(features[..., columns]) for columns, kelm in self.kelms)
        return np.asarray(sum(kernels, features @ self.linear.astype(np.float64) + self.bias))

    def expression(self, features: Expression) -> Expression:
        """`scores` as operators of a graph: (classes, 1) from (features, 1)."""
        if features.size != len(self.linear):
            raise ModelError(f"it weighs {len(self.linear):,} features, but is given {features.size:,}")
        kernels = (kelm.expression(features.take(columns, 0)) for columns, kelm in self.kelms)
        return sum(kernels, features.dense(self.linear.T, self.bias))

"""How closely an int8 file follows its float model, and whether that is close enough."""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array

LEAST_ACCURACY_KEPT = 0.99
"""MLPerf's rule for a quantised model."""
LEAST_UNLABELLED_SQNR_DB = 15.0


@dataclass(frozen=True)
class Fidelity:
    """Figures on `count` taps. The accuracies are on the labelled ones, and None if there are none.

    kept: accuracy over float accuracy. Without labels it is an estimate, which takes the float model's own
    probabilities for the truth: changing a sure answer costs a whole tap, and breaking a tie nothing.
    in_float: the parts of the file that are not int8, in words.
    """

    size_bytes: int
    count: int
    held_out: bool
    sqnr_db: float
    agreement: float
    accuracy: float | None
    float_accuracy: float | None
    kept: float
    in_float: tuple[str, ...] = ()
    examples: str = "taps"

    @property
    def acceptable(self) -> bool:
        # A model that is sure of nothing keeps its estimated accuracy whatever the int8 file answers.
        scrambled = self.agreement < LEAST_ACCURACY_KEPT and self.sqnr_db < LEAST_UNLABELLED_SQNR_DB
        return self.kept >= LEAST_ACCURACY_KEPT - 1e-9 and not (self.accuracy is None and scrambled)

    def summary(self) -> str:
        mixed = f". Kept in float: {'; '.join(self.in_float)}" if self.in_float else ""
        return f"{self.size_bytes / 1000:,.0f} kB; {self.figures()}{mixed}"

    def figures(self) -> str:
        taps = f"{self.count:,} {'held-out' if self.held_out else 'calibration'} {self.examples}"
        accuracy = (
            f"an estimated {self.kept:.1%} of float accuracy (no labels)"
            if self.accuracy is None
            else f"accuracy {self.accuracy:.1%} (float {self.float_accuracy:.1%})"
        )
        return f"on {taps}, SQNR {self.sqnr_db:.1f} dB, agreement {self.agreement:.1%}, {accuracy}"


def sqnr_db(exact: Array, found: Array) -> float:
    signal, noise = (np.square(x, dtype=np.float64).mean() + 1e-30 for x in (exact, found - exact))
    return float(10 * np.log10(signal / noise))


def agreement(exact: Array, found: Array) -> float:
    return float(np.mean(exact.argmax(1) == found.argmax(1)))


def _accuracy(scores: Array, labels: Array) -> float:
    """Int8 outputs can tie for the top. Those classes share the tap, so that their order decides nothing."""
    top = scores == scores.max(1, keepdims=True)
    right = top & (np.arange(top.shape[1]) == labels[:, None])
    return float(np.mean(right.sum(1) / top.sum(1).clip(1)))


def compare(
    exact: Array, found: Array, labels: Array | None, probabilities: bool, size_bytes: int, held_out: bool
) -> Fidelity:
    """`exact` and `found` are (taps, classes); `labels` are class numbers, -1 where unknown."""
    sqnr, accuracy, float_accuracy = sqnr_db(exact, found), None, None
    if exact.shape[1] == 1:  # A single output speaks for the second of two classes.
        exact, found = (np.hstack([1 - x if probabilities else np.zeros_like(x), x]) for x in (exact, found))
    if labels is not None and (known := labels >= 0).any():
        accuracy, float_accuracy = (_accuracy(x[known], labels[known]) for x in (found, exact))
        kept = accuracy / float_accuracy if float_accuracy else 1.0
    else:
        odds = exact if probabilities else np.exp(exact - exact.max(1, keepdims=True))
        belief = odds / odds.sum(1, keepdims=True)
        kept = float(belief[np.arange(len(found)), found.argmax(1)].sum() / belief.max(1).sum())
    figures = sqnr, agreement(exact, found), accuracy, float_accuracy, kept
    return Fidelity(size_bytes, len(exact), held_out, *figures)

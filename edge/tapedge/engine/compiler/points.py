"""The algebra of Winograd's algorithm, in whole numbers.

A run of samples and a piece of a filter are polynomials, and their convolution is the product. So both are
evaluated at a few points and multiplied there, one product a point. Interpolation gives the product's terms
back, and those of neighbouring runs overlap and are added.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import lcm

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.plan import pad_to

_POINTS = ((0, 1), (1, 0), (1, 1), (-1, 1), (2, 1), (-2, 1), (1, 2), (-1, 2))
"""Each as a numerator and a denominator. The second is infinity. Opposite points share most sums."""


@dataclass(frozen=True)
class Points:
    """For runs of `run` samples, and a filter of `width` taps whose input has `before` samples of padding."""

    run: int
    width: int
    before: int

    @property
    def taps(self) -> int:
        """A long filter is cut into `rounds` pieces of this many taps."""
        return self.width if self.width <= 5 else self.run

    @property
    def rounds(self) -> int:
        return -(-self.width // self.taps)

    @property
    def count(self) -> int:
        return self.run + self.taps - 1

    def powers(self, terms: int) -> Array:
        """(points, terms): evaluates a polynomial, times the power of the denominator that keeps it whole."""
        top, bottom = np.array(_POINTS[: self.count]).T[..., None]
        return np.asarray(top ** np.arange(terms) * bottom ** np.arange(terms)[::-1])

    @cached_property
    def lagrange(self) -> Array:
        """(points, terms): for each point, a polynomial that is zero at all the others."""
        factors = [np.array([-top, bottom]) for top, bottom in _POINTS[: self.count]]
        return np.array([reduce(np.convolve, factors[:at] + factors[at + 1 :]) for at in range(self.count)])

    @cached_property
    def _heights(self) -> Array:
        return np.asarray((self.lagrange * self.powers(self.count)).sum(axis=1))

    @property
    def divisor(self) -> int:
        """`outputs` gives this many times the convolution."""
        return lcm(*self._heights.tolist())

    @property
    def twos(self) -> int:
        """How often two goes into the divisor."""
        return (self.divisor & -self.divisor).bit_length() - 1

    @property
    def gains(self) -> Array:
        """(taps, points): from a piece of the filter to its weights."""
        return np.asarray(self.powers(self.taps).T * (self.divisor // self._heights))

    def is_exact(self, weights: Array) -> bool:
        """Whether these integer weights fit in int16 at the points, and their sums survive the division."""
        sizes = np.abs(weights)
        fits = np.abs(self.gains).sum(axis=0).max() * sizes.max() < 2**15
        return bool(fits and 255 * sizes.sum(axis=(1, 2), dtype=np.int64).max() << self.twos < 2**31)

    def weights(self, weights: Array) -> Array:
        """(outputs, inputs, width) to (points, outputs, inputs, rounds), for a convolution over runs."""
        pieces = pad_to(weights[..., ::-1].T, self.taps).T.reshape(*weights.shape[:2], self.rounds, self.taps)
        return np.asarray(np.moveaxis(pieces[:, :, ::-1] @ self.gains.astype(np.float64), -1, 0))

    @cached_property
    def outputs(self) -> dict[tuple[int, int], Array]:
        """By (point, n): the factors with which its product n runs on enters each output of a run."""
        factors: dict[tuple[int, int], Array] = {}
        for (point, term), factor in np.ndenumerate(self.lagrange):
            earlier, sample = divmod(term + self.before + 1 - self.width, self.run)
            if factor:
                factors.setdefault((point, -earlier), np.zeros(self.run, int))[sample] = factor
        return factors

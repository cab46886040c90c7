"""Winograd's transforms on vectors, for signals and for images."""

from collections.abc import Sequence
from itertools import chain, combinations

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import I32, Value
from tapedge.engine.compiler.points import Points

_BUTTERFLY = np.array([[1, 1], [1, -1]])


def mix(matrix: Array, vectors: Sequence[Value]) -> list[Value]:
    """The matrix, of small whole numbers, times the vectors.

    Two opposite points give rows or columns that differ only in signs. Those take one sum and one difference.
    """
    matrix, vectors = np.array(matrix), list(vectors)
    for first, second in _opposites(matrix.T):
        a, b = vectors[first], vectors[second]
        vectors[first], vectors[second] = a + b, a - b
        matrix[:, [first, second]] = matrix[:, [first, second]] @ _BUTTERFLY // 2
    pairs = _opposites(matrix)
    for pair in map(list, pairs):
        matrix[pair] = _BUTTERFLY @ matrix[pair] // 2
    mixed = [_weighted_sum(row, vectors) for row in matrix.tolist()]
    for first, second in pairs:
        mixed[first], mixed[second] = mixed[first] + mixed[second], mixed[first] - mixed[second]
    return mixed


def _opposites(rows: Array) -> list[tuple[int, int]]:
    """Separate pairs of rows of three or more terms that agree in size, and only partly in sign."""
    pairs: list[tuple[int, int]] = []
    for first, second in combinations(np.flatnonzero(np.count_nonzero(rows, axis=1) > 2).tolist(), 2):
        a, b = rows[first], rows[second]
        free = not {first, second} & set(chain(*pairs))
        if free and (abs(a) == abs(b)).all() and (a + b).any() and (a - b).any():
            pairs.append((first, second))
    return pairs


def _weighted_sum(factors: Sequence[int], vectors: Sequence[Value]) -> Value:
    terms = sorted((term for term in zip(vectors, factors, strict=True) if term[1]), key=lambda t: t[1] != 1)
    total = terms[0][0] * terms[0][1]
    for vector, factor in terms[1:]:
        if abs(factor) == 1:
            total = total + vector if factor == 1 else total - vector
        elif total.is_float:
            total = vector.intrinsic("fmuladd", factor, total)
        else:
            total = total + vector * factor
    return total


def divided(points: Points, x: Value) -> Value:
    """Sums may wrap round. The division is exact, so an odd factor's inverse modulo 2**32 undoes it."""
    if x.is_float:
        return x
    inverse = np.uint32(pow(points.divisor >> points.twos, -1, 2**32))
    return x * int(inverse.astype(I32)) >> points.twos

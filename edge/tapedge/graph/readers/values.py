"""What a tensor of a file is to a reader: a constant, or a view of a tensor of the graph form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.form import Tensor

Dims = tuple[int, ...]
Run = tuple[int, int]
"""(count, stride): one loop over the flat values of a tensor."""


@dataclass(frozen=True)
class Computed:
    """A computed tensor of the file. Nested loops over `runs` visit `tensor`'s values in the file's order."""

    tensor: Tensor
    shape: Dims
    runs: tuple[Run, ...]

    @staticmethod
    def laid(tensor: Tensor, shape: Sequence[int], order: Iterable[int] | None = None) -> "Computed":
        """A view of a tensor that holds these axes in `order`, outermost first."""
        axes = list(range(len(shape)) if order is None else order)
        strides = {axis: prod(shape[inner] for inner in axes[at + 1 :]) for at, axis in enumerate(axes)}
        return Computed(
            tensor, tuple(shape), merged((size, strides[axis]) for axis, size in enumerate(shape))
        )

    def runs_by_axis(self) -> list[list[Run]] | None:
        """None if a reshape has cut a run unevenly."""
        left, found = list(self.runs), list[list[Run]]()
        for size in self.shape:
            found.append([])
            while size > 1:
                count, stride = left.pop(0)
                if max(count, size) % min(count, size):
                    return None
                if count > size:
                    left.insert(0, (count // size, stride))
                    count, stride = size, count // size * stride
                found[-1].append((count, stride))
                size //= count
        return found

    @property
    def order(self) -> list[int]:
        """The axes as they lie in the tensor, outermost first; the file's order if they are interleaved."""
        axes, runs = range(len(self.shape)), self.runs_by_axis()
        if runs is None or any(len(own) > 1 for own in runs):
            return list(axes)
        return sorted(axes, key=lambda axis: -runs[axis][0][1] if runs[axis] else -self.tensor.size)

    def size_of(self, axes: Iterable[int]) -> int:
        return prod(self.shape[axis] for axis in axes)


def merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The same order in the fewest loops."""
    found: list[Run] = []
    for count, stride in runs:
        if found and found[-1][1] == count * stride:
            found[-1] = found[-1][0] * count, stride
        elif count > 1:
            found.append((count, stride))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Stepped:
    """A dequantised constant, with the scale of each of its values."""

    values: Array
    steps: Array

    @property
    def shape(self) -> Dims:
        return tuple(self.values.shape)


Operand = Computed | Stepped | Array


def constant(value: Operand | None) -> Array:
    if value is None:
        raise ModelError("an input is missing")
    if isinstance(value, Computed):
        raise UnsupportedError("it is given a computed tensor where only a constant is covered")
    return value.values if isinstance(value, Stepped) else value


def integers(value: Operand | Sequence[int] | None) -> list[int]:
    """A shape, or a list of axes or positions."""
    values = np.asarray(value) if isinstance(value, Sequence) else constant(value)
    if values.size > 64:
        raise ModelError(f"expected a number for each axis, found {values.size}")
    return [int(number) for number in values.ravel()]


def computed(value: Operand | None) -> Computed:
    if not isinstance(value, Computed):
        raise UnsupportedError("it is given a constant where only a computed tensor is covered")
    return value


def dequantised(stored: Array, scales: Array, zero_points: Array, axis: int) -> Stepped:
    """`scales` and `zero_points` are single or run along `axis`."""
    along = [1] * stored.ndim
    if scales.size > 1:
        along[axis] = -1
    steps = np.broadcast_to(scales.astype(np.float32).reshape(along), stored.shape)
    return Stepped((stored.astype(np.float32) - zero_points.astype(np.float32).reshape(along)) * steps, steps)


def resized(shape: Dims, axis: int, size: int) -> Dims:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)

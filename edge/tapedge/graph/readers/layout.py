"""Lays a file's N-dimensional tensors over the graph form's (channels, length) ones.

Reshapes and transposes only change a `Computed`. A node is added when a layer needs the values in another
order, so the reshapes that converters put round every convolution cost nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Literal

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import form
from tapedge.graph.draft import Draft
from tapedge.graph.form import Op, Quant, Tensor
from tapedge.graph.readers.values import Computed, Dims, Operand, Stepped, computed, constant, merged, resized

VALUES_A_TENSOR = 256
"""What handling a tensor counts as, towards the limit on constants."""


def _ghost(shape: Sequence[int]) -> Array:
    """An array that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(False, shape)


def _likely_channels(shape: Dims, channels_last: bool) -> int:
    """The input's channel axis. A wrong guess costs a transpose, not the answer."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if len(shape) == 4 and len(long) == 2:
        return 3 if channels_last else 1
    return min(long[0], long[-1], key=shape.__getitem__) if len(long) > 1 else -1


class Layout:
    """The operators that only move values. Those that a shape calculation uses take constants too."""

    def __init__(self, shape: Dims, quant: Quant | None, channels_last: bool) -> None:
        self.name = "input"
        """What the next tensors are called."""
        size, axis = prod(shape), _likely_channels(shape, channels_last)
        channels = shape[axis] if axis >= 0 else 1
        last = channels > 1 and prod(shape[:axis]) > 1
        rows = size // channels if last else channels
        self.draft = Draft(Tensor(self.name, rows, size // rows))
        x = Computed.laid(self.draft.input, shape)
        if last:
            order = [axis, *(other for other in range(len(shape)) if other != axis)]
            x = Computed.laid(self.arranged(x, order, 1), shape, order)
        self.input = replace(x, tensor=self.draft.convert(x.tensor, quant)) if quant else x

    def add(self, op: Op, inputs: Sequence[Tensor], quant: Quant | None = None) -> Tensor:
        return self.draft.add(op, inputs, self.name, quant)

    def arranged(self, x: Computed, order: Sequence[int], channel_axes: int) -> Tensor:
        """A tensor with the axes of `x` in `order`, of which the first `channel_axes` are its channels."""
        return self.shaped(self.flat(computed(self.transpose(x, order))), x.size_of(order[:channel_axes]))

    def shaped(self, tensor: Tensor, channels: int) -> Tensor:
        same = tensor.channels == channels
        return tensor if same else self.add(form.Reshape(channels, tensor.size // channels), [tensor])

    def flat(self, x: Computed) -> Tensor:
        """A tensor of any shape whose values are in the file's order."""
        tensor, runs, size = x.tensor, x.runs, x.tensor.size
        if runs and (inner := runs[-1][1]) > 1:
            tensor = self.add(form.Transpose(), [self.shaped(tensor, size // inner)])
            runs = merged((n, step // inner if step >= inner else step * size // inner) for n, step in runs)
        if len(runs) > 1:
            *outer, (length, _) = runs
            self.draft.spend(size // length)
            rows = sum(np.ix_(*(np.arange(count) * (stride // length) for count, stride in outer)))
            tensor = self.add(form.Take(np.ravel(rows)), [self.shaped(tensor, size // length)])
        return tensor

    def _along(self, x: Computed, axis: int) -> tuple[list[int], int, int]:
        """How to work along `axis` with the least moving: (order, channel axes, values after the axis).

        The axis is then either all of the channels or the outermost part of time.
        """
        order, (channels, length) = x.order, x.tensor.shape
        if x.shape[axis] == 1:
            order.remove(axis)
            order.insert(len(order) if length == 1 < channels else 0, axis)
        at = order.index(axis)
        as_channels = x.size_of(order[:at]) == 1 and (channels > 1 or x.shape[axis] == 1)
        return order, at + as_channels, 0 if as_channels else x.size_of(order[at + 1 :])

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        if isinstance(x, Stepped):
            return Stepped(x.values.reshape(shape), x.steps.reshape(shape))
        if not isinstance(x, Computed):
            return x.reshape(shape)
        return replace(x, shape=_ghost(x.shape).reshape(shape).shape)

    def squeeze(self, x: Operand, axes: Sequence[int]) -> Operand:
        return self.reshape(x, _ghost(x.shape).squeeze(tuple(axes) or None).shape)

    def expand(self, x: Operand, axes: Sequence[int]) -> Operand:
        return self.reshape(x, np.expand_dims(_ghost(x.shape), tuple(axes)).shape)

    def transpose(self, x: Operand, order: Sequence[int]) -> Operand:
        if isinstance(x, Stepped):
            return Stepped(x.values.transpose(order), x.steps.transpose(order))
        if not isinstance(x, Computed):
            return x.transpose(order)
        shape = _ghost(x.shape).transpose(order).shape
        runs = x.runs_by_axis()
        if runs is None:
            moved = [axis % len(shape) for axis in order if x.shape[axis] > 1]
            if moved == sorted(moved):
                return replace(x, shape=shape)
            return self.transpose(Computed.laid(self.flat(x), x.shape), order)
        return Computed(x.tensor, shape, merged(run for axis in order for run in runs[axis]))

    def swap(self, x: Operand, first: int = -2, second: int = -1) -> Operand:
        order = list(range(len(x.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(x, order)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        if not any(isinstance(part, Computed) for part in parts):
            self.draft.spend(sum(prod(part.shape) for part in parts))
            return np.concatenate([constant(part) for part in parts], axis)
        if len({resized(x.shape, axis, 0) for x in parts}) > 1:
            raise ModelError("its inputs do not line up")
        axis = range(len(parts[0].shape))[axis]
        views = [self._as_view(part) for part in parts if part.shape[axis]]
        if len({x.tensor.quant for x in views}) > 1:
            raise UnsupportedError("it joins integers of different scales")
        widest = max((x for x in parts if isinstance(x, Computed)), key=lambda x: x.shape[axis])
        order, cut, inner = self._along(widest, axis)
        tensors = [self.arranged(x, order, cut) for x in views]
        if inner:  # A loop appends to what it has joined so far, which need not be copied at each step.
            tensors = [part for x in tensors for part in self._parts(x, 1)]
        joined = self._join(tensors, int(inner > 0))
        return Computed.laid(joined, resized(widest.shape, axis, sum(x.shape[axis] for x in views)), order)

    def _join(self, parts: list[Tensor], axis: int) -> Tensor:
        return self.add(form.Concat(axis), parts) if len(parts) > 1 else parts[0]

    def _parts(self, tensor: Tensor, axis: int) -> tuple[Tensor, ...]:
        """What it was joined from along that axis, or else itself."""
        node = self.draft.nodes.get(tensor)
        parts = node.inputs if node and node.op == form.Concat(axis) else (tensor,)
        self.draft.spend(VALUES_A_TENSOR * len(parts))
        return parts

    def _cut(self, tensor: Tensor, axis: int, kept: range) -> Tensor:
        """Where the cut follows the seams of a concatenation, it takes the parts themselves."""
        parts = self._parts(tensor, axis)
        seams = list(accumulate((part.shape[axis] for part in parts), initial=0))
        if kept.step == 1 and kept.start in seams and kept.stop in seams:
            return self._join(list(parts[seams.index(kept.start) : seams.index(kept.stop)]), axis)
        ranges = (range(tensor.channels), kept) if axis else (kept, range(tensor.length))
        return self.add(form.Slice(*ranges), [tensor])

    def _as_view(self, x: Operand) -> Computed:
        """A constant is made from padding, so that it does not depend on the input's values."""
        if isinstance(x, Computed):
            return x
        values = constant(x).ravel()
        one = self.add(form.Slice(range(1), range(1)), [self.draft.input])
        padded = self.add(form.Pad(channels=(values.size, 0)), [one])
        zeros = self.add(form.Slice(range(values.size), range(1)), [padded])
        return Computed.laid(self.add(form.Affine.of(values.size, shift=values), [zeros]), x.shape)

    def slice(self, x: Operand, axis: int, part: slice) -> Operand:
        if not isinstance(x, Computed):
            return constant(x).swapaxes(axis, 0)[part].swapaxes(0, axis)
        axis = range(len(x.shape))[axis]
        kept = range(x.shape[axis])[part]
        if kept == range(x.shape[axis]):
            return x
        if not kept:
            return np.zeros(resized(x.shape, axis, 0), np.float32)
        order, cut, inner = self._along(x, axis)
        if len(kept) == 1:
            kept = range(kept[0], kept[0] + 1)
        if kept.step < 0 or (kept.step > 1 and inner > 1):
            return self._take(x, axis, np.arange(kept.start, kept.stop, kept.step))
        spread = range(kept[0] * (inner or 1), (kept[-1] + 1) * (inner or 1), kept.step)
        return Computed.laid(
            self._cut(self.arranged(x, order, cut), int(inner > 0), spread),
            resized(x.shape, axis, len(kept)),
            order,
        )

    def split(self, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
        """A size of -1 takes what the others leave."""
        ends = np.cumsum([0, *(x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes)])
        if ends[-1] != x.shape[axis]:
            raise ModelError("its parts do not add up to its input")
        return [self.slice(x, axis, slice(*part)) for part in pairwise(ends.tolist())]

    def gather(self, x: Operand, axis: int, indices: Array) -> Operand:
        if not isinstance(x, Computed):
            self.draft.spend(indices.size * prod(x.shape))
            return np.asarray(constant(x).take(indices, axis))
        axis = range(len(x.shape))[axis]
        if indices.size == 1:
            start = range(x.shape[axis])[indices.item()]
            y = self.slice(x, axis, slice(start, start + 1))
        else:
            y = self._take(x, axis, np.where(indices < 0, indices + x.shape[axis], indices).ravel())
        return self.reshape(y, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def _take(self, x: Computed, axis: int, indices: Array) -> Computed:
        order, cut, inner = self._along(x, axis)
        self.draft.spend(8 * len(indices) * inner)
        spread = (indices[:, None] * inner + np.arange(inner)).ravel() if inner else indices
        taken = self.add(form.Take(spread, int(inner > 0)), [self.arranged(x, order, cut)])
        return Computed.laid(taken, resized(x.shape, axis, len(indices)), order)

    def tile(self, x: Operand, counts: Sequence[int]) -> Operand:
        for axis, (size, count) in enumerate(zip(x.shape, counts, strict=True)):
            if count != 1:
                self.draft.spend(8 * size * abs(count))
                x = self.gather(x, axis, np.arange(size * count) % size)
        return x

    def count(self, start: Operand, stop: Operand, step: Operand) -> Array:
        """As `range`."""
        first, last, by = (constant(part).item() for part in (start, stop, step))
        self.draft.spend(8 * abs(int((last - first) / by)))
        return np.arange(first, last, by, dtype=constant(start).dtype)

    def broadcast(self, x: Computed, shape: Dims) -> Computed:
        """With as many axes as `shape`, and those of one repeated to fit it."""
        x = replace(x, shape=(1,) * (len(shape) - len(x.shape)) + x.shape)
        for axis, size in enumerate(shape):
            if x.shape[axis] < size:
                self.draft.spend(8 * size)
                x = self._take(x, axis, np.zeros(size, int))
        return x

    def pad(
        self,
        x: Computed,
        axis: int,
        before: int,
        after: int,
        mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant",
    ) -> Computed:
        """A constant is zeros, and an amount below zero crops."""
        axis = range(len(x.shape))[axis]
        x = computed(self.slice(x, axis, slice(max(-before, 0), min(after, 0) or None)))
        before, after = max(before, 0), max(after, 0)
        if not before + after:
            return x
        if mode != "constant":
            self.draft.spend(8 * (before + x.shape[axis] + after))
            return self._take(x, axis, np.pad(np.arange(x.shape[axis]), (before, after), mode))
        order, cut, inner = self._along(x, axis)
        op = form.Pad(time=(before * inner, after * inner)) if inner else form.Pad(channels=(before, after))
        padded = self.add(op, [self.arranged(x, order, cut)])
        return Computed.laid(padded, resized(x.shape, axis, before + x.shape[axis] + after), order)

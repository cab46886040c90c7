"""The layers that both formats have, in real values. Each reader maps its own operators onto these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Graph, Tensor, Window
from tapedge.graph.readers.elementwise import Elementwise, real
from tapedge.graph.readers.values import Computed, Dims, Operand, Stepped, computed, constant, resized
from tapedge.graph.rewrite import finish
from tapedge.graph.rewrite.folding import SteppedConv
from tapedge.graph.rewrite.spectra import FourierPart, fourier_conv

Reduction = Literal["mean", "sum", "max", "min"]
Padding = Literal["upper", "lower"] | Sequence[tuple[int, int]]
"""(before, after) for each spatial axis, or enough to keep ceil(size / stride), any odd one at that end."""


@dataclass(frozen=True)
class Sliding:
    """A convolution's or a pool's window, with a number for each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Padding
    channels_last: bool

    def over(self, x: Computed) -> tuple[int, dict[int, Window]]:
        """The channel axis of `x`, and the window along each of its spatial axes."""
        if len(x.shape) != len(self.kernel) + 2 or min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ModelError(f"its window does not fit an input of {x.shape}")
        windows = {}
        for at, window in enumerate(map(Window, self.kernel, self.strides, self.dilations)):
            axis = at + (1 if self.channels_last else 2)
            if isinstance(self.padding, str):
                size = x.shape[axis]
                total = max((size - 1) // window.stride * window.stride + window.span - size, 0)
                before = (total + (self.padding == "lower")) // 2
                windows[axis] = replace(window, pad=(before, total - before))
            else:
                windows[axis] = replace(window, pad=self.padding[at])
        if len(windows) != len(self.kernel):
            raise ModelError("it lacks a stride or a dilation for an axis")
        return len(x.shape) - 1 if self.channels_last else 1, windows


def _joined(windows: Sequence[Window], sizes: Sequence[int]) -> Window:
    """One window for all axes, which is 1-D wherever that says the same."""
    used = [(w, size) for w, size in zip(windows, sizes, strict=True) if size > 1 or w.width > 1 or w.padded]
    if len(used) < 2:
        return used[0][0] if used else Window(1)
    if all(w.width == w.stride == 1 and not w.padded for w, _ in used):
        return Window(1)
    if all(w.width == w.span == size and not w.padded for w, size in used):
        return Window(prod(sizes))
    if len(used) > 2:
        raise UnsupportedError("it slides over more than two axes")
    return Window.over_image(used[0][0], *used[1])


class Layers(Elementwise):
    def finished(self, x: Computed) -> Graph:
        """The rewritten graph that ends in `x`."""
        self.draft.outputs = {"output": self.flat(self.dequantise(x) if x.tensor.quant else x)}
        return finish(self.draft)

    def conv(self, x: Computed, weights: Operand, bias: Operand | None, sliding: Sliding) -> Computed:
        """weights: (outputs, inputs / groups, *kernel)"""
        channel, windows = sliding.over(x)
        outputs, inputs, *kernel = weights.shape
        if kernel != list(sliding.kernel):
            raise ModelError(f"its weights {weights.shape} do not fit its window")
        # A batch is interleaved with the samples, and the window dilated to match. That undoes at no cost
        # how TensorFlow writes a dilation, by dealing the samples out over a batch.
        blocks = _blocks(x, list(windows))
        dealt = []
        for window, block in zip(windows.values(), blocks, strict=True):
            if block > 1 and window.stride > 1:
                raise UnsupportedError("it strides within a batch")
            before, after = window.pad
            dealt.append(
                replace(window, dilation=window.dilation * block, pad=(before * block, after * block))
            )
        window = _joined(dealt, [x.shape[axis] * block for axis, block in zip(windows, blocks, strict=True)])
        more = len(blocks) - 1
        order = [channel + more, *(at for n, axis in enumerate(windows) for at in (axis + more, n))]
        tensor = self.arranged(replace(x, shape=(*blocks, *x.shape[1:])), order, 1)
        op = _conv(self.reshape(weights, (outputs, inputs, -1)), bias, window, tensor.channels // inputs)
        shape = resized(_slid(x.shape, windows), channel, outputs)
        return replace(Computed.laid(self.add(op, [real(tensor)]), (*blocks, *shape[1:]), order), shape=shape)

    def dense(self, x: Computed, weights: Operand, bias: Operand | None) -> Computed:
        """weights: (outputs, inputs), over the last axis of `x`."""
        outputs, inputs = weights.shape
        if x.shape[-1] != inputs:
            raise ModelError(f"its weights {weights.shape} do not fit an input of {x.shape}")
        tensor, order = x.tensor, sorted(x.order, key=lambda axis: axis != len(x.shape) - 1)
        if tensor.size > inputs:
            tensor, weights = self.arranged(x, order, 1), self.reshape(weights, (outputs, inputs, 1))
        else:  # After a flatten the values stay where they are, and the weights move.
            lie = sorted(range(len(x.runs)), key=lambda at: -x.runs[at][1])
            weights = self.reshape(weights, (outputs, *(count for count, _ in x.runs)))
            weights = self.transpose(weights, (0, *(at + 1 for at in lie)))
            weights = self.reshape(weights, (outputs, *tensor.shape))
        y = self.add(_conv(weights, bias, Window(weights.shape[2]), 1), [real(tensor)])
        return Computed.laid(y, resized(x.shape, -1, outputs), order)

    def matmul(self, a: Operand, b: Operand) -> Operand:
        """As NumPy's, where one of the two is a constant matrix, or a single row or column."""
        if not isinstance(a, Computed) and not isinstance(b, Computed):
            self.draft.spend(prod(a.shape) * prod(b.shape) // max(a.shape[-1], 1))
            return np.asarray(constant(a) @ constant(b))
        if len(b.shape) == 1:
            return self.squeeze(self.matmul(a, self.expand(b, [1])), [-1])
        if len(a.shape) == 1:
            return self.squeeze(self.matmul(self.expand(a, [0]), b), [-2])
        if not isinstance(a, Computed):
            return self.swap(self.matmul(self.swap(b), self.swap(a)))
        if isinstance(b, Computed):
            if min(a.shape[-2], b.shape[-1]) > 1:
                raise UnsupportedError("it multiplies two computed matrices, as self-attention does")
            products = self.arithmetic("multiply", self.expand(a, [-1]), self.expand(b, [-3]))
            return self.reduce(products, [-2], False, "sum")
        y = self.dense(a, self.swap(self.reshape(b, b.shape[-2:])), None)
        return replace(y, shape=(1,) * (len(b.shape) - len(y.shape)) + y.shape)

    def einsum(self, equation: str, a: Operand, b: Operand) -> Operand:
        """Where it sums over one axis of a computed tensor and one of a constant matrix."""
        left, right, result = equation.replace(" ", "").replace("->", ",").split(",")
        if not isinstance(a, Computed):
            a, b, left, right = b, a, right, left
        (summed,), (new,) = set(left) & set(right), set(right) - set(left)
        axes = left.replace(summed, "")
        if (len(left), len(right), sorted(result)) != (len(set(left)), len(b.shape), sorted(axes + new)):
            raise UnsupportedError("it is no product with a matrix")
        rows = self.transpose(a, [*map(left.index, axes + summed)])
        y = self.matmul(rows, self.transpose(b, [*map(right.index, summed + new)]))
        return self.transpose(y, [*map((axes + new).index, result)])

    def pool(
        self,
        x: Computed,
        sliding: Sliding,
        largest: bool,
        count_padding: bool = False,
        round_up: bool = False,
    ) -> Computed:
        """`round_up` adds a last window that overhangs, provided that it starts before the padding."""
        channel, windows = sliding.over(x)
        for axis, window in windows.items():
            (before, after), size = window.pad, x.shape[axis]
            overhang = -(before + size + after - window.span) % window.stride if round_up else 0
            if size + after + overhang - window.span >= size:
                overhang = 0
            if window.span > before + size + after + overhang:
                raise UnsupportedError("its window is longer than its input")
            if count_padding and not largest:
                x, before, after = self.pad(x, axis, before, after), 0, 0
            windows[axis] = replace(window, pad=(before, after + overhang))
        order = [0, channel, *windows]
        window = _joined(list(windows.values()), [x.shape[axis] for axis in windows])
        return Computed.laid(
            self._pool(self.arranged(x, order, 2), window, largest), _slid(x.shape, windows), order
        )

    def reduce(self, x: Operand, axes: Sequence[int], keep: bool, kind: Reduction) -> Operand:
        if not isinstance(x, Computed):  # Such as the norm of a layer's weights.
            return self.folded(lambda values: getattr(np, kind)(values, tuple(axes), keepdims=keep), x)
        if kind == "min":
            return self.affine(computed(self.reduce(self.affine(x, -1.0), axes, keep, "max")), -1.0)
        reduced = {range(len(x.shape))[axis] for axis in axes}
        kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        shape = kept if keep else tuple(size for axis, size in enumerate(kept) if axis not in reduced)
        if (count := x.size_of(reduced)) == 1:
            return replace(x, shape=shape)
        if count == 2 and kind == "sum":  # Such as the two parts of a complex number.
            axis = max(reduced, key=x.shape.__getitem__)
            return replace(computed(self.arithmetic("add", *self.split(x, axis, [1, 1]))), shape=shape)
        order = x.order
        places = [at for at, axis in enumerate(order) if axis in reduced and x.shape[axis] > 1]
        outer, inner = x.size_of(order[: places[0]]), x.size_of(order[places[-1] + 1 :])
        if min(outer, inner) > 1 and outer * count * inner == x.tensor.size:
            cut, window = places[0], Window.over_image(Window(count), Window(1), inner)
        else:
            order.sort(key=reduced.__contains__)
            cut, window = len(order) - len(reduced), Window(count)
        y = Computed.laid(self._pool(self.arranged(x, order, cut), window, kind == "max"), kept, order)
        return replace(self.affine(y, count) if kind == "sum" else y, shape=shape)

    def standardise(self, x: Computed, axes: Sequence[int], epsilon: float) -> Computed:
        """To a mean of 0 and a variance of 1 over `axes`, as layer, instance and group norm do."""
        centred = self.arithmetic("subtract", x, self.reduce(x, axes, True, "mean"))
        variance = computed(self.reduce(self.square(centred), axes, True, "mean"))
        gain = self.function(self.affine(variance, shift=epsilon), "rsqrt")
        return computed(self.arithmetic("multiply", centred, gain))

    def softmax(self, x: Computed, axis: int, log: bool = False) -> Computed:
        order = sorted(x.order, key=range(len(x.shape))[axis].__ne__)
        tensor = real(self.arranged(x, order, 1))
        return Computed.laid(self.add(form.LogSoftmax() if log else form.Softmax(), [tensor]), x.shape, order)

    def fourier(self, x: Computed, taper: Array, size: int, hop: int) -> tuple[Computed, Computed]:
        """The real and imaginary parts, each (frames, size / 2 + 1), of the spectra of all of `x`, flat."""
        signal, parts = real(self.shaped(self.flat(x), 1)), []
        for imaginary in (False, True):
            op = FourierPart(taper.astype(np.float32), size, hop, imaginary)
            y = self.add(op if size > 1 and size.bit_count() == 1 else fourier_conv(self.draft, op), [signal])
            parts.append(Computed.laid(y, y.shape[::-1], (1, 0)))
        return parts[0], parts[1]

    def rfft(self, x: Computed, size: int) -> tuple[Computed, Computed]:
        """Along the last axis, which is cut or padded to `size`."""
        x = computed(self.slice(x, -1, slice(size)))
        first, second = self.fourier(x, np.ones(x.shape[-1]), size, x.shape[-1])
        shape = resized(x.shape, -1, size // 2 + 1)
        return replace(first, shape=shape), replace(second, shape=shape)

    def recurrent(self, x: Computed, weights: Operand, bias: Array, op: form.Recurrent) -> Computed:
        """(steps, units) from (steps, inputs). `weights` (gates, inputs) and `bias` are the input's."""
        given = x.shape[1] == len(bias) and np.array_equal(constant(weights), np.eye(len(bias)))
        gates = self.affine(x, shift=bias) if given else self.dense(x, weights, bias)
        return Computed.laid(self.add(op, [self.arranged(gates, (1, 0), 1)]), (x.shape[0], op.units), (1, 0))

    def _pool(self, tensor: Tensor, window: Window, largest: bool) -> Tensor:
        if largest:
            return self.add(form.MaxPool(window), [tensor])
        return self.add(form.AveragePool(window), [real(tensor)])


def _slid(shape: Dims, windows: dict[int, Window]) -> Dims:
    return tuple(
        windows[axis].sizes_after(size)[0] if axis in windows else size for axis, size in enumerate(shape)
    )


def _blocks(x: Computed, spatial: list[int]) -> list[int]:
    """The batch as a factor for each spatial axis: the one whose samples it lies between, else the last."""
    runs = x.runs_by_axis()
    if runs and len(runs[0]) == len(spatial):
        return [count for count, _ in runs[0]]
    between = [
        axis for axis in spatial if runs and runs[0] and runs[axis] and runs[axis][-1][1] == prod(runs[0][0])
    ]
    return [x.shape[0] if axis == (between or spatial)[-1] else 1 for axis in spatial]


def _conv(weights: Operand, bias: Operand | None, window: Window, groups: int) -> SteppedConv:
    """weights: (outputs, inputs / groups, width)"""
    values, steps = constant(weights).astype(np.float32, order="C"), None
    if isinstance(weights, Stepped) and (weights.steps == weights.steps[:, :1, :1]).all():
        steps = np.abs(weights.steps[:, 0, 0], dtype=np.float64)
    offsets = np.zeros(len(values), np.float32) if bias is None else constant(bias).astype(np.float32).ravel()
    return SteppedConv(values, offsets, window, groups, steps=steps)

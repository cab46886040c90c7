"""The layers that both formats have, in real values. Each reader maps its own operators onto these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Literal

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Affine, Curve, Graph, Quant, Tensor, Window
from tapedge.graph.readers.layout import Layout, Stepped, Value, View, computed, constant, integers, resized
from tapedge.graph.rewrite import finish
from tapedge.graph.rewrite.folding import SteppedConv
from tapedge.graph.scales import is_plain

Arithmetic = Literal["add", "subtract", "multiply", "divide"]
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

    def over(self, x: View) -> tuple[int, Window]:
        """The axis of `x` that is time, and the window along it. The other axes must be trivial."""
        first = 1 if self.channels_last else 2
        sizes = x.shape[first:][: len(self.kernel)]
        if len(x.shape) != len(self.kernel) + 2 or min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ModelError(f"its window does not fit an input of {x.shape}")
        windows = list(map(Window, self.kernel, self.strides, self.dilations))
        for axis, (size, window) in enumerate(zip(sizes, windows, strict=True)):
            if isinstance(self.padding, str):
                total = max((size - 1) // window.stride * window.stride + window.span - size, 0)
                before = (total + (self.padding == "lower")) // 2
                windows[axis] = replace(window, pad=(before, total - before))
            else:
                windows[axis] = replace(window, pad=self.padding[axis])
        used = [i for i, window in enumerate(windows) if sizes[i] > 1 or window.width > 1 or any(window.pad)]
        if len(used) > 1 or x.shape[0] != x.block:
            raise UnsupportedError(f"it slides over an input of {x.shape}, which is not one 1-D signal")
        axis = used[0] if used else 0
        return first + axis, windows[axis]


def quant_of(scale: float, zero_point: int, dtype: str) -> Quant:
    if dtype not in ("int8", "uint8"):
        raise UnsupportedError(f"it works on {dtype} values")
    return Quant(float(scale), int(zero_point) - (128 if dtype == "uint8" else 0))


class Layers(Layout):
    def finished(self, x: View) -> Graph:
        """The rewritten graph that ends in `x`."""
        if x.block > 1:
            raise UnsupportedError("its output is a batch")
        x = self.dequantise(x) if x.tensor.quant else x
        flat = not x.channels_last or 1 in x.tensor.shape
        self.draft.outputs = {"output": x.tensor if flat else self._flip(x.tensor)}
        return finish(self.draft)

    def quantise(self, x: View, quant: Quant) -> View:
        """A tensor that is in this scale already, or has been put in it for another reader, is shared."""
        draft = self.draft
        earlier = [y for y in draft.readers[x.tensor][:8] if is_plain(draft.nodes[y].op)]
        for tensor in draft.int8_sources([x.tensor]) + earlier:
            if tensor.quant == quant:
                return replace(x, tensor=tensor)
        return replace(x, tensor=self.add(Affine.of(x.tensor.channels), [_real(x.tensor)], quant))

    def dequantise(self, x: View, read_as: Quant | None = None) -> View:
        """`read_as` is the scale that the file reads the integers with, should it differ from their own."""
        own = x.tensor.quant
        if own is None:
            raise ModelError("it dequantises a float tensor")
        read_as = read_as or own
        shift = read_as.scale * (own.zero_point - read_as.zero_point)
        return replace(
            x, tensor=self.add(Affine.of(x.tensor.channels, read_as.scale / own.scale, shift), [x.tensor])
        )

    def clip(self, x: View, low: float = -inf, high: float = inf) -> View:
        if (low, high) == (-inf, inf):
            return x
        return self.affine(x, low=np.minimum(low, high), high=high)

    def affine(
        self,
        x: View,
        scale: Array | float = 1.0,
        shift: Array | float = 0.0,
        low: Array | float = -inf,
        high: Array | float = inf,
    ) -> View:
        """The constants broadcast against `x`, and the axes along which they vary become the channels."""
        parts = [np.asarray(part) for part in (scale, shift, low, high)]
        shape = np.broadcast_shapes(x.shape, *(part.shape for part in parts))
        if prod(shape) != x.tensor.size:
            raise UnsupportedError("it repeats its input to fit a constant")
        tensor, last = x.tensor, x.channels_last
        if any(part.size > 1 for part in parts):
            own = np.broadcast_shapes((1,) * len(shape), *(part.shape for part in parts))
            varying = [axis for axis, size in enumerate(own) if size > 1]
            last = prod(shape[varying[0] :]) < prod(shape[: varying[-1] + 1])
            spread = tuple(
                size if (axis >= varying[0] if last else axis <= varying[-1]) else 1
                for axis, size in enumerate(shape)
            )
            if x.block > 1 and varying != [len(shape) - 1]:
                raise UnsupportedError("it varies over a batch")
            tensor = self.arranged(x, prod(spread), last)
            parts = [np.broadcast_to(part, spread) for part in parts]
        op = Affine.of(tensor.channels, *(part.ravel() for part in parts))
        return View(self.add(op, [_real(tensor)]), shape, last, x.block)

    def curve(self, x: View, op: Curve) -> View:
        return replace(x, tensor=self.add(op, [_real(x.tensor)]))

    def leaky_relu(self, x: View, slope: Array | float) -> View:
        if np.ndim(slope) <= len(x.shape) and np.size(slope) == 1:
            return self.curve(x, Curve("leaky", np.asarray(slope).item()))
        below = self._scaled(x, slope, high=0)
        return computed(self.arithmetic("add", below, self._scaled(x, 1.0, low=0)))

    def arithmetic(self, kind: Arithmetic, a: Value, b: Value) -> Value:
        if isinstance(a, View) and isinstance(b, View):
            if kind == "multiply":
                return self._combined(form.Mul(), *sorted((a, b), key=lambda x: -x.tensor.size))
            if kind != "divide":
                return self._combined(form.Add(), a, self._scaled(b, -1.0) if kind == "subtract" else b)
        elif isinstance(a, View):
            value = constant(b).astype(np.float64)
            if kind in ("add", "subtract"):
                return self.affine(a, shift=value if kind == "add" else -value)
            return self.affine(a, value if kind == "multiply" else 1 / value)
        elif not isinstance(b, View):
            return self.folded(_CONSTANT_ARITHMETIC[kind], a, b)
        if kind == "divide":
            raise UnsupportedError("it divides by a computed tensor")
        return self.affine(b, -1.0, constant(a)) if kind == "subtract" else self.arithmetic(kind, b, a)

    def power(self, x: Value, exponent: Value) -> Value:
        if not isinstance(x, View):
            return self.folded(np.power, x, exponent)
        if integers(exponent) not in ([2], [3]) or constant(exponent) % 1:
            raise UnsupportedError("it is neither a square nor a cube")
        square = self.arithmetic("multiply", x, x)
        return square if constant(exponent) == 2 else self.arithmetic("multiply", square, x)

    def bound(self, upper: bool, a: Value, b: Value) -> Value:
        """The elementwise minimum if `upper`, else the maximum."""
        if isinstance(b, View):
            a, b = b, a
        if not isinstance(a, View):
            return self.folded(np.minimum if upper else np.maximum, a, b)
        return self.affine(a, high=constant(b)) if upper else self.affine(a, low=constant(b))

    def folded(self, function: Callable[..., Array], *values: Value | None) -> Array:
        """An elementwise function of constants."""
        arrays = [constant(value) for value in values]
        self.draft.spend(8 * prod(np.broadcast_shapes(*(array.shape for array in arrays))))
        return np.asarray(function(*arrays))

    def conv(self, x: View, weights: Value, bias: Value | None, sliding: Sliding) -> View:
        """weights: (outputs, inputs / groups, *kernel)"""
        axis, window = sliding.over(x)
        channel_axis = -1 if sliding.channels_last else 1
        outputs, inputs, *kernel = weights.shape
        if kernel != list(sliding.kernel):
            raise ModelError(f"its weights {weights.shape} do not fit its window")
        if x.block > 1:
            if window.stride > 1 or any(window.pad):
                raise UnsupportedError("it strides or pads within a batch")
            window = replace(window, dilation=window.dilation * x.block)
        tensor = self.arranged(x, x.shape[channel_axis], sliding.channels_last)
        op = _conv(self.reshape(weights, (outputs, inputs, -1)), bias, window, tensor.channels // inputs)
        y = self.add(op, [_real(tensor)])
        shape = resized(resized(x.shape, channel_axis, outputs), axis, y.length // x.block)
        return View(y, shape, sliding.channels_last, x.block)

    def dense(self, x: View, weights: Value, bias: Value | None) -> View:
        """weights: (outputs, inputs), over the last axis of `x`."""
        outputs, inputs = weights.shape
        if x.shape[-1] != inputs:
            raise ModelError(f"its weights {weights.shape} do not fit an input of {x.shape}")
        tensor = x.tensor
        if tensor.size > inputs:
            tensor, weights = self.arranged(x, inputs, True), self.reshape(weights, (outputs, inputs, 1))
        elif x.channels_last:  # After a flatten the values stay where they are, and the weights move.
            weights = self.transpose(self.reshape(weights, (outputs, *tensor.shape[::-1])), (0, 2, 1))
        else:
            weights = self.reshape(weights, (outputs, *tensor.shape))
        y = self.add(_conv(weights, bias, Window(weights.shape[2]), 1), [_real(tensor)])
        return View(y, resized(x.shape, -1, outputs), True)

    def pool(
        self, x: View, sliding: Sliding, largest: bool, count_padding: bool = False, round_up: bool = False
    ) -> View:
        """`round_up` adds a last window that overhangs, provided that it starts before the padding."""
        axis, window = sliding.over(x)
        (before, after), size = window.pad, x.shape[axis]
        overhang = -(before + size + after - window.span) % window.stride if round_up else 0
        if size + after + overhang - window.span >= size:
            overhang = 0
        tensor = self.arranged(x, x.shape[-1 if sliding.channels_last else 1], sliding.channels_last)
        if count_padding and not largest:
            tensor, before, after = self.add(form.Pad(time=window.pad), [tensor]), 0, 0
        window = replace(window, pad=(before, after + overhang))
        if window.span > tensor.length + sum(window.pad):
            raise UnsupportedError("its window is longer than its input")
        y = self.add(form.MaxPool(window), [tensor]) if largest else self._average(tensor, window)
        return View(y, resized(x.shape, axis, y.length), sliding.channels_last)

    def reduce(self, x: View, axes: Sequence[int], keep: bool, kind: Literal["mean", "max", "sum"]) -> View:
        reduced = {range(len(x.shape))[axis] for axis in axes}
        shape = tuple(
            1 if axis in reduced else size for axis, size in enumerate(x.shape) if keep or axis not in reduced
        )
        if prod(shape) == x.tensor.size:
            return replace(x, shape=shape)
        tensor = self.arranged(x, prod(shape), channels_last=_come_first(reduced, x.shape))
        window = Window(tensor.length)
        y = View(
            self.add(form.MaxPool(window), [tensor]) if kind == "max" else self._average(tensor, window),
            shape,
        )
        return self.affine(y, tensor.length) if kind == "sum" else y

    def softmax(self, x: View, axis: int, log: bool = False) -> View:
        tensor, last, _ = self.along(x, axis, as_channels=True)
        return View(self.add(form.LogSoftmax() if log else form.Softmax(), [_real(tensor)]), x.shape, last)

    def _combined(self, op: form.Add | form.Mul, a: View, b: View) -> View:
        """Only in a product may `b` be the smaller: a gate, which is repeated along one end of the axes."""
        shape, last, size = np.broadcast_shapes(a.shape, b.shape), a.channels_last, b.tensor.size
        if prod(shape) != a.tensor.size or (size < a.tensor.size and isinstance(op, form.Add)):
            raise UnsupportedError("it repeats its inputs to fit each other")
        if a.block * b.block > 1:
            raise UnsupportedError("it works on a batch")
        if size in (1, a.tensor.size):
            first, second = a.tensor, self.arranged(b, min(a.tensor.channels, size), last)
        else:
            own = {axis for axis, count in enumerate(b.shape, len(shape) - len(b.shape)) if count > 1}
            by_channel = _come_first(own, shape) != last
            first = self.arranged(a, size if by_channel else a.tensor.size // size, last)
            second = self.arranged(b, size if by_channel else 1, False)
        return View(self.add(op, [_real(first), _real(second)]), shape, last)

    def _average(self, tensor: Tensor, window: Window) -> Tensor:
        return self.add(form.AveragePool(window), [_real(tensor)])

    def _scaled(self, x: View, gain: Array | float, low: float = -inf, high: float = inf) -> View:
        """Clipped, then scaled. Int8 values stay exact in another scale, so a sum of them can be integer."""
        y = self.affine(self.clip(x, low, high), gain)
        for source in self.draft.int8_sources([x.tensor]):
            if source.quant and np.size(gain) == 1 and 1e-6 < abs(factor := np.asarray(gain).item()) < 1e6:
                zero_point = source.quant.zero_point if factor > 0 else -1 - source.quant.zero_point
                return self.dequantise(self.quantise(y, Quant(source.quant.scale * abs(factor), zero_point)))
        return y


def _come_first(axes: set[int], shape: Sequence[int]) -> bool:
    """Whether these axes come before the others, or else after them."""
    flags = [axis in axes for axis, size in enumerate(shape) if size > 1]
    if flags not in (sorted(flags), sorted(flags, reverse=True)):
        raise UnsupportedError(f"it works on a middle axis of {shape}, so the network is not 1-D")
    return flags[0]


def _real(tensor: Tensor) -> Tensor:
    if tensor.quant:
        raise UnsupportedError("it computes on integers that it has not dequantised")
    return tensor


def _conv(weights: Value, bias: Value | None, window: Window, groups: int) -> SteppedConv:
    """weights: (outputs, inputs / groups, width)"""
    values, steps = constant(weights).astype(np.float32, order="C"), None
    if isinstance(weights, Stepped) and (weights.steps == weights.steps[:, :1, :1]).all():
        steps = np.abs(weights.steps[:, 0, 0], dtype=np.float64)
    offsets = np.zeros(len(values), np.float32) if bias is None else constant(bias).astype(np.float32).ravel()
    return SteppedConv(values, offsets, window, groups, steps=steps)


def _divide(a: Array, b: Array) -> Array:
    """Integers divide towards zero."""
    return np.asarray(np.true_divide(a, b)).astype(a.dtype)


_CONSTANT_ARITHMETIC: dict[Arithmetic, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
}

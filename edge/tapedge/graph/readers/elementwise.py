"""The operators that both formats have and that work value by value, in real values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Literal

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Activation, Affine, Function, FunctionKind, Quant, Tensor
from tapedge.graph.functions import activation_at, function_at
from tapedge.graph.readers.layout import Layout
from tapedge.graph.readers.values import Computed, Operand, computed, constant
from tapedge.graph.scales import is_plain

Arithmetic = Literal["add", "subtract", "multiply", "divide"]
_ROOTS: dict[float, FunctionKind] = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
MOST_FACTORS = 8


def quant_of(scale: float, zero_point: int, dtype: str) -> Quant:
    if dtype not in ("int8", "uint8"):
        raise UnsupportedError(f"it works on {dtype} values")
    return Quant(float(scale), int(zero_point) - (128 if dtype == "uint8" else 0))


class Elementwise(Layout):
    def quantise(self, x: Computed, quant: Quant) -> Computed:
        """A tensor that is in this scale already, or has been put in it for another reader, is shared."""
        draft = self.draft
        earlier = [y for y in draft.readers[x.tensor][:8] if is_plain(draft.nodes[y].op)]
        for tensor in draft.int8_sources([x.tensor]) + earlier:
            if tensor.quant == quant:
                return replace(x, tensor=tensor)
        return replace(x, tensor=self.add(Affine.of(x.tensor.channels), [real(x.tensor)], quant))

    def dequantise(self, x: Computed, read_as: Quant | None = None) -> Computed:
        """`read_as` is the scale that the file reads the integers with, should it differ from their own."""
        own = x.tensor.quant
        if own is None:
            raise ModelError("it dequantises a float tensor")
        read_as = read_as or own
        shift = read_as.scale * (own.zero_point - read_as.zero_point)
        return replace(
            x, tensor=self.add(Affine.of(x.tensor.channels, read_as.scale / own.scale, shift), [x.tensor])
        )

    def clip(self, x: Computed, low: float = -inf, high: float = inf) -> Computed:
        if (low, high) == (-inf, inf):
            return x
        return self.affine(x, low=np.minimum(low, high), high=high)

    def affine(
        self,
        x: Computed,
        scale: Array | float = 1.0,
        shift: Array | float = 0.0,
        low: Array | float = -inf,
        high: Array | float = inf,
    ) -> Computed:
        """The constants broadcast against `x`, and the axes along which they vary become the channels."""
        parts = [np.asarray(part) for part in (scale, shift, low, high)]
        shape = np.broadcast_shapes(x.shape, *(part.shape for part in parts))
        x = self.broadcast(x, shape)
        own = np.broadcast_shapes((1,) * len(shape), *(part.shape for part in parts))
        if prod(own) > 1:
            order, cut = _channels_over(x, {axis for axis, size in enumerate(own) if size > 1})
            spread = [size if axis in order[:cut] else 1 for axis, size in enumerate(shape)]
            x = Computed.laid(self.arranged(x, order, cut), shape, order)
            parts = [np.broadcast_to(part, spread).transpose(order) for part in parts]
        op = Affine.of(x.tensor.channels, *(part.ravel() for part in parts))
        return replace(x, tensor=self.add(op, [real(x.tensor)]))

    def activation(self, x: Operand, op: Activation) -> Operand:
        if not isinstance(x, Computed):
            return self.folded(lambda values: activation_at(op, values).astype(np.float32), x)
        return replace(x, tensor=self.add(op, [real(x.tensor)]))

    def function(self, x: Operand, kind: FunctionKind) -> Operand:
        if not isinstance(x, Computed):
            return self.folded(lambda values: function_at(Function(kind), values).astype(np.float32), x)
        if kind == "reciprocal" and (square := self._under_root(x)):
            return self.function(square, "rsqrt")
        return replace(x, tensor=self.add(Function(kind), [real(x.tensor)]))

    def _under_root(self, x: Computed) -> Computed | None:
        node = self.draft.nodes.get(x.tensor)
        return replace(x, tensor=node.inputs[0]) if node and node.op == Function("sqrt") else None

    def leaky_relu(self, x: Computed, slope: Array | float) -> Operand:
        if np.ndim(slope) <= len(x.shape) and np.size(slope) == 1:
            return self.activation(x, Activation("leaky", np.asarray(slope).item()))
        return self.arithmetic("add", self._scaled(x, slope, high=0), self._scaled(x, 1.0, low=0))

    def arithmetic(self, kind: Arithmetic, a: Operand, b: Operand) -> Operand:
        if not isinstance(b, Computed):
            if not isinstance(a, Computed):
                return self.folded(_CONSTANT_ARITHMETIC[kind], a, b)
            value = constant(b).astype(np.float64)
            if kind in ("add", "subtract"):
                return self.affine(a, shift=value if kind == "add" else -value)
            return self.affine(a, value if kind == "multiply" else 1 / value)
        if kind == "divide":
            return self.arithmetic("multiply", a, self.function(b, "reciprocal"))
        if not isinstance(a, Computed):
            return self.affine(b, -1.0, constant(a)) if kind == "subtract" else self.arithmetic(kind, b, a)
        if kind == "multiply":
            # The square of a magnitude is the power that it came from.
            return (a == b and self._under_root(a)) or self._combined(form.Mul(), a, b)
        return self._combined(form.Add(), a, self._scaled(b, -1.0) if kind == "subtract" else b)

    def square(self, x: Operand) -> Operand:
        return self.arithmetic("multiply", x, x)

    def power(self, x: Operand, exponent: Operand) -> Operand:
        if not isinstance(x, Computed):
            return self.folded(np.power, x, exponent)
        times = float(constant(exponent).item())
        if times in _ROOTS:
            return self.function(x, _ROOTS[times])
        if times % 1:
            return self.function(self.affine(computed(self.function(x, "log")), times), "exp")
        if not 1 <= abs(times) <= MOST_FACTORS:
            raise UnsupportedError(f"its exponent is 0, or a whole number past {MOST_FACTORS}")
        y: Operand = x
        for _ in range(int(abs(times)) - 1):
            y = self.arithmetic("multiply", y, x)
        return y if times > 0 else self.function(y, "reciprocal")

    def bound(self, upper: bool, a: Operand, b: Operand) -> Operand:
        """The elementwise minimum if `upper`, else the maximum."""
        if isinstance(a, Computed) and isinstance(b, Computed):
            return self._extreme(upper, a, b)
        if isinstance(b, Computed):
            a, b = b, a
        if not isinstance(a, Computed):
            return self.folded(np.minimum if upper else np.maximum, a, b)
        return self.affine(a, high=constant(b)) if upper else self.affine(a, low=constant(b))

    def choose(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        """`a` where a constant condition holds, and else `b`. One of the two must be constant too."""
        if isinstance(a, Computed):
            return self.choose(~constant(condition), constant(b), a)
        if not isinstance(b, Computed):
            return self.folded(np.where, condition, a, b)
        low, high = (self.folded(np.where, condition, a, np.array(end)) for end in (-inf, inf))
        return self.affine(b, low=low, high=high)

    def _extreme(self, upper: bool, a: Computed, b: Computed) -> Operand:
        """The bound plus the excess over it, which also lifts the log of 0 to a floor."""
        if a.tensor.size < b.tensor.size:
            a, b = b, a
        gap = computed(self.arithmetic("subtract", a, b))
        return self.arithmetic("add", b, self.clip(gap, high=0) if upper else self.clip(gap, low=0))

    def folded(self, function: Callable[..., Array], *values: Operand | None) -> Array:
        """An elementwise function of constants."""
        arrays = [constant(value) for value in values]
        self.draft.spend(8 * prod(np.broadcast_shapes(*(array.shape for array in arrays))))
        return np.asarray(function(*arrays))

    def spread(self, x: Operand, shape: Sequence[int]) -> Operand:
        """Broadcast against an array of `shape`."""
        if isinstance(x, Computed):
            return self.broadcast(x, np.broadcast_shapes(x.shape, tuple(shape)))
        return self.folded(lambda a, b: np.broadcast_arrays(a, b)[0], x, np.broadcast_to(False, shape))

    def softplus(self, x: Operand) -> Operand:
        """In the form that cannot overflow."""
        tail = self.function(self.affine(computed(self.function(x, "abs")), -1.0), "exp")
        rest = self.function(self.affine(computed(tail), shift=1.0), "log")
        return self.arithmetic("add", self.clip(computed(x), low=0), rest)

    def _combined(self, op: form.Add | form.Mul, a: Computed, b: Computed) -> Computed:
        if a.tensor.size < b.tensor.size:
            a, b = b, a
        shape = np.broadcast_shapes(a.shape, b.shape)
        a, b = self.broadcast(a, shape), replace(b, shape=(1,) * (len(shape) - len(b.shape)) + b.shape)
        if b.tensor.size == 1 or (a.shape, a.runs) == (b.shape, b.runs):
            second = self.shaped(b.tensor, min(a.tensor.channels, b.tensor.size))
            return replace(a, tensor=self.add(op, [real(a.tensor), real(second)]))
        order, own = a.order, {axis for axis, size in enumerate(b.shape) if size > 1}
        if b.shape == shape:
            first = self.shaped(self.arranged(a, order, 0), a.tensor.channels)
            second = self.shaped(self.arranged(b, order, 0), a.tensor.channels)
        else:
            along_time = own == set([axis for axis in order if shape[axis] > 1][-len(own) :])
            order.sort(key=lambda axis: (axis in own) == along_time)
            cut = len(order) - len(own) if along_time else len(own)
            first, second = self.arranged(a, order, cut), self.arranged(b, order, cut)
        return Computed.laid(self.add(op, [real(first), real(second)]), shape, order)

    def _scaled(self, x: Computed, gain: Array | float, low: float = -inf, high: float = inf) -> Computed:
        """Clipped, then scaled. Int8 values stay exact in another scale, so a sum of them can be integer."""
        y = self.affine(self.clip(x, low, high), gain)
        for source in self.draft.int8_sources([x.tensor]):
            if source.quant and np.size(gain) == 1 and 1e-6 < abs(factor := np.asarray(gain).item()) < 1e6:
                zero_point = source.quant.zero_point if factor > 0 else -1 - source.quant.zero_point
                return self.dequantise(self.quantise(y, Quant(source.quant.scale * abs(factor), zero_point)))
        return y


def _channels_over(x: Computed, axes: set[int]) -> tuple[list[int], int]:
    """An order, and a count of channel axes that takes in `axes`: the tensor's own, if it does."""
    order = x.order
    for cut in range(len(order) + 1):
        if axes.issubset(order[:cut]) and x.size_of(order[:cut]) == x.tensor.channels:
            return order, cut
    return sorted(order, key=lambda axis: axis not in axes), len(axes)


def real(tensor: Tensor) -> Tensor:
    if tensor.quant:
        raise UnsupportedError("it computes on integers that it has not dequantised")
    return tensor


def _divide(a: Array, b: Array) -> Array:
    """Integers divide towards zero."""
    return np.asarray(np.true_divide(a, b)).astype(a.dtype)


_CONSTANT_ARITHMETIC: dict[Arithmetic, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
}

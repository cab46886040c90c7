"""Float graphs written like NumPy, over (channels, length) values.

>>> tap = Expression.input(1, 2048)
>>> levels = (np.ones((8, 129)) @ tap.spectrum(np.hanning(256), hop=128) + 1e-9).log()
>>> graph = build({"levels": levels - levels.mean(), "peak": abs(tap).max()})
>>> graph.outputs["levels"].shape
(8, 15)

Every value has both axes: an index or a reduction leaves an axis of one. Constants broadcast as in NumPy,
but a 1-D constant has a value for each channel where there are as many channels and one sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.draft import Draft
from tapedge.graph.form import Affine, Graph, Op, Shape, Tensor, Window
from tapedge.graph.rewrite import tidy

Index = int | slice


@dataclass(frozen=True, eq=False)
class Expression:
    """A tensor of a graph that is being built."""

    draft: Draft
    tensor: Tensor

    __array_ufunc__ = None  # NumPy then leaves `array * expression` to us.

    @staticmethod
    def input(channels: int, length: int) -> "Expression":
        draft = Draft(Tensor("input", channels, length))
        return Expression(draft, draft.input)

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def size(self) -> int:
        return self.tensor.size

    def then(self, op: Op, *others: "Expression") -> "Expression":
        """Any operator of the graph form, with this as its first input."""
        name = f"{type(op).__name__.lower()}_{len(self.draft.nodes)}"
        return Expression(self.draft, self.draft.add(op, [x.tensor for x in (self, *others)], name))

    def through(self, graph: Graph) -> dict[str, "Expression"]:
        """The outputs of another graph, float or int8, given this, reshaped to fit, as its input."""
        made = {graph.input: self.reshape(*graph.input.shape).tensor}
        for node in graph.nodes:
            inputs = [made[tensor] for tensor in node.inputs]
            made[node.output] = self.draft.add(node.op, inputs, node.output.name, node.output.quant)
        return {name: Expression(self.draft, made[tensor]) for name, tensor in graph.outputs.items()}

    def call(self, graph: Graph) -> "Expression":
        """The first of those outputs."""
        return next(iter(self.through(graph).values()))

    def __add__(self, other: "Term") -> "Expression":
        return self._with(form.Add(), other) if isinstance(other, Expression) else self.affine(shift=other)

    def __mul__(self, other: "Term") -> "Expression":
        return self._with(form.Mul(), other) if isinstance(other, Expression) else self.affine(other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __sub__(self, other: "Term") -> "Expression":
        return self + (-other if isinstance(other, Expression) else -np.asarray(other, np.float64))

    def __rsub__(self, other: ArrayLike) -> "Expression":
        return self.affine(-1.0, other)

    def __truediv__(self, other: "Term") -> "Expression":
        return self * (1 / other if isinstance(other, Expression) else 1 / np.asarray(other, np.float64))

    def __rtruediv__(self, other: ArrayLike) -> "Expression":
        return self.then(form.Function("reciprocal")).affine(other)

    def __abs__(self) -> "Expression":
        return self.then(form.Function("abs"))

    def __matmul__(self, matrix: ArrayLike) -> "Expression":
        """Times a constant (length, outputs)."""
        return self.T.__rmatmul__(np.transpose(matrix)).T

    def __rmatmul__(self, matrix: ArrayLike) -> "Expression":
        """A constant (outputs, channels) times this."""
        return self.conv(np.atleast_2d(matrix)[..., None])

    def __getitem__(self, index: Index | tuple[Index, Index]) -> "Expression":
        parts = index if isinstance(index, tuple) else (index, slice(None))
        kept = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        return self.then(form.Slice(*(at if isinstance(at, range) else range(at, at + 1) for at in kept)))

    def affine(
        self, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0, low: ArrayLike = -inf, high: ArrayLike = inf
    ) -> "Expression":
        """clip(x * scale + shift, low, high) for constants. Those of (channels, 1) cost least."""
        given = [np.asarray(part) for part in (scale, shift, low, high)]
        parts = [x[:, None] if (*x.shape, 1) == self.shape else np.atleast_2d(x) for x in given]
        spread = self.broadcast(np.broadcast_shapes(self.shape, *(part.shape for part in parts)))
        channels, length = spread.shape
        if all(part.shape[1] == 1 for part in parts):
            return spread.then(Affine.of(channels, *(part[:, 0] for part in parts)))
        each = Affine.of(spread.size, *(np.broadcast_to(part, spread.shape).ravel() for part in parts))
        return spread.reshape(-1, 1).then(each).reshape(channels, length)

    def clip(self, low: ArrayLike = -inf, high: ArrayLike = inf) -> "Expression":
        return self.affine(low=low, high=high)

    def relu(self) -> "Expression":
        return self.clip(0.0)

    def maximum(self, other: "Expression") -> "Expression":
        """The larger of each pair, to within the rounding of their difference."""
        return (self - other).relu() + other

    def square(self) -> "Expression":
        return self * self

    def log(self) -> "Expression":
        return self.then(form.Function("log"))

    def exp(self) -> "Expression":
        return self.then(form.Function("exp"))

    def sqrt(self) -> "Expression":
        return self.then(form.Function("sqrt"))

    def rsqrt(self) -> "Expression":
        return self.then(form.Function("rsqrt"))

    def sigmoid(self) -> "Expression":
        return self.then(form.Activation("sigmoid"))

    def tanh(self) -> "Expression":
        return self.then(form.Activation("tanh"))

    def softmax(self) -> "Expression":
        """Over the channels."""
        return self.then(form.Softmax())

    def reshape(self, channels: int, length: int) -> "Expression":
        """One of the two may be -1."""
        shape = np.broadcast_to(0, self.shape).reshape(channels, length).shape
        return self if shape == self.shape else self.then(form.Reshape(*shape))

    @property
    def T(self) -> "Expression":
        return self.reshape(*self.shape[::-1]) if 1 in self.shape else self.then(form.Transpose())

    def take(self, indices: ArrayLike, axis: int) -> "Expression":
        return self.then(form.Take(np.asarray(indices, np.int64), axis))

    def broadcast(self, shape: Sequence[int]) -> "Expression":
        """With each axis of one repeated to fit `shape`."""
        x = self
        for axis, size in enumerate(shape):
            x = x.take(np.zeros(size), axis) if x.shape[axis] == 1 < size else x
        return x

    def pad(self, before: int, after: int) -> "Expression":
        """With zeros along time."""
        return self.then(form.Pad(time=(before, after)))

    def conv(
        self,
        weights: ArrayLike,
        bias: ArrayLike = 0.0,
        stride: int = 1,
        dilation: int = 1,
        pad: tuple[int, int] = (0, 0),
    ) -> "Expression":
        """As `torch.conv1d`: weights are (outputs, channels / groups, width), which gives the groups."""
        values = np.ascontiguousarray(weights, np.float32)
        outputs, inputs, width = values.shape
        window, groups = Window(width, stride, dilation, pad), max(self.shape[0] // inputs, 1)
        return self.then(form.Conv(values, np.full(outputs, bias, np.float32), window, groups))

    def dense(self, weights: ArrayLike, bias: ArrayLike = 0.0) -> "Expression":
        """(outputs, 1) from all the values, channel after channel, and weights of (outputs, size)."""
        return self.conv(np.reshape(weights, (-1, *self.shape)), bias)

    def spectrum(self, taper: ArrayLike, hop: int = 1, size: int | None = None) -> "Expression":
        """Power (size / 2 + 1, frames) of one channel; `size` is the taper's, up to a power of two."""
        values = np.asarray(taper, np.float32)
        return self.then(form.Spectrum(values, size or 1 << (len(values) - 1).bit_length(), hop))

    def mean_pool(self, width: int, stride: int | None = None) -> "Expression":
        return self.then(form.AveragePool(Window(width, stride or width)))

    def max_pool(self, width: int, stride: int | None = None) -> "Expression":
        return self.then(form.MaxPool(Window(width, stride or width)))

    def mean(self, axis: int | None = None) -> "Expression":
        if axis == 0 and self.shape[1] > 1:
            return self.conv(np.full((1, self.shape[0], 1), 1 / self.shape[0]))
        return self._reduced(form.AveragePool, axis)

    def sum(self, axis: int | None = None) -> "Expression":
        return self.mean(axis) * (self.size if axis is None else self.shape[axis])

    def max(self, axis: int | None = None) -> "Expression":
        return self._reduced(form.MaxPool, axis)

    def min(self, axis: int | None = None) -> "Expression":
        return -(-self).max(axis)

    def _reduced(self, pool: type[form.AveragePool | form.MaxPool], axis: int | None) -> "Expression":
        rows = self.reshape(1, -1) if axis is None else self.T if axis == 0 else self
        pooled = rows.then(pool(Window(rows.shape[1])))
        return pooled.T if axis == 0 else pooled

    def _with(self, op: form.Add | form.Mul, other: "Expression") -> "Expression":
        first, second = (self, other) if self.size >= other.size else (other, self)
        return first.broadcast(np.broadcast_shapes(first.shape, second.shape)).then(op, second)


Term = Expression | Array | float


def concat(parts: Sequence[Expression], axis: int = 0) -> Expression:
    return parts[0].then(form.Concat(axis), *parts[1:])


def column(parts: Sequence[Expression]) -> Expression:
    """All the values of all the parts as (values, 1), each part channel after channel."""
    return concat([part.reshape(1, -1) for part in parts], 1).T


def build(outputs: Expression | Mapping[str, Expression]) -> Graph:
    """The graph of these outputs. What they do not need is left out, and what is done twice is shared."""
    named = {"output": outputs} if isinstance(outputs, Expression) else outputs
    draft = next(iter(named.values())).draft
    tensors = {name: x.tensor for name, x in named.items()}
    return tidy(Draft.of(Graph(draft.input, tuple(draft.nodes.values()), tensors)))

"""The graph form: a list of nodes over (channels, length) tensors, batch 1.

It knows no file format. A tensor is float32, or int8 when it has a `Quant`; readers store unsigned tensors
as signed by taking 128 from the values and the zero point. Bounds, scales and shifts are in real units
whatever the tensors' types. An image lies along the length, row after row, and only a `Window` knows how
long its rows are. `tapedge.graph.interpreter` defines what each operator computes.

`apply` is the way to make a node: it works out the output's shape and refuses whatever does not fit. The
compiler's memory safety rests on those checks, and `Graph` repeats them for every node.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf, isnan, prod
from typing import Literal, get_args

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import ModelError, UnsupportedError

MAX_TENSOR_VALUES = 1 << 26
MAX_NODES = 10_000
MAX_SPECTRUM_SIZE = 1 << 16

Shape = tuple[int, int]
ActivationKind = Literal["leaky", "elu", "sigmoid", "tanh", "erf", "gelu", "gelu_tanh", "silu", "hard_swish"]
FunctionKind = Literal["log", "exp", "sqrt", "rsqrt", "reciprocal", "abs"]


def _require(holds: object, expected: str) -> None:
    if not holds:
        raise ModelError(f"expected {expected}")


@dataclass(frozen=True)
class Quant:
    """real = scale * (stored - zero_point)"""

    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        _require(1e-30 < self.scale < 1e30, f"a positive, finite scale, found {self.scale}")
        _require(-128 <= self.zero_point <= 127, f"an 8-bit zero point, found {self.zero_point}")


@dataclass(frozen=True, eq=False)
class Tensor:
    """Tensors are compared by identity; the name is for people."""

    name: str
    channels: int
    length: int
    quant: Quant | None = None

    def __post_init__(self) -> None:
        _require(min(self.shape) >= 1, f"at least one value in {self.name}, found shape {self.shape}")
        _require(self.size <= MAX_TENSOR_VALUES, f"at most {MAX_TENSOR_VALUES:,} values in {self.name}")

    @property
    def shape(self) -> Shape:
        return self.channels, self.length

    @property
    def size(self) -> int:
        return self.channels * self.length


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool slides along time; `pad` is (before, after).

    Over an image, whose rows have `columns` values, these numbers say how it slides along a row, and `down`
    says how it slides from row to row. Its taps, like the output, go row after row.
    """

    width: int
    stride: int = 1
    dilation: int = 1
    pad: tuple[int, int] = (0, 0)
    down: "Window | None" = None
    columns: int = 0

    @staticmethod
    def over_image(down: "Window", across: "Window", columns: int) -> "Window":
        return Window(across.width, across.stride, across.dilation, across.pad, down, columns)

    @property
    def axes(self) -> tuple["Window", ...]:
        """A 1-D window for each axis: (along time,) or (down, across)."""
        return (self.down, Window(self.width, self.stride, self.dilation, self.pad)) if self.down else (self,)

    @property
    def taps(self) -> int:
        return prod(axis.width for axis in self.axes)

    @property
    def padded(self) -> bool:
        return any(any(axis.pad) for axis in self.axes)

    @property
    def suits_pool(self) -> bool:
        """Whether it is undilated and always covers some of the input."""
        return all(axis.dilation == 1 and max(axis.pad) < axis.width for axis in self.axes)

    @property
    def span(self) -> int:
        return (self.width - 1) * self.dilation + 1

    def sizes(self, length: int) -> tuple[int, ...]:
        """The size of each axis of an input of `length`: (length,) or (rows, columns)."""
        return (length // self.columns, self.columns) if self.down else (length,)

    def sizes_after(self, length: int) -> tuple[int, ...]:
        """The same for the output."""
        pairs = zip(self.axes, self.sizes(length), strict=True)
        return tuple((size + sum(axis.pad) - axis.span) // axis.stride + 1 for axis, size in pairs)

    def length_after(self, source: Tensor) -> int:
        if self.down or self.columns:
            whole = self.columns >= 1 and source.length % self.columns == 0
            _require(whole and self.down and not self.down.down, f"whole rows of {self.columns} values")
        values = source.channels
        for axis, size in zip(self.axes, self.sizes(source.length), strict=True):
            _require(
                min(axis.width, axis.stride, axis.dilation) >= 1 and min(axis.pad) >= 0, f"a valid {self}"
            )
            padded = size + sum(axis.pad)
            values *= padded
            _require(max(values, axis.stride, axis.dilation) <= MAX_TENSOR_VALUES, "less padding")
            _require(
                axis.span <= padded, f"a window within the {padded} samples of its input, found {axis.span}"
            )
        return prod(self.sizes_after(source.length))


@dataclass(frozen=True, eq=False)
class Conv:
    """Convolution, then a clip to [low, high]. Depthwise is `groups` = input channels; dense is length 1.

    weights: (outputs, inputs / groups, taps); bias: (outputs,). Between float tensors both are float32.
    Between int8 tensors the weights are int16 within ±255 (the stored value less its zero point), with
    `weight_scales` (outputs,), and the bias is int32 in units of input scale x weight scale.
    """

    weights: Array
    bias: Array
    window: Window
    groups: int = 1
    weight_scales: Floats | None = None
    low: float = -inf
    high: float = inf


@dataclass(frozen=True, eq=False)
class Affine:
    """clip(x * scale + shift, low, high), each a float32 array of (channels,).

    Input and output may each be float or int8, so this is also batch norm, ReLU, quantise and dequantise.
    """

    scale: Floats
    shift: Floats
    low: Floats
    high: Floats

    @staticmethod
    def of(
        channels: int,
        scale: Array | float = 1.0,
        shift: Array | float = 0.0,
        low: Array | float = -inf,
        high: Array | float = inf,
    ) -> "Affine":
        return Affine(*(np.full(channels, part, np.float32) for part in (scale, shift, low, high)))


@dataclass(frozen=True)
class Activation:
    """An activation that no clip can express. `slope` scales the part below zero of `leaky` and `elu`.

    An int8 input and output each have their own scale.
    """

    kind: ActivationKind
    slope: float = 1.0

    @property
    def rises(self) -> bool:
        """Whether it never falls, so that a max-pool gives the same before it as after."""
        return self.kind in ("leaky", "elu", "sigmoid", "tanh", "erf") and self.slope >= 0


@dataclass(frozen=True)
class Function:
    """A function of each value, between float tensors. `log` is natural, and `rsqrt` is 1 / sqrt(x).

    As in IEEE arithmetic, the log of 0 is -inf, the log or root of a negative value is NaN, and NaN stays.
    """

    kind: FunctionKind


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The power |rfft(frame * taper, size)|² of frames `hop` apart, between float tensors.

    It takes (1, samples) and gives (size / 2 + 1, frames). A frame is as long as the float32 `taper`, and is
    followed by zeros up to `size`, a power of two. Only whole frames count, and the first starts at 0.
    """

    taper: Floats
    size: int
    hop: int = 1

    @property
    def window(self) -> Window:
        return Window(len(self.taper), self.hop)


@dataclass(frozen=True, eq=False)
class Recurrent:
    """The recurrence of a GRU or an LSTM, from a state of zeros, between float tensors.

    It takes (gates * units, steps), the input's share of each gate, which a `Conv` makes, and gives the
    state after each step, (units, steps). With `reverse` it starts at the last step. `weights`
    (gates * units, units) and `bias` (gates * units,) make the state's share. As in PyTorch, a GRU's gates
    are reset, update and new, and the reset acts after the weights and bias; an LSTM's are input, forget,
    cell and output.
    """

    kind: Literal["gru", "lstm"]
    weights: Floats
    bias: Floats
    reverse: bool = False

    @property
    def units(self) -> int:
        return int(self.weights.shape[1])


@dataclass(frozen=True)
class MaxPool:
    """Padding never wins. A global pool is a window of the whole length."""

    window: Window


@dataclass(frozen=True)
class AveragePool:
    """Padding is zeros, which count towards the divisor only with `count_padding`. It may requantise."""

    window: Window
    count_padding: bool = False


@dataclass(frozen=True)
class Add:
    """The sum of two tensors, clipped. Int8 inputs and the output each have their own scale.

    The second may have one channel, one sample or both, and is then repeated to fit the first.
    """

    low: float = -inf
    high: float = inf


@dataclass(frozen=True)
class Mul:
    """Their product, as `Add`."""

    low: float = -inf
    high: float = inf


@dataclass(frozen=True)
class Concat:
    """Joins tensors along channels (axis 0) or time (axis 1). All have one scale."""

    axis: int = 0


@dataclass(frozen=True)
class Pad:
    """Real zeros (before, after) on each axis."""

    channels: tuple[int, int] = (0, 0)
    time: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Slice:
    """The channels and samples to keep, as ascending ranges inside the input."""

    channels: range
    time: range


@dataclass(frozen=True, eq=False)
class Take:
    """The channels (axis 0) or samples (axis 1) at these integer `indices`, which may repeat."""

    indices: Array
    axis: int = 0


@dataclass(frozen=True)
class Reshape:
    """The same values, channel after channel, in another shape."""

    channels: int
    length: int


@dataclass(frozen=True)
class Transpose:
    """Swaps channels and time."""


@dataclass(frozen=True)
class Softmax:
    """Over the channels, between float tensors."""


@dataclass(frozen=True)
class LogSoftmax:
    """The logarithm of `Softmax`. Its output serves as logits."""


_Move = Concat | Pad | Slice | Take | Reshape | Transpose
_Real = Function | Spectrum | Recurrent | Softmax | LogSoftmax
Op = Conv | Affine | Activation | MaxPool | AveragePool | Add | Mul | _Real | _Move

FLOAT_ONLY = (Function, Spectrum, Recurrent, Softmax, LogSoftmax)
"""Operators with no int8 form."""
KEEPS_QUANT = (MaxPool, Concat, Pad, Slice, Take, Reshape, Transpose)
"""Operators that only move values: their inputs and their output share one `Quant`."""


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True, eq=False, init=False)
class Graph:
    """Nodes in running order. Input and outputs are float32, and flat they are in the file's own order.

    `outputs` have names; a lone tensor is called "output". One run gives them all, flat and end to end.
    """

    input: Tensor
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Tensor]

    def __init__(self, input: Tensor, nodes: Sequence[Node], outputs: Tensor | Mapping[str, Tensor]) -> None:
        named = {"output": outputs} if isinstance(outputs, Tensor) else dict(outputs)
        vars(self).update(input=input, nodes=tuple(nodes), outputs=named)
        _require(len(self.nodes) <= MAX_NODES, f"at most {MAX_NODES:,} operators")
        _require(named and not any(end.quant for end in (input, *named.values())), "a float input and output")
        known = {self.input}
        for node in self.nodes:
            name = node.output.name
            _require(known.issuperset(node.inputs), f"the inputs of {name} to be computed before it")
            _require(node.output not in known, f"{name} to be computed once")
            checked = apply(node.op, node.inputs, name, node.output.quant).output
            _require(checked.shape == node.output.shape, f"shape {checked.shape} for {name}")
            _require(checked.quant == node.output.quant, f"{name} to keep its input's scale")
            known.add(node.output)
        _require(known.issuperset(named.values()), "the output to be computed")

    @property
    def output(self) -> Tensor:
        """The first output, which holds a model's scores."""
        return next(iter(self.outputs.values()))

    @property
    def places(self) -> dict[str, slice]:
        """Where each output lies in the flat result."""
        ends = accumulate(tensor.size for tensor in self.outputs.values())
        return {
            name: slice(end - x.size, end) for (name, x), end in zip(self.outputs.items(), ends, strict=True)
        }

    def joined(self) -> "Graph":
        """The graph whose one output is this one's flat result."""
        if len(self.outputs) == 1:
            return self
        rows = [apply(Reshape(1, x.size), [x], name) for name, x in self.outputs.items()]
        whole = apply(Concat(1), [row.output for row in rows], "outputs")
        return Graph(self.input, (*self.nodes, *rows, whole), whole.output)

    def readers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor."""
        found: dict[Tensor, list[Node]] = {self.input: [], **{node.output: [] for node in self.nodes}}
        for node in self.nodes:
            for tensor in node.inputs:
                found[tensor].append(node)
        return found


def apply(op: Op, inputs: Sequence[Tensor], name: str, quant: Quant | None = None) -> Node:
    """A checked node. `quant` is the output's; operators in `KEEPS_QUANT` take their input's instead."""
    try:
        wanted = 2 if isinstance(op, Add | Mul) else max(len(inputs), 1) if isinstance(op, Concat) else 1
        _require(len(inputs) == wanted, f"{wanted} inputs, found {len(inputs)}")
        if isinstance(op, KEEPS_QUANT):
            quant = inputs[0].quant
            _require(all(tensor.quant == quant for tensor in inputs), "inputs of one scale")
        elif not isinstance(op, Affine) and any((x.quant is None) != (quant is None) for x in inputs):
            raise UnsupportedError("it mixes float and int8 tensors")
        return Node(op, tuple(inputs), Tensor(name, *_shape_after(op, inputs), quant))
    except ModelError as error:
        raise type(error)(f"{type(op).__name__} {name}: {error}") from None


def _shape_after(op: Op, inputs: Sequence[Tensor]) -> Shape:
    x = inputs[0]
    _require(x.quant is None or not isinstance(op, FLOAT_ONLY), "a float input")
    match op:
        case Conv():
            _check_conv(op, x)
            return len(op.weights), op.window.length_after(x)
        case Affine():
            for part in (op.scale, op.shift, op.low, op.high):
                _require(
                    part.shape == (x.channels,) and part.dtype == np.float32, "a float32 for each channel"
                )
            _require(np.isfinite([op.scale, op.shift]).all(), "a finite scale and shift")
            _require((op.low <= op.high).all(), "a lower bound below the upper one")
        case Activation():
            _require(op.kind in get_args(ActivationKind) and abs(op.slope) < 1e30, f"a valid {op}")
        case Function():
            _require(op.kind in get_args(FunctionKind), f"a valid {op}")
        case Spectrum():
            _require(x.channels == 1, f"one channel, found {x.channels}")
            _require(op.taper.ndim == 1 and _finite_floats(op.taper), "a finite float32 taper")
            _require(
                max(len(op.taper), 2) <= op.size <= MAX_SPECTRUM_SIZE and op.size.bit_count() == 1,
                f"a power of two from the taper's length to {MAX_SPECTRUM_SIZE}, found {op.size}",
            )
            frames = op.window.length_after(x)
            _require(frames * op.size <= MAX_TENSOR_VALUES, "fewer frames")
            return op.size // 2 + 1, frames
        case Recurrent():
            _require(op.kind in ("gru", "lstm") and op.weights.ndim == 2, "a GRU's or an LSTM's weights")
            gates = (3 if op.kind == "gru" else 4) * op.units
            _require(x.channels == len(op.weights) == gates, f"{gates} gates, found {x.channels}")
            _require(op.bias.shape == (gates,), f"{gates} biases, found {op.bias.size}")
            _require(_finite_floats(op.weights, op.bias), "finite float32 weights and bias")
            return op.units, x.length
        case MaxPool() | AveragePool():
            if not op.window.suits_pool:
                raise UnsupportedError("it is dilated, or padded by its whole width")
            return x.channels, op.window.length_after(x)
        case Add() | Mul():
            other = inputs[1].shape
            fits = other in (x.shape, (x.channels, 1), (1, x.length), (1, 1))
            _require(fits, f"equal shapes, found {x.shape} and {other}")
            _require(op.low <= op.high, "a lower bound below the upper one")
        case Concat():
            _require(op.axis in (0, 1), "axis 0 or 1")
            _require(len({part.shape[1 - op.axis] for part in inputs}) == 1, "inputs that line up")
            joined = sum(part.shape[op.axis] for part in inputs)
            return (x.channels, joined) if op.axis else (joined, x.length)
        case Pad():
            _require(min(*op.channels, *op.time) >= 0, "padding of zero or more")
            return x.channels + sum(op.channels), x.length + sum(op.time)
        case Slice():
            for kept, size in zip((op.channels, op.time), x.shape, strict=True):
                _require(kept and kept.step > 0 and kept[0] >= 0 and kept[-1] < size, f"{kept} within {size}")
            return len(op.channels), len(op.time)
        case Take():
            at = op.indices
            _require(
                op.axis in (0, 1) and at.ndim == 1 and at.size and at.dtype.kind == "i", "a list of indices"
            )
            _require(at.min() >= 0 and at.max() < x.shape[op.axis], f"indices within {x.shape[op.axis]}")
            return (x.channels, len(at)) if op.axis else (len(at), x.length)
        case Reshape():
            _require(op.channels * op.length == x.size, f"a shape of {x.size} values")
            return op.channels, op.length
        case Transpose():
            return x.length, x.channels
    return x.shape


def _finite_floats(*arrays: Array) -> bool:
    return all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays)


def _check_conv(op: Conv, x: Tensor) -> None:
    _require(op.weights.ndim == 3 and op.weights.size, "weights of (outputs, inputs, width)")
    outputs, inputs, width = op.weights.shape
    _require(op.groups >= 1 and outputs % op.groups == 0, f"{outputs} outputs in {op.groups} equal groups")
    _require(
        inputs * op.groups == x.channels, f"weights for {x.channels} channels, found {inputs * op.groups}"
    )
    _require(width == op.window.taps, f"weights of width {op.window.taps}, found {width}")
    _require(op.bias.shape == (outputs,), f"{outputs} biases, found {op.bias.size}")
    _require(not isnan(op.low) and op.low <= op.high, "a lower bound below the upper one")
    if x.quant is None:
        _require(op.weights.dtype == op.bias.dtype == np.float32, "float32 weights and bias")
        _require(np.isfinite(op.weights).all() and np.isfinite(op.bias).all(), "finite weights and bias")
        return
    scales = op.weight_scales
    _require(op.weights.dtype == np.int16 and op.bias.dtype == np.int32, "int16 weights and an int32 bias")
    _require(op.weights.min() >= -255 and op.weights.max() <= 255, "weights within ±255")
    _require(
        scales is not None and scales.shape == (outputs,) and ((scales >= 0) & (scales < 1e30)).all(),
        "a finite weight scale, not below zero, for each output",
    )

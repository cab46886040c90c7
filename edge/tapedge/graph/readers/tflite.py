"""TFLite's operators in the graph form. A quantised tensor is rounded after the operator that makes it."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.form import Activation, FunctionKind, Quant
from tapedge.graph.formats.listing import Operator
from tapedge.graph.formats.tflite import parse
from tapedge.graph.readers import tflite_sequences
from tapedge.graph.readers.elementwise import Arithmetic, quant_of
from tapedge.graph.readers.layers import Reduction, Sliding
from tapedge.graph.readers.layout import VALUES_A_TENSOR
from tapedge.graph.readers.translate import Translator, first
from tapedge.graph.readers.values import Computed, Operand, computed, constant, dequantised, integers
from tapedge.graph.scales import real_range

_BOUNDS = {"RELU": (0, inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1)}
_FUSED_BOUNDS = [(-inf, inf), _BOUNDS["RELU"], _BOUNDS["RELU_N1_TO_1"], _BOUNDS["RELU6"]]
_ACTIVATIONS = {
    "ABS": Activation("leaky", -1.0),
    "ELU": Activation("elu"),
    "HARD_SWISH": Activation("hard_swish"),
    "LOGISTIC": Activation("sigmoid"),
    "TANH": Activation("tanh"),
}
_ARITHMETIC: dict[str, Arithmetic] = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
_REDUCTIONS: dict[str, Reduction] = {"REDUCE_MIN": "min", "MEAN": "mean", "REDUCE_MAX": "max", "SUM": "sum"}
_FUNCTIONS: dict[str, FunctionKind] = {"EXP": "exp", "LOG": "log", "RSQRT": "rsqrt", "SQRT": "sqrt"}
_OF_CONSTANTS = {
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "LESS": np.less,
    "LOGICAL_AND": np.logical_and,
}
_RESHAPES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
_SAME_SCALE = {
    *(*_RESHAPES, "TRANSPOSE", "PAD", "PADV2", "SLICE", "STRIDED_SLICE", "GATHER", "SPLIT", "SPLIT_V"),
    *("MAX_POOL_2D", "AVERAGE_POOL_2D", "MAXIMUM", "MINIMUM", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
    *("MIRROR_PAD", "REVERSE_V2", "UNPACK", "TILE", "BROADCAST_TO"),
}
"""The int8 spec gives these one scale for input and output; LiteRT's kernels ignore a difference."""


class TfliteReader(Translator):
    def __init__(self, content: bytes) -> None:
        listing = parse(content)
        super().__init__(listing, channels_last=True)
        self.tensors, self.loops = listing.tensors, listing.loops
        self.floors: dict[str, list[tuple[int, int]]] = {}
        """Padding with the lowest value, left for the max pools that read it to apply."""
        self.imaginary: dict[str, Operand] = {}
        """The imaginary part of each complex tensor, whose value is its real part."""
        every = listing.operators + [operator for loop in self.loops.values() for operator in loop.operators]
        others = [operator.inputs for operator in every if operator.kind != "MAX_POOL_2D"]
        self.not_only_pooled = set(dict(listing.outputs)).union(
            *others, *(x.outputs for x in self.loops.values())
        )
        for operator in listing.operators:
            if operator.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":  # Each tap starts from a state of zeros.
                self.values.update(dict.fromkeys(operator.inputs[tflite_sequences.STATES], np.zeros(1)))
        if self.net.input.tensor.quant:
            self.values[listing.input_name] = self.net.dequantise(self.net.input)

    def stored(self, name: str) -> Operand:
        values, tensor = constant(super().stored(name)), self.tensors[name]
        if values.dtype.kind not in "iu" or not len(tensor.scales):
            return values
        self.net.draft.spend(values.size)
        return dequantised(values, tensor.scales, tensor.zero_points, tensor.axis)

    def translate(self, operator: Operator, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
        if operator.kind == "RFFT2D" or any(name in self.imaginary for name in operator.inputs):
            return self._complex(operator, inputs)
        if operator.kind == "WHILE":
            return self._loop(operator, inputs)
        if operator.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
            y = tflite_sequences.lstm(self.net, inputs, operator.options)
            return [self._rounded(operator.outputs[0], y)]
        result = self._compute(operator, inputs)
        outputs = result if isinstance(result, list) else [result]
        if operator.options.get("fusedActivationFunction") and not isinstance(result, Computed):
            raise UnsupportedError("it clips a constant")
        return [
            self._finished(operator, name, y) if isinstance(y, Computed) else y
            for name, y in zip(operator.outputs, outputs, strict=True)
        ]

    def _loop(self, operator: Operator, state: Sequence[Any]) -> Sequence[Operand]:
        """Step by step, as long as constants decide when it ends. Keras writes its recurrent layers so."""

        def call(role: str) -> list[Operand]:
            subgraph = self.loops[operator.options[role]]
            self.values.update(zip(subgraph.inputs, state, strict=True))
            self.net.draft.spend(VALUES_A_TENSOR * len(subgraph.inputs + subgraph.outputs))
            self.walk(subgraph.operators)
            if self.imaginary.keys() & subgraph.outputs:
                raise UnsupportedError("it carries complex values")
            return [self.value(name) for name in subgraph.outputs]

        while constant(call("condSubgraphIndex")[0]).item():
            state = call("bodySubgraphIndex")
        return state

    def _complex(self, operator: Operator, inputs: Sequence[Any]) -> list[Operand]:
        net, kind, (x, *others), (name,) = self.net, operator.kind, inputs, operator.outputs
        if kind == "RFFT2D":
            rows, size = integers(others[0])
            if rows != 1 or x.shape[-2] != 1 or operator.inputs[0] in self.imaginary:
                raise UnsupportedError("it transforms two axes")
            y, self.imaginary[name] = net.rfft(computed(x), size)
            return [y]
        imaginary = self.imaginary[operator.inputs[0]]
        if kind == "COMPLEX_ABS":
            return [net.function(net.arithmetic("add", net.square(x), net.square(imaginary)), "sqrt")]
        if kind == "SHAPE":
            return [np.array(x.shape, np.int32)]
        if kind in ("REAL", "IMAG"):
            return [x if kind == "REAL" else imaginary]
        if kind not in (*_RESHAPES, "TRANSPOSE", "SLICE", "STRIDED_SLICE"):
            raise UnsupportedError("it works on complex values")
        moved: list[Any] = [self._move(operator, [part, *others]) for part in (x, imaginary)]
        self.imaginary[name] = moved.pop()
        return moved

    def _finished(self, operator: Operator, name: str, y: Computed) -> Computed:
        y = self.net.clip(y, *_FUSED_BOUNDS[_index(operator.options.get("fusedActivationFunction", 0))])
        if operator.kind in _SAME_SCALE:
            sources = [x for x in operator.inputs if isinstance(self.values.get(x), Computed)]
            if any(self._quant(source) != self._quant(name) for source in sources):
                raise UnsupportedError("its input and its output differ in scale")
        return self._rounded(name, y)

    def _rounded(self, name: str, y: Computed) -> Computed:
        quant = self._quant(name)
        return self.net.dequantise(self.net.quantise(y, quant)) if quant else y

    def _quant(self, name: str) -> Quant | None:
        tensor = self.tensors[name]
        if tensor.dtype == "float32":
            return None
        if len(tensor.scales) != 1:
            raise UnsupportedError(f"it works on {tensor.dtype} values without a single scale")
        return quant_of(tensor.scales[0], tensor.zero_points[0], tensor.dtype)

    def _compute(self, operator: Operator, inputs: Sequence[Any]) -> Operand | list[Operand]:
        net, kind, options = self.net, operator.kind, operator.options
        x, second = first(2, inputs)
        match kind:
            case "QUANTIZE":
                return computed(x)
            case "DEQUANTIZE":
                return x if isinstance(x, Computed) else constant(x).astype(np.float32)
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                weights = net.transpose(second, (0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2))
                sliding = _sliding(weights.shape[2:], options)
                return net.conv(computed(x), weights, self._bias(operator), sliding)
            case "FULLY_CONNECTED" if not options.get("weightsFormat"):
                rows = x if options.get("keepNumDims") else net.reshape(x, (-1, second.shape[1]))
                if isinstance(rows, Computed) and not isinstance(second, Computed):
                    return net.dense(rows, second, self._bias(operator))
                y, bias = net.matmul(rows, net.swap(second)), self._bias(operator)
                return y if bias is None else net.arithmetic("add", y, bias)
            case "BATCH_MATMUL":
                left = net.swap(x) if options.get("adjX") else x
                return net.matmul(left, net.swap(second) if options.get("adjY") else second)
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                sliding = _sliding((options["filterHeight"], options["filterWidth"]), options)
                if floor := self.floors.get(operator.inputs[0]):
                    if isinstance(sliding.padding, str):
                        raise UnsupportedError("it pads an input that is padded already")
                    sliding = replace(sliding, padding=floor)
                return net.pool(computed(x), sliding, largest=kind == "MAX_POOL_2D")
            case _ if kind in _REDUCTIONS:
                return net.reduce(
                    computed(x), integers(second), options.get("keepDims", False), _REDUCTIONS[kind]
                )
            case _ if kind in _BOUNDS:
                return net.clip(computed(x), *_BOUNDS[kind])
            case _ if kind in _ARITHMETIC:
                return net.arithmetic(_ARITHMETIC[kind], x, second)
            case "SQUARED_DIFFERENCE":
                return net.square(net.arithmetic("subtract", x, second))
            case _ if kind in _FUNCTIONS:
                return net.function(x, _FUNCTIONS[kind])
            case "NEG":
                return net.affine(computed(x), -1.0)
            case "MAXIMUM" | "MINIMUM":
                return net.bound(kind == "MINIMUM", x, second)
            case "LEAKY_RELU" | "PRELU":
                return net.leaky_relu(computed(x), constant(second) if kind == "PRELU" else options["alpha"])
            case "SQUARE" | "POW":
                return net.power(x, second if kind == "POW" else np.array(2))
            case "GELU":
                return net.activation(
                    computed(x), Activation("gelu_tanh" if options.get("approximate") else "gelu")
                )
            case _ if kind in _ACTIVATIONS:
                return net.activation(x, _ACTIVATIONS[kind])
            case "LOG_SOFTMAX":
                return net.softmax(computed(x), -1, log=True)
            case "SOFTMAX":
                return net.softmax(net.affine(computed(x), options["beta"]), -1)
        return self._move(operator, inputs)

    def _move(self, operator: Operator, inputs: Sequence[Any]) -> Operand | list[Operand]:
        net, kind, options = self.net, operator.kind, operator.options
        x: Operand = inputs[0]
        second, third, fourth = first(3, inputs[1:])
        match kind:
            case "RESHAPE":
                given = second is not None and len(second.shape) == 1
                return net.reshape(x, integers(second if given else options["newShape"]))
            case "SQUEEZE":
                axes = options.get("squeezeDims")
                return net.squeeze(x, [] if axes is None else integers(axes))
            case "EXPAND_DIMS":
                return net.expand(x, integers(second))
            case "TRANSPOSE":
                return net.transpose(x, integers(second))
            case "CONCATENATION":
                return net.concat(inputs, options["axis"])
            case "PACK":
                return net.concat([net.expand(part, [options["axis"]]) for part in inputs], options["axis"])
            case "PADV2" if third is not None and constant(third).any():
                self._note_floor(operator.outputs[0], constant(second), constant(third).item())
                return computed(x)
            case "PAD" | "PADV2":
                return self._padded(computed(x), constant(second), 0)
            case "MIRROR_PAD":
                for axis, (before, after) in enumerate(constant(second).tolist()):
                    x = net.pad(
                        computed(x), axis, before, after, "symmetric" if options["mode"] else "reflect"
                    )
                return x
            case "REVERSE_V2":
                for axis in integers(second):
                    x = net.slice(x, axis, slice(None, None, -1))
                return x
            case "UNPACK":
                axis = options["axis"]
                return [net.gather(x, axis, np.array(at)) for at in range(len(operator.outputs))]
            case "SLICE":
                for axis, (start, size) in enumerate(zip(integers(second), integers(third), strict=True)):
                    x = net.slice(x, axis, slice(start, None if size == -1 else start + size))
                return x
            case "STRIDED_SLICE" if not options["offset"]:
                parts = zip(integers(second), integers(third), integers(fourth), strict=True)
                return self._strided_slice(x, list(parts), options)
            case "GATHER" if not options["batchDims"]:
                return net.gather(x, options["axis"], constant(second))
            case "SPLIT":
                (axis,), count = integers(x), len(operator.outputs)
                return net.split(second, axis, [second.shape[axis] // count] * count)
            case "SPLIT_V":
                return net.split(x, integers(third)[0], integers(second))
            case "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND":
                return self._dealt(
                    computed(x), integers(second), constant(third), kind == "SPACE_TO_BATCH_ND"
                )
            case "TILE":
                return net.tile(x, integers(second))
            case "BROADCAST_TO":
                return net.spread(x, integers(second))
            case "FILL":
                return net.spread(constant(second), integers(x))
            case "ZEROS_LIKE":
                return net.spread(np.zeros((), self.tensors[operator.outputs[0]].dtype), x.shape)
            case "RANGE":
                return net.count(x, second, third)
            case "SHAPE":
                return np.array(x.shape, np.int32)
            case "REDUCE_PROD":
                return np.asarray(constant(x).prod(tuple(integers(second)), keepdims=options["keepDims"]))
            case "CAST":
                return constant(x).astype(self.tensors[operator.outputs[0]].dtype)
            case _ if kind in _OF_CONSTANTS:
                return net.folded(_OF_CONSTANTS[kind], x, second)
        raise UnsupportedError("it is not among the operators that are compiled")

    def _bias(self, operator: Operator) -> Operand | None:
        """An int32 bias is in units of input scale x weight scale, whatever scale it declares."""
        source, weights, name, *_ = *operator.inputs, ""
        if self.tensors[weights].dtype == "int8" and self.tensors[weights].zero_points.any():
            raise UnsupportedError("its int8 weights have a zero point, against the specification")
        stored = self.listing.constants.get(name)
        if stored is None or stored.dtype.kind == "f":
            return self.values.get(name)
        return np.asarray(
            stored * self.tensors[weights].scales.astype(np.float64) * self.tensors[source].scales
        )

    def _note_floor(self, name: str, amounts: Array, fill: float) -> None:
        quant = self._quant(name)
        lowest = real_range(quant)[0] + quant.scale / 2 if quant else -1e38
        if fill > lowest or name in self.not_only_pooled or amounts[[0, 3]].any():
            raise UnsupportedError("it pads with something other than zeros")
        self.floors[name] = [(before, after) for before, after in amounts[1:3].tolist()]

    def _padded(self, x: Computed, amounts: Array, first_axis: int) -> Computed:
        for axis, (before, after) in enumerate(amounts.tolist(), first_axis):
            x = self.net.pad(x, axis, before, after)
        return x

    def _strided_slice(self, x: Operand, parts: list[tuple[int, int, int]], options: Any) -> Operand:
        """Python's indexing: each part is a slice, or by its bit in a mask an index, None or an ellipsis."""
        axis = 0
        for number, (start, end, step) in enumerate(parts):
            marks = {name for name, mask in options.items() if mask >> number & 1}
            if "ellipsisMask" in marks:
                later = len(parts) - number - 1 - (options["newAxisMask"] >> number + 1).bit_count()
                axis = len(x.shape) - later
            elif "newAxisMask" in marks:
                x, axis = self.net.expand(x, [axis]), axis + 1
            elif "shrinkAxisMask" in marks:
                x = self.net.gather(x, axis, np.array(0 if "beginMask" in marks else start))
            else:
                part = slice(
                    None if "beginMask" in marks else start, None if "endMask" in marks else end, step
                )
                x, axis = self.net.slice(x, axis, part), axis + 1
        return x

    def _dealt(self, x: Computed, blocks: list[int], amounts: Array, to_batch: bool) -> Computed:
        """Samples are dealt out over a batch, or gathered from it. `Layers.conv` sees through both."""
        net, count = self.net, len(blocks)
        if min(blocks) < 1:
            raise ModelError("its blocks are empty")
        x = self._padded(x, amounts, 1) if to_batch else x
        sizes, rest = x.shape[1:][:count], x.shape[1 + count :]
        # From (batch, size, block, size, block, ..., rest) to (blocks, batch, sizes, rest).
        order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2)]
        order += range(len(order), len(order) + len(rest))
        pairs = list(zip(sizes, blocks, strict=True))
        if to_batch:
            split = net.reshape(
                x, (x.shape[0], *(n for size, block in pairs for n in (size // block, block)), *rest)
            )
            shape = (-1, *(size // block for size, block in pairs), *rest)
            return computed(net.reshape(net.transpose(split, order), shape))
        joined = net.transpose(net.reshape(x, (*blocks, -1, *sizes, *rest)), np.argsort(order).tolist())
        return self._padded(computed(net.reshape(joined, (-1, *map(prod, pairs), *rest))), -amounts, 1)


def _sliding(kernel: Sequence[int], options: Any) -> Sliding:
    dilations = options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)
    padding: Any = ["upper", [(0, 0), (0, 0)]][_index(options["padding"])]
    return Sliding(kernel, (options["strideH"], options["strideW"]), dilations, padding, channels_last=True)


def _index(code: int) -> int:
    """An enumeration is a signed byte, and a negative one must not count from the end of a list."""
    return code % 256

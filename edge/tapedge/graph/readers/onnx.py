"""ONNX's operators in the graph form. A QLinear operator is dequantise, its float twin, quantise."""

from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.form import Activation, FunctionKind
from tapedge.graph.formats.listing import Operator
from tapedge.graph.formats.onnx import OUTPUT_SCALE_AT, parse
from tapedge.graph.readers import onnx_sequences
from tapedge.graph.readers.elementwise import Arithmetic, quant_of
from tapedge.graph.readers.layers import Padding, Reduction, Sliding
from tapedge.graph.readers.translate import Translator, first
from tapedge.graph.readers.values import Computed, Operand, computed, constant, dequantised, integers

OLDEST_OPSET = 7

Options = Mapping[str, Any]

_ARITHMETIC: dict[str, Arithmetic] = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceMin": "min",
    "ReduceL2": "sum",
    "ReduceSumSquare": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceSum": "sum",
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "max",
}
_ACTIVATIONS = {
    "Abs": Activation("leaky", -1.0),
    "Erf": Activation("erf"),
    "HardSwish": Activation("hard_swish"),
    "Sigmoid": Activation("sigmoid"),
    "Tanh": Activation("tanh"),
}
_FUNCTIONS: dict[str, FunctionKind] = {"Exp": "exp", "Log": "log", "Reciprocal": "reciprocal", "Sqrt": "sqrt"}
_OF_CONSTANTS = {
    "Cos": np.cos,
    "Sin": np.sin,
    "Mod": np.mod,
    "Not": np.logical_not,
    "Less": np.less,
    "Greater": np.greater,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
}


class OnnxReader(Translator):
    def __init__(self, content: bytes) -> None:
        listing = parse(content)
        if listing.opset < OLDEST_OPSET:
            raise UnsupportedError(f"its opset {listing.opset} is older than {OLDEST_OPSET}")
        super().__init__(listing, channels_last=False)
        self.opset = listing.opset
        self.zero_based = {self.net.input.tensor.quant} if listing.input.zero_point == 0 else set()
        """The scales whose zero point, signed or unsigned, is 0 in the file and so may be left out."""

    def translate(self, operator: Operator, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
        kind, options = operator.kind, operator.options
        if options.get("block_size") or options.get("channels_last") or options.get("training_mode"):
            raise UnsupportedError("it is blocked, has its channels last, or is in training mode")
        if kind == "Split":
            return self._split(inputs, options, len(operator.outputs))
        if kind in ("GRU", "LSTM"):
            return onnx_sequences.recurrent(self.net, kind, inputs, options)
        if kind in ("STFT", "DFT"):
            return [onnx_sequences.fourier(self.net, kind, inputs, options, self.opset)]
        if kind in OUTPUT_SCALE_AT and kind != "QuantizeLinear":
            return [self._qlinear(kind, first(max(len(inputs), 9), inputs), options)]
        return [self._compute(kind, inputs, options)]

    def _compute(self, kind: str, inputs: Sequence[Any], options: Options) -> Operand:
        net = self.net
        x, second, third = first(3, inputs)
        match kind:
            case "QuantizeLinear":
                return self._quantise(x, second, third, options)
            case "DequantizeLinear":
                return self._dequantise(x, second, third, options.get("axis", 1))
            case "Conv":
                if x.shape[1] != second.shape[1] * options.get("group", 1):
                    raise ModelError(f"its weights {second.shape} do not fit an input of {x.shape}")
                return net.conv(computed(x), second, third, _sliding(second.shape[2:], options))
            case "MatMul":
                return net.matmul(x, second)
            case "Einsum" if len(inputs) == 2:
                return net.einsum(options["equation"], x, second)
            case "Where":
                return net.choose(x, second, third)
            case "Gemm":
                rows = net.swap(x) if options.get("transA") else x
                y = net.matmul(rows, net.swap(second) if options.get("transB") else second)
                gain = options.get("alpha", 1.0)
                shift = 0.0 if third is None else constant(third) * options.get("beta", 1.0)
                return net.affine(y, gain, shift) if isinstance(y, Computed) else constant(y) * gain + shift
            case "MaxPool" | "AveragePool":
                flags = bool(options.get("count_include_pad")), bool(options.get("ceil_mode"))
                return net.pool(
                    computed(x), _sliding(options["kernel_shape"], options), kind == "MaxPool", *flags
                )
            case "GlobalAveragePool" | "GlobalMaxPool":
                return net.reduce(computed(x), range(2, len(x.shape)), True, _REDUCTIONS[kind])
            case _ if kind in _REDUCTIONS:
                axes = _listed(second, options, "axes")
                if not axes and not options.get("noop_with_empty_axes"):
                    axes = list(range(len(x.shape)))
                x = net.square(x) if kind in ("ReduceL2", "ReduceSumSquare") else x
                y = net.reduce(x, axes, bool(options.get("keepdims", 1)), _REDUCTIONS[kind])
                return net.function(y, "sqrt") if kind == "ReduceL2" else y
            case "LayerNormalization" | "InstanceNormalization":
                axes = list(range(len(x.shape)))
                spatial = axes[options.get("axis", -1) if kind == "LayerNormalization" else 2 :]
                y = net.standardise(computed(x), spatial, options.get("epsilon", 1e-5))
                gain, bias = constant(second), np.zeros(1) if third is None else constant(third)
                if kind == "InstanceNormalization":
                    gain, bias = (part.reshape(-1, *[1] * len(spatial)) for part in (gain, bias))
                return net.affine(y, gain, bias)
            case "BatchNormalization":
                along = (-1, *[1] * (len(x.shape) - 2))
                gain, bias, mean, variance = (
                    constant(v).astype(np.float64).reshape(along) for v in inputs[1:]
                )
                scale = gain / np.sqrt(variance + options.get("epsilon", 1e-5))
                return net.affine(computed(x), scale, bias - mean * scale)
            case _ if kind in _ARITHMETIC:
                return net.arithmetic(_ARITHMETIC[kind], x, second)
            case "Sum" | "Max" | "Min" if len(inputs) == 2:
                return (
                    net.arithmetic("add", x, second) if kind == "Sum" else net.bound(kind == "Min", x, second)
                )
            case "Neg":
                return net.arithmetic("multiply", x, np.array(-1, np.int8))
            case "Pow":
                return net.power(x, second)
        return self._activation(kind, inputs, options)

    def _activation(self, kind: str, inputs: Sequence[Any], options: Options) -> Operand:
        net = self.net
        x, second, third = first(3, inputs)
        match kind:
            case "Relu":
                return net.clip(computed(x), low=0)
            case "Clip" if not isinstance(x, Computed) and not options:
                x = x if second is None else net.bound(False, x, second)
                return constant(x if third is None else net.bound(True, x, third))
            case "Clip":
                low = options.get("min", -inf) if second is None else constant(second).item()
                high = options.get("max", inf) if third is None else constant(third).item()
                return net.clip(computed(x), low, high)
            case "LeakyRelu" | "PRelu":
                return net.leaky_relu(
                    computed(x), constant(second) if kind == "PRelu" else options.get("alpha", 0.01)
                )
            case "HardSigmoid":
                return net.affine(computed(x), options.get("alpha", 0.2), options.get("beta", 0.5), 0, 1)
            case "Elu":
                return net.activation(computed(x), Activation("elu", options.get("alpha", 1.0)))
            case "Selu":
                below = net.activation(x, Activation("elu", options.get("alpha", 1.6732632)))
                return net.affine(computed(below), options.get("gamma", 1.050701))
            case "Softplus":
                return net.softplus(x)
            case "Mish":
                return net.arithmetic("multiply", x, net.activation(net.softplus(x), Activation("tanh")))
            case "ai.onnx.ml.Scaler":
                centred = net.affine(computed(x), shift=-np.array(options.get("offset", 0.0)))
                return net.affine(centred, np.array(options.get("scale", 1.0)))
            case "Gelu":
                rough = options.get("approximate") == "tanh"
                return net.activation(computed(x), Activation("gelu_tanh" if rough else "gelu"))
            case _ if kind in _ACTIVATIONS:
                return net.activation(x, _ACTIVATIONS[kind])
            case _ if kind in _FUNCTIONS:
                return net.function(x, _FUNCTIONS[kind])
            case "Softmax" | "LogSoftmax":
                log = kind == "LogSoftmax"
                if options.get("opset", self.opset) >= 13:
                    return net.softmax(computed(x), options.get("axis", -1), log)
                rows = self._move("Flatten", [x], options)
                return net.reshape(net.softmax(computed(rows), 1, log), x.shape)
        return self._move(kind, inputs, options)

    def _move(self, kind: str, inputs: Sequence[Any], options: Options) -> Operand:
        net = self.net
        x: Operand = inputs[0]
        second, third, fourth, fifth = first(4, inputs[1:])
        match kind:
            case "Identity":
                return x
            case "Dropout" if third is None or not constant(third).any():
                return x
            case "Cast" if tensor_dtype_to_np_dtype(options["to"]).kind in "biuf":
                dtype = tensor_dtype_to_np_dtype(options["to"])
                if isinstance(x, Computed) and dtype.kind == "f" and not x.tensor.quant:
                    return x
                return net.folded(lambda values: values.astype(dtype), x)
            case "Reshape":
                copies = not options.get("allowzero")
                return net.reshape(
                    x, [x.shape[i] if copies and not n else n for i, n in enumerate(integers(second))]
                )
            case "Flatten":
                return net.reshape(x, (prod(x.shape[: options.get("axis", 1)]), -1))
            case "Squeeze":
                return net.squeeze(x, _listed(second, options, "axes"))
            case "Unsqueeze":
                return net.expand(x, _listed(second, options, "axes"))
            case "Transpose":
                return net.transpose(x, options.get("perm", range(len(x.shape))[::-1]))
            case "Concat":
                return net.concat(inputs, options["axis"])
            case "Slice":
                starts, ends = _listed(second, options, "starts"), _listed(third, options, "ends")
                axes = _listed(fourth, options, "axes") or range(len(starts))
                steps = _listed(fifth, options, "steps") or [1] * len(starts)
                for axis, *part in zip(axes, starts, ends, steps, strict=True):
                    x = net.slice(x, axis, slice(*part))
                return x
            case "Gather":
                return net.gather(x, options.get("axis", 0), constant(second))
            case "GatherND" if not options.get("batch_dims"):
                places = np.moveaxis(constant(second), -1, 0)
                sizes, rest = x.shape[: len(places)], x.shape[len(places) :]
                flat = np.ravel_multi_index(
                    [at % size for at, size in zip(places, sizes, strict=True)], sizes
                )
                return net.gather(net.reshape(x, (-1, *rest)), 0, np.asarray(flat))
            case "Pad":
                return self._pad(computed(x), _listed(second, options, "pads"), third, fourth, options)
            case "Shape":
                return np.array(x.shape[options.get("start") : options.get("end")], np.int64)
            case "ConstantOfShape":
                return net.spread(options.get("value", np.zeros(1, np.float32)).reshape(()), integers(x))
            case "Expand":
                return net.spread(x, integers(second))
            case "Tile":
                return net.tile(x, integers(second))
            case "Range":
                return net.count(x, second, third)
            case "ReduceProd" if len(x.shape) == 1 and second is None:
                return np.asarray(constant(x).prod(keepdims=bool(options.get("keepdims", 1))))
            case _ if kind in _OF_CONSTANTS and not options:
                return net.folded(_OF_CONSTANTS[kind], *inputs)
        raise UnsupportedError("it is not among the operators that are compiled")

    def _split(self, inputs: Sequence[Any], options: Options, count: int) -> list[Operand]:
        x, given = first(2, inputs)
        axis = options.get("axis", 0)
        share = -(-x.shape[axis] // count)
        return self.net.split(x, axis, _listed(given, options, "split") or [share] * (count - 1) + [-1])

    def _pad(
        self, x: Computed, amounts: list[int], fill: Operand | None, axes: Operand | None, options: Options
    ) -> Computed:
        value = np.asarray(options.get("value", 0.0)) if fill is None else constant(fill)
        if (quant := x.tensor.quant) and value.dtype.kind != "f":
            zero = quant_of(1, value.item(), value.dtype.name).zero_point == quant.zero_point
        else:
            zero = not quant and not value.any()
        mode = options.get("mode", "constant")
        if mode not in ("reflect", "edge", "wrap") and not (zero and mode == "constant"):
            raise UnsupportedError("it pads with a constant other than zero")
        chosen = range(len(x.shape)) if axes is None else integers(axes)
        for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
            x = self.net.pad(x, axis, before, after, mode)
        return x

    def _qlinear(self, kind: str, inputs: list[Any], options: Options) -> Operand:
        at, twin = OUTPUT_SCALE_AT[kind], kind.removeprefix("QLinear").removeprefix("Q")
        triples = range(2, len(inputs), 3) if twin == "Concat" else range(0, min(at, 6), 3)
        axis = 0 if twin == "Conv" or options.get("transB") else 1
        reals = [
            self._dequantise(inputs[i], inputs[i + 1], inputs[i + 2], axis)
            for i in triples
            if inputs[i] is not None
        ]
        bias = {"Conv": inputs[8], "Gemm": inputs[6]}.get(twin)
        if bias is not None:
            unit = constant(inputs[1]).astype(np.float64) * constant(inputs[4]) * options.get("alpha", 1.0)
            reals.append(constant(bias) * unit)
        y = self._compute(twin, reals, options)
        if inputs[at] is None:
            return y
        if inputs[at + 1] is None and twin != "Gemm":
            raise UnsupportedError("its output has no zero point")
        return self._quantise(y, inputs[at], inputs[at + 1], {})

    def _quantise(self, x: Operand, scale: Operand | None, zero: Operand | None, options: Options) -> Operand:
        steps = constant(scale)
        dtype = tensor_dtype_to_np_dtype(options["output_dtype"]) if options.get("output_dtype") else np.uint8
        zeros = np.zeros(steps.shape, dtype) if zero is None else constant(zero)
        if isinstance(x, Computed):
            quant = quant_of(steps.item(), int(zeros.item()), zeros.dtype.name)
            if not zeros.any():
                self.zero_based.add(quant)
            return self.net.quantise(x, quant)
        grid = dequantised(np.zeros(x.shape), steps, zeros, options.get("axis", 1))
        limits = np.iinfo(zeros.dtype)
        stored = np.rint(constant(x) / grid.steps.astype(np.float32)) - np.rint(grid.values / grid.steps)
        return np.asarray(np.clip(stored, limits.min, limits.max), zeros.dtype)

    def _dequantise(self, x: Operand, scale: Operand | None, zero: Operand | None, axis: int) -> Operand:
        steps = constant(scale)
        if not isinstance(x, Computed):
            self.net.draft.spend(prod(x.shape))
            zeros = np.zeros(steps.shape) if zero is None else constant(zero)
            return dequantised(constant(x), steps, np.broadcast_to(zeros, steps.shape), axis)
        if zero is None:
            own = x.tensor.quant
            if own is None or own not in self.zero_based:
                raise UnsupportedError("it drops its input's zero point")
            return self.net.dequantise(x, quant_of(steps.item(), own.zero_point, "int8"))
        zeros = constant(zero)
        return self.net.dequantise(x, quant_of(steps.item(), int(zeros.item()), zeros.dtype.name))


def _listed(given: Operand | None, options: Options, name: str) -> list[int]:
    """Newer opsets take as an input what older ones take as an attribute."""
    return integers(options.get(name, []) if given is None else given)


def _sliding(kernel: Sequence[int], options: Options) -> Sliding:
    rank = len(kernel)
    pads = options.get("pads", [0] * 2 * rank)
    paddings: dict[str, Padding] = {
        "NOTSET": list(zip(pads[:rank], pads[rank:], strict=True)),
        "VALID": [(0, 0)] * rank,
        "SAME_UPPER": "upper",
        "SAME_LOWER": "lower",
    }
    strides, dilations = (integers(options.get(name, [1] * rank)) for name in ("strides", "dilations"))
    return Sliding(integers(kernel), strides, dilations, paddings[options.get("auto_pad", "NOTSET")], False)

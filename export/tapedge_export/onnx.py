"""Writes a graph as ONNX: float operators, with a quantise and a dequantise round each int8 tensor (QDQ).

Activations are stored unsigned and weights signed, which is what ONNX Runtime multiplies fastest. On x86
without VNNI that mix saturates past `PAIR_LIMIT`, so weights that the quantiser has not kept within it are
stored unsigned.
"""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.curves import GELU_CUBIC, GELU_GAIN
from tapedge.graph.form import Graph, Node, Quant, Tensor, Window
from tapedge_calibration.quantise.weights import PAIR_LIMIT, pair_sums
from tapedge_export.lowering import (
    as_depthwise,
    averaging,
    binding_bounds,
    eight_bit_weights,
    renamed,
    rescales,
)

OPSET = 13
"""The first with a scale for each channel."""
IR_VERSION = 7
UNSIGNED = 128


def to_onnx(graph: Graph) -> bytes:
    """The input is (1, channels, length), and so is the output, less its last axis if the length is 1."""
    return _Writer(graph).content()


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[str, tuple[int, ...], bytes], TensorProto] = {}
        self.names = {graph.input: "input"}

    def content(self) -> bytes:
        for node, name in renamed(self.graph):
            value = self._compute(node, [self._real(tensor) for tensor in node.inputs])
            if quant := node.output.quant:
                value = self._emit("QuantizeLinear", value, *self._parameters(quant), name=name)
            self.names[node.output] = value
        source, result = self.graph.input, self.graph.output
        shape = [1, result.channels] if result.length == 1 else [1, *result.shape]
        self._emit("Reshape", self.names[result], np.array(shape), name="output")
        body = helper.make_graph(
            self.nodes,
            "tapedge",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, *source.shape])],
            [helper.make_tensor_value_info("output", TensorProto.FLOAT, shape)],
            list(self.constants.values()),
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="tapedge")
        return bytes(model.SerializeToString())

    def _compute(self, node: Node, inputs: list[str]) -> str:
        op, x, source, target = node.op, inputs[0], node.inputs[0].quant, node.output.quant
        match op:
            case form.Conv():
                return self._clip(self._convolve(op, x, source), op.low, op.high, target)
            case form.Affine():
                if rescales(op) and source and target:
                    x = self._convolve(as_depthwise(op, source, target), x, source)
                elif rescales(op):
                    statistics = np.zeros_like(op.scale), np.ones_like(op.scale)
                    x = self._emit("BatchNormalization", x, op.scale, op.shift, *statistics, epsilon=0.0)
                return self._clip(x, op.low, op.high, target)
            case form.Curve():
                return self._curve(op, x)
            case form.MaxPool():
                return self._emit("MaxPool", x, **_sliding(op.window))
            case form.AveragePool() if op.window == Window(node.inputs[0].length, op.window.stride):
                return self._emit("GlobalAveragePool", x)
            case form.AveragePool() if source and (op.count_padding or not any(op.window.pad)):
                return self._convolve(averaging(op.window, node.output.channels), x, source)
            case form.AveragePool():
                counted = int(op.count_padding)
                return self._emit("AveragePool", x, count_include_pad=counted, **_sliding(op.window))
            case form.Add() | form.Mul():
                return self._clip(self._emit(type(op).__name__, *inputs), op.low, op.high, target)
            case form.Concat():
                return self._emit("Concat", *inputs, axis=1 + op.axis)
            case form.Pad():
                return self._emit("Pad", x, np.array([(0, 0), op.channels, op.time]).T.ravel())
            case form.Slice():
                starts, ends, steps = np.array([(r[0], r[-1] + 1, r.step) for r in (op.channels, op.time)]).T
                return self._emit("Slice", x, starts, ends, np.array([1, 2]), steps)
            case form.Reshape():
                return self._emit("Reshape", x, np.array([1, op.channels, op.length]))
            case form.Transpose():
                return self._emit("Transpose", x, perm=[0, 2, 1])
            case form.Softmax() | form.LogSoftmax():
                return self._emit(type(op).__name__, x, axis=1)

    def _curve(self, op: form.Curve, x: str) -> str:
        def scaled(value: str, gain: float, shift: float = 0.0) -> str:
            value = self._emit("Mul", value, np.array(gain, np.float32))
            return self._emit("Add", value, np.array(shift, np.float32)) if shift else value

        match op.kind:
            case "leaky" | "elu":
                return self._emit("Elu" if op.kind == "elu" else "LeakyRelu", x, alpha=float(op.slope))
            case "sigmoid" | "tanh" | "erf":
                return self._emit(op.kind.title(), x)
            case "silu":
                gate = self._emit("Sigmoid", x)
            case "hard_swish":
                gate = self._emit("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "gelu":
                gate = scaled(self._emit("Erf", scaled(x, 0.5**0.5)), 0.5, 0.5)
            case "gelu_tanh":
                factor = scaled(self._emit("Mul", x, x), 2 * GELU_GAIN * GELU_CUBIC, 2 * GELU_GAIN)
                gate = self._emit("Sigmoid", self._emit("Mul", x, factor))
        return self._emit("Mul", x, gate)

    def _convolve(self, op: form.Conv, x: str, source: Quant | None) -> str:
        weights: str | Array = op.weights
        bias: str | Array = op.bias
        if source and op.weight_scales is not None:
            stored, scales, zero_point = eight_bit_weights(op), op.weight_scales, 0
            if np.abs(pair_sums(op, op.weights.reshape(len(stored), -1))).max() > PAIR_LIMIT:
                stored, zero_point = (op.weights + UNSIGNED).astype(np.uint8), UNSIGNED
            if op.groups > 1 and (scales == scales[0]).all():
                scales = scales[:1].reshape(())
            zero_points = np.full(scales.shape, zero_point, stored.dtype)
            weights = self._emit("DequantizeLinear", stored, scales, zero_points, axis=0)
            bias = self._emit(
                "DequantizeLinear", op.bias, np.asarray(scales * np.float32(source.scale)), axis=0
            )
        shape = {"group": op.groups, "dilations": [op.window.dilation], **_sliding(op.window)}
        return self._emit("Conv", x, weights, bias, **shape)

    def _clip(self, x: str, low: Array | float, high: Array | float, quant: Quant | None) -> str:
        floor, ceiling = binding_bounds(low, high, quant)
        if floor is not None and ceiling is not None and floor.size == ceiling.size == 1:
            return self._emit("Clip", x, floor.reshape(()), ceiling.reshape(()))
        if floor is not None:
            x = self._emit("Max", x, floor[:, None]) if floor.any() else self._emit("Relu", x)
        return x if ceiling is None else self._emit("Min", x, ceiling[:, None])

    def _real(self, tensor: Tensor) -> str:
        """Each reader gets a dequantise of its own, which is what lets a runtime fuse the two."""
        name = self.names[tensor]
        return self._emit("DequantizeLinear", name, *self._parameters(tensor.quant)) if tensor.quant else name

    @staticmethod
    def _parameters(quant: Quant) -> tuple[Array, Array]:
        return np.array(quant.scale, np.float32), np.array(quant.zero_point + UNSIGNED, np.uint8)

    def _emit(self, kind: str, *inputs: str | Array, name: str = "", **attributes: Any) -> str:
        name = name or f"t{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _constant(self, values: Array) -> str:
        key = values.dtype.str, values.shape, values.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(values, f"c{len(self.constants)}")
        return str(self.constants[key].name)


def _sliding(window: Window) -> dict[str, Any]:
    return {"kernel_shape": [window.width], "strides": [window.stride], "pads": list(window.pad)}

"""Writes a graph as ONNX: float operators, with a quantise and a dequantise round each int8 tensor (QDQ).

Activations are stored unsigned and weights signed, which is what ONNX Runtime multiplies fastest. On x86
without VNNI that mix saturates past `PAIR_LIMIT`, so weights that the quantiser has not kept within it are
stored unsigned.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.form import Graph, Quant, Tensor, Window
from tapedge.graph.functions import GELU_CUBIC, GELU_GAIN
from tapedge_calibration.quantise.weights import saturates
from tapedge_export.lowering import (
    Grid,
    Step,
    as_depthwise,
    averaging,
    binding_bounds,
    covers,
    eight_bit_weights,
    rescales,
    result_shape,
    steps_of,
)

OPSET, STFT_OPSET = 13, 17
"""The first with a scale for each channel, and the first with a Fourier transform."""
UNSIGNED = 128
GATE_ORDERS = {"gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}
"""ONNX's gates, by their places among PyTorch's."""


def to_onnx(graph: Graph, input_shape: Sequence[int] | None = None) -> bytes:
    """The input is (1, channels, length) by default. So is an output, less its last axis if that is 1."""
    return _Writer(graph).content(tuple(input_shape or (1, *graph.input.shape)))


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[str, tuple[int, ...], bytes], TensorProto] = {}
        self.held: dict[Tensor, tuple[str, tuple[int, ...]]] = {}
        """Each tensor's name and shape in the file."""
        self.gate_layers = _gate_layers(graph)

    def content(self, input_shape: tuple[int, ...]) -> bytes:
        self.held[self.graph.input] = "input", input_shape
        for step in steps_of(self.graph):
            node = step.node
            if node.output in self.gate_layers:  # Its reader applies it.
                self.held[node.output] = self.held[node.inputs[0]]
                continue
            value = self._compute(step, list(map(self._real, node.inputs, step.grids)))
            if quant := node.output.quant:
                value = self._emit("QuantizeLinear", value, *self._parameters(quant), name=step.name)
            self.held[node.output] = value, (1, node.output.channels, *step.grid)
        results = []
        for name, tensor in self.graph.outputs.items():
            self._emit("Reshape", self.held[tensor][0], np.array(result_shape(tensor)), name=name)
            results.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, result_shape(tensor)))
        source = helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)
        body = helper.make_graph(self.nodes, "tapedge", [source], results, list(self.constants.values()))
        transforms = any(node.op_type == "STFT" for node in self.nodes)
        opsets = [helper.make_opsetid("", STFT_OPSET if transforms else OPSET)]
        version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(body, opset_imports=opsets, ir_version=version, producer_name="tapedge")
        return bytes(model.SerializeToString())

    def _compute(self, step: Step, inputs: list[str]) -> str:
        node, x, rank = step.node, inputs[0], len(step.grid)
        op, source, target = node.op, node.inputs[0].quant, node.output.quant
        match op:
            case form.Conv():
                return self._clip(self._convolve(op, x, source), op.low, op.high, target, rank)
            case form.Affine():
                if rescales(op) and source and target:
                    x = self._convolve(as_depthwise(op, source, target, step.grid), x, source)
                elif rescales(op):
                    statistics = np.zeros_like(op.scale), np.ones_like(op.scale)
                    x = self._emit("BatchNormalization", x, op.scale, op.shift, *statistics, epsilon=0.0)
                return self._clip(x, op.low, op.high, target, rank)
            case form.Activation():
                return self._activation(op, x)
            case form.Function("rsqrt"):
                return self._emit("Reciprocal", self._emit("Sqrt", x))
            case form.Function():
                return self._emit(op.kind.title(), x)
            case form.Spectrum():
                return self._spectrum(op, x)
            case form.Recurrent():
                return self._recur(op, x, self.gate_layers.get(node.inputs[0]))
            case form.MaxPool():
                return self._emit("MaxPool", x, **_sliding(op.window))
            case form.AveragePool() if covers(op.window, node.inputs[0].length):
                return self._emit("GlobalAveragePool", x)
            case form.AveragePool() if source and (op.count_padding or not op.window.padded):
                return self._convolve(averaging(op.window, node.output.channels), x, source)
            case form.AveragePool():
                counted = int(op.count_padding)
                return self._emit("AveragePool", x, count_include_pad=counted, **_sliding(op.window))
            case form.Add() | form.Mul():
                return self._clip(self._emit(type(op).__name__, *inputs), op.low, op.high, target, rank)
            case form.Concat():
                return self._emit("Concat", *inputs, axis=1 + op.axis)
            case form.Pad():
                return self._emit("Pad", x, np.array([(0, 0), op.channels, *[op.time] * rank]).T.ravel())
            case form.Slice():
                kept = (op.channels, op.time) if rank == 1 else (op.channels,)
                starts, ends, steps = np.array([(r[0], r[-1] + 1, r.step) for r in kept]).T
                return self._emit("Slice", x, starts, ends, np.arange(len(kept)) + 1, steps)
            case form.Take():
                return self._emit("Gather", x, op.indices.astype(np.int32), axis=1 + op.axis)
            case form.Reshape():
                return self._emit("Reshape", x, np.array([1, op.channels, op.length]))
            case form.Transpose():
                return self._emit("Transpose", x, perm=[0, 2, 1])
            case form.Softmax() | form.LogSoftmax():
                return self._emit(type(op).__name__, x, axis=1)

    def _spectrum(self, op: form.Spectrum, x: str) -> str:
        """ONNX's frames are as long as its transform, so the taper and the signal get the zeros."""
        if zeros := op.size - len(op.taper):
            x = self._emit("Pad", x, np.array([0, 0, 0, 0, 0, zeros]))
        signal = self._emit("Reshape", x, np.array([1, -1, 1]))
        taper = np.pad(op.taper, (0, zeros))
        parts = self._emit("STFT", signal, np.array(op.hop), taper, np.array(op.size), onesided=1)
        power = self._emit("ReduceSum", self._emit("Mul", parts, parts), np.array([-1]), keepdims=0)
        return self._emit("Transpose", power, perm=[0, 2, 1])

    def _recur(self, op: form.Recurrent, x: str, gates: form.Conv | None) -> str:
        """`gates` makes the input's share of each gate. Without it, `x` holds those shares already."""
        weights = gates.weights[..., 0] if gates else np.eye(len(op.bias), dtype=np.float32)
        bias = gates.bias if gates else np.zeros_like(op.bias)
        order = np.arange(len(op.bias)).reshape(-1, op.units)[GATE_ORDERS[op.kind]].ravel()
        states = self._emit(
            op.kind.upper(),
            self._emit("Transpose", x, perm=[2, 0, 1]),
            weights[None, order],
            op.weights[None, order],
            np.concatenate([bias[order], op.bias[order]])[None],
            hidden_size=op.units,
            direction="reverse" if op.reverse else "forward",
            linear_before_reset=1 if op.kind == "gru" else None,  # ONNX leaves out what is None.
        )
        return self._emit(
            "Transpose", self._emit("Reshape", states, np.array([1, -1, op.units])), perm=[0, 2, 1]
        )

    def _activation(self, op: form.Activation, x: str) -> str:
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
        shape = (*op.weights.shape[:2], *(axis.width for axis in op.window.axes))
        weights: str | Array = op.weights.reshape(shape)
        bias: str | Array = op.bias
        if source and op.weight_scales is not None:
            stored, scales, zero_point = eight_bit_weights(op), op.weight_scales, 0
            if saturates(op):
                stored, zero_point = (op.weights + UNSIGNED).astype(np.uint8), UNSIGNED
            if op.groups > 1 and (scales == scales[0]).all():
                scales = scales[:1].reshape(())
            zero_points = np.full(scales.shape, zero_point, stored.dtype)
            weights = self._emit("DequantizeLinear", stored.reshape(shape), scales, zero_points, axis=0)
            bias = self._emit(
                "DequantizeLinear", op.bias, np.asarray(scales * np.float32(source.scale)), axis=0
            )
        dilations = [axis.dilation for axis in op.window.axes]
        return self._emit(
            "Conv", x, weights, bias, group=op.groups, dilations=dilations, **_sliding(op.window)
        )

    def _clip(self, x: str, low: Array | float, high: Array | float, quant: Quant | None, rank: int) -> str:
        floor, ceiling = binding_bounds(low, high, quant)
        if floor is not None and ceiling is not None and floor.size == ceiling.size == 1:
            return self._emit("Clip", x, floor.reshape(()), ceiling.reshape(()))
        by_channel = (-1, *[1] * rank)
        if floor is not None:
            x = self._emit("Max", x, floor.reshape(by_channel)) if floor.any() else self._emit("Relu", x)
        return x if ceiling is None else self._emit("Min", x, ceiling.reshape(by_channel))

    def _real(self, tensor: Tensor, grid: Grid) -> str:
        """Each reader gets a dequantise of its own, which is what lets a runtime fuse the two."""
        name, shape = self.held[tensor]
        channels = (
            self.gate_layers[tensor].weights.shape[1] if tensor in self.gate_layers else tensor.channels
        )
        if shape != (wanted := (1, channels, *grid)):
            name = self._emit("Reshape", name, np.array(wanted))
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


def _gate_layers(graph: Graph) -> dict[Tensor, form.Conv]:
    """The dense layers that only feed a GRU or an LSTM, by their outputs. ONNX's operators include them."""
    readers = graph.readers()
    return {
        node.output: op
        for node in graph.nodes
        if isinstance(op := node.op, form.Conv)
        and (op.window, op.groups, op.low, op.high) == (Window(1), 1, -np.inf, np.inf)
        and [type(reader.op) for reader in readers[node.output]] == [form.Recurrent]
        and node.output not in graph.outputs.values()
    }


def _sliding(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": [axis.width for axis in window.axes],
        "strides": [axis.stride for axis in window.axes],
        "pads": [axis.pad[end] for end in (0, 1) for axis in window.axes],
    }

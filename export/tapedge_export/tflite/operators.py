"""Each operator as TFLite's own, to the int8 specification and in the form that XNNPACK takes."""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.arrays import Array
from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.arithmetic import stored
from tapedge.graph.form import Node, Quant, Tensor, Window
from tapedge_calibration.quantise.ranges import FIXED_SCALES
from tapedge_export.lowering import as_depthwise, averaging, binding_bounds, eight_bit_weights, rescales
from tapedge_export.tflite.builder import FileBuilder, Value

TIME, CHANNELS = 2, 3
Activation = schema.ActivationFunctionType
FUSED_CLIPS = {
    (-inf, inf): Activation.NONE,
    (0.0, inf): Activation.RELU,
    (0.0, 6.0): Activation.RELU6,
    (-1.0, 1.0): Activation.RELU_N1_TO_1,
}
INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "QUANTIZE": 1, "RESHAPE": 1, "ELU": 1, "HARD_SWISH": 1}
"""The version at which an operator first took int8, where that is not 2."""
DILATED_DEPTHWISE_VERSION = 2
GROUPED_CONV_VERSION = 6


class Operators:
    """Adds operators on (1, 1, length, channels) to a file. Their outputs are called after `name`."""

    def __init__(self, file: FileBuilder) -> None:
        self.file, self.name = file, "input"

    def compute(self, node: Node, inputs: list[Value]) -> Value:
        op, x, target = node.op, inputs[0], node.output.quant
        shape = (1, 1, node.output.length, node.output.channels)
        match op:
            case form.Conv():
                return self._convolve(op, x, op.low, op.high, target)
            case form.Affine():
                return self._affine(op, x, target)
            case form.Curve():
                return self._curve(op, x, target)
            case form.MaxPool():
                x, padding = self._pad_for(op.window, x, -inf)
                return self.emit("MAX_POOL_2D", [x], shape, target, _pooling(op.window, padding))
            case form.AveragePool():
                return self._average(op, x, target)
            case form.Add() | form.Mul():
                kind, options = (
                    ("ADD", schema.AddOptionsT) if isinstance(op, form.Add) else ("MUL", schema.MulOptionsT)
                )
                fused, low, high = _split_clip(op.low, op.high, target)
                return self._clip(self.emit(kind, inputs, shape, target, options(fused)), low, high)
            case form.Concat():
                return self._concatenate(inputs, TIME if op.axis else CHANNELS)
            case form.Pad():
                return self._pad(x, op.time, op.channels)
            case form.Slice():
                return self._slice(x, op.time, op.channels)
            case form.LogSoftmax():
                return self.emit("LOG_SOFTMAX", [x], shape, None)
        assert isinstance(op, form.Softmax)
        return self.emit("SOFTMAX", [x], shape, None, schema.SoftmaxOptionsT(beta=1.0))

    def _curve(self, op: form.Curve, x: Value, target: Quant | None) -> Value:
        match op:
            case form.Curve("sigmoid" | "tanh"):
                kind = "TANH" if op.kind == "tanh" else "LOGISTIC"
                return self.convert(self.emit(kind, [x], x.shape, target and FIXED_SCALES[op.kind]), target)
            case form.Curve("silu"):
                gate = self._curve(form.Curve("sigmoid"), x, target and FIXED_SCALES["sigmoid"])
                return self.emit("MUL", [x, gate], x.shape, target, schema.MulOptionsT())
            case form.Curve("leaky", slope):
                return self.emit("LEAKY_RELU", [x], x.shape, target, schema.LeakyReluOptionsT(slope))
            case form.Curve("gelu" | "gelu_tanh"):
                return self.emit("GELU", [x], x.shape, target, schema.GeluOptionsT(op.kind == "gelu_tanh"))
            case form.Curve("hard_swish") | form.Curve("elu", 1):
                return self.emit(op.kind.upper(), [x], x.shape, target)
        raise UnsupportedError("TFLite has no erf, and no ELU whose alpha is not 1; export it as .onnx.")

    def _affine(self, op: form.Affine, x: Value, target: Quant | None) -> Value:
        inner = target if x.quant else None
        if inner is None:
            x = self.convert(x, None)
        if rescales(op) or inner or _split_clip(op.low, op.high, None)[0] != Activation.NONE:
            x = self._convolve(as_depthwise(op, x.quant, inner), x, op.low, op.high, inner)
        else:
            x = self._clip(x, op.low, op.high)
        return self.convert(x, target)

    def _convolve(
        self, op: form.Conv, x: Value, low: Array | float, high: Array | float, target: Quant | None
    ) -> Value:
        outputs, window = len(op.weights), op.window
        shape = (1, 1, _length_after(window, x), outputs)
        x, padding = self._pad_for(window, x, 0.0)
        fused, low, high = _split_clip(low, high, target)
        weights = eight_bit_weights(op) if target else op.weights
        if op.groups == x.shape[CHANNELS] > 1:
            kind, axis, weights = "DEPTHWISE_CONV_2D", CHANNELS, weights.transpose(1, 2, 0)[None]
            version = DILATED_DEPTHWISE_VERSION if window.dilation > 1 else 1
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=outputs // op.groups)
        else:
            kind, axis, weights = "CONV_2D", 0, weights.transpose(0, 2, 1)[:, None]
            version = GROUPED_CONV_VERSION if op.groups > 1 else 1
            options = schema.Conv2DOptionsT()
        options.padding, options.fusedActivationFunction = padding, fused
        options.strideW, options.strideH, options.dilationWFactor = window.stride, 1, window.dilation
        scales = op.weight_scales if target else None
        bias_scales = scales * np.float32(x.quant.scale) if x.quant and scales is not None else None
        inputs = x, self.file.constant(weights, scales, axis=axis), self.file.constant(op.bias, bias_scales)
        return self._clip(self.emit(kind, inputs, shape, target, options, version), low, high)

    def _average(self, op: form.AveragePool, x: Value, target: Quant | None) -> Value:
        window, (length, channels) = op.window, x.shape[TIME:]
        shape = (1, 1, _length_after(window, x), channels)
        if window == Window(length, window.stride):
            axes = np.array([1, TIME], np.int32)
            return self.emit("MEAN", [x, axes], shape, target, schema.ReducerOptionsT(keepDims=True))
        padding = _own_padding(window, length)
        if padding != schema.Padding.VALID and not op.count_padding:
            if padding is None or target:
                return self._average_in_pieces(window, x, target)
            return self.emit("AVERAGE_POOL_2D", [x], shape, None, _pooling(window, padding))
        if target:
            # XNNPACK has no int8 average pool, and TFLite's own cannot change the scale.
            return self._convolve(averaging(window, channels), x, -inf, inf, target)
        x = self._pad(x, window.pad)
        return self.emit("AVERAGE_POOL_2D", [x], shape, None, _pooling(window, schema.Padding.VALID))

    def _average_in_pieces(self, window: Window, x: Value, target: Quant | None) -> Value:
        """Windows that overhang an end average fewer samples, so each length gets a pool of its own."""
        length, channels = x.shape[TIME:]
        starts = range(-window.pad[0], length + window.pad[1] - window.width + 1, window.stride)
        spans = [(max(start, 0), min(start + window.width, length)) for start in starts]
        pieces = []
        for _, run in groupby(enumerate(spans), lambda at: at[1][1] - at[1][0] == window.width or (at[0],)):
            alike = [span for _, span in run]
            piece = self._slice(x, range(alike[0][0], alike[-1][1]), range(channels))
            pool = form.AveragePool(Window(alike[0][1] - alike[0][0], window.stride))
            pieces.append(self._average(pool, piece, target))
        return self._concatenate(pieces, TIME)

    def _pad_for(self, window: Window, x: Value, fill: float) -> tuple[Value, int]:
        padding = _own_padding(window, x.shape[TIME])
        return (
            (self._pad(x, window.pad, fill=fill), schema.Padding.VALID) if padding is None else (x, padding)
        )

    def _pad(
        self, x: Value, time: tuple[int, int], channels: tuple[int, int] = (0, 0), fill: float = 0.0
    ) -> Value:
        amounts = np.array([(0, 0), (0, 0), time, channels], np.int32)
        shape = (x.shape + amounts.sum(axis=1)).tolist()
        if not amounts.any():
            return x
        if stored(fill, x.quant) == stored(0.0, x.quant):
            return self.emit("PAD", [x, amounts], shape, x.quant, schema.PadOptionsT())
        lowest = self._like(x, np.array([np.finfo(np.float32).min]))
        return self.emit("PADV2", [x, amounts, lowest], shape, x.quant, schema.PadV2OptionsT())

    def _slice(self, x: Value, time: range, channels: range) -> Value:
        kept = [range(1), range(1), time, channels]
        bounds = np.array([(r[0], r[-1] + 1, r.step) for r in kept], np.int32).T
        shape = [len(r) for r in kept]
        return self.emit("STRIDED_SLICE", [x, *bounds], shape, x.quant, schema.StridedSliceOptionsT())

    def _concatenate(self, parts: list[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit("CONCATENATION", parts, shape, parts[0].quant, schema.ConcatenationOptionsT(axis))

    def _clip(self, x: Value, low: Array | float, high: Array | float) -> Value:
        for kind, bound in zip(("MAXIMUM", "MINIMUM"), binding_bounds(low, high, x.quant), strict=True):
            if bound is not None:
                x = self.emit(kind, [x, self._like(x, bound)], x.shape, x.quant)
        return x

    def _like(self, x: Value, real: Array) -> int:
        """A constant of the type and scale of `x`."""
        if x.quant is None:
            return self.file.constant(real.astype(np.float32))
        values = stored(real, x.quant).astype(np.int8)
        return self.file.constant(values, np.array([x.quant.scale]), x.quant.zero_point)

    def convert(self, x: Value, target: Quant | None) -> Value:
        if x.quant == target:
            return x
        return self.emit("QUANTIZE" if target else "DEQUANTIZE", [x], x.shape, target)

    def reshaped(self, x: Value, shape: tuple[int, ...]) -> Value:
        return x if x.shape == shape else self.emit("RESHAPE", [x, np.array(shape, np.int32)], shape, x.quant)

    def emit(
        self,
        kind: str,
        inputs: Sequence[Value | Array | int],
        shape: Sequence[int],
        quant: Quant | None,
        options: Any = None,
        version: int = 1,
    ) -> Value:
        if quant or kind == "DEQUANTIZE":
            version = max(version, INT8_VERSIONS.get(kind, 2))
        indices = [
            x.index if isinstance(x, Value) else x if isinstance(x, int) else self.file.constant(x)
            for x in inputs
        ]
        output = self.file.value(f"{self.name}/{kind.lower()}", shape, quant)
        self.file.operator(kind, version, indices, output, options)
        return output


def _length_after(window: Window, x: Value) -> int:
    return window.length_after(Tensor("", x.shape[CHANNELS], x.shape[TIME]))


def _own_padding(window: Window, length: int) -> int | None:
    """Whichever of TFLite's two paddings gives the same windows, if either does."""
    same_count = -(-length // window.stride)
    same_total = max((same_count - 1) * window.stride + window.span - length, 0)
    wanted = window.pad[0], window.length_after(Tensor("", 1, length))
    if wanted == (0, (length - window.span) // window.stride + 1):
        return int(schema.Padding.VALID)
    return int(schema.Padding.SAME) if wanted == (same_total // 2, same_count) else None


def _pooling(window: Window, padding: int) -> Any:
    return schema.Pool2DOptionsT(
        padding, strideW=window.stride, strideH=1, filterWidth=window.width, filterHeight=1
    )


def _split_clip(
    low: Array | float, high: Array | float, quant: Quant | None
) -> tuple[int, Array | float, Array | float]:
    """The activation that an operator can apply itself, and the bounds left over."""
    for (floor, ceiling), fused in FUSED_CLIPS.items():
        if all((stored(a, quant) == stored(b, quant)).all() for a, b in ((low, floor), (high, ceiling))):
            return fused, -inf, inf
    return Activation.NONE, low, high

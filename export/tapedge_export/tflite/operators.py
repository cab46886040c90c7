"""Each operator as TFLite's own, to the int8 specification and in the form that XNNPACK takes."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.arrays import Array
from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.arithmetic import edge_gains, stored
from tapedge.graph.form import Node, Quant, Window
from tapedge_calibration.quantise.ranges import FIXED_SCALES
from tapedge_export.lowering import (
    as_depthwise,
    averaging,
    binding_bounds,
    covers,
    eight_bit_weights,
)
from tapedge_export.tflite.builder import FileBuilder, LiteTensor

ROWS, TIME, CHANNELS = 1, 2, 3
Fused = schema.ActivationFunctionType
FUSED_CLIPS = {
    (-inf, inf): Fused.NONE,
    (0.0, inf): Fused.RELU,
    (0.0, 6.0): Fused.RELU6,
    (-1.0, 1.0): Fused.RELU_N1_TO_1,
}
INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "QUANTIZE": 1, "RESHAPE": 1, "ELU": 1, "HARD_SWISH": 1}
"""The version at which an operator first took int8, where that is not 2."""
DILATED_DEPTHWISE_VERSION = 2
GROUPED_CONV_VERSION = 6


class Operators:
    """Adds operators on (1, rows, columns, channels) to a file. Their outputs are called after `name`."""

    def __init__(self, file: FileBuilder) -> None:
        self.file, self.name = file, "input"

    def compute(self, node: Node, inputs: list[LiteTensor]) -> LiteTensor:
        op, x, target = node.op, inputs[0], node.output.quant
        shape = x.shape
        match op:
            case form.Conv():
                return self._convolve(op, x, op.low, op.high, target)
            case form.Affine():
                return self._affine(op, x, target)
            case form.Activation():
                return self._activation(op, x, target)
            case form.Function("reciprocal"):
                return self.emit("DIV", [np.ones(1, np.float32), x], shape, None, schema.DivOptionsT())
            case form.Function():
                return self.emit(op.kind.upper(), [x], shape, None)
            case form.MaxPool():
                return self._pool("MAX_POOL_2D", op.window, x, -inf)
            case form.AveragePool():
                return self._average(op, x, target)
            case form.Add() | form.Mul():
                kind, options = (
                    ("ADD", schema.AddOptionsT) if isinstance(op, form.Add) else ("MUL", schema.MulOptionsT)
                )
                fused, low, high = _split_clip(op.low, op.high, target)
                return self._clip(self.emit(kind, inputs, shape, target, options(fused)), low, high)
            case form.Concat():
                return self.concatenate(inputs, TIME if op.axis else CHANNELS)
            case form.Pad():
                return self.pad(x, [(0, 0), (0, 0), op.time, op.channels])
            case form.Slice():
                whole = len(op.time) == node.inputs[0].length
                return self.slice(x, range(shape[TIME]) if whole else op.time, op.channels)
            case form.Take():
                return self.gather(x, op.indices, TIME if op.axis else CHANNELS)
            case form.LogSoftmax():
                return self.emit("LOG_SOFTMAX", [x], shape, None)
        assert isinstance(op, form.Softmax)
        return self.emit("SOFTMAX", [x], shape, None, schema.SoftmaxOptionsT(beta=1.0))

    def _activation(self, op: form.Activation, x: LiteTensor, target: Quant | None) -> LiteTensor:
        match op:
            case form.Activation("sigmoid" | "tanh"):
                kind = "TANH" if op.kind == "tanh" else "LOGISTIC"
                return self.convert(self.emit(kind, [x], x.shape, target and FIXED_SCALES[op.kind]), target)
            case form.Activation("silu"):
                gate = self._activation(form.Activation("sigmoid"), x, target and FIXED_SCALES["sigmoid"])
                return self.emit("MUL", [x, gate], x.shape, target, schema.MulOptionsT())
            case form.Activation("leaky", slope):
                return self.emit("LEAKY_RELU", [x], x.shape, target, schema.LeakyReluOptionsT(slope))
            case form.Activation("gelu" | "gelu_tanh"):
                return self.emit("GELU", [x], x.shape, target, schema.GeluOptionsT(op.kind == "gelu_tanh"))
            case form.Activation("hard_swish") | form.Activation("elu", 1):
                return self.emit(op.kind.upper(), [x], x.shape, target)
            case form.Activation("elu", alpha):  # TFLite's own has an alpha of 1.
                y = self._activation(form.Activation("elu"), self.convert(x, None), None)
                return self.convert(self._activation(form.Activation("leaky", alpha), y, None), target)
        raise UnsupportedError("TFLite has no erf; export it as .onnx.")

    def _affine(self, op: form.Affine, x: LiteTensor, target: Quant | None) -> LiteTensor:
        if x.quant and target:
            depthwise = as_depthwise(op, x.quant, target, x.shape[ROWS:CHANNELS])
            return self._convolve(depthwise, x, op.low, op.high, target)
        # No convolution in float: XNNPACK's turns an infinity, such as the log of 0, into NaN.
        x = self.convert(x, None)
        if (op.scale != 1).any():
            x = self.emit("MUL", [x, self._like(x, op.scale)], x.shape, None, schema.MulOptionsT())
        if op.shift.any():
            x = self.emit("ADD", [x, self._like(x, op.shift)], x.shape, None, schema.AddOptionsT())
        return self.convert(self._clip(x, op.low, op.high), target)

    def _convolve(
        self, op: form.Conv, x: LiteTensor, low: Array | float, high: Array | float, target: Quant | None
    ) -> LiteTensor:
        outputs, (down, across) = len(op.weights), _axes(op.window)
        shape = _shape_after(op.window, x, outputs)
        x, padding = self._pad_for(op.window, x, 0.0)
        fused, low, high = _split_clip(low, high, target)
        weights = eight_bit_weights(op) if target else op.weights
        weights = weights.reshape(outputs, -1, down.width, across.width)
        if op.groups == x.shape[CHANNELS] > 1:
            kind, axis, weights = "DEPTHWISE_CONV_2D", CHANNELS, weights.transpose(1, 2, 3, 0)
            version = DILATED_DEPTHWISE_VERSION if down.dilation * across.dilation > 1 else 1
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=outputs // op.groups)
        else:
            kind, axis, weights = "CONV_2D", 0, weights.transpose(0, 2, 3, 1)
            version = GROUPED_CONV_VERSION if op.groups > 1 else 1
            options = schema.Conv2DOptionsT()
        options.padding, options.fusedActivationFunction = padding, fused
        options.strideH, options.strideW = down.stride, across.stride
        options.dilationHFactor, options.dilationWFactor = down.dilation, across.dilation
        scales = op.weight_scales if target else None
        bias_scales = scales * np.float32(x.quant.scale) if x.quant and scales is not None else None
        inputs = x, self.file.constant(weights, scales, axis=axis), self.file.constant(op.bias, bias_scales)
        return self._clip(self.emit(kind, inputs, shape, target, options, version), low, high)

    def _average(self, op: form.AveragePool, x: LiteTensor, target: Quant | None) -> LiteTensor:
        window, length, channels = op.window, prod(x.shape[:CHANNELS]), x.shape[CHANNELS]
        if covers(window, length):
            axes, options = np.array([ROWS, TIME], np.int32), schema.ReducerOptionsT(keepDims=True)
            return self.emit("MEAN", [x, axes], (1, 1, 1, channels), target, options)
        gains = edge_gains(op, length)
        if gains is None and target:
            # XNNPACK has no int8 average pool, and TFLite's own cannot change the scale.
            return self._convolve(averaging(window, channels), x, -inf, inf, target)
        # TFLite leaves its own padding out of the divisor, and counts any other.
        x, own_padding = self.convert(x, None), _own_padding(window, x)
        y = self._pool("AVERAGE_POOL_2D", window, x, 0.0, explicit=op.count_padding)
        if gains is not None and own_padding is None:
            y = self.emit(
                "MUL", [y, gains.reshape(*y.shape[:CHANNELS], 1)], y.shape, None, schema.MulOptionsT()
            )
        return self.convert(y, target)

    def _pool(
        self, kind: str, window: Window, x: LiteTensor, fill: float, explicit: bool = False
    ) -> LiteTensor:
        shape, (down, across) = _shape_after(window, x, x.shape[CHANNELS]), _axes(window)
        x, padding = self._pad_for(window, x, fill, explicit)
        options = schema.Pool2DOptionsT(padding, across.stride, down.stride, across.width, down.width)
        return self.emit(kind, [x], shape, x.quant, options)

    def _pad_for(
        self, window: Window, x: LiteTensor, fill: float, explicit: bool = False
    ) -> tuple[LiteTensor, int]:
        """The input and the padding for a window. With `explicit`, the operator does no padding itself."""
        if not explicit and (padding := _own_padding(window, x)) is not None:
            return x, padding
        return self.pad(
            x, [(0, 0), *(axis.pad for axis in _axes(window)), (0, 0)], fill
        ), schema.Padding.VALID

    def pad(self, x: LiteTensor, ends: Sequence[tuple[int, int]], fill: float = 0.0) -> LiteTensor:
        """`ends` is (before, after) for each axis, and `fill` is zero or the lowest value."""
        amounts = np.array(ends, np.int32)
        shape = (x.shape + amounts.sum(axis=1)).tolist()
        if not amounts.any():
            return x
        if stored(fill, x.quant) == stored(0.0, x.quant):
            return self.emit("PAD", [x, amounts], shape, x.quant, schema.PadOptionsT())
        lowest = self._like(x, np.array([np.finfo(np.float32).min]))
        return self.emit("PADV2", [x, amounts, lowest], shape, x.quant, schema.PadV2OptionsT())

    def slice(self, x: LiteTensor, *last: range) -> LiteTensor:
        """Keeps these ranges of the last axes, and all of the others."""
        kept = [*map(range, x.shape[: -len(last)]), *last]
        bounds = np.array([(r[0], r[-1] + 1, r.step) for r in kept], np.int32).T
        if (shape := tuple(map(len, kept))) == x.shape:
            return x
        return self.emit("STRIDED_SLICE", [x, *bounds], shape, x.quant, schema.StridedSliceOptionsT())

    def gather(self, x: LiteTensor, indices: Array, axis: int) -> LiteTensor:
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.emit("GATHER", [x, indices.astype(np.int32)], shape, x.quant, schema.GatherOptionsT(axis))

    def concatenate(self, parts: list[LiteTensor], axis: int) -> LiteTensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit("CONCATENATION", parts, shape, parts[0].quant, schema.ConcatenationOptionsT(axis))

    def _clip(self, x: LiteTensor, low: Array | float, high: Array | float) -> LiteTensor:
        for kind, bound in zip(("MAXIMUM", "MINIMUM"), binding_bounds(low, high, x.quant), strict=True):
            if bound is not None:
                x = self.emit(kind, [x, self._like(x, bound)], x.shape, x.quant)
        return x

    def _like(self, x: LiteTensor, real: Array) -> int:
        """A constant of the type and scale of `x`."""
        if x.quant is None:
            return self.file.constant(real.astype(np.float32))
        values = stored(real, x.quant).astype(np.int8)
        return self.file.constant(values, np.array([x.quant.scale]), x.quant.zero_point)

    def convert(self, x: LiteTensor, target: Quant | None) -> LiteTensor:
        if x.quant == target:
            return x
        return self.emit("QUANTIZE" if target else "DEQUANTIZE", [x], x.shape, target)

    def reshaped(self, x: LiteTensor, shape: tuple[int, ...]) -> LiteTensor:
        return x if x.shape == shape else self.emit("RESHAPE", [x, np.array(shape, np.int32)], shape, x.quant)

    def emit(
        self,
        kind: str,
        inputs: Sequence[LiteTensor | Array | int],
        shape: Sequence[int],
        quant: Quant | None,
        options: Any = None,
        version: int = 1,
    ) -> LiteTensor:
        if quant or kind == "DEQUANTIZE":
            version = max(version, INT8_VERSIONS.get(kind, 2))
        indices = [
            x.index if isinstance(x, LiteTensor) else x if isinstance(x, int) else self.file.constant(x)
            for x in inputs
        ]
        output = self.file.value(
            f"{self.name}/{kind.lower()}", shape, quant, "complex64" if kind == "RFFT2D" else "float32"
        )
        self.file.operator(kind, version, indices, output, options)
        return output


def _axes(window: Window) -> tuple[Window, ...]:
    """(down, across)"""
    return (Window(1), *window.axes)[-2:]


def _shape_after(window: Window, x: LiteTensor, channels: int) -> tuple[int, ...]:
    return (1, 1, *window.sizes_after(prod(x.shape[:CHANNELS])), channels)[-4:]


def _own_padding(window: Window, x: LiteTensor) -> int | None:
    """Whichever of TFLite's two paddings gives the same windows, if either does."""
    valid = same = True
    counts = _shape_after(window, x, 1)[ROWS:CHANNELS]
    for axis, size, count in zip(_axes(window), x.shape[ROWS:CHANNELS], counts, strict=True):
        total = max((count - 1) * axis.stride + axis.span - size, 0)
        valid &= axis.pad[0] == total == 0
        same &= (axis.pad[0], count) == (total // 2, -(-size // axis.stride))
    return int(schema.Padding.VALID) if valid else int(schema.Padding.SAME) if same else None


def _split_clip(
    low: Array | float, high: Array | float, quant: Quant | None
) -> tuple[int, Array | float, Array | float]:
    """The activation that an operator can apply itself, and the bounds left over."""
    for (floor, ceiling), fused in FUSED_CLIPS.items():
        if all((stored(a, quant) == stored(b, quant)).all() for a, b in ((low, floor), (high, ceiling))):
            return fused, -inf, inf
    return Fused.NONE, low, high

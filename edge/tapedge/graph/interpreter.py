"""A slow, obvious NumPy interpreter. It defines what a graph means; compiled int8 code matches it exactly.

Values are (batch, channels, length) arrays of float32 or int8.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tapedge.arrays import Array, Floats
from tapedge.graph import arithmetic, form
from tapedge.graph.arithmetic import FixedPoint, Rescale
from tapedge.graph.curves import curve_at
from tapedge.graph.form import Graph, Node, Tensor, Window


def run(graph: Graph, inputs: Array) -> Floats:
    """(batch, output values) for `inputs`, which holds one or more whole inputs in any shape."""
    values = {graph.input: np.asarray(inputs, np.float32).reshape(-1, *graph.input.shape)}
    last_reader = {tensor: node for node in graph.nodes for tensor in node.inputs}
    for node in graph.nodes:
        values[node.output] = evaluate(node, [values[tensor] for tensor in node.inputs])
        for tensor in set(node.inputs) - {graph.output}:
            if last_reader[tensor] is node:
                del values[tensor]
    return values[graph.output].reshape(-1, graph.output.size)


def evaluate(node: Node, inputs: Sequence[Array]) -> Array:
    """One node's output."""
    op, x, source, target = node.op, inputs[0], node.inputs[0], node.output.quant
    match op:
        case form.Conv():
            step = arithmetic.conv_step(op, source.quant, target)
            return _rescale(_convolve(op, _centred(x, source)), step)
        case form.Affine():
            affine = arithmetic.affine_step(op, source.quant, target)
            return _fixed_point(x, affine) if isinstance(affine, FixedPoint) else _rescale(x, affine)
        case form.Curve():
            if source.quant and target:
                return np.asarray(arithmetic.curve_table(op, source.quant, target)[x.view(np.uint8)])
            return curve_at(op, x).astype(np.float32)
        case form.MaxPool():
            return _pool(np.maximum, windows(x, op.window, -128 if target else -np.inf))
        case form.AveragePool():
            sums = _pool(np.add, windows(_centred(x, source), op.window, 0)).astype(np.float32)
            if (gains := arithmetic.edge_gains(op, source.length)) is not None:
                sums *= gains
            return _rescale(sums, arithmetic.average_step(op, source.channels, source.quant, target))
        case form.Add():
            ratio, step = arithmetic.add_step(op, source.channels, source.quant, node.inputs[1].quant, target)
            return _rescale(x.astype(np.float32) + inputs[1].astype(np.float32) * ratio, step)
        case form.Mul():
            step = arithmetic.mul_step(op, source.channels, source.quant, node.inputs[1].quant, target)
            return _rescale(_centred(x, source) * _centred(inputs[1], node.inputs[1]), step)
        case form.Concat():
            return np.concatenate(inputs, axis=1 + op.axis)
        case form.Pad():
            return np.pad(
                x, ((0, 0), op.channels, op.time), constant_values=target.zero_point if target else 0
            )
        case form.Slice():
            return x[:, op.channels][:, :, op.time]
        case form.Reshape():
            return x.reshape(-1, op.channels, op.length)
        case form.Transpose():
            return x.swapaxes(1, 2)
        case form.Softmax() | form.LogSoftmax():
            below = x - x.max(axis=1, keepdims=True)
            total = np.exp(below).sum(axis=1, keepdims=True)
            return np.asarray(np.exp(below) / total if op == form.Softmax() else below - np.log(total))


def _centred(x: Array, tensor: Tensor) -> Array:
    """Int8 values less their zero point, as float64, in which their sums are exact and BLAS does the work."""
    return x if tensor.quant is None else x.astype(np.float64) - tensor.quant.zero_point


def windows(x: Array, window: Window, fill: float) -> Array:
    """(batch, channels, output length, width)"""
    padded = np.pad(x, ((0, 0), (0, 0), window.pad), constant_values=fill)
    return sliding_window_view(padded, window.span, axis=2)[:, :, :: window.stride, :: window.dilation]


def _pool(combine: np.ufunc, taps: Array) -> Array:
    """NumPy reduces a short last axis slowly, so narrow windows are taken a tap at a time."""
    return np.asarray(
        reduce(combine, np.moveaxis(taps, -1, 0)) if taps.shape[-1] <= 16 else combine.reduce(taps, -1)
    )


def _convolve(op: form.Conv, x: Array) -> Array:
    taps = windows(x, op.window, 0).swapaxes(2, 3)
    length, weights = taps.shape[3], op.weights.astype(x.dtype)
    # One matrix product a slab of taps: deep enough for BLAS, while the copied windows stay small.
    slab = max(64 // weights.shape[1], 1)
    sums = sum(
        weights[..., at : at + slab].reshape(op.groups, len(weights) // op.groups, -1)
        @ taps[:, :, at : at + slab].reshape(len(x), op.groups, -1, length)
        for at in range(0, op.window.width, slab)
    )
    total = np.reshape(sums, (len(x), len(op.bias), -1)) + op.bias[:, None]
    return np.asarray(total if x.dtype == np.float32 else total.astype(np.int64).astype(np.int32))


def _rescale(x: Array, step: Rescale) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        y = x.astype(np.float32) * step.gain[:, None] + step.offset[:, None]
    if step.zero_point is None:
        return np.asarray(np.clip(y, step.low[:, None], step.high[:, None]))
    # Int8 has no NaN: `fmax` turns it into the lower bound.
    clipped = np.fmin(np.fmax(y, step.low[:, None]), step.high[:, None])
    return np.asarray(np.rint(clipped.astype(np.float64) + step.zero_point), np.int8)


def _fixed_point(x: Array, step: FixedPoint) -> Array:
    product = (x.astype(np.int32) * 256 * step.gain[:, None] + (1 << 14)) >> 15
    total = np.clip(product + step.offset[:, None], -32768, 32767)
    return np.asarray(np.clip(total >> step.shift, step.low[:, None], step.high[:, None]), np.int8)

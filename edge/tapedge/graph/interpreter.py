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
from tapedge.graph.form import Graph, Node, Tensor, Window
from tapedge.graph.functions import activation_at, function_at

VALUES_AT_ONCE = 1 << 20
"""A large batch is run in parts whose largest tensor has about this many values."""


def run(graph: Graph, inputs: Array) -> Floats:
    """(batch, output values) for `inputs`, which holds one or more whole inputs in any shape."""
    batch = np.asarray(inputs, np.float32).reshape(-1, *graph.input.shape)
    largest = max([graph.input.size, *(node.output.size for node in graph.nodes)])
    count = max(VALUES_AT_ONCE // largest, 1)
    result = np.empty((len(batch), sum(tensor.size for tensor in graph.outputs.values())), np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, len(batch), count):
            result[start : start + count] = _run_part(graph, batch[start : start + count])
    return result


def outputs(graph: Graph, inputs: Array) -> dict[str, Floats]:
    """The same by name: (batch, values) for each output."""
    result = run(graph, inputs)
    return {name: result[:, place] for name, place in graph.places.items()}


def _run_part(graph: Graph, batch: Floats) -> Floats:
    values, kept = {graph.input: batch}, set(graph.outputs.values())
    last_reader = {tensor: node for node in graph.nodes for tensor in node.inputs}
    for node in graph.nodes:
        values[node.output] = evaluate(node, [values[tensor] for tensor in node.inputs])
        for tensor in set(node.inputs) - kept:
            if last_reader[tensor] is node:
                del values[tensor]
    return np.hstack([values[tensor].reshape(len(batch), -1) for tensor in graph.outputs.values()])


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
        case form.Activation():
            if source.quant and target:
                return np.asarray(arithmetic.activation_table(op, source.quant, target)[x.view(np.uint8)])
            return activation_at(op, x).astype(np.float32)
        case form.Function():
            with np.errstate(all="ignore"):
                return function_at(op, x).astype(np.float32)
        case form.Spectrum():
            spectra = np.fft.rfft(windows(x, op.window, 0)[:, 0] * op.taper, op.size)
            return np.asarray(spectra.real**2 + spectra.imag**2, np.float32).swapaxes(1, 2)
        case form.Recurrent():
            return _recur(op, x[..., ::-1])[..., ::-1] if op.reverse else _recur(op, x)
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
            return x[:, *(slice(kept[0], kept[-1] + 1, kept.step) for kept in (op.channels, op.time))]
        case form.Take():
            return x.take(op.indices, 1 + op.axis)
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
    """(batch, channels, output length, taps)"""
    axes, sizes = window.axes, window.sizes(x.shape[2])
    grid = x.reshape(*x.shape[:2], *sizes)
    if window.padded:
        grid = np.pad(grid, ((0, 0), (0, 0), *(axis.pad for axis in axes)), constant_values=fill)
    spans = sliding_window_view(grid, (*grid.shape[:2], *(axis.span for axis in axes)))[0, 0]
    steps = [axis.stride for axis in axes] + [1, 1] + [axis.dilation for axis in axes]
    taps = spans[tuple(slice(None, None, step) for step in steps)]
    moved = np.moveaxis(taps, (len(axes), len(axes) + 1), (0, 1))
    return np.asarray(moved).reshape(*x.shape[:2], -1, window.taps)


def _pool(combine: np.ufunc, taps: Array) -> Array:
    """NumPy reduces a short last axis slowly, so narrow windows are taken a tap at a time."""
    return np.asarray(
        reduce(combine, np.moveaxis(taps, -1, 0)) if taps.shape[-1] <= 16 else combine.reduce(taps, -1)
    )


def _convolve(op: form.Conv, x: Array) -> Array:
    taps = windows(x, op.window, 0).swapaxes(2, 3)
    length, weights = taps.shape[3], op.weights.astype(x.dtype, copy=False)
    if length == op.groups == 1:
        sums = taps.reshape(len(x), -1) @ weights.reshape(len(weights), -1).T
    else:
        # One matrix product a slab of taps: deep enough for BLAS, while the copied windows stay small.
        slab = op.window.taps if op.window.down else max(64 // weights.shape[1], 1)
        sums = sum(
            weights[..., at : at + slab].reshape(op.groups, len(weights) // op.groups, -1)
            @ taps[:, :, at : at + slab].reshape(len(x), op.groups, -1, length)
            for at in range(0, op.window.taps, slab)
        )
    total = np.reshape(sums, (len(x), len(op.bias), -1)) + op.bias[:, None]
    return np.asarray(total if x.dtype == np.float32 else total.astype(np.int64).astype(np.int32))


def _recur(op: form.Recurrent, x: Array) -> Floats:
    def sigmoid(values: Array) -> Array:
        return activation_at(form.Activation("sigmoid"), values)

    state = cell = np.zeros((len(x), op.units))
    states = []
    for given in np.moveaxis(x, 2, 0):
        own = state @ op.weights.T + op.bias
        if op.kind == "gru":
            reset, update, _ = np.hsplit(sigmoid(given + own), 3)
            new = np.tanh(given[:, -op.units :] + reset * own[:, -op.units :])
            state = new + update * (state - new)
        else:
            admit, forget, new, emit = np.hsplit(given + own, 4)
            cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(new)
            state = sigmoid(emit) * np.tanh(cell)
        states.append(state)
    return np.stack(states, 2).astype(np.float32)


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

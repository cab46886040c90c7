"""Turns each node of a graph into views and kernel calls."""

from dataclasses import dataclass, replace

import numpy as np

from tapedge.engine.compiler import layout
from tapedge.engine.compiler.activations import activation_constants
from tapedge.engine.compiler.binary import NodeCalls
from tapedge.engine.compiler.code import F32
from tapedge.engine.compiler.conv import plan_convolution
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.fft import plan_spectrum
from tapedge.engine.compiler.mapping import plan_map
from tapedge.engine.compiler.pack import copy, filled
from tapedge.engine.compiler.plan import Plan, View
from tapedge.engine.compiler.pools import plan_average_pool, plan_max_pool
from tapedge.engine.compiler.products import Convolution
from tapedge.engine.compiler.recurrent import plan_recurrent
from tapedge.engine.compiler.softmax import plan_softmax
from tapedge.engine.compiler.target import Target
from tapedge.graph import arithmetic, form
from tapedge.graph.form import Graph, Node, Tensor, Window

_HALVING = Window(2, 2)


@dataclass(frozen=True)
class Lowered:
    """A plan, and the virtual addresses of its flat input and of its outputs, flat and end to end."""

    plan: Plan
    input: int
    output: int


def lower(graph: Graph, target: Target) -> Lowered:
    plan = Plan(target)
    start = plan.buffer(graph.input.size * 4)
    samples = View(np.array([start]), graph.input.size, F32, 4)
    views = {graph.input: layout.shaped(samples, *graph.input.shape)}
    (prologues, pools), readers = _fusions(graph), graph.readers()
    fused = {*prologues.values(), *pools.values()}
    for node in (node for node in graph.nodes if node not in fused):
        first_call, last = len(plan.calls), pools.get(node, node)
        inputs = [views[tensor] for tensor in prologues.get(node, node).inputs]
        multiplies = 0
        if isinstance(node.op, form.Conv):
            conv = _convolution(node, node.op, prologues.get(node), pools.get(node))
            conv = replace(conv, feeds_depthwise=any(map(_is_depthwise, readers[last.output])))
            views[last.output] = plan_convolution(plan, inputs[0], conv)
            multiplies = node.op.weights.size * node.output.length
        else:
            views[node.output] = _other(plan, node, inputs)
        if calls := len(plan.calls) - first_call:
            plan.nodes.append(NodeCalls(_describe(node), first_call, calls, multiplies))
    outputs = [layout.transposed(plan, layout.flat(plan, views[tensor])) for tensor in graph.outputs.values()]
    return Lowered(plan, start, int(layout.flat(plan, layout.stack(plan, outputs)).rows[0]))


def _fusions(graph: Graph) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """For each convolution, the activation that it applies while packing and the max-pool that ends it."""
    prologues, pools, readers, kept = {}, {}, graph.readers(), set(graph.outputs.values())
    for node in graph.nodes:
        if len(readers[node.output]) == 1 and node.output not in kept:
            (reader,) = readers[node.output]
            if isinstance(node.op, form.Affine | form.Activation | form.Function) and _mixes_channels(reader):
                prologues[reader] = node
            elif _mixes_channels(node) and _halves(reader, node):
                pools[node] = reader
    return prologues, pools


def _is_depthwise(node: Node) -> bool:
    return isinstance(node.op, form.Conv) and node.op.weights.shape[1] == 1 < node.op.groups


def _mixes_channels(node: Node) -> bool:
    return isinstance(node.op, form.Conv) and not _is_depthwise(node)


def _halves(pool: Node, conv: Node) -> bool:
    """Whether it is a max-pool that halves some axes of the convolution's output, and keeps the others."""
    assert isinstance(conv.op, form.Conv)
    return (
        isinstance(pool.op, form.MaxPool)
        and set(pool.op.window.axes) <= {_HALVING, Window(1)}
        and pool.op.window.sizes(conv.output.length) == conv.op.window.sizes_after(conv.inputs[0].length)
    )


def _describe(node: Node) -> str:
    window = getattr(node.op, "window", None)
    detail = "x".join(str(axis.width) for axis in window.axes) if window else getattr(node.op, "kind", "")
    shapes = " to ".join(f"{tensor.channels}x{tensor.length}" for tensor in (node.inputs[0], node.output))
    return f"{type(node.op).__name__} {detail}".strip() + f", {shapes}"


def _zero(tensor: Tensor) -> int:
    return tensor.quant.zero_point if tensor.quant else 0


def _activation(node: Node) -> Constants:
    op, channels, scales = node.op, node.output.channels, (node.inputs[0].quant, node.output.quant)
    if isinstance(op, form.Activation | form.Function):
        return activation_constants(op, channels, *scales)
    assert isinstance(op, form.Affine)
    return Constants.of(arithmetic.affine_step(op, *scales), channels, 128 if scales[0] else None)


def _convolution(node: Node, op: form.Conv, before: Node | None, after: Node | None) -> Convolution:
    source = node.inputs[0]
    reach = 255.0 * np.abs(op.weights).sum(axis=(1, 2), dtype=float) + np.abs(op.bias, dtype=float)
    epilogue = Constants.of(arithmetic.conv_step(op, source.quant, node.output.quant), len(op.bias), reach)
    prologue = _activation(before) if before else Constants.of(None, source.channels)
    axes = after.op.window.axes if after and isinstance(after.op, form.MaxPool) else ()
    *_, down, across = 1, 1, *(axis.width for axis in axes)
    both = prologue, epilogue
    return Convolution(op.weights, op.bias, op.window, _zero(source), *both, across, down, op.groups)


def _other(plan: Plan, node: Node, inputs: list[View]) -> View:
    op, view, source, result = node.op, inputs[0], node.inputs[0], node.output
    quants = [tensor.quant for tensor in (*node.inputs, result)]
    match op:
        case form.Affine() | form.Activation() | form.Function():
            return plan_map(plan, inputs, _activation(node))
        case form.Spectrum():
            return plan_spectrum(plan, view, op)
        case form.Recurrent():
            return plan_recurrent(plan, view, op)
        case form.MaxPool():
            return plan_max_pool(plan, view, op.window)
        case form.AveragePool():
            step = arithmetic.average_step(op, source.channels, *quants)
            mean = Constants.of(step, source.channels, 255 * op.window.taps)
            gains = arithmetic.edge_gains(op, source.length)
            return plan_average_pool(plan, view, op.window, _zero(source), mean, gains)
        case form.Add():
            ratio, step = arithmetic.add_step(op, source.channels, *quants)
            constants = Constants.of(step, source.channels, 128 * (1 + float(ratio)))
            return plan_map(plan, inputs, constants, False, (float(ratio), 0))
        case form.Mul():
            step = arithmetic.mul_step(op, source.channels, *quants)
            zeros = _zero(source), _zero(node.inputs[1])
            return plan_map(plan, inputs, Constants.of(step, source.channels, 255**2), True, zeros)
        case form.Concat():
            return layout.chain(plan, inputs) if op.axis else layout.stack(plan, inputs)
        case form.Pad():
            return _pad(plan, view, op, _zero(source))
        case form.Slice():
            apart = view.step * (op.time.step if len(op.time) > 1 else 1)
            return View(view.skip(op.time.start).rows[op.channels], len(op.time), view.element, apart)
        case form.Take():
            rows = layout.transposed(plan, view) if op.axis else view
            taken = replace(rows, rows=rows.rows[op.indices])
            return layout.transposed(plan, taken) if op.axis else taken
        case form.Reshape():
            return layout.reshaped(plan, view, *result.shape)
        case form.Transpose():
            return layout.transposed(plan, view)
    assert isinstance(op, form.Softmax | form.LogSoftmax)
    return plan_softmax(plan, view, isinstance(op, form.LogSoftmax))


def _pad(plan: Plan, view: View, op: form.Pad, zero: int) -> View:
    if op.time != (0, 0):
        view = copy(plan, layout.channels_first(plan, view), pad=op.time, fill=zero)
    if op.channels == (0, 0):
        return view
    zeros = filled(plan, view, view.length, zero)
    before, after = (replace(zeros, rows=zeros.rows.repeat(count)) for count in op.channels)
    return layout.stack(plan, [part for part in (before, view, after) if len(part.rows)])

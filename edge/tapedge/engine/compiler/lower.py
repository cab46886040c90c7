"""Turns each node of a graph into views and kernel calls."""

from dataclasses import dataclass, replace

import numpy as np

from tapedge.engine.compiler.binary import Layer
from tapedge.engine.compiler.code import F32
from tapedge.engine.compiler.conv import plan_convolution
from tapedge.engine.compiler.curves import curve_constants
from tapedge.engine.compiler.pack import copy, copy_into
from tapedge.engine.compiler.pairwise import plan_pairwise
from tapedge.engine.compiler.plan import LINE_BYTES, Plan, View
from tapedge.engine.compiler.products import Convolution
from tapedge.engine.compiler.slide import plan_max_pool, plan_sums
from tapedge.engine.compiler.softmax import plan_softmax
from tapedge.engine.compiler.stage import Constants
from tapedge.engine.compiler.target import Target
from tapedge.graph import arithmetic, form
from tapedge.graph.form import Graph, Node, Tensor, Window

_HALVING = form.MaxPool(Window(2, 2))


@dataclass(frozen=True)
class Lowered:
    """A plan, and the virtual addresses of its flat input and output."""

    plan: Plan
    input: int
    output: int


def lower(graph: Graph, target: Target) -> Lowered:
    plan = Plan(target)
    start = plan.buffer(graph.input.size * 4)
    views = {graph.input: _shaped(View(np.array([start]), graph.input.size, F32, 4), graph.input)}
    prologues, pools = _fusions(graph)
    fused = {*prologues.values(), *pools.values()}
    for node in (node for node in graph.nodes if node not in fused):
        first_call, last = len(plan.calls), pools.get(node, node)
        inputs = [views[tensor] for tensor in prologues.get(node, node).inputs]
        multiplies = 0
        if isinstance(node.op, form.Conv):
            views[last.output] = _conv(
                plan, node, node.op, inputs[0], prologues.get(node), 1 + (node in pools)
            )
            multiplies = node.op.weights.size * node.output.length
        else:
            views[node.output] = _other(plan, node, inputs)
        if len(plan.calls) > first_call:
            plan.layers.append(Layer(_describe(node), first_call, len(plan.calls) - first_call, multiplies))
    return Lowered(plan, start, int(_flat(plan, views[graph.output]).rows[0]))


def _fusions(graph: Graph) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """For each convolution, the activation that it applies while packing and the max-pool that ends it."""
    prologues, pools, readers = {}, {}, graph.readers()
    for node in graph.nodes:
        if len(readers[node.output]) == 1 and node.output is not graph.output:
            (reader,) = readers[node.output]
            if isinstance(node.op, form.Affine | form.Curve) and _mixes_channels(reader):
                prologues[reader] = node
            elif _mixes_channels(node) and reader.op == _HALVING:
                pools[node] = reader
    return prologues, pools


def _mixes_channels(node: Node) -> bool:
    return isinstance(node.op, form.Conv) and (node.op.groups == 1 or node.op.weights.shape[1] > 1)


def _describe(node: Node) -> str:
    window = getattr(node.op, "window", None)
    shapes = " to ".join(f"{tensor.channels}x{tensor.length}" for tensor in (node.inputs[0], node.output))
    return f"{type(node.op).__name__}{f' {window.width}' if window else ''}, {shapes}"


def _zero(tensor: Tensor) -> int:
    return tensor.quant.zero_point if tensor.quant else 0


def _activation(node: Node) -> Constants:
    op, channels, scales = node.op, node.output.channels, (node.inputs[0].quant, node.output.quant)
    if isinstance(op, form.Curve):
        return curve_constants(op, channels, *scales)
    assert isinstance(op, form.Affine)
    return Constants.of(arithmetic.affine_step(op, *scales), channels)


def _conv(plan: Plan, node: Node, op: form.Conv, view: View, before: Node | None, pool: int) -> View:
    source, (outputs, inputs, _) = node.inputs[0], op.weights.shape
    epilogue = Constants.of(arithmetic.conv_step(op, source.quant, node.output.quant), outputs)
    each = outputs // op.groups
    if not _mixes_channels(node):
        repeated = replace(view, rows=view.rows.repeat(each))
        return plan_sums(plan, repeated, op.window, _zero(source), epilogue, op.weights[:, 0], op.bias)
    prologue = _activation(before) if before else Constants.of(None, source.channels)
    if op.groups == source.length == 1 and op.window == Window(1) and prologue.uniform:
        # A dense layer reads its inputs a vector at a time when they are one row, and not a row each.
        view, prologue, inputs = _flat(plan, view), prologue.take(slice(1)), 1
        op = replace(op, weights=op.weights.swapaxes(1, 2), window=Window(source.channels))
    parts = []
    for group in range(op.groups):
        reads, writes = slice(group * inputs, (group + 1) * inputs), slice(group * each, (group + 1) * each)
        stages = prologue.take(reads), epilogue.take(writes)
        conv = Convolution(op.weights[writes], op.bias[writes], op.window, _zero(source), *stages, pool)
        parts.append(plan_convolution(plan, replace(view, rows=view.rows[reads]), conv))
    return _stack(plan, parts)


def _other(plan: Plan, node: Node, inputs: list[View]) -> View:
    op, view, source, result = node.op, inputs[0], node.inputs[0], node.output
    match op:
        case form.Curve() if source.length == 1:
            return _shaped(copy(plan, _flat(plan, view), _activation(node).take(slice(1))), result)
        case form.Affine() | form.Curve():
            return copy(plan, view, _activation(node))
        case form.MaxPool():
            return plan_max_pool(plan, view, op.window)
        case form.AveragePool():
            mean = Constants.of(
                arithmetic.average_step(op, source.channels, source.quant, result.quant), source.channels
            )
            gains = arithmetic.edge_gains(op, source.length)
            return plan_sums(plan, view, op.window, _zero(source), mean, edge_gains=gains)
        case form.Add():
            ratio, step = arithmetic.add_step(
                op, source.channels, source.quant, node.inputs[1].quant, result.quant
            )
            stage = Constants.of(step, source.channels)
            return plan_pairwise(plan, view, inputs[1], False, (float(ratio), 0), stage)
        case form.Mul():
            step = arithmetic.mul_step(op, source.channels, source.quant, node.inputs[1].quant, result.quant)
            zeros = _zero(source), _zero(node.inputs[1])
            return plan_pairwise(plan, view, inputs[1], True, zeros, Constants.of(step, source.channels))
        case form.Concat():
            return _chain(plan, inputs) if op.axis else _stack(plan, inputs)
        case form.Pad():
            return _pad(plan, view, op, _zero(source))
        case form.Slice():
            kept = view.skip(op.time.start)
            return View(
                kept.rows[op.channels],
                len(op.time),
                view.element,
                view.step * (op.time.step if len(op.time) > 1 else 1),
            )
        case form.Reshape():
            return _shaped(_flat(plan, view), result)
        case form.Transpose():
            return _transpose(plan, view)
    assert isinstance(op, form.Softmax | form.LogSoftmax)
    return plan_softmax(plan, view, isinstance(op, form.LogSoftmax))


def _stack(plan: Plan, parts: list[View]) -> View:
    """Concatenation along channels, which is free between views of one step."""
    if len({part.step for part in parts}) > 1:
        parts = [part if part.dense else copy(plan, part) for part in parts]
    return replace(parts[0], rows=np.concatenate([part.rows for part in parts]))


def _chain(plan: Plan, parts: list[View]) -> View:
    """Concatenation along time."""
    length = sum(part.length for part in parts)
    result, pitch = plan.tensor(len(parts[0].rows), length, parts[0].element, length + LINE_BYTES)
    done = 0
    for part in parts:
        copy_into(plan, part, int(result.skip(done).rows[0]), pitch)
        done += part.length
    return result


def _pad(plan: Plan, view: View, op: form.Pad, zero: int) -> View:
    if op.time != (0, 0):
        view = copy(plan, view, pad=op.time, fill=zero)
    if op.channels == (0, 0):
        return view
    zeros = copy(plan, replace(view, rows=view.rows[:1], length=0), pad=(0, view.length), fill=zero)
    before, after = (replace(zeros, rows=zeros.rows.repeat(count)) for count in op.channels)
    return _stack(plan, [before, view, after])


def _spacing(view: View) -> int | None:
    """The bytes from each row to the next, if they rise evenly in one buffer."""
    gaps = set(np.diff(view.rows).tolist()) or {view.element.itemsize}
    return gaps.pop() if len(gaps) == 1 and min(gaps) > 0 and np.ptp(view.rows >> 32) == 0 else None


def _transpose(plan: Plan, view: View) -> View:
    if (spacing := _spacing(view)) is None:
        return _transpose(plan, copy(plan, view))
    return View(view.rows[0] + np.arange(view.length) * view.step, len(view.rows), view.element, spacing)


def _flat(plan: Plan, view: View) -> View:
    """All the values in one dense row."""
    size = view.element.itemsize
    row_bytes, start = view.length * size, view.rows[:1]
    if not ((view.dense or view.length == 1) and (len(view.rows) == 1 or _spacing(view) == row_bytes)):
        start = np.array([plan.buffer(len(view.rows) * row_bytes + LINE_BYTES)])
        copy_into(plan, view, int(start[0]), row_bytes)
    return View(start, len(view.rows) * view.length, view.element, size)


def _shaped(flat: View, tensor: Tensor) -> View:
    return replace(
        flat,
        rows=flat.rows[0] + np.arange(tensor.channels) * (tensor.length * flat.step),
        length=tensor.length,
    )

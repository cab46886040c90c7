"""Plans a convolution along rows, by Winograd's algorithm or channels last, whichever is quickest."""

from dataclasses import replace

import numpy as np

from tapedge.engine.compiler.dots import Dot, choose_dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.indirect import Layer, plan_indirect
from tapedge.engine.compiler.layout import channels_first, stack
from tapedge.engine.compiler.mapping import plan_map
from tapedge.engine.compiler.multiply import Tile
from tapedge.engine.compiler.pack import Packer, copy
from tapedge.engine.compiler.plan import Plan, View, pad_to, round_up
from tapedge.engine.compiler.products import Convolution, Feed, plan_products
from tapedge.engine.compiler.schedule import Schedule, choose_schedule
from tapedge.engine.compiler.slide import plan_sums
from tapedge.engine.compiler.winograd import choose_points, plan_winograd
from tapedge.engine.compiler.winograd_images import plan_through_points, through_points
from tapedge.graph.form import Window


def plan_convolution(plan: Plan, view: View, conv: Convolution) -> View:
    (outputs, inputs, _), each = conv.weights.shape, len(conv.weights) // conv.groups
    if inputs == 1 < conv.groups:
        view, conv = replace(view, rows=view.rows.repeat(each)), replace(conv, groups=outputs)
        if not conv.window.down:
            return plan_sums(plan, view, conv.window, conv.zero, conv.epilogue, conv.weights[:, 0], conv.bias)
    dot = choose_dot(plan.target, conv.weights)
    biases, pool = dot.biases(conv.bias, conv.weights, conv.zero), (conv.pool_rows, conv.pool)
    layer = Layer(
        plan.target,
        dot,
        conv.window,
        view.length,
        conv.weights,
        conv.groups,
        biases,
        conv.zero,
        conv.epilogue,
        pool,
    )
    if conv.window.down or _suits_channels_last(plan, view, conv, layer):
        view = plan_map(plan, [view], conv.prologue) if conv.prologue.op.parts else view
        way = through_points(layer, conv.bias)
        return plan_through_points(plan, view, way) if way else plan_indirect(plan, view, layer)
    view, parts = channels_first(plan, view) if view.lanes_along_channels else view, []
    for group in range(conv.groups):
        reads, writes = slice(group * inputs, (group + 1) * inputs), slice(group * each, (group + 1) * each)
        part = replace(conv, weights=conv.weights[writes], bias=conv.bias[writes], groups=1)
        part = replace(part, prologue=conv.prologue.take(reads), epilogue=conv.epilogue.take(writes))
        parts.append(_plan_rows(plan, replace(view, rows=view.rows[reads]), part))
    return stack(plan, parts)


def _suits_channels_last(plan: Plan, view: View, conv: Convolution, layer: Layer) -> bool:
    """Whether a 1-D layer is quicker so, with the cost of changing the layout."""
    (outputs, inputs, _), length, dot = conv.weights.shape, layer.shape[1], layer.dot
    if view.length == 1:
        return True
    if not view.channels_last:
        return False
    rows = choose_schedule(plan.target, dot, conv.window, inputs, outputs // conv.groups, length, conv.pool)
    epilogue = 3 * outputs * -(-length // rows.tile.lanes)
    before, after = len(view.rows) * view.length, outputs * length / conv.pool
    change = before if view.lanes_along_channels else -after
    return layer.schedule[1] < rows.cycles * conv.groups + epilogue + change / 4


def _plan_rows(plan: Plan, view: View, conv: Convolution) -> View:
    """One group of a 1-D layer."""
    window, (outputs, inputs, _) = conv.window, conv.weights.shape
    length = ((view.length + sum(window.pad) - window.span) // window.stride + 1) // conv.pool * conv.pool
    dot = choose_dot(plan.target, conv.weights)
    schedule = choose_schedule(plan.target, dot, window, inputs, outputs, length, conv.pool)
    phased = _by_phase(conv)
    samples = length + phased.window.width - 1 if window.stride > 1 else view.length
    other = choose_points(
        plan.target, dot, replace(view, length=samples, step=view.step * window.stride), phased
    )
    if other and other[1].cycles < schedule.cycles:
        if window.stride > 1:
            after = max(samples * window.stride - window.pad[0] - view.length, 0)
            view = _folded(plan, view, conv, (window.pad[0], after), window.stride, samples)
        return plan_winograd(plan, view, phased, dot, *other)
    feed = _feed(plan, view, conv, dot, schedule, length)
    result, pitch = _output(plan, conv, schedule.tile, round_up(outputs, schedule.tile.outputs), length)
    plan_products(plan, feed, conv, dot, schedule, result, pitch)
    return replace(result, rows=result.rows[:outputs])


def _by_phase(conv: Convolution) -> Convolution:
    """A stride of n is a stride of 1, with an nth of the width, over the n phases of each padded channel."""
    window, (outputs, inputs, _) = conv.window, conv.weights.shape
    if window.stride == 1 or window.dilation > 1 or window.stride > window.width:
        return conv
    weights = pad_to(conv.weights.T, window.stride).reshape(-1, window.stride * inputs, outputs).T
    plain = Constants.of(None, window.stride * inputs)
    return replace(conv, weights=weights, window=Window(weights.shape[2]), prologue=plain)


def _folded(plan: Plan, view: View, conv: Convolution, pad: tuple[int, int], fold: int, length: int) -> View:
    """Each row from each of its first `fold` taps on, at the stride, after the prologue and the padding."""
    if pad != (0, 0) or conv.prologue.op.parts:
        view = copy(plan, view, conv.prologue, pad, conv.zero)
    starts = np.arange(fold)[:, None] * (conv.window.dilation * view.step) + view.rows
    return View(starts.ravel(), length, view.element, view.step * conv.window.stride)


def _feed(plan: Plan, view: View, conv: Convolution, dot: Dot, schedule: Schedule, length: int) -> Feed:
    prologue, lead = conv.prologue, conv.window.pad[0]
    if schedule.fold > 1 or conv.window.stride > 1:
        view = _folded(plan, view, conv, conv.window.pad, schedule.fold, length + schedule.halo)
        prologue, lead = Constants.of(None, len(view.rows)), 0
    packer = Packer.of(plan, view, prologue, conv.zero, dot.element, dot.group, dot.unsigned)
    return Feed(packer, lead)


def _output(plan: Plan, conv: Convolution, tile: Tile, outputs: int, length: int) -> tuple[View, int]:
    """The result with room for whole tiles, and the bytes between a tile's rows."""
    element = conv.epilogue.op.result(conv.bias.dtype)
    if tile.along_time:
        return plan.tensor(outputs, length // conv.pool, element, round_up(length, tile.lanes) // conv.pool)
    samples, pitch = plan.tensor(length // conv.pool, outputs, element)
    rows = samples.rows[0] + np.arange(outputs) * element.itemsize
    return View(rows, length // conv.pool, element, pitch), pitch

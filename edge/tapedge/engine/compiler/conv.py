"""Plans a convolution along rows, by Winograd's algorithm or channels last, whichever is quickest."""

from dataclasses import replace
from math import inf

import numpy as np

from tapedge.engine.compiler.code import F32
from tapedge.engine.compiler.dots import Dot, choose_dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.indirect import plan_indirect
from tapedge.engine.compiler.layer import Layer
from tapedge.engine.compiler.layout import channels_first, stack
from tapedge.engine.compiler.mapping import plan_map
from tapedge.engine.compiler.multiply import Tile
from tapedge.engine.compiler.pack import Packer, copy
from tapedge.engine.compiler.plan import Plan, View, pad_to, round_up
from tapedge.engine.compiler.points import Points
from tapedge.engine.compiler.pools import plan_max_pool
from tapedge.engine.compiler.products import Convolution, Feed, plan_products
from tapedge.engine.compiler.schedule import Schedule, choose_schedule
from tapedge.engine.compiler.slide import plan_sums
from tapedge.engine.compiler.target import Target
from tapedge.engine.compiler.winograd import choose_points, plan_winograd
from tapedge.engine.compiler.winograd_images import plan_through_points, through_points
from tapedge.graph.form import Window

_FEW_OUTPUTS = 8
"""A layer of width 1 with fewer would leave most lanes empty. Any other keeps a channels-last layout."""


def plan_convolution(plan: Plan, view: View, conv: Convolution) -> View:
    inputs, each = conv.weights.shape[1], len(conv.weights) // conv.groups
    dot, pool = choose_dot(plan.target, conv.weights), (conv.pool_rows, conv.pool)
    operands = conv.weights, conv.groups, dot.biases(conv.bias, conv.weights, conv.zero)
    layer = Layer(plan.target, dot, conv.window, view.length, *operands, conv.zero, conv.epilogue, pool)
    if _suits_channels_last(view, conv, layer):
        return _plan_channels_last(plan, view, conv, layer)
    if inputs == 1 < conv.groups:
        repeated = replace(view, rows=view.rows.repeat(each))
        return plan_sums(plan, repeated, conv.window, conv.zero, conv.epilogue, conv.weights[:, 0], conv.bias)
    view = channels_first(plan, view) if view.lanes_along_channels else view
    groups = (conv.group(index) for index in range(conv.groups))
    rows = (replace(view, rows=rows) for rows in np.split(view.rows, conv.groups))
    return stack(plan, [_plan_rows(plan, *both) for both in zip(rows, groups, strict=True)])


def _suits_channels_last(view: View, conv: Convolution, layer: Layer) -> bool:
    """Images and vectors do. A signal does if it lies so and that is quicker, with any change of layout."""
    (outputs, inputs, _), length = conv.weights.shape, layer.shape[1]
    if conv.window.down or view.length == 1:
        return True
    if not view.channels_last:
        return False
    if view.lanes_along_channels and conv.window == Window(1) and outputs >= _FEW_OUTPUTS:
        return True
    # Along rows, a float depthwise layer loads each input again for every tap.
    if inputs == 1 < conv.groups or conv.feeds_depthwise:
        return view.element == F32 and outputs % (layer.target.vector_bytes // 4) == 0
    direct, other = _schedules(layer.target, layer.dot, view, conv.group(0))
    products = min(direct.cycles, other[1].cycles if other else inf) * conv.groups
    epilogue = 3 * outputs * -(-length // direct.tile.lanes)
    moved = len(view.rows) * view.length if view.lanes_along_channels else -outputs * length / conv.pool
    return bool(layer.schedule[1] < products + epilogue + moved / 4)


def _plan_channels_last(plan: Plan, view: View, conv: Convolution, layer: Layer) -> View:
    view = plan_map(plan, [view], conv.prologue) if conv.prologue.op.parts else view
    way = through_points(replace(layer, pool=(1, 1)), conv.bias)
    if way is None or way.cycles > layer.schedule[1]:
        return plan_indirect(plan, view, layer)
    result = plan_through_points(plan, view, way)
    if layer.pool == (1, 1):
        return result
    down, across = (Window(size, size) for size in layer.pool)
    return plan_max_pool(plan, result, Window.over_image(down, across, way.layer.shape[1]))


def _schedules(
    target: Target, dot: Dot, view: View, conv: Convolution
) -> tuple[Schedule, tuple[Points, Schedule] | None]:
    """Along rows: the direct one, and the way through points if there is one."""
    (outputs, inputs, _), length = conv.weights.shape, conv.length_after(view.length)
    phases = replace(view, length=_phase_length(view, conv), step=view.step * conv.window.stride)
    direct = choose_schedule(target, dot, conv.window, inputs, outputs, length, conv.pool)
    return direct, choose_points(target, dot, phases, _by_phase(conv))


def _plan_rows(plan: Plan, view: View, conv: Convolution) -> View:
    """One group of a 1-D layer."""
    window, outputs, length = conv.window, len(conv.weights), conv.length_after(view.length)
    dot = choose_dot(plan.target, conv.weights)
    schedule, other = _schedules(plan.target, dot, view, conv)
    if other and other[1].cycles < schedule.cycles:
        if window.stride > 1:
            samples = _phase_length(view, conv)
            after = max(samples * window.stride - window.pad[0] - view.length, 0)
            view = _folded(plan, view, conv, (window.pad[0], after), window.stride, samples)
        return plan_winograd(plan, view, _by_phase(conv), dot, *other)
    feed = _feed(plan, view, conv, dot, schedule, length)
    result, pitch = _output(plan, conv, schedule.tile, round_up(outputs, schedule.tile.outputs), length)
    plan_products(plan, feed, conv, dot, schedule, result, pitch)
    return replace(result, rows=result.rows[:outputs])


def _phase_length(view: View, conv: Convolution) -> int:
    stride = conv.window.stride
    return conv.length_after(view.length) + -(-conv.window.width // stride) - 1 if stride > 1 else view.length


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

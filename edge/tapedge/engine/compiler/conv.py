"""Plans a convolution directly or by Winograd's algorithm, whichever takes fewer cycles."""

from dataclasses import replace

import numpy as np

from tapedge.engine.compiler.dots import Dot, choose_dot
from tapedge.engine.compiler.multiply import Tile
from tapedge.engine.compiler.pack import Packer, copy
from tapedge.engine.compiler.plan import Plan, View, round_up
from tapedge.engine.compiler.products import Convolution, Feed, plan_products
from tapedge.engine.compiler.schedule import Schedule, choose_schedule
from tapedge.engine.compiler.stage import Constants
from tapedge.engine.compiler.winograd import choose_points, plan_winograd


def plan_convolution(plan: Plan, view: View, conv: Convolution) -> View:
    window, (outputs, inputs, _) = conv.window, conv.weights.shape
    length = ((view.length + sum(window.pad) - window.span) // window.stride + 1) // conv.pool * conv.pool
    dot = choose_dot(plan.target, conv.weights)
    schedule = choose_schedule(plan.target, dot, window, inputs, outputs, length, conv.pool)
    other = choose_points(plan.target, dot, view, conv)
    if other and other[1].cycles < schedule.cycles:
        return plan_winograd(plan, view, conv, dot, *other)
    feed = _feed(plan, view, conv, dot, schedule, length)
    result, pitch = _output(plan, conv, schedule.tile, round_up(outputs, schedule.tile.outputs), length)
    plan_products(plan, feed, conv, dot, schedule, result, pitch)
    return replace(result, rows=result.rows[:outputs])


def _feed(plan: Plan, view: View, conv: Convolution, dot: Dot, schedule: Schedule, length: int) -> Feed:
    """It packs each row as often as the schedule folds it."""
    window, prologue, lead = conv.window, conv.prologue, conv.window.pad[0]
    if schedule.fold > 1 or window.stride > 1:
        if window.pad != (0, 0) or prologue.stage.parts:
            view = copy(plan, view, prologue, window.pad, conv.zero)
        starts = np.arange(schedule.fold)[:, None] * (window.dilation * view.step) + view.rows
        view = View(starts.ravel(), length + schedule.halo, view.element, view.step * window.stride)
        prologue, lead = Constants.of(None, starts.size), 0
    packer = Packer.of(plan, view, prologue, conv.zero, dot.element, dot.group, dot.unsigned)
    return Feed(packer, lead, view.length)


def _output(plan: Plan, conv: Convolution, tile: Tile, outputs: int, length: int) -> tuple[View, int]:
    """The result with room for whole tiles, and the bytes between a tile's rows."""
    element = conv.epilogue.stage.result(conv.bias.dtype)
    if tile.along_time:
        return plan.tensor(outputs, length // conv.pool, element, round_up(length, tile.lanes) // conv.pool)
    samples, pitch = plan.tensor(length // conv.pool, outputs, element)
    rows = samples.rows[0] + np.arange(outputs) * element.itemsize
    return View(rows, length // conv.pool, element, pitch), pitch

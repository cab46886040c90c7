"""Plans a convolution directly or by Winograd's algorithm, whichever takes fewer cycles."""

from dataclasses import replace

import numpy as np

from tapedge.engine.compiler.dots import Dot, choose_dot
from tapedge.engine.compiler.multiply import Tile
from tapedge.engine.compiler.pack import Packer, copy
from tapedge.engine.compiler.plan import Plan, View, pad_to, round_up
from tapedge.engine.compiler.products import Convolution, Feed, plan_products
from tapedge.engine.compiler.schedule import Schedule, choose_schedule
from tapedge.engine.compiler.stage import Constants
from tapedge.engine.compiler.winograd import choose_points, plan_winograd
from tapedge.graph.form import Window


def plan_convolution(plan: Plan, view: View, conv: Convolution) -> View:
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
    if pad != (0, 0) or conv.prologue.stage.parts:
        view = copy(plan, view, conv.prologue, pad, conv.zero)
    starts = np.arange(fold)[:, None] * (conv.window.dilation * view.step) + view.rows
    return View(starts.ravel(), length, view.element, view.step * conv.window.stride)


def _feed(plan: Plan, view: View, conv: Convolution, dot: Dot, schedule: Schedule, length: int) -> Feed:
    prologue, lead = conv.prologue, conv.window.pad[0]
    if schedule.fold > 1 or conv.window.stride > 1:
        view = _folded(plan, view, conv, conv.window.pad, schedule.fold, length + schedule.halo)
        prologue, lead = Constants.of(None, len(view.rows)), 0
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

"""Plans pools: channels last for images and for what already lies so, and otherwise along each row."""

from dataclasses import replace

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler import slide
from tapedge.engine.compiler.code import F32, I8
from tapedge.engine.compiler.dots import pool_dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.indirect import plan_indirect
from tapedge.engine.compiler.layer import Layer
from tapedge.engine.compiler.layout import transposed
from tapedge.engine.compiler.mapping import plan_map
from tapedge.engine.compiler.plan import Plan, View
from tapedge.graph.arithmetic import Rescale
from tapedge.graph.form import Window


def plan_max_pool(plan: Plan, view: View, window: Window) -> View:
    window, channels, int8 = _simplest(window, view), len(view.rows), view.element == I8
    if not (window.down or view.lanes_along_channels):
        return slide.plan_max_pool(plan, view, window)
    dot = pool_dot(view.element, largest=True)
    epilogue = (
        Constants.of(_scaling(np.ones(channels), int8), channels, 128)
        if int8
        else Constants.of(None, channels)
    )
    least = np.full(channels, dot.neutral, dot.sum)
    return plan_indirect(
        plan, view, Layer(plan.target, dot, window, view.length, None, channels, least, dot.neutral, epilogue)
    )


def plan_average_pool(
    plan: Plan, view: View, window: Window, zero: int, mean: Constants, edge_gains: Array | None
) -> View:
    """Window sums less the `zero` point, times an `edge_gain` for each output sample, and then `mean`."""
    window, channels = _simplest(window, view), len(view.rows)
    if not (window.down or view.lanes_along_channels):
        return slide.plan_sums(plan, view, window, zero, mean, edge_gains=edge_gains)
    dot = pool_dot(view.element, largest=False)
    biases = np.full(channels, -zero * window.taps).astype(dot.sum)
    layer = Layer(plan.target, dot, window, view.length, None, channels, biases, zero, mean)
    if edge_gains is None:
        return plan_indirect(plan, view, layer)
    sums = plan_indirect(plan, view, replace(layer, epilogue=Constants.of(None, channels)))
    scaled = plan_map(plan, [transposed(plan, sums)], Constants.of(_scaling(edge_gains, False), sums.length))
    return plan_map(plan, [transposed(plan, scaled)], mean)


def _simplest(window: Window, view: View) -> Window:
    """A pool over a whole image has no need of the second axis."""
    return Window(view.length) if window.taps == view.length and not window.padded else window


def _scaling(gains: Array, int8: bool) -> Rescale:
    low, high = (np.full(len(gains), bound, F32) for bound in ((-128, 127) if int8 else (-np.inf, np.inf)))
    return Rescale(gains.astype(F32), np.zeros(len(gains), F32), low, high, 0 if int8 else None)

"""Winograd's algorithm down the rows of an image: four rows of outputs from 6 rows of products, not 12.

It is the transpose of the algorithm for signals: overlapping strips of rows are mixed into a plane for each
point, and the planes' products are mixed into rows of outputs. The planes are the groups of an ordinary
convolution with a window of one row. Since whole rows are mixed, no lane ever moves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import F32, I16, Code, Element, join
from tapedge.engine.compiler.elementwise import Constants, Elementwise
from tapedge.engine.compiler.indirect import image_rows, plan_indirect
from tapedge.engine.compiler.layer import MAX_BAND_BYTES, Layer
from tapedge.engine.compiler.layout import channels_last
from tapedge.engine.compiler.pack import filled
from tapedge.engine.compiler.plan import Plan, Rows, View
from tapedge.engine.compiler.points import Points
from tapedge.engine.compiler.transforms import divided, mix
from tapedge.engine.compiler.winograd import RUNS
from tapedge.graph.form import Window

_MIN_BAND_SAMPLES = 24


@dataclass(frozen=True)
class MixRows:
    """Mixes each strip's rows, of `source`s, into as many others as the transform has, in `element`s.

    On the way to the points it first adds `shifts`. On the way back, with an `epilogue`, it adds them last.
    """

    points: Points
    source: Element
    element: Element
    lanes: int
    epilogue: Elementwise | None

    def emit(self, code: Code, *arguments: Any) -> None:
        sources, source_step, results, result_step, shifts, table, strips, samples, chunks = arguments
        points, lanes = self.points, self.lanes
        matrix = points.powers(points.run).T if self.epilogue else points.lagrange
        with code.loop(strips) as strip:
            reads = [sources[strip * points.count + row] for row in range(points.count)]
            writes = [results[strip * len(matrix) + row] for row in range(len(matrix))]
            with code.loop(samples) as sample, code.loop(chunks) as chunk:
                at = sample * source_step + chunk * (lanes * self.source.itemsize)
                rows = [(row + at).load(self.source, lanes).to(self.element) for row in reads]
                shift = (shifts + chunk * (lanes * self.element.itemsize)).load(self.element, lanes)
                if self.epilogue:
                    sums = join([divided(points, row) + shift for row in mix(matrix, rows)])
                    rows = self.epilogue.apply(sums, self.epilogue.load(table, chunk, lanes)).split(lanes)
                else:
                    rows = mix(matrix, rows if self.element == F32 else [row + shift for row in rows])
                at = sample * result_step + chunk * (lanes * rows[0].element.itemsize)
                for write, row in zip(writes, rows, strict=True):
                    (write + at).store(row)


@dataclass(frozen=True, eq=False)
class ThroughPoints:
    """A `layer` by way of `points`, band by band. `bias` is its own, with nothing off for the zero point."""

    layer: Layer
    bias: Array
    points: Points

    @property
    def strips(self) -> int:
        return -(-self.layer.shape[0] // self.points.run)

    @property
    def columns(self) -> int:
        """Those of a strip, with its padding."""
        return self.layer.image.columns + sum(self.layer.image.pad)

    @cached_property
    def band(self) -> int:
        """The strips in a band. Every band reads all the weights, so with many it has more."""
        layer, size = self.layer, self.points.count * self.layer.dot.element.itemsize
        budget = min(layer.channels * len(self.bias) * layer.image.width * size, MAX_BAND_BYTES)
        most = max(budget // (layer.channels * size), _MIN_BAND_SAMPLES) // self.columns
        return -(-self.strips // -(-self.strips // max(most, 1)))

    @cached_property
    def products(self) -> Layer:
        """The convolution of one band's planes."""
        layer, points, outputs = self.layer, self.points, len(self.bias)
        assert layer.weights is not None
        taps = layer.weights.reshape(outputs, layer.channels, points.width, -1)
        gains = points.gains / (points.divisor if layer.dot.element == F32 else 1)
        weights = np.tensordot(gains.astype(F32), taps, (0, 2)).reshape(
            points.count * outputs, layer.channels, -1
        )
        window = Window.over_image(Window(1), replace(layer.image.axes[1], pad=(0, 0)), self.columns)
        operands = weights.astype(layer.dot.element), points.count, np.zeros(len(weights), layer.dot.sum)
        plain = Constants.of(None, len(weights))
        return Layer(layer.target, layer.dot, window, self.band * self.columns, *operands, 0, plain)

    def lanes(self, channels: int, element: Element) -> int:
        return gcd(channels, self.layer.target.vector_bytes // element.itemsize)

    @cached_property
    def cycles(self) -> float:
        layer, points, outputs = self.layer, self.points, len(self.bias)
        to_points = layer.channels / self.lanes(layer.channels, layer.dot.element) * 7 * points.count
        from_points = outputs / self.lanes(outputs, layer.dot.sum) * (3 * points.count + 2 * points.run)
        mixing = (to_points + from_points) * self.strips * self.columns * layer.dot.cycles
        return self.products.schedule[1] * -(-self.strips // self.band) + mixing * (1 + layer.target.in_order)


def through_points(layer: Layer, bias: Array) -> ThroughPoints | None:
    """The quickest way through points for a layer with no pool, if there is one."""
    down = layer.image.axes[0]
    suits = layer.groups == down.stride == down.dilation == 1 and 3 <= down.width <= 4
    if not suits or layer.weights is None or layer.dot.element not in (F32, I16):
        return None
    candidates = (Points(run, down.width, 0) for run in RUNS)
    exact = (points for points in candidates if layer.dot.element == F32 or points.is_exact(layer.weights))
    ways = (ThroughPoints(layer, bias, points) for points in exact)
    return min(ways, key=lambda way: way.cycles, default=None)


def plan_through_points(plan: Plan, view: View, way: ThroughPoints) -> View:
    layer, points, dot, view = way.layer, way.points, way.layer.dot, channels_last(plan, view)
    (height, width), channels, outputs = layer.shape, layer.channels, len(way.bias)
    rows, size, plane = image_rows(plan, view, layer), dot.element.itemsize, np.arange(points.count)

    # Only the inside of the planes is ever written, so their padding is made once.
    length, pitch = way.band * way.columns, points.count * channels
    zeros = filled(plan, View(view.rows, 0, dot.element, size), length * pitch, 0)
    planes = View(zeros.rows[0] + np.arange(pitch) * size, length, dot.element, pitch * size)
    first_call = len(plan.calls)
    sums = plan_indirect(plan, planes, way.products)
    multiply, strips = plan.take_back(first_call), np.arange(way.band)[:, None]
    inside = (strips * way.columns + layer.image.pad[0]) * planes.step
    to_planes = Rows((planes.rows[plane * channels] + inside).ravel()), planes.step
    from_planes = Rows((sums.rows[plane * outputs] + strips * (width * sums.step)).ravel()), sums.step

    element = layer.epilogue.op.result(dot.sum)
    result = plan.channels_last(outputs, height * width, element, outputs, way.strips * points.run * width)
    there = MixRows(points, view.element, dot.element, way.lanes(channels, dot.element), None)
    back = MixRows(points, dot.sum, dot.sum, way.lanes(outputs, dot.sum), layer.epilogue.op)
    centring, table = np.full(channels, -layer.fill, dot.element), layer.epilogue.table(back.lanes)
    inward, outward = (layer.image.columns, channels // there.lanes), (width, outputs // back.lanes)
    for start in range(0, way.strips, way.band):
        tops = np.arange(start, min(start + way.band, way.strips))[:, None] * points.run
        # Rows past the image only reach outputs past it, so any will do.
        sources = Rows(rows.take((tops + plane).ravel(), mode="clip")), view.step
        results = Rows(result.rows[0] + (tops + np.arange(points.run)).ravel() * (width * result.step))
        plan.call(there, *sources, *to_planes, centring, table, len(tops), *inward)
        plan.calls += multiply
        plan.call(back, *from_planes, results, result.step, way.bias, table, len(tops), *outward)
    return result

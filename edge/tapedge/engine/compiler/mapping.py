"""The kernel for element-wise operators, on one tensor or on the sum or the product of two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.engine.compiler.code import F32, Code, Element
from tapedge.engine.compiler.elementwise import Constants, Elementwise
from tapedge.engine.compiler.layout import channels_first, channels_last, transposed
from tapedge.engine.compiler.pack import lanes_for, load_strided, most_lanes
from tapedge.engine.compiler.plan import Plan, View, round_up


@dataclass(frozen=True)
class Map:
    """Applies `op` along rows. With `channels_last` a row is a sample, so the constants go by the lane.

    Two inputs are first joined with two numbers: (first - p) * (second - q) if `product`, else
    first + second * p.
    """

    element: Element
    steps: tuple[int, ...]
    lanes: int
    product: bool
    channels_last: bool
    op: Elementwise

    def emit(self, code: Code, *arguments: Any) -> None:
        *inputs, numbers, table, out, pitch, count, chunks = arguments
        p, q = numbers.load(F32, 2).split(1)
        with code.loop(count) as row:
            firsts = [rows[row] for rows in inputs]
            constants = {} if self.channels_last else self.op.load(table, row)
            with code.loop(chunks) as chunk:
                x, *second = (
                    load_strided(first + chunk * (self.lanes * step), self.element, self.lanes, step)
                    for first, step in zip(firsts, self.steps, strict=True)
                )
                for y in second:
                    x = (x.to(F32) - p) * (y.to(F32) - q) if self.product else x.to(F32) + y.to(F32) * p
                if self.channels_last:
                    constants = self.op.load(table, chunk, self.lanes)
                result = self.op.apply(x, constants)
                (out + row * pitch + chunk * (self.lanes * result.element.itemsize)).store(result)


def plan_map(
    plan: Plan,
    views: Sequence[View],
    constants: Constants,
    product: bool = False,
    numbers: tuple[float, float] = (0, 0),
) -> View:
    """A view of one channel or one sample is repeated to fit the other. The result keeps their layout."""
    channels, length = max(len(view.rows) for view in views), max(view.length for view in views)
    most = max(views, key=lambda view: len(view.rows) * view.length)
    last = channels > 1 and (length == 1 or (most.channels_last and not most.dense))
    rows, samples = (length, channels) if last else (channels, length)
    views = [transposed(plan, channels_last(plan, x)) if last else channels_first(plan, x) for x in views]
    element, size = constants.op.result(views[0].element), views[0].element.itemsize

    # With the same constants everywhere, short rows that lie alike are taken as one, gaps and all.
    spacings = {x.spacing if (len(x.rows), x.length) == (rows, samples) else None for x in views if _many(x)}
    spacing = (spacings.pop() or 0) // size if len(spacings) == 1 and rows > 1 else 0
    whole = constants.uniform and samples <= spacing <= min(2 * samples, samples + 64)
    count, span = (1, (rows - 1) * spacing + samples) if whole else (rows, samples)

    lanes = lanes_for(span, most_lanes(plan.target, size, views[0].element, element, 1))
    room, by_lane = round_up(span, lanes), last and not constants.uniform
    result, pitch = plan.tensor(count, span, element, room)
    views = [replace(x, rows=np.resize(x.rows, count), step=x.step * (x.length > 1)) for x in views]
    kernel = Map(views[0].element, tuple(x.step for x in views), lanes, product, by_lane, constants.op)
    by_row = constants.take(np.arange(count) % len(constants.values))
    tables = np.array(numbers, F32), constants.table(lanes) if by_lane else by_row.table()
    inputs = (plan.rows(x, room) for x in views)
    plan.call(kernel, *inputs, *tables, result.address(), pitch, count, room // lanes)
    if whole:
        result = View(result.rows[0] + np.arange(rows) * spacing * result.step, samples, element, result.step)
    return transposed(plan, result) if last else result


def _many(view: View) -> bool:
    return len(view.rows) * view.length > 1

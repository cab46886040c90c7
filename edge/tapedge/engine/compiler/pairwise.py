"""The sum and the product of two tensors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.engine.compiler.code import F32, Code, Element
from tapedge.engine.compiler.pack import lanes_for, load_strided
from tapedge.engine.compiler.plan import Address, Plan, View, round_up
from tapedge.engine.compiler.stage import Constants, Stage


@dataclass(frozen=True)
class Pairwise:
    """With two numbers p and q: (first - p) * (second - q) if `product`, else first + second * p."""

    element: Element
    steps: tuple[int, int]
    lanes: int
    product: bool
    stage: Stage

    def emit(self, code: Code, *arguments: Any) -> None:
        firsts, seconds, numbers, table, out, pitch, channels, chunks = arguments
        p, q = numbers.load(F32, 2).split(1)
        with code.loop(channels) as channel:
            rows, constants = (firsts[channel], seconds[channel]), self.stage.load(table, channel)
            with code.loop(chunks) as chunk:
                first, second = (
                    load_strided(row + chunk * (self.lanes * step), self.element, self.lanes, step).to(F32)
                    for row, step in zip(rows, self.steps, strict=True)
                )
                both = (first - p) * (second - q) if self.product else first + second * p
                result = self.stage.apply(both, constants)
                (out + channel * pitch + chunk * (self.lanes * self.element.itemsize)).store(result)


def plan_pairwise(
    plan: Plan, first: View, second: View, product: bool, numbers: tuple[float, float], constants: Constants
) -> View:
    """A `second` of one row, or of one sample, is repeated to fit."""
    channels, most_lanes = len(first.rows), max(plan.target.vector_bytes // first.element.itemsize, 16)
    second = replace(second, rows=np.resize(second.rows, channels), step=second.step * (second.length > 1))
    lanes = lanes_for(first.length, most_lanes)
    room = round_up(first.length, lanes)
    result, pitch = plan.tensor(channels, first.length, first.element, room)
    kernel = Pairwise(first.element, (first.step, second.step), lanes, product, constants.stage)
    operands = plan.rows(first, room), plan.rows(second, room), np.array(numbers, F32), constants.table()
    plan.call(kernel, *operands, Address(int(result.rows[0])), pitch, channels, room // lanes)
    return result

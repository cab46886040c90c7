"""Softmax over channels, and its logarithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.engine.compiler.activations import exp, logarithm
from tapedge.engine.compiler.code import F32, Code, Value, Variable
from tapedge.engine.compiler.layout import flat, reshaped, transposed
from tapedge.engine.compiler.pack import copy, lanes_for, load_strided
from tapedge.engine.compiler.plan import Plan, View, round_up

_LANES = 8


@dataclass(frozen=True)
class Softmax:
    """Over the rows, and with `across` over the lanes too."""

    step: int
    lanes: int
    logarithmic: bool
    across: bool

    def emit(self, code: Code, *arguments: Any) -> None:
        rows, out, pitch, channels, chunks = arguments
        with code.loop(chunks) as chunk:

            def logits(channel: Value) -> Value:
                return load_strided(
                    rows[channel] + chunk * (self.lanes * self.step), F32, self.lanes, self.step
                )

            largest, total = Variable(logits(code.constant(0))), Variable(code.constant(0, F32, self.lanes))
            with code.loop(channels) as channel:
                largest.set(largest.get().maximum(logits(channel)))
            self._share(largest, Value.maximum)
            with code.loop(channels) as channel:
                total.set(total.get() + exp(logits(channel) - largest.get()))
            self._share(total, Value.__add__)
            whole = logarithm(total.get()) if self.logarithmic else total.get()
            with code.loop(channels) as channel:
                below = logits(channel) - largest.get()
                share = below - whole if self.logarithmic else exp(below) / whole
                (out + channel * pitch + chunk * (self.lanes * 4)).store(share)

    def _share(self, variable: Variable, merge: Callable[[Value, Value], Value]) -> None:
        if self.across:
            variable.set(variable.get().reduce(merge).tile(self.lanes))


def plan_softmax(plan: Plan, view: View, logarithmic: bool) -> View:
    if view.length > 1 or len(view.rows) <= _LANES:
        return _plan(plan, view, logarithmic, across=False)
    # A long vector is folded into rows of whole lanes, filled up with values that get no share.
    row = copy(plan, flat(plan, view), pad=(0, -len(view.rows) % _LANES), fill=-np.inf)
    shares = _plan(plan, reshaped(plan, row, row.length // _LANES, _LANES), logarithmic, across=True)
    return transposed(plan, replace(flat(plan, shares), length=len(view.rows)))


def _plan(plan: Plan, view: View, logarithmic: bool, across: bool) -> View:
    lanes = lanes_for(view.length, _LANES)
    room = round_up(view.length, lanes)
    result, pitch = plan.tensor(len(view.rows), view.length, F32, room)
    places = plan.rows(view, room), result.address(), pitch
    plan.call(Softmax(view.step, lanes, logarithmic, across), *places, len(view.rows), room // lanes)
    return result

"""Softmax over channels, and its logarithm."""

from dataclasses import dataclass
from typing import Any

from tapedge.engine.compiler.code import F32, Code, Value, Variable
from tapedge.engine.compiler.curves import exp, logarithm
from tapedge.engine.compiler.pack import lanes_for, load_strided
from tapedge.engine.compiler.plan import Address, Plan, View, round_up


@dataclass(frozen=True)
class Softmax:
    step: int
    lanes: int
    logarithmic: bool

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
            with code.loop(channels) as channel:
                total.set(total.get() + exp(logits(channel) - largest.get()))
            whole = logarithm(total.get()) if self.logarithmic else total.get()
            with code.loop(channels) as channel:
                below = logits(channel) - largest.get()
                share = below - whole if self.logarithmic else exp(below) / whole
                (out + channel * pitch + chunk * (self.lanes * 4)).store(share)


def plan_softmax(plan: Plan, view: View, logarithmic: bool) -> View:
    lanes = lanes_for(view.length, 8)
    room = round_up(view.length, lanes)
    result, pitch = plan.tensor(len(view.rows), view.length, F32, room)
    places = plan.rows(view, room), Address(int(result.rows[0])), pitch
    plan.call(Softmax(view.step, lanes, logarithmic), *places, len(view.rows), room // lanes)
    return result

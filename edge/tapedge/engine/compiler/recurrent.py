"""GRU and LSTM: for each step, a dense layer on the state, and then the cell's kernel."""

from dataclasses import dataclass, replace
from typing import Any

from tapedge.engine.compiler.activations import sigmoid, tanh
from tapedge.engine.compiler.code import F32, Code
from tapedge.engine.compiler.dots import choose_dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.indirect import plan_indirect
from tapedge.engine.compiler.layer import Layer
from tapedge.engine.compiler.layout import channels_last, transposed
from tapedge.engine.compiler.pack import filled, lanes_for
from tapedge.engine.compiler.plan import Plan, View, round_up
from tapedge.graph.form import Recurrent, Window


@dataclass(frozen=True)
class Cell:
    """One step, from the input's and the state's shares of each gate. It writes the new state twice."""

    lstm: bool
    lanes: int

    def emit(self, code: Code, *arguments: Any) -> None:
        inputs, sums, state, cell, out, gate_bytes, chunks = arguments
        with code.loop(chunks) as chunk:
            at = chunk * (self.lanes * 4)
            given, own = (
                [(first + at + gate_bytes * gate).load(F32, self.lanes) for gate in range(3 + self.lstm)]
                for first in (inputs, sums)
            )
            gates = [a + b for a, b in zip(given, own, strict=True)]
            if self.lstm:
                kept = sigmoid(gates[1]) * (cell + at).load(F32, self.lanes) + sigmoid(gates[0]) * tanh(
                    gates[2]
                )
                (cell + at).store(kept)
                result = sigmoid(gates[3]) * tanh(kept)
            else:
                new = tanh(given[2] + sigmoid(gates[0]) * own[2])
                result = new + sigmoid(gates[1]) * ((state + at).load(F32, self.lanes) - new)
            (state + at).store(result)
            (out + at).store(result)


def plan_recurrent(plan: Plan, view: View, op: Recurrent) -> View:
    view, lanes = channels_last(plan, view), lanes_for(op.units, plan.target.vector_bytes // 4)
    room, gates = round_up(op.units, lanes), len(op.bias)
    result = plan.channels_last(op.units, view.length, F32, room, view.length)
    zeros = filled(plan, view, 2 * room, 0)
    dot, plain = choose_dot(plan.target, op.weights), Constants.of(None, gates)
    dense, first_call = (
        Layer(plan.target, dot, Window(1), 1, op.weights[..., None], 1, op.bias, 0, plain),
        len(plan.calls),
    )
    sums = plan_indirect(plan, transposed(plan, replace(zeros, length=op.units)), dense)
    multiply = plan.take_back(first_call)
    for step in range(view.length)[:: -1 if op.reverse else 1]:
        plan.calls += multiply
        shares = (plan.address(share.rows[0], (gates + lanes) * 4) for share in (view.skip(step), sums))
        places = *shares, zeros.address(), zeros.address(room), result.address(step)
        plan.call(Cell(op.kind == "lstm", lanes), *places, op.units * 4, room // lanes)
    return result

"""Spells out each GRU and LSTM step by step, for a format that has no such operator."""

import numpy as np

from tapedge.graph.builder import Expression, concat
from tapedge.graph.draft import Draft
from tapedge.graph.form import Graph, Recurrent


def unrolled(graph: Graph) -> Graph:
    """The same graph with no `Recurrent`. The steps of one layer share one array of weights."""
    draft = Draft.of(graph)
    for old in graph.nodes:
        if isinstance(old.op, Recurrent):
            gates = Expression(draft, draft.nodes[old.output].inputs[0])
            draft.replace(old.output, _steps(old.op, gates).tensor)
    return draft.graph()


def _steps(op: Recurrent, gates: Expression) -> Expression:
    units, order = op.units, slice(None, None, -1 if op.reverse else 1)
    weights = np.ascontiguousarray(op.weights[..., None])
    state = cell = gates[:units, 0] * 0.0
    states = []
    for step in range(gates.shape[1])[order]:
        given, own = gates[:, step], state.conv(weights, op.bias)
        if op.kind == "gru":
            opened = (given[: 2 * units] + own[: 2 * units]).sigmoid()
            new = (given[2 * units :] + opened[:units] * own[2 * units :]).tanh()
            state = new + opened[units:] * (state - new)
        else:
            sums = given + own
            admit, forget, new, emit = (sums[at : at + units] for at in range(0, 4 * units, units))
            cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
            state = emit.sigmoid() * cell.tanh()
        states.append(state)
    return concat(states[order], 1)

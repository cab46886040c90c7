"""TFLite's fused LSTM, which the converter writes for Keras 2."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from tapedge.errors import UnsupportedError
from tapedge.graph.form import Activation, Recurrent
from tapedge.graph.readers.layers import Layers
from tapedge.graph.readers.values import Computed, Operand, computed, constant

STATES = slice(18, 20)
_GIVEN, _OWN, _BIASES = slice(1, 5), slice(5, 9), slice(12, 16)
_EXTRAS = slice(9, 12), slice(16, 18), slice(20, None)
_TANH = 4


def lstm(net: Layers, inputs: Sequence[Any], options: Mapping[str, Any]) -> Computed:
    """The state after every step. The gates come in the graph form's order."""
    x, plain = computed(inputs[0]), all(value is None for part in _EXTRAS for value in inputs[part])
    if not plain or inputs[1] is None or options["fusedActivationFunction"] != _TANH:
        raise UnsupportedError(
            "it has peepholes, a projection, a norm, coupled gates or an unusual activation"
        )
    rows = computed(net.squeeze(x, [1 if options["timeMajor"] else 0]))
    given, own, bias = (
        np.concatenate([constant(value) for value in inputs[part]], dtype=np.float32)
        for part in (_GIVEN, _OWN, _BIASES)
    )
    limit = options["cellClip"] if options["cellClip"] > 0 else inf
    if limit >= rows.shape[0]:  # A cell grows by at most 1 a step.
        y: Operand = net.recurrent(rows, given, bias, Recurrent("lstm", own, np.zeros_like(bias)))
    else:
        y = _clipped(net, net.dense(rows, given, bias), own.T, limit)
    return computed(net.reshape(y, (*x.shape[:2], -1)))


def _clipped(net: Layers, gates: Computed, own: Operand, limit: float) -> Operand:
    """Step by step, with the cell kept within ±`limit`."""
    units = own.shape[0]
    state: Operand = np.zeros((1, units), np.float32)
    cell, states = state, []
    for step in net.split(gates, 0, [1] * gates.shape[0]):
        sums = net.split(net.arithmetic("add", step, net.matmul(state, own)), 1, [units] * 4)
        admit, forget, new, emit = (
            net.activation(part, Activation("tanh" if at == 2 else "sigmoid")) for at, part in enumerate(sums)
        )
        cell = net.arithmetic(
            "add", net.arithmetic("multiply", forget, cell), net.arithmetic("multiply", admit, new)
        )
        cell = net.clip(computed(cell), -limit, limit)
        state = net.arithmetic("multiply", emit, net.activation(cell, Activation("tanh")))
        states.append(state)
    return net.concat(states, 0)

"""Finds the layers that lose the most in int8, by turning them to int8 one after another."""

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.form import KEEPS_QUANT, Node, Tensor
from tapedge.graph.interpreter import evaluate
from tapedge_calibration.quantise.conversion import Conversion

MOST_TRIALS = 200
"""A deeper network is tried a few layers at a time, and the last of them takes the blame."""


def error_shares(conversion: Conversion, inputs: Array) -> dict[int, float]:
    """Each layer's share of the growth in the output's squared error, by its number, largest first.

    A layer that reads float values also answers for their rounding.
    """
    source = conversion.source
    values = {source.input: np.asarray(inputs, np.float32).reshape(-1, *source.input.shape)}
    exact = _run(source.nodes, dict(values))[source.output]
    _run(conversion.graph.nodes, values)
    rounded = {x: _real(conversion, x, values[twin]) for x, twin in conversion.twins.items()}

    rounding = {node for node in conversion.part.nodes if not isinstance(node.op, KEEPS_QUANT)}
    layers = [at for at, node in enumerate(source.nodes) if node in rounding]
    tried = layers[:: -(len(layers) // MOST_TRIALS + 1)][::-1]
    outputs = (_run(source.nodes[at + 1 :], dict(rounded))[source.output] for at in tried)
    growth = np.diff([0.0, *(np.square(output - exact, dtype=np.float64).sum() for output in outputs)]).clip(
        0
    )
    shares = growth / (growth.sum() or 1)
    return {tried[index]: float(shares[index]) for index in np.argsort(-shares)}


def _run(nodes: tuple[Node, ...], values: dict[Tensor, Array]) -> dict[Tensor, Array]:
    for node in nodes:
        values[node.output] = evaluate(node, [values[x] for x in node.inputs])
    return values


def _real(conversion: Conversion, tensor: Tensor, values: Array) -> Array:
    """What the int8 graph's values stand for in the float one."""
    if values.dtype != np.int8:
        return values
    encoding = conversion.encodings[tensor]
    steps = values.astype(np.float32) - encoding.quant.zero_point
    return np.asarray(steps * encoding.step[:, None] + encoding.offset[:, None], np.float32)

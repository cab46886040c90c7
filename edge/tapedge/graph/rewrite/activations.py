"""Finds the activations that exporters spell out in several operators, each exporter in its own way."""

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.draft import Draft
from tapedge.graph.form import Activation, Add, Affine, Mul, Node, Tensor
from tapedge.graph.functions import activation_at
from tapedge.graph.scales import real_range

GATED = Activation("silu"), Activation("hard_swish"), Activation("gelu"), Activation("gelu_tanh")
"""Each is its input times a function of its input."""
MOST_OPERATORS = 12
_MAGNITUDES = np.append(np.linspace(0, 8, 200), np.geomspace(8, 1e9, 56))


def gate_as_activation(draft: Draft, node: Node) -> Tensor | None:
    """A product, or a multiple of one, that is a `GATED` function of one tensor (in int8, within a step)."""
    product = node if isinstance(node.op, Mul) else draft.nodes.get(node.inputs[0])
    if not product or not isinstance(product.op, Mul):
        return None
    target = node.output.quant
    earlier = [draft.nodes[x].inputs[0] for x in product.inputs if x in draft.nodes]
    for x in (*product.inputs, *earlier):
        if x.shape != node.output.shape or (x.quant is None) != (target is None):
            continue
        probes = np.linspace(*real_range(x.quant), 256) if x.quant else np.append(-_MAGNITUDES, _MAGNITUDES)
        if (found := _response(draft, node.output, {x: probes})) is not None:
            activations = np.clip([activation_at(op, probes) for op in GATED], *real_range(target))
            errors = (
                np.abs(activations - found) / (target.scale if target else 1e-6 * (1 + abs(probes)))
            ).max(1)
            if errors.min() <= 1:
                return draft.in_place_of(node, GATED[errors.argmin()], [x])
    return None


def _response(draft: Draft, tensor: Tensor, known: dict[Tensor, Array | None]) -> Array | None:
    """The tensor's values, saturated but not rounded, if each follows from one of the `known` tensor's."""
    if tensor in known or tensor not in draft.nodes or len(known) > MOST_OPERATORS:
        return known.get(tensor)
    node, known[tensor] = draft.nodes[tensor], None
    match node.op, [_response(draft, x, known) for x in node.inputs]:
        case Activation() as op, [np.ndarray() as x]:
            y = activation_at(op, x)
        case Affine(scale, shift, low, high), [np.ndarray() as x] if all(
            (part == part[0]).all() for part in (scale, shift, low, high)
        ):
            y = np.clip(x * scale[0] + shift[0], low[0], high[0])
        case Add() | Mul() as op, [np.ndarray() as a, np.ndarray() as b]:
            y = np.clip(a * b if isinstance(op, Mul) else a + b, op.low, op.high)
        case _:
            return None
    known[tensor] = np.clip(y, *real_range(tensor.quant))
    return known[tensor]

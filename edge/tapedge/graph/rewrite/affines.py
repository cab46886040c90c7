"""Rules that gather scales, shifts, clips and changes of type into as few passes as they can."""

from dataclasses import fields, replace
from math import inf

import numpy as np

from tapedge.graph.draft import Draft
from tapedge.graph.form import (
    Activation,
    Add,
    Affine,
    AveragePool,
    Conv,
    MaxPool,
    Mul,
    Node,
    Reshape,
    Softmax,
    Spectrum,
    Tensor,
    Transpose,
)
from tapedge.graph.rewrite import folding
from tapedge.graph.rewrite.folding import compose
from tapedge.graph.scales import is_plain, real_range


def depthwise_as_affine_or_pool(draft: Draft, node: Node) -> Tensor | None:
    """Exporters write scale and shift, and averages, as the convolution that stock runtimes do best."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, Conv) or not op.groups == x.channels == node.output.channels:
        return None
    real, window = folding.real_conv(op, x.quant), op.window
    if all(axis.width == axis.stride == 1 for axis in window.axes) and not window.padded:
        affine = Affine.of(x.channels, real.weights[:, 0, 0], real.bias, op.low, op.high)
        return (
            draft.in_place_of(node, affine, [x]) if np.isfinite([affine.scale, affine.shift]).all() else None
        )
    averages = np.abs(real.weights * window.taps - 1).max() < 1e-6 and not real.bias.any()
    unclipped = is_plain(Affine.of(1, low=op.low, high=op.high), node.output.quant)
    if averages and unclipped and window.suits_pool:
        return draft.in_place_of(node, AveragePool(window, count_padding=True), [x])
    return None


def merge_affines_across_float(draft: Draft, node: Node) -> Tensor | None:
    """Where others read the first one too, only a dequantise is worth doing again."""
    x = node.inputs[0]
    if x.quant is None and (draft.has_one_reader(x) or draft.int8_sources([x])):
        return _merge_affines(draft, node)
    return None


def merge_affines(draft: Draft, node: Node) -> Tensor | None:
    """Not if the first one must be computed anyway. Rounding on the way into int8, and the output's, stay."""
    x, (_, sources) = node.inputs[0], draft.before(node, alone=False)
    if x.quant and (draft.is_output(node.output) or not all(source.quant for source in sources)):
        return None
    return _merge_affines(draft, node) if draft.only_affines_read(x) else None


def _merge_affines(draft: Draft, node: Node) -> Tensor | None:
    first, inputs = draft.before(node, alone=False)
    if not isinstance(first, Affine) or not isinstance(node.op, Affine):
        return None
    both = compose(first, node.inputs[0].quant, node.op)
    return draft.in_place_of(node, both, inputs) if both else None


def affine_before_move(draft: Draft, node: Node) -> Tensor | None:
    """A float one that treats all values alike goes back to the layer that can absorb it."""
    op, (move, inputs) = node.op, draft.before(node)
    if not isinstance(op, Affine) or not isinstance(move, Reshape | Transpose) or node.output.quant:
        return None
    made, parts = draft.nodes.get(inputs[0]), (op.scale, op.shift, op.low, op.high)
    if (
        not made
        or not isinstance(made.op, Affine | Conv | Spectrum)
        or any(x.quant for x in (made.output, *made.inputs))
    ):
        return None
    if not draft.has_one_reader(made.output) or any((part != part[0]).any() for part in parts):
        return None
    early = draft.add(Affine.of(made.output.channels, *(part[0] for part in parts)), inputs, node.output.name)
    return draft.in_place_of(node, move, [early])


def affine_into_float_layer(draft: Draft, node: Node) -> Tensor | None:
    return None if node.inputs[0].quant else affine_into_layer(draft, node)


def affine_into_layer(draft: Draft, node: Node) -> Tensor | None:
    """Into the layer before it, which turns integer if its two ends are int8."""
    return _absorbed(draft, node, node.inputs[0])


def affine_across_max_pool(draft: Draft, node: Node) -> Tensor | None:
    """Into the layer before the pool. Not where a negative scale makes the largest the least."""
    pool, inputs = draft.before(node)
    if not isinstance(pool, MaxPool) or not isinstance(node.op, Affine) or (node.op.scale < 0).any():
        return None
    layer = _absorbed(draft, node, inputs[0])
    return layer and draft.in_place_of(node, pool, [layer])


def _absorbed(draft: Draft, node: Node, made: Tensor) -> Tensor | None:
    """The layer that makes `made`, with the node's `Affine` as a part of it."""
    if made not in draft.nodes or not draft.has_one_reader(made):
        return None
    layer, inputs = draft.nodes[made].op, draft.nodes[made].inputs
    op, between, target = node.op, made.quant, node.output.quant
    if not isinstance(op, Affine) or not isinstance(layer, Conv | Add | Mul | AveragePool | Activation):
        return None
    sources = draft.int8_sources(inputs) if target and not between else inputs
    if not sources or (between and not target):
        return None
    low, high = (-inf, inf) if isinstance(layer, AveragePool | Activation) else (layer.low, layer.high)
    bounds = folding.shared_bounds(low, high, between, op, target)
    if bounds is None:
        return None
    if isinstance(layer, Conv):
        scaled = folding.scaled_conv(folding.real_conv(layer, between and inputs[0].quant), op, bounds)
        conv = folding.stored_conv(scaled, sources[0].quant, target)
        return draft.in_place_of(node, conv, sources) if conv else None
    clip = replace(op, low=np.full_like(op.low, bounds[0]), high=np.full_like(op.high, bounds[1]))
    if isinstance(layer, AveragePool | Activation):
        return draft.in_place_of(node, layer, sources) if is_plain(clip, target) else None
    only_clips = not op.shift.any() and (op.scale == 1).all()
    return draft.in_place_of(node, type(layer)(*bounds), sources) if only_clips else None


def unround_probabilities(draft: Draft, node: Node) -> Tensor | None:
    """Steps of 1/256 would blur the very confidences that a threshold is set on."""
    quant, (last, inputs) = node.inputs[0].quant, draft.before(node)
    low, high = real_range(quant)
    if not (
        draft.is_output(node.output) and is_plain(node.op, quant) and low <= 0 and 0.996 <= high <= 1.001
    ):
        return None
    if last == Activation("sigmoid"):
        return draft.in_place_of(node, last, [draft.convert(inputs[0], None)])
    made = draft.nodes.get(inputs[0]) if is_plain(last, quant) else None
    return made.output if made and isinstance(made.op, Softmax) else None


def forget_steps(draft: Draft, node: Node) -> Tensor | None:
    plain = Conv(**{field.name: getattr(node.op, field.name) for field in fields(Conv)})
    return draft.in_place_of(node, plain, node.inputs)

"""Rules that drop, absorb or reorder the operators that move and pool values."""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from tapedge.graph.draft import Draft
from tapedge.graph.form import (
    KEEPS_QUANT,
    Activation,
    Affine,
    AveragePool,
    Concat,
    Conv,
    MaxPool,
    Node,
    Pad,
    Quant,
    Reshape,
    Slice,
    Tensor,
    Transpose,
    Window,
)
from tapedge.graph.scales import is_plain

MOST_COMPARED = 32


def drop_identity(draft: Draft, node: Node) -> Tensor | None:
    op, x = node.op, node.inputs[0]
    if (x.shape, x.quant) != (node.output.shape, node.output.quant):
        return None
    if isinstance(op, MaxPool | AveragePool):
        return x if op.window.taps == 1 else None
    return x if isinstance(op, Concat | Pad | Slice | Reshape) or is_plain(op, x.quant) else None


def share_repeats(draft: Draft, node: Node) -> Tensor | None:
    """Work that an earlier node does on the same inputs, such as one spectrum in two composed graphs."""
    for other in (draft.nodes[x] for x in draft.readers[node.inputs[0]][:MOST_COMPARED]):
        if other is node:
            break
        alike = (type(other.op), other.inputs, other.output.quant) == (
            type(node.op),
            node.inputs,
            node.output.quant,
        )
        if alike and all(map(_equal, vars(other.op).values(), vars(node.op).values())):
            return other.output
    return None


def _equal(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else bool(a == b)


def merge_moves(draft: Draft, node: Node) -> Tensor | None:
    """A reshape overrides the one before it, and two transposes undo each other."""
    before, inputs = draft.before(node, alone=False)
    if type(before) is not type(node.op):
        return None
    return inputs[0] if isinstance(before, Transpose) else draft.in_place_of(node, node.op, inputs)


def function_before_reshape(draft: Draft, node: Node) -> Tensor | None:
    """The reshapes on both sides of it can then meet."""
    move, inputs = draft.before(node)
    if not isinstance(move, Reshape):
        return None
    return draft.in_place_of(node, move, [draft.add(node.op, inputs, node.output.name)])


def dequantise_after_move(draft: Draft, node: Node) -> Tensor | None:
    """Moving int8 values is cheaper, and brings the dequantise up to the layer that can absorb it."""
    sources = draft.int8_sources(node.inputs)
    if len({x.quant for x in sources}) != 1:
        return None
    return draft.convert(draft.add(node.op, sources, node.output.name), None)


def quantise_before_move(draft: Draft, node: Node) -> Tensor | None:
    """The same from the other side. This is how a concatenation changes its inputs' scales."""
    move, inputs = draft.before(node)
    target = node.output.quant
    if isinstance(move, KEEPS_QUANT) and target and not node.inputs[0].quant and is_plain(node.op, target):
        return draft.in_place_of(node, move, [draft.convert(x, target) for x in inputs])
    return None


def pad_into_window(draft: Draft, node: Node) -> Tensor | None:
    op, (x,) = node.op, node.inputs
    made = draft.nodes.get(x)
    if made and isinstance(made.op, Reshape):
        made = draft.nodes.get(made.inputs[0])
    if not isinstance(op, Conv | AveragePool) or not made or not isinstance(made.op, Pad):
        return None
    window = _widened(op.window, made.op, made.output, x)
    if not window:
        return None
    if isinstance(op, AveragePool):
        if not window.suits_pool or (op.window.padded and not op.count_padding):
            return None
        op = replace(op, count_padding=True)
    (source,) = made.inputs
    if source.channels != x.channels:
        source = draft.add(Reshape(x.channels, source.size // x.channels), [source], x.name)
    return draft.in_place_of(node, replace(op, window=window), [source])


def _widened(window: Window, pad: Pad, padded: Tensor, x: Tensor) -> Window | None:
    """The window that does the work of `pad`, whose output it reads as `x`."""

    def wider(axis: Window, before: int, after: int) -> Window:
        return replace(axis, pad=(axis.pad[0] + before, axis.pad[1] + after))

    columns, by_channel = window.columns, padded.channels == x.channels and not any(pad.channels)
    if not window.down:
        return wider(window, *pad.time) if by_channel else None
    if padded.length == columns and (x.channels == 1 or not any(pad.channels)):
        down = wider(window.down, *pad.channels)
        return replace(wider(window, *pad.time), down=down, columns=columns - sum(pad.time))
    if by_channel and not any(amount % columns for amount in pad.time):
        return replace(window, down=wider(window.down, *(amount // columns for amount in pad.time)))
    return None


def crop_into_conv(draft: Draft, node: Node) -> Tensor | None:
    """Causal convolutions are written as too much padding and then a crop."""
    op, (conv, inputs) = node.op, draft.before(node)
    if not isinstance(op, Slice) or not isinstance(conv, Conv) or len(op.channels) != len(conv.bias):
        return None
    old = conv.window
    before = old.pad[0] - op.time[0] * old.stride
    after = op.time[-1] * old.stride + old.span - old.pad[0] - inputs[0].length
    stride = old.stride * (op.time.step if len(op.time) > 1 else 1)
    if old.down or before < 0 or after <= -stride:
        return None
    window = Window(old.width, stride, old.dilation, (before, max(after, 0)))
    return draft.in_place_of(node, replace(conv, window=window), inputs)


def max_pool_before_activation(draft: Draft, node: Node) -> Tensor | None:
    """There are fewer values after the pool. Not where a falling one makes the largest the least."""
    op, inputs = draft.before(node)
    rises = (isinstance(op, Affine) and (op.scale >= 0).all()) or (isinstance(op, Activation) and op.rises)
    if not op or not rises or node.output.length >= inputs[0].length:
        return None
    if node.output.quant and not inputs[0].quant:
        return None
    return draft.in_place_of(node, op, [draft.add(node.op, inputs, node.output.name)])


def average_before_pointwise(draft: Draft, node: Node) -> Tensor | None:
    """Less to convolve. Not in int8, where it changes the rounding, nor if padding would dilute the bias."""
    op, (conv, inputs) = node.op, draft.before(node)
    if not isinstance(op, AveragePool) or not isinstance(conv, Conv) or node.output.quant:
        return None
    linear = conv.window == Window(1) and (conv.low, conv.high) == (-inf, inf)
    if not linear or (op.count_padding and op.window.padded) or node.output.length >= inputs[0].length:
        return None
    return draft.in_place_of(node, conv, [draft.add(op, inputs, node.output.name)])


def keep_concat_scale(draft: Draft, node: Node) -> Tensor | None:
    """A dense block that rescales all it has at each concatenation keeps its first scale instead.

    The other parts keep their integers and only go by that scale; the `Affine`s that read the whole take on
    the difference. So the block stays one buffer, and loses nothing to rounding again and again.
    """
    largest = _largest_part(node)
    made, own = largest and draft.nodes.get(largest), node.output.quant
    if not own or not made or not isinstance(made.op, Affine):
        return None
    kept = made.inputs[0].quant
    if not kept or not _block_ends_in_affines(draft, node.output):
        return None
    parts, undo = [], []
    for x in node.inputs:
        if x is largest:
            parts.append(made.inputs[0])
            undo.append(made.op)
        else:
            parts.append(draft.add(_relabel(x.channels, own, kept), [x], x.name, kept))
            undo.append(_relabel(x.channels, kept, own))
    joined = draft.add(node.op, parts, node.output.name)
    constants = zip(*((op.scale, op.shift, op.low, op.high) for op in undo), strict=True)
    return draft.in_place_of(node, Affine(*map(np.concatenate, constants)), [joined])


def _largest_part(node: Node) -> Tensor | None:
    joins_channels = isinstance(node.op, Concat) and node.op.axis == 0
    return max(node.inputs, key=lambda x: x.channels) if joins_channels else None


def _block_ends_in_affines(draft: Draft, tensor: Tensor) -> bool:
    """Whether only `Affine`s read it, but for the block's next concatenation, of which the same holds."""
    while not draft.only_affines_read(tensor):
        others = [x for x in draft.readers[tensor] if not isinstance(draft.nodes[x].op, Affine)]
        if len(others) != 1 or _largest_part(draft.nodes[others[0]]) is not tensor:
            return False
        tensor = others[0]
    return True


def _relabel(channels: int, source: Quant, target: Quant) -> Affine:
    """What leaves the stored integers as they are."""
    shift = target.scale * (source.zero_point - target.zero_point)
    return Affine.of(channels, target.scale / source.scale, shift)

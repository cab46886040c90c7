"""Which channels the operators between two convolutions tie together.

lane    channels that hold the very same stored values, joined by the operators that move values;
family  lanes that must share a unit, because they are added, averaged, gated or bent at zero;
group   tensors that must share a scale and a zero point.
"""

from collections.abc import Iterator

import numpy as np

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.form import KEEPS_QUANT, Node, Tensor
from tapedge_calibration.quantise.precision import Int8Part


class Ties:
    """`lanes` gives each tensor's channels their lane numbers; the arrays are indexed by those.

    alone: it is the only lane of its family.
    anchored: zero must be stored as the zero point, since it is padded with or clipped to.
    plain: the values must be the float graph's own, as where int8 begins and ends.
    """

    def __init__(self, part: Int8Part) -> None:
        tensors = [*part.inputs, *(node.output for node in part.nodes)]
        ends = np.cumsum([tensor.channels for tensor in tensors])
        own = {
            tensor: np.arange(end - tensor.channels, end) for tensor, end in zip(tensors, ends, strict=True)
        }
        moves = [node for node in part.nodes if isinstance(node.op, KEEPS_QUANT)]
        mixes = [node for node in part.nodes if _keeps_units(node.op)]

        def joined(nodes: list[Node]) -> Array:
            pairs = [(own[x][a], own[node.output][b]) for node in nodes for x, a, b in _links(node)]
            return _components(ends[-1], pairs)

        roots, lane = np.unique(joined(moves), return_inverse=True)
        self.lanes = {tensor: lane[own[tensor]] for tensor in tensors}
        self.family = lane[joined(moves + mixes)[roots]]
        self.alone = np.bincount(self.family, minlength=len(roots))[self.family] == 1

        groups = _components(
            ends[-1], [(own[x][:1], own[node.output][:1]) for node in moves for x in node.inputs]
        )
        self.group = {tensor: int(groups[own[tensor][0]]) for tensor in tensors}
        group_of_lane = np.zeros(len(roots), int)
        for tensor in tensors:
            group_of_lane[self.lanes[tensor]] = self.group[tensor]
        self.groups = {group: np.flatnonzero(group_of_lane == group) for group in set(self.group.values())}

        plain = [*part.inputs, *part.outputs, *(x for node in part.nodes for x in _plain(node))]
        self.plain = self._families_of(plain)
        self.anchored = self._families_of(plain + [x for node in part.nodes for x in _anchors(node)])

    def _families_of(self, tensors: list[Tensor]) -> Array:
        return np.isin(self.family, self.family[np.concatenate([self.lanes[tensor] for tensor in tensors])])


def _keeps_units(op: form.Op) -> bool:
    leaky = isinstance(op, form.Activation) and op.kind == "leaky"
    return leaky or isinstance(op, form.Add | form.AveragePool | form.Mul)


def _plain(node: Node) -> tuple[Tensor, ...]:
    """The tensors whose true values this node needs."""
    if isinstance(node.op, form.Activation) and not _keeps_units(node.op):
        return node.inputs[0], node.output
    return node.inputs[1:] if isinstance(node.op, form.Mul) else ()


def _links(node: Node) -> Iterator[tuple[Tensor, Array, Array]]:
    """(an input, some of its channels, the output channels that they go to)"""
    op, output, first = node.op, node.output, 0
    every = np.arange(output.channels)
    for x in node.inputs[:1] if isinstance(op, form.Mul) else node.inputs:
        channels = np.arange(x.channels)
        match op:
            case form.Concat(axis=0):
                yield x, channels, channels + first
                first += x.channels
            case form.Pad():
                yield x, channels, channels + op.channels[0]
            case form.Slice():
                yield x, np.array(op.channels), every
            case form.Take(axis=0):
                yield x, op.indices, every
            case form.Add():
                yield x, np.broadcast_to(channels, every.shape), every
            case form.Reshape() if x.length % output.length == 0:
                yield x, every // (x.length // output.length), every
            case form.Reshape() | form.Transpose():
                yield x, channels, np.zeros_like(channels)
                yield x, np.zeros_like(every), every
            case _:
                yield x, channels, channels


def _anchors(node: Node) -> tuple[Tensor, ...]:
    """The tensors in which this node needs zero to be stored as the zero point."""
    op, x = node.op, node.inputs[0]
    pads = isinstance(op, form.Conv | form.AveragePool) and op.window.padded
    match op:
        case form.Conv() | form.Add() | form.Affine():
            unshifted = not (np.any(op.low) and np.any(op.high))
        case form.Activation() | form.Mul():
            unshifted = True
        case form.Pad():
            unshifted = any(op.time)
        # A lane with several sources could not give each its own offset.
        case form.Reshape():
            unshifted = x.length % op.length > 0
        case _:
            unshifted = isinstance(op, form.Transpose) or op == form.Concat(axis=1)
    return (x,) * pads + (node.output,) * unshifted


def _components(count: int, pairs: list[tuple[Array, Array]]) -> Array:
    """For each of `count` items, the least item that the pairs connect it to."""
    least = np.arange(count)
    first, second = np.concatenate([np.zeros((2, 0), int), *map(np.array, pairs)], axis=1)
    while (least[first] != least[second]).any():
        np.minimum.at(least, np.maximum(least[first], least[second]), np.minimum(least[first], least[second]))
        while (least != least[least]).any():
            least = least[least]
    return least

"""The values that each channel of a float graph takes, with room for the taps not yet seen."""

from dataclasses import replace

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.graph import form
from tapedge.graph.form import Graph, Node, Quant, Tensor
from tapedge.graph.functions import activation_at
from tapedge.graph.interpreter import evaluate
from tapedge.graph.scales import real_range
from tapedge_calibration.quantise.precision import Int8Part
from tapedge_calibration.quantise.sample import MOST_TAPS, Sample

HEADROOM = 0.05
FORESEEN_TAPS = 2000
WILDEST, MOST_GROWTH = 0.9, 8.0
"""The quantile of a layer's channels whose tail all are given, and how far that may stretch a range."""
THIN_TAIL = 1.1
"""So much of the ratio of the largest value to the top tenth's least is no sign of a heavy tail."""
FIXED_SCALES = {"sigmoid": Quant(1 / 256, -128), "tanh": Quant(1 / 128, 0)}
"""TFLite rounds these so, whatever comes next. Where it costs under a bit, they keep that range."""

Ranges = dict[Tensor, Array]
"""(2, channels): the least and the greatest value."""

_UNFORESEEABLE = form.Conv | form.Mul
_MEASURED = _UNFORESEEABLE | form.Add | form.MaxPool | form.AveragePool


def unclipped(node: Node) -> Node:
    if isinstance(node.op, form.Conv | form.Add | form.Mul):
        return replace(node, op=replace(node.op, low=-np.inf, high=np.inf))
    return node


def clipped(node: Node, values: Array) -> Array:
    """Completes `unclipped(node)`."""
    if (
        isinstance(node.op, form.Conv | form.Add | form.Mul)
        and np.isfinite([node.op.low, node.op.high]).any()
    ):
        return np.asarray(np.clip(values, node.op.low, node.op.high))
    return values


def finished_after(graph: Graph) -> dict[Node, list[Tensor]]:
    """The tensors that nothing reads after each node."""
    found: dict[Node, list[Tensor]] = {node: [] for node in graph.nodes}
    for tensor, readers in graph.readers().items():
        if readers and tensor not in graph.outputs.values():
            found[readers[-1]].append(tensor)
    return found


def across(ends: Array) -> Array:
    """(256, channels): evenly spaced values from each channel's least to its greatest."""
    return np.linspace(ends[0], ends[1], 256)


def measure_ranges(graph: Graph, part: Int8Part, sample: Sample) -> Ranges:
    """Ranges are widened before a ReLU, so a channel that barely woke on these taps has room as well."""
    usual = _observe(graph, part, sample.batches)
    louder = _observe(graph, part, sample.louder) if sample.louder else usual
    ranges = {x: _widened(x, usual, louder) for x in part.inputs}
    seen = {x: _extremes(usual[x]) for x in part.inputs}
    of_images = any(isinstance(node.op, form.Conv) and node.op.window.down for node in graph.nodes)
    for node in part.nodes:
        if isinstance(node.op, _MEASURED):
            wide = _widened(node.output, usual, louder)
            if of_images and node.output not in part.outputs:  # Those share one range, with room enough.
                wide = _union(wide, _heavy_tailed(usual[node.output]))
            seen[node.output] = clipped(node, _extremes(usual[node.output]))
        else:
            seen[node.output] = _reachable(node, seen)
        if isinstance(node.op, form.Conv) and node.op.weights.shape[1] == 1 < node.op.groups:
            unseen = np.abs(ranges[node.inputs[0]] - seen[node.inputs[0]]).max(axis=0)
            wide = _union(wide, _passed_on(node.op, unseen) + _extremes(usual[node.output]))
        found = clipped(node, wide) if isinstance(node.op, _UNFORESEEABLE) else _reachable(node, ranges)
        if isinstance(node.op, form.Add | form.AveragePool):
            found = np.clip(wide, *found)
        elif isinstance(node.op, form.MaxPool):
            found[0] = np.clip(wide[0], *found)
        elif isinstance(node.op, form.Activation) and node.op.kind in FIXED_SCALES:
            whole = real_range(FIXED_SCALES[node.op.kind])
            if np.ptp(np.append(found, 0)) > np.ptp(whole) / 2:
                found[0], found[1] = whole
        ranges[node.output] = found
    return ranges


def _observe(graph: Graph, part: Int8Part, batches: list[Floats]) -> dict[Tensor, Array]:
    """(3, taps, channels): the least, mean and greatest value in each tap, before any clip."""
    seen: dict[Tensor, list[Array]] = {}
    finished = finished_after(graph)
    measured = {node for node in part.nodes if isinstance(node.op, _MEASURED)}

    def note(tensor: Tensor, x: Array) -> Array:
        if not (np.abs(figures := np.array([x.min(2), x.mean(2), x.max(2)])) < 1e20).all():
            raise DataError(f"The calibration taps overflow the layer {tensor.name!r}; check their scaling.")
        seen.setdefault(tensor, []).append(figures)
        return x

    for batch in batches:
        values = {graph.input: batch}
        for node in graph.nodes:
            inputs = [values[x] for x in node.inputs]
            if node in measured:
                values[node.output] = clipped(node, note(node.output, evaluate(unclipped(node), inputs)))
            else:
                values[node.output] = evaluate(node, inputs)
            for tensor in finished[node]:
                if tensor not in part.inputs:
                    del values[tensor]
        for tensor in part.inputs:
            note(tensor, values[tensor])
    return {tensor: np.concatenate(figures, axis=1) for tensor, figures in seen.items()}


def _widened(tensor: Tensor, usual: dict[Tensor, Array], louder: dict[Tensor, Array]) -> Array:
    """Each end moves out by the spread of the top tenth of the taps, and further the fewer taps there are.

    Clipping costs a long tensor a few samples, but one of length 1 all it has, so that gets more room.
    """
    middle, top = _farthest(usual[tensor])
    tail = (top - top[:, :1]).mean(axis=1) * np.log10(FORESEEN_TAPS / usual[tensor].shape[1])
    tail *= 1.5 if tensor.length == 1 else 1
    return _union(middle + (top[:, -1] * (1 + HEADROOM) + tail) * [[-1], [1]], _extremes(louder[tensor]))


def _heavy_tailed(figures: Array) -> Array:
    """Each channel's range if its tail were a power law, as heavy as those of the layer's wildest channels.

    An image network's channels answer to rare things, so one that has been quiet so far may yet be as wild.
    The tail is followed as far as a full sample would have shown it. A signal's network only loses by this.
    """
    middle, top = _farthest(figures)
    ratios = np.quantile((top[:, -1] + 1e-20) / (top[:, 0].clip(0) + 1e-20), WILDEST, axis=1, keepdims=True)
    power = np.log(MOST_TAPS / figures.shape[1]) / np.log(top.shape[1])
    growth = (ratios / THIN_TAIL) ** power
    return np.asarray(middle + top[:, -1] * growth.clip(1, MOST_GROWTH) * [[-1], [1]])


def _passed_on(op: form.Conv, unseen: Array) -> Array:
    """(2, outputs): how far a depthwise filter may stray, if its inputs stray by `unseen`.

    One whose only input barely woke has shown nothing of its own range.
    """
    room = np.linalg.norm(op.weights[:, 0], axis=1) * unseen.repeat(len(op.weights) // op.groups)
    return np.array([-room, room])


def _farthest(figures: Array) -> tuple[Array, Array]:
    """The channels' means, and (2, n, channels): how far the top tenth of the taps go below and above."""
    lows, means, highs = figures.astype(np.float64)
    middle = means.mean(axis=0)
    return middle, np.sort([middle - lows, highs - middle], axis=1)[:, -max(len(means) // 10, 5) :]


def _extremes(figures: Array) -> Array:
    return np.array([figures[0].min(axis=0), figures[2].max(axis=0)], np.float64)


def _union(first: Array, second: Array) -> Array:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def _reachable(node: Node, ranges: Ranges) -> Array:
    """What an activation or a monotonic operator makes of its inputs' ranges."""
    if isinstance(node.op, form.Activation):
        values = activation_at(node.op, across(ranges[node.inputs[0]]))
        return np.array([values.min(axis=0), values.max(axis=0)])
    ends = [np.broadcast_to(ranges[x][:, :, None].astype(np.float32), (2, *x.shape)) for x in node.inputs]
    values = evaluate(node, ends)
    return np.array([values.min(axis=(0, 2)), values.max(axis=(0, 2))], np.float64)

"""What the writers share: which tensors are images, operators that become convolutions, and idle bounds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.arithmetic import stored
from tapedge.graph.form import Affine, Conv, Graph, Node, Quant, Tensor, Window
from tapedge_calibration.quantise.weights import BIAS_LIMIT, LEAST_GAIN, WEIGHT_LIMIT

Grid = tuple[int, ...]
"""How a file lays out a tensor's length: (length,) or (rows, columns)."""


@dataclass(frozen=True)
class Step:
    """A node to write, with the grid of each input and of its output, and a name for that.

    The source's own names are not kept, since they may hold anything.
    """

    node: Node
    name: str
    grids: tuple[Grid, ...]
    grid: Grid


def steps_of(graph: Graph) -> Iterator[Step]:
    """An image stays one through every operator that allows it, since a reshape stops runtimes fusing."""
    grids: dict[Tensor, Grid] = {graph.input: (graph.input.length,)}
    for number, node in enumerate(graph.nodes):
        op, x = node.op, node.inputs[0]
        own = grids[x]
        if isinstance(op, form.Conv | form.MaxPool | form.AveragePool):
            if op.window == Window(1):
                op = replace(op, window=_pointwise(own))
            elif len(own) == 2 and isinstance(op, form.AveragePool) and covers(op.window, x.length):
                op = replace(op, window=Window.over_image(Window(own[0]), Window(own[1]), own[1]))
            before, after = op.window.sizes(x.length), op.window.sizes_after(x.length)
        elif _keeps_places(op, x):
            before = after = own
        else:
            before, after = (x.length,), (node.output.length,)
        grids[node.output] = after
        others = (before if y.length == x.length else (y.length,) * len(before) for y in node.inputs[1:])
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", type(op).__name__).lower() + f"_{number}"
        yield Step(replace(node, op=op), name, (before, *others), after)


def _keeps_places(op: form.Op, x: Tensor) -> bool:
    """Whether each place along the length is worked out from that place alone."""
    match op:
        case form.Concat() | form.Take():
            return op.axis == 0
        case form.Pad():
            return not any(op.time)
        case form.Slice():
            return len(op.time) == x.length
    return not isinstance(op, form.Reshape | form.Transpose | form.Spectrum | form.Recurrent)


def _pointwise(grid: Grid) -> Window:
    return Window.over_image(Window(1), Window(1), grid[1]) if len(grid) == 2 else Window(1)


def covers(window: Window, length: int) -> bool:
    """Whether it takes in the whole input at once."""
    return window.taps == length and not window.padded


def result_shape(tensor: Tensor) -> tuple[int, ...]:
    return (1, tensor.channels) if tensor.length == 1 else (1, *tensor.shape)


def rescales(op: Affine) -> bool:
    return bool((op.scale != 1).any() or op.shift.any())


def as_depthwise(op: Affine, source: Quant | None, target: Quant | None, grid: Grid) -> Conv:
    """The scale and shift of `op`, without its bounds, as a convolution of width 1.

    In int8 each channel has a weight scale of its own, so its one weight is exact. Whole steps need only one.
    """
    window = _pointwise(grid)
    if source is None or target is None:
        return Conv(op.scale[:, None, None], op.shift, window, len(op.scale))
    least = np.maximum(np.abs(op.shift) / BIAS_LIMIT, LEAST_GAIN * target.scale) / source.scale
    scales = np.maximum(np.abs(op.scale) / WEIGHT_LIMIT, least).astype(np.float32)
    steps = np.array([op.scale * source.scale, op.shift], np.float64) / target.scale
    if (
        np.abs(steps - np.rint(steps)).max() < 1e-3
        and (np.abs(steps).max(axis=1) <= (WEIGHT_LIMIT, BIAS_LIMIT)).all()
    ):
        scales[:] = target.scale / source.scale
    weights = np.rint(op.scale / scales).astype(np.int16)
    bias = np.rint(op.shift / (scales.astype(np.float64) * source.scale)).astype(np.int32)
    return Conv(weights[:, None, None], bias, window, len(scales), scales)


def averaging(window: Window, channels: int) -> Conv:
    """An int8 average pool whose padding counts, as a convolution, which both runtimes do faster.

    TFLite's own kernels round twice, which is biased when a sum is only a few output steps: hence no ones.
    """
    weight = int(np.clip(BIAS_LIMIT // (256 * window.taps), 1, WEIGHT_LIMIT))
    weights = np.full((channels, 1, window.taps), weight, np.int16)
    scales = np.full(channels, 1 / (weight * window.taps), np.float32)
    return Conv(weights, np.zeros(channels, np.int32), window, channels, scales)


def eight_bit_weights(op: Conv) -> Array:
    if np.abs(op.weights).max() > WEIGHT_LIMIT:
        raise UnsupportedError("Int8 weights must be symmetric, within ±127: export the float model instead.")
    return op.weights.astype(np.int8)


def binding_bounds(
    low: Array | float, high: Array | float, quant: Quant | None
) -> tuple[Floats | None, Floats | None]:
    """Each bound as one value or one a channel, or None where the tensor's own range already enforces it."""

    def binding(bound: Array | float, limit: float) -> Floats | None:
        if (stored(bound, quant) == stored(limit, quant)).all():
            return None
        values = np.atleast_1d(np.asarray(bound, np.float32))
        return values[:1] if (values == values[0]).all() else values

    return binding(low, -np.inf), binding(high, np.inf)

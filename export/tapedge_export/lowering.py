"""What the writers share: the int8 operators that become convolutions, and bounds that need no operator."""

import re
from collections.abc import Iterator

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import UnsupportedError
from tapedge.graph.arithmetic import stored
from tapedge.graph.form import Affine, Conv, Graph, Node, Quant, Window
from tapedge_calibration.quantise.weights import BIAS_LIMIT, LEAST_GAIN, WEIGHT_LIMIT


def renamed(graph: Graph) -> Iterator[tuple[Node, str]]:
    """Each node with a name for its output. The source's own are not kept, since they may hold anything."""
    for number, node in enumerate(graph.nodes):
        yield node, re.sub(r"(?<=.)(?=[A-Z])", "_", type(node.op).__name__).lower() + f"_{number}"


def rescales(op: Affine) -> bool:
    return bool((op.scale != 1).any() or op.shift.any())


def as_depthwise(op: Affine, source: Quant | None, target: Quant | None) -> Conv:
    """The scale and shift of `op`, without its bounds, as a convolution of width 1.

    In int8 each channel has a weight scale of its own, so its one weight is exact. Whole steps need only one.
    """
    if source is None or target is None:
        return Conv(op.scale[:, None, None], op.shift, Window(1), len(op.scale))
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
    return Conv(weights[:, None, None], bias, Window(1), len(scales), scales)


def averaging(window: Window, channels: int) -> Conv:
    """An int8 average pool whose padding counts, as a convolution, which both runtimes do faster.

    TFLite's own kernels round twice, which is biased when a sum is only a few output steps: hence no ones.
    """
    weight = int(np.clip(BIAS_LIMIT // (256 * window.width), 1, WEIGHT_LIMIT))
    weights = np.full((channels, 1, window.width), weight, np.int16)
    scales = np.full(channels, 1 / (weight * window.width), np.float32)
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

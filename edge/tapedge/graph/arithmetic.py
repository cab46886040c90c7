"""The constants of int8 arithmetic, derived once for the interpreter and the compiler.

Sums of products are exact in int32. An int8 `Activation` is a table. All else is one of two steps, which give
the same bits on every CPU because each float operation is rounded on its own (never a fused multiply-add):

`Rescale`    clip(float32(x) * gain + offset, low, high), and for an int8 result, that plus the zero
             point, rounded half to even.
`FixedPoint` clip(saturating_add(rounding_high_multiply(x * 256, gain), offset) >> shift, low, high) in int16,
             which has twice the lanes. It serves an int8-to-int8 `Affine` whose constants leave at least
             `MIN_FRACTION_BITS` below the point, so it strays by at most a quarter of a step.
"""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.graph.form import Activation, Add, Affine, AveragePool, Conv, Mul, Quant
from tapedge.graph.functions import activation_at

MIN_FRACTION_BITS = 3
MAX_FRACTION_BITS = 7
REAL = Quant(1.0, 0)
"""Stands for a float tensor's scale in the formulas."""


@dataclass(frozen=True, eq=False)
class Rescale:
    """Each part is float32 of (channels,); `zero_point` is None when the result is float."""

    gain: Floats
    offset: Floats
    low: Floats
    high: Floats
    zero_point: int | None


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """`gain`, `offset`, `low` and `high` are int16 of (channels,)."""

    gain: Array
    offset: Array
    low: Array
    high: Array
    shift: int


def stored(real: Array | float, quant: Quant | None) -> Array:
    """The nearest value that a tensor can hold, in its stored units, as float64."""
    values = np.asarray(real, np.float64)
    if quant is None:
        return values
    return np.asarray(np.clip(np.rint(values / quant.scale) + quant.zero_point, -128, 127))


def _rescale(
    gain: Array, offset: Array | float, low: Array | float, high: Array | float, to: Quant | None
) -> Rescale:
    largest, zero = np.finfo(np.float32).max, (to or REAL).zero_point
    parts = (
        *(np.clip(part, -largest, largest) for part in (gain, offset)),
        stored(low, to) - zero,
        stored(high, to) - zero,
    )
    gain, offset, low, high = (np.full(len(gain), part, np.float32) for part in parts)
    return Rescale(gain, offset, low, high, to.zero_point if to else None)


def affine_step(op: Affine, source: Quant | None, target: Quant | None) -> Rescale | FixedPoint:
    before, after = source or REAL, target or REAL
    gain = op.scale.astype(np.float64) * before.scale / after.scale
    offset = op.shift.astype(np.float64) / after.scale - gain * before.zero_point
    if source and target:
        # The half turns the final shift into rounding.
        start = offset + target.zero_point + 0.5
        reach = max(np.abs(gain).max() * 128, np.abs(start).max(), 1)
        shift = min(int(np.floor(np.log2(32767 / reach))), MAX_FRACTION_BITS)
        if shift >= MIN_FRACTION_BITS:
            # The product is rounded before the shift; rounding the offset down keeps the two unbiased.
            parts = (
                gain * 128 * 2**shift,
                np.floor(start * 2**shift),
                stored(op.low, target),
                stored(op.high, target),
            )
            whole = [np.rint(part).astype(np.int16) for part in parts]
            return FixedPoint(whole[0], whole[1], whole[2], whole[3], shift)
    return _rescale(gain, offset, op.low, op.high, target)


def conv_step(op: Conv, source: Quant | None, target: Quant | None) -> Rescale:
    """From a convolution's sums, bias included, to its output."""
    before, after = source or REAL, target or REAL
    scales = np.ones(len(op.bias)) if op.weight_scales is None else op.weight_scales.astype(np.float64)
    return _rescale(scales * before.scale / after.scale, 0, op.low, op.high, target)


def average_step(op: AveragePool, channels: int, source: Quant | None, target: Quant | None) -> Rescale:
    """From the sums of whole windows, less the zero point, to their means."""
    before, after = source or REAL, target or REAL
    gain = np.full(channels, before.scale / after.scale / op.window.taps)
    return _rescale(gain, 0, -np.inf, np.inf, target)


def edge_gains(op: AveragePool, length: int) -> Floats | None:
    """(output length,) factors on the sums of windows that overhang an input of `length`, if any need one."""
    window = op.window
    if op.count_padding or not window.padded:
        return None
    inside = np.ones(1)
    for axis, size in zip(window.axes, window.sizes(length), strict=True):
        starts = np.arange(-axis.pad[0], size + axis.pad[1] - axis.width + 1, axis.stride)
        inside = np.outer(inside, np.minimum(starts + axis.width, size) - np.maximum(starts, 0)).ravel()
    return np.asarray(window.taps / inside, np.float32)


def add_step(
    op: Add, channels: int, first: Quant | None, second: Quant | None, target: Quant | None
) -> tuple[np.float32, Rescale]:
    """The factor on the second input that gives it the first one's scale, and the step after their sum."""
    a, b, after = first or REAL, second or REAL, target or REAL
    offset = -(a.scale * a.zero_point + b.scale * b.zero_point) / after.scale
    gain = np.full(channels, a.scale / after.scale)
    return np.float32(min(b.scale / a.scale, 1e30)), _rescale(gain, offset, op.low, op.high, target)


def mul_step(
    op: Mul, channels: int, first: Quant | None, second: Quant | None, target: Quant | None
) -> Rescale:
    """From the product of the inputs less their zero points, which float32 holds exactly, to the output."""
    gain = (first or REAL).scale * (second or REAL).scale / (target or REAL).scale
    return _rescale(np.full(channels, gain), 0, op.low, op.high, target)


def activation_table(op: Activation, source: Quant, target: Quant) -> Array:
    """The output for each int8 input, indexed by the input's bits."""
    inputs = np.arange(256).astype(np.int8).astype(np.float64)
    return stored(activation_at(op, (inputs - source.zero_point) * source.scale), target).astype(np.int8)

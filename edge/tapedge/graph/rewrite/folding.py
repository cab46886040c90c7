"""The algebra of the rewrites: what one operator does the work of two, in real units."""

from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.form import Affine, Conv, Quant
from tapedge.graph.scales import real_range


@dataclass(frozen=True, eq=False)
class SteppedConv(Conv):
    """A float convolution whose weights are whole multiples of `steps` (outputs,), as in an int8 file."""

    steps: Array | None = None


def bounds_after(low: Array | float, high: Array | float, op: Affine) -> tuple[Array, Array]:
    """Each channel's range once `op` has been applied to values in [low, high]."""
    scale = op.scale.astype(np.float64)
    ends = [np.where(scale == 0, 0, end) * scale + op.shift for end in (low, high)]
    return np.clip(np.minimum(*ends), op.low, op.high), np.clip(np.maximum(*ends), op.low, op.high)


def compose(first: Affine, between: Quant | None, second: Affine) -> Affine | None:
    """Saturation between the two is kept, as bounds; rounding is dropped. None if float32 overflows."""
    low, high = (np.clip(end, *real_range(between)) for end in (first.low, first.high))
    scale = second.scale.astype(np.float64)
    both = Affine.of(
        len(scale), first.scale * scale, first.shift * scale + second.shift, *bounds_after(low, high, second)
    )
    return both if np.isfinite(both.scale).all() and np.isfinite(both.shift).all() else None


def shared_bounds(
    low: float, high: float, between: Quant | None, op: Affine, target: Quant | None
) -> tuple[float, float] | None:
    """One pair of bounds for all channels that stands for [low, high] and then `op`, if there is one."""
    lowest, highest = real_range(between)
    ends = bounds_after(min(max(low, lowest), highest), max(min(high, highest), lowest), op)
    lows, highs = (np.clip(end, *real_range(target)) for end in ends)
    slack = target.scale / 4 if target else 0
    if lows.max() <= lows.min() + slack and highs.max() <= highs.min() + slack:
        return float(lows.min()), float(highs.max())
    return None


def real_conv(op: Conv, source: Quant | None) -> SteppedConv:
    """The convolution as it would be written between float tensors."""
    if source is None or op.weight_scales is None:
        weights, bias, steps = op.weights, op.bias, op.steps if isinstance(op, SteppedConv) else None
    else:
        steps = op.weight_scales.astype(np.float64)
        weights, bias = op.weights * _by_output(steps), op.bias * steps * source.scale
    return SteppedConv(weights, bias, op.window, op.groups, None, op.low, op.high, steps)


def scaled_conv(op: SteppedConv, after: Affine, bounds: tuple[float, float]) -> SteppedConv:
    scale = after.scale.astype(np.float64)
    return replace(
        op,
        weights=op.weights * _by_output(scale),
        bias=op.bias * scale + after.shift,
        steps=None if op.steps is None else op.steps * np.abs(scale),
        low=bounds[0],
        high=bounds[1],
    )


def stored_conv(op: SteppedConv, source: Quant | None, target: Quant | None) -> Conv | None:
    """The convolution between tensors of these scales, if its weights and its sums fit their types."""
    if source is None or target is None:
        real = replace(op, bias=op.bias.astype(np.float32))
        return real if np.isfinite(real.weights).all() and np.isfinite(real.bias).all() else None
    if op.steps is None:
        return None
    # A channel without weights is its bias alone, and any step that is fine enough serves it. Beyond
    # the output's range that bias only saturates, and at so fine a step it might not fit in 32 bits.
    silent = ~op.weights.any(axis=(1, 2))
    steps = np.where(silent, target.scale / source.scale / 256, op.steps)
    weights = np.rint(op.weights / _by_output(steps))
    kept = np.where(silent, np.clip(op.bias, *real_range(target)), op.bias)
    bias = np.rint(kept / (steps * source.scale))
    largest_sums = np.abs(weights).sum(axis=(1, 2), dtype=np.float64) * 255 + np.abs(bias)
    if not (np.abs(weights).max() <= 255 and largest_sums.max() < 2**31 and steps.max() < 1e30):
        return None
    integers = weights.astype(np.int16), bias.astype(np.int32)
    return Conv(*integers, op.window, op.groups, steps.astype(np.float32), op.low, op.high)


def _by_output(factors: Array) -> Array:
    """Weights stay float32, which halves the memory and still tells each whole step from the next."""
    return factors.astype(np.float32)[:, None, None]

"""Fits one convolution's int8 weights, so that on its int8 inputs it comes closest to the float outputs.

Least squares first undoes what it can of the earlier layers' errors. Then weights are rounded one input at a
time, and those not yet rounded take up each error (as in GPTQ, by Frantar and others). The bias comes last
and removes the mean of what is left. A wide layer is taken a block of inputs at a time, and each block takes
up what it can of the error of those before.

Two weights that x86 multiplies in one step are kept small enough that their sum cannot saturate.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.graph.form import Conv
from tapedge.graph.interpreter import windows

WEIGHT_LIMIT = 127
PAIR_LIMIT = 128
"""Without VNNI, x86 adds two products of a weight and a byte in int16, which holds 255 times this."""
BIAS_LIMIT = 1 << 30
"""Half of int32, which leaves the other half for the sum of products."""
LEAST_GAIN, MOST_GAIN = 2.0**-30, 2.0**7
"""Output steps for one step of a sum. XNNPACK refuses a gain outside 2**-32 to 2**8."""

MOST_INPUTS = 1536
"""In a block, whose time grows as the cube of this."""
MOST_WINDOWS = 60_000
MOST_VALUES = 1 << 25
MOST_PRODUCTS = 2e10
DAMPING = 1e-4
REFIT_CAUTION, ROUNDING_CAUTION = 20.0, 0.1
"""More damping where windows are few for the inputs, so that a few taps cannot pull many weights along."""


def saturates(op: Conv) -> bool:
    """Whether two of its int8 weights that ONNX Runtime multiplies together pass `PAIR_LIMIT`."""
    return bool(np.abs(_pair_sums(op, _rows(op))).max() > PAIR_LIMIT)


def _rows(op: Conv) -> Array:
    """(groups, outputs, taps x inputs): the weights in the order in which they pair up."""
    return op.weights.swapaxes(1, 2).reshape(op.groups, len(op.weights) // op.groups, -1)


def _partners(op: Conv, size: int) -> Array:
    """A lone weight gets the index past the end. Depthwise products are added in int32, so all are lone."""
    depthwise = op.weights.shape[:2] == (op.groups, 1)
    return np.full(size, size) if depthwise else np.arange(size) ^ 1


def _pair_sums(op: Conv, rows: Array) -> Array:
    size = rows.shape[2]
    return np.asarray(rows + np.insert(rows, size, 0, axis=2)[..., _partners(op, size)])


def fit_weights(op: Conv, inputs: Sequence[Array], wanted: Sequence[Array]) -> tuple[Array, Array, Array]:
    """(weights, gains, bias) for `op`, whose float weights are in output steps for an input step.

    `inputs` and `wanted` are batches of (taps, channels, length), in steps from the zero point.
    """
    weights = _rows(op).astype(np.float64)
    x, y = _examples(op, inputs, wanted)
    # Float32 products keep their precision only near the mean.
    x_mean, y_mean = (part.mean(axis=2, keepdims=True, dtype=np.float64) for part in (x, y))
    x -= x_mean.astype(np.float32)
    size, count = x.shape[1:]
    width = 2 * ceil(size / ceil(size / MOST_INPUTS) / 2)
    blocks = {at: slice(at, at + width) for at in range(0, size, width)}

    @lru_cache(maxsize=1)
    def covariance(at: int) -> Array:
        return np.asarray(x[:, blocks[at]] @ x[:, blocks[at]].mT / count, np.float64)

    def take_up(miss: Floats, at: int, caution: float) -> Floats:
        """Moves a block's weights towards `miss`, and gives what is left of it."""
        some = x[:, blocks[at]]
        change = np.linalg.solve(_damped(covariance(at), count, caution), some @ miss.mT / count).mT
        weights[..., blocks[at]] += change
        return np.asarray(miss - change.astype(np.float32) @ some)

    miss = y - y_mean.astype(np.float32) - weights.astype(np.float32) @ x
    for at in blocks:
        miss = take_up(miss, at, REFIT_CAUTION)
    least = np.maximum(np.abs(y_mean - weights @ x_mean) / BIAS_LIMIT, LEAST_GAIN)
    largest = np.maximum(np.abs(weights), np.abs(_pair_sums(op, weights))).max(axis=2, keepdims=True)
    gains = np.maximum(largest / WEIGHT_LIMIT, least)

    miss = np.zeros_like(miss)
    for at, block in blocks.items():
        miss = take_up(miss, at, ROUNDING_CAUTION) if at else miss
        exact, damped = weights[..., block], _damped(covariance(at), count, ROUNDING_CAUTION)
        rounded = _round_in_turn(exact / gains, damped, _partners(op, exact.shape[2])) * gains
        miss += (exact - rounded).astype(np.float32) @ x[:, block]
        weights[..., block] = rounded
    # An output with no weights is its bias alone, which gains nothing by lying further past saturation.
    reach = np.where(weights.any(axis=2, keepdims=True), np.inf, 256)
    bias = np.rint((y_mean - weights @ x_mean).clip(-reach, reach) / gains).astype(np.int32)
    steps = np.rint(weights / gains).reshape(len(op.weights), op.window.taps, -1).swapaxes(1, 2)
    return steps.astype(np.int16, order="C"), np.minimum(gains, MOST_GAIN).ravel(), bias.ravel()


def _examples(op: Conv, inputs: Sequence[Array], wanted: Sequence[Array]) -> tuple[Floats, Floats]:
    """As many windows as can be afforded, (groups, taps x inputs, n), and their (groups, outputs, n)."""
    outputs, size, length = len(op.weights), op.weights[0].size, wanted[0].shape[2]
    affordable = min(
        np.clip(MOST_PRODUCTS / (size * (min(size, MOST_INPUTS) + outputs)), 8 * size, MOST_WINDOWS),
        MOST_VALUES / max(op.groups * size, outputs),
    )
    skip = min(int(sum(map(len, inputs)) * length / affordable) | 1, length)
    x, y = [], []
    for number, (batch, target) in enumerate(zip(inputs, wanted, strict=True)):
        some = slice(number % skip, None, skip)
        columns = windows(batch, op.window, 0)[:, :, some]
        columns = columns.reshape(len(batch), op.groups, -1, *columns.shape[2:]).transpose(1, 4, 2, 0, 3)
        x.append(np.ascontiguousarray(columns).reshape(op.groups, size, -1))
        y.append(target[:, :, some].swapaxes(0, 1).reshape(op.groups, outputs // op.groups, -1))
    return np.concatenate(x, axis=2, dtype=np.float32), np.concatenate(y, axis=2, dtype=np.float32)


def _damped(covariance: Array, count: int, caution: float) -> Array:
    size = covariance.shape[1]
    power = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / size + 1 / 12
    return np.asarray(covariance + power * (DAMPING + caution * (size / count) ** 1.5) * np.eye(size))


def _round_in_turn(weights: Array, covariance: Array, partners: Array) -> Array:
    """Rounds (groups, outputs, inputs), the liveliest input first, to keep the outputs' error small."""
    order = np.argsort(-np.diagonal(covariance, axis1=1, axis2=2).sum(axis=0), kind="stable")
    spread = np.linalg.cholesky(np.linalg.inv(covariance[:, order][:, :, order]))
    pending = np.ascontiguousarray(weights[:, :, order].mT)
    rounded, errors = np.zeros((len(weights), len(order) + 1, weights.shape[1])), np.empty_like(pending)
    for k, at in enumerate(order):
        value = pending[:, k] - (spread[:, None, k, :k] @ errors[:, :k])[:, 0]
        partner = rounded[:, partners[at]]
        in_pair = (np.rint(value) + partner).clip(-PAIR_LIMIT, PAIR_LIMIT) - partner
        rounded[:, at] = in_pair.clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
        errors[:, k] = (value - rounded[:, at]) / spread[:, k, k, None]
    return np.asarray(rounded[:, :-1].mT)

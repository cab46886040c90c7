"""Fits one convolution's int8 weights, so that on its int8 inputs it comes closest to the float outputs.

Least squares first undoes what it can of the earlier layers' errors. Then weights are rounded one input at a
time, and those not yet rounded take up each error (as in GPTQ, by Frantar and others). The bias comes last
and removes the mean of what is left.

Two weights that x86 multiplies in one step are kept small enough that their sum cannot saturate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
"""Past this many inputs to an output, weights are rounded to the nearest, and only the bias is fitted."""
MOST_WINDOWS = 60_000
MOST_PRODUCTS = 2e10
DAMPING = 1e-4
REFIT_CAUTION, ROUNDING_CAUTION = 20.0, 0.1
"""More damping where windows are few for the inputs, so that a few taps cannot pull many weights along."""


@dataclass(frozen=True)
class _Moments:
    """Over windows x (groups, inputs) and what the float weights miss of the target (groups, outputs)."""

    count: int
    x_mean: Array
    miss_mean: Array
    x_covariance: Array
    miss_by_x: Array


def pair_sums(op: Conv, weights: Array) -> Array:
    """Each of `weights` (..., inputs x width) plus the one that ONNX Runtime multiplies together with it."""
    return np.asarray(weights + np.insert(weights, weights.shape[-1], 0, axis=-1)[..., _partners(op)])


def _partners(op: Conv) -> Array:
    """Weights pair up by channel first, then along time. A lone one gets the index past the end."""
    outputs, inputs, width = op.weights.shape
    partners = np.full(inputs * width, inputs * width)
    if not (inputs == 1 and outputs == op.groups):  # Depthwise products are added in int32.
        order = np.arange(inputs * width).reshape(inputs, width).T.ravel()
        partners[order[:-1:2]], partners[order[1::2]] = order[1::2], order[:-1:2]
    return partners


def fit_weights(op: Conv, inputs: Sequence[Array], wanted: Sequence[Array]) -> tuple[Array, Array, Array]:
    """(weights, gains, bias) for `op`, whose float weights are in output steps for an input step.

    `inputs` and `wanted` are batches of (taps, channels, length), in steps from the zero point.
    """
    start = op.weights.reshape(op.groups, len(op.weights) // op.groups, -1).astype(np.float64)
    moments, size = _moments(op, inputs, wanted), start.shape[2]

    def damped(caution: float) -> Array:
        power = np.trace(moments.x_covariance, axis1=1, axis2=2)[:, None, None] / size + 1 / 12
        return np.asarray(
            moments.x_covariance + power * (DAMPING + caution * (size / moments.count) ** 1.5) * np.eye(size)
        )

    def bias_for(weights: Array) -> Array:
        return np.asarray(moments.miss_mean + (start - weights) @ moments.x_mean)

    fitted = start
    if size <= MOST_INPUTS:
        fitted = start + np.linalg.solve(damped(REFIT_CAUTION), moments.miss_by_x.mT).mT
    least = np.maximum(np.abs(bias_for(fitted)) / BIAS_LIMIT, LEAST_GAIN)
    largest = np.maximum(np.abs(fitted), np.abs(pair_sums(op, fitted))).max(axis=2, keepdims=True)
    gains = np.maximum(largest / WEIGHT_LIMIT, least)
    if size <= MOST_INPUTS:
        rounded = _round_in_turn(fitted / gains, damped(ROUNDING_CAUTION), _partners(op))
    else:
        rounded = np.rint(fitted / gains)
    bias = np.rint(bias_for(rounded * gains) / gains).astype(np.int32)
    return (
        rounded.reshape(op.weights.shape).astype(np.int16),
        np.minimum(gains, MOST_GAIN).ravel(),
        bias.ravel(),
    )


def _moments(op: Conv, inputs: Sequence[Array], wanted: Sequence[Array]) -> _Moments:
    weights = op.weights.reshape(op.groups, len(op.weights) // op.groups, -1).astype(np.float32)
    size, length = weights.shape[2], wanted[0].shape[2]
    paired = size if size <= MOST_INPUTS else 0
    affordable = np.clip(MOST_PRODUCTS / (size * (paired + len(op.weights))), 8 * size, MOST_WINDOWS)
    skip = min(int(sum(map(len, inputs)) * length / affordable) | 1, length)
    # Float32 products keep their precision only near the mean.
    centre = inputs[0].mean(axis=(0, 2)).round().astype(np.float32).repeat(op.window.width)
    centre = centre.reshape(op.groups, size, 1)

    count, x_sum, miss_sum = 0, np.zeros(centre.shape), np.zeros((*weights.shape[:2], 1))
    x_by_x, miss_by_x = np.zeros((op.groups, paired, paired)), np.zeros((*weights.shape[:2], paired))
    for number, (batch, target) in enumerate(zip(inputs, wanted, strict=True)):
        some = slice(number % skip, None, skip)
        columns = windows(batch, op.window, 0)[:, :, some].transpose(1, 3, 0, 2)
        x: Floats = columns.astype(np.float32, order="C").reshape(op.groups, size, -1)
        x -= centre
        miss = target[:, :, some].swapaxes(0, 1).reshape(*weights.shape[:2], -1) - weights @ x
        count += x.shape[2]
        x_sum += x.sum(axis=2, keepdims=True)
        miss_sum += miss.sum(axis=2, keepdims=True)
        x_by_x += x[:, :paired] @ x[:, :paired].mT
        miss_by_x += miss @ x[:, :paired].mT
    x_mean, miss_mean = x_sum / count, miss_sum / count
    return _Moments(
        count,
        x_mean + centre,
        miss_mean - weights.astype(np.float64) @ centre,
        x_by_x / count - x_mean[:, :paired] * x_mean[:, :paired].mT,
        miss_by_x / count - miss_mean * x_mean[:, :paired].mT,
    )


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

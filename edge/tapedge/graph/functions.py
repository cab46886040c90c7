"""What each kind of `Activation` and `Function` computes, in float64."""

from math import erf, pi, sqrt

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.form import Activation, Function

GELU_GAIN, GELU_CUBIC = sqrt(2 / pi), 0.044715


def activation_at(op: Activation, values: Array) -> Array:
    x = values.astype(np.float64)
    match op.kind:
        case "leaky":
            y = np.where(x < 0, op.slope * x, x)
        case "elu":
            y = np.where(x < 0, op.slope * np.expm1(np.minimum(x, 0)), x)
        case "sigmoid":
            y = (1 + np.tanh(x / 2)) / 2
        case "tanh":
            y = np.tanh(x)
        case "erf":
            y = np.fromiter(map(erf, x.flat), np.float64, x.size).reshape(x.shape)
        case "gelu":
            y = x * (1 + activation_at(Activation("erf"), x / sqrt(2))) / 2
        case "gelu_tanh":
            y = x * (1 + np.tanh(GELU_GAIN * x * (1 + GELU_CUBIC * x * x))) / 2
        case "silu":
            y = x * activation_at(Activation("sigmoid"), x)
        case "hard_swish":
            y = x * np.clip(x / 6 + 0.5, 0, 1)
    return y


def function_at(op: Function, values: Array) -> Array:
    x = values.astype(np.float64)
    match op.kind:
        case "log":
            y = np.log(x)
        case "exp":
            y = np.exp(x)
        case "sqrt":
            y = np.sqrt(x)
        case "rsqrt":
            y = 1 / np.sqrt(x)
        case "reciprocal":
            y = 1 / x
        case "abs":
            y = np.abs(x)
    return y

"""1-D networks of the kinds that users bring, described once for PyTorch and for Keras.

Their weights are random: they test the readers and the speed, not accuracy. This module needs only NumPy,
so that TensorFlow's environment can import it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

CLASSES = 7
LEAK = 0.1

Activation = Literal["linear", "relu", "leaky_relu", "silu", "tanh"]


@dataclass(frozen=True)
class Conv:
    """With batch norm. No `outputs` makes it depthwise."""

    outputs: int | None
    width: int
    stride: int = 1
    dilation: int = 1
    padding: Literal["same", "valid", "causal"] = "same"
    activation: Activation = "relu"


@dataclass(frozen=True)
class Pool:
    width: int
    largest: bool = True


@dataclass(frozen=True)
class Gate:
    """Squeeze and excite: each channel is scaled by a sigmoid of all the channels' means."""

    hidden: int


@dataclass(frozen=True)
class Branches:
    """Each branch reads the input; an empty one is the input. They are summed, with ReLU, or concatenated."""

    branches: tuple[tuple["Layer", ...], ...]
    summed: bool


Layer = Conv | Pool | Gate | Branches


@dataclass(frozen=True)
class Network:
    length: int
    layers: tuple[Layer, ...]
    head: Literal["mean", "max", "flatten"] = "mean"
    hidden: int = 0
    hidden_activation: Activation = "relu"
    channels: int = 1
    softmax: bool = False

    def inputs(self, count: int, seed: int = 0) -> NDArray[np.float32]:
        """(count, channels, length) of noisy, decaying tones."""
        rng = np.random.default_rng(seed)
        pitch, decay, level = rng.uniform(size=(3, count, self.channels, 1))
        time = np.arange(self.length)
        tones = np.sin(time * (0.02 + pitch**2)) * np.exp(-4 * decay * time / self.length)
        return np.asarray((0.5 + 2 * level) * tones + rng.normal(0, 0.05, tones.shape), np.float32)


def batch_norm(channels: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Gain, bias, mean and variance as training leaves them: uneven, and now and then negative."""
    gain = rng.uniform(0.6, 1.4, channels) * rng.choice([1, -1], channels, p=[0.9, 0.1])
    return np.array([gain, *rng.normal(0, 0.2, (2, channels)), rng.uniform(0.6, 1.4, channels)], np.float32)


def _residual(outputs: int, stride: int = 1) -> Branches:
    shortcut = (Conv(outputs, 1, stride, activation="linear"),) if stride > 1 else ()
    return Branches(
        ((Conv(outputs, 3, stride), Conv(outputs, 3, activation="linear")), shortcut), summed=True
    )


def _causal(dilation: int) -> Branches:
    return Branches(((Conv(24, 3, dilation=dilation, padding="causal"),), ()), summed=True)


def _separable(outputs: int, stride: int) -> tuple[Conv, Conv]:
    return Conv(None, 9, stride), Conv(outputs, 1)


def _inception(outputs: int) -> Branches:
    return Branches(tuple((Conv(outputs, width),) for width in (1, 5, 11)), summed=False)


def _gated(outputs: int) -> tuple[Conv, Gate]:
    return Conv(outputs, 5, 2, activation="silu"), Gate(outputs // 4)


def _leaky(outputs: int, width: int) -> tuple[Conv, Pool]:
    return Conv(outputs, width, activation="leaky_relu"), Pool(2)


NETWORKS = {
    "tiny": Network(256, (Conv(4, 7), Pool(4), Conv(8, 3))),
    "flatten": Network(
        1024,
        (Conv(8, 9, padding="valid"), Pool(4), Conv(16, 5, padding="valid"), Pool(4)),
        "flatten",
        hidden=32,
        softmax=True,
    ),
    "wide": Network(1024, (Conv(64, 7, 2), Pool(2), Conv(128, 3), Pool(2), Conv(256, 3)), hidden=64),
    "odd": Network(
        2001, (Conv(5, 11), Pool(3), Conv(13, 4), Pool(2, False), Conv(19, 5), Conv(37, 3)), "max"
    ),
    "separable": Network(
        4096,
        (Conv(16, 15, 2), *_separable(32, 2), *_separable(48, 2), *_separable(64, 2), *_separable(64, 1)),
    ),
    "dilated": Network(2048, (Conv(16, 5), *(Conv(16, 3, dilation=2**n) for n in range(1, 6)))),
    "causal": Network(1024, (Conv(24, 1), *(_causal(2**n) for n in range(6)))),
    "strided": Network(
        8000, (Conv(16, 64, 16), Conv(32, 5, 3), Conv(48, 3, 2), Conv(64, 3, 2)), softmax=True
    ),
    "residual": Network(
        2048, (Conv(16, 7, 2), Pool(2), _residual(16), _residual(32, 2), _residual(32), _residual(64, 2))
    ),
    "inception": Network(2048, (Conv(12, 9, 2), _inception(8), Pool(4), _inception(12), Conv(32, 1))),
    "multichannel": Network(512, (Conv(24, 5), Pool(2), Conv(32, 5), Pool(2, False)), "flatten", channels=3),
    "gated": Network(2048, (Conv(16, 15, 2, activation="silu"), *_gated(24), *_gated(32), *_gated(64))),
    "leaky": Network(
        2048, (*_leaky(16, 9), *_leaky(24, 5), *_leaky(32, 3)), hidden=32, hidden_activation="tanh"
    ),
    "second": Network(
        48_000, (Conv(16, 80, 4), Pool(4), Conv(16, 3), Pool(4), Conv(32, 3), Pool(4), Conv(64, 3), Pool(4))
    ),
}

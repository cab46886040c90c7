"""The coin-tap paper's four networks and a spectrogram CNN, for any window length.

Layers see (batch, channels, 1, length), since only 2-D layers have PyTorch's faster channels-last kernels.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tapedge.errors import SettingsError
from tapedge_training.networks.dense_block import DenseBlock
from tapedge_training.networks.spectrogram import spectrogram_layers

STAGES = ((31, 8), (15, 16), (7, 32), (7, 64), (3, 64), (3, 64), (3, 64))
"""(width, output channels) of the plain CNN's and the ResNet's convolutions."""


class Network(nn.Module):
    """`body` turns (batch, 1, 1, window) into features, and `head` turns those into logits."""

    def __init__(self, body: nn.Module, head: nn.Linear, window: int) -> None:
        super().__init__()
        self.body, self.head, self.window = body, head, window
        for weight in self.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)

    def features(self, taps: Tensor) -> Tensor:
        """(batch, features) for (batch, window) or (batch, 1, window)."""
        return torch.flatten(self.body(taps.reshape(-1, 1, self.window, 1).permute(0, 3, 1, 2)), 1)

    def forward(self, taps: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(taps))
        return logits


class Residual(nn.Module):
    """`branch` of the input, plus every fourth sample of the input with channels of zeros at the end."""

    STRIDE = 4

    def __init__(self, *branch: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.branch(x)
        kept = x[..., : y.shape[3] * self.STRIDE : self.STRIDE]
        return y + functional.pad(kept, (0, 0, 0, 0, 0, y.shape[1] - x.shape[1]))


def _conv(inputs: int, outputs: int, width: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, (1, width), padding=(0, width // 2), bias=False)


def _halve() -> nn.MaxPool2d:
    return nn.MaxPool2d((1, 2))


def _activate(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def _densenet(_window: int) -> list[nn.Module]:
    layers = [_conv(1, 6, 31), _halve(), *_activate(6), _conv(6, 12, 13), _halve()]
    channels = 12
    for depth in (6, 10, 12):
        # The paper pools after this convolution. Both are linear, and pooling first is a third of the work.
        block = DenseBlock(channels, depth, pool=3)
        channels = block.channels // 2
        layers += [block, _conv(block.channels, channels, 1)]
    return [*layers, DenseBlock(channels, 8, pool=None)]


def _plain(_window: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for (_, inputs), (width, outputs) in pairwise([(0, 1), *STAGES]):
        layers += [_conv(inputs, outputs, width), _halve(), *_activate(outputs)]
    return [*layers, nn.AdaptiveAvgPool2d(1)]


def _resnet(_window: int) -> list[nn.Module]:
    stages = [
        [*_activate(inputs), _conv(inputs, outputs, width), _halve()]
        for (_, inputs), (width, outputs) in pairwise(STAGES)
    ]
    pairs = [Residual(*first, *second) for first, second in zip(stages[::2], stages[1::2], strict=True)]
    return [_conv(1, 8, 31), _halve(), *pairs, nn.AdaptiveAvgPool2d(1), *_activate(64)]


def _ticnn(_window: int) -> list[nn.Module]:
    convolutions = [
        nn.Conv2d(1, 16, (1, 64), stride=(1, 8), padding=(0, 31), bias=False),
        *(_conv(inputs, outputs, 3) for inputs, outputs in pairwise((16, 32, 64, 64, 64))),
        nn.Conv2d(64, 64, (1, 3), bias=False),
    ]
    stages = [(conv, _halve(), nn.ReLU(), nn.BatchNorm2d(conv.out_channels)) for conv in convolutions]
    return [*(layer for stage in stages for layer in stage), nn.Flatten(), nn.LazyLinear(100), nn.ReLU()]


ARCHITECTURES: dict[str, tuple[Callable[[int], list[nn.Module]], int]] = {
    "ticnn": (_ticnn, 1018),
    "spectrogram": (spectrogram_layers, 128),
    "plain": (_plain, 128),
    "resnet": (_resnet, 128),
    "densenet": (_densenet, 108),
}
"""Each network's layers for a window, and the shortest window that it takes. The cheapest comes first."""


def build_network(arch: str, classes: int, window: int = 2048) -> Network:
    """A new network, its weights drawn from PyTorch's global generator."""
    layers, shortest = ARCHITECTURES[arch]
    if window < shortest:
        raise SettingsError(
            f"The {arch} network needs a window of at least {shortest} samples, not {window}."
        )
    body = nn.Sequential(*layers(window))
    with torch.no_grad():
        if isinstance(first := body[0], nn.Conv2d):
            # One filter starts as a low-pass: from random ones alone, a network can stay deaf to low notes.
            first.weight[0] = torch.hann_window(first.weight[0].numel() + 1)[1:] / 4
        features = body.eval()(torch.zeros(1, 1, 1, window)).numel()
    return Network(body.train(), nn.Linear(features, classes), window)

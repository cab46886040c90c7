"""ResNet-34 (He et al., 2016) from scratch: the weld paper's deep peer, on images that a CPU can train on."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tapedge.arrays import Array

BATCH = 24


def _normalised_conv(inputs: int, outputs: int, width: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, width, stride, width // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = (
            _normalised_conv(inputs, outputs, 3, stride),
            _normalised_conv(outputs, outputs, 3),
        )
        self.shortcut = _normalised_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        # Each block starts as its shortcut, which is what lets a few hundred steps get anywhere.
        nn.init.zeros_(self.second.get_parameter("1.weight"))

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.shortcut(x) + self.second(functional.relu(self.first(x))))


def resnet34(classes: int) -> nn.Sequential:
    widths = [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3
    return nn.Sequential(
        _normalised_conv(1, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(Block, [64, *widths], widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, classes),
    )


def predict_with_resnet(images: Array, labels: Array, unseen: Array, steps: int, seed: int) -> Array:
    """Classes for `unseen` after the last step. Images are (n, side, side) grey levels."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), resnet34(labels.max() + 1)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=steps)
    known, unknown = (torch.from_numpy(part[:, None] / 64 - 2) for part in (images, unseen))
    for _ in range(steps):
        rows = rng.integers(len(labels), size=BATCH)
        batch = known[rows].flip([axis for axis in (2, 3) if rng.random() < 0.5])
        torch.autograd.backward(functional.cross_entropy(network(batch), torch.from_numpy(labels[rows])))
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    network.eval()
    with torch.no_grad():
        return torch.cat([network(batch).argmax(1) for batch in torch.split(unknown, BATCH)]).numpy()

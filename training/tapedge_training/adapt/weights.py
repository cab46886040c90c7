"""Moving a network's weights to a new material, by the coin-tap paper's method."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tapedge.arrays import Array
from tapedge_training.networks.architectures import Network
from tapedge_training.optimise.recipes import PAPER
from tapedge_training.optimise.trainer import Examples, Run, on_device, optimise

BATCH = 64
LABELLED_BATCH = 16
BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Transfer:
    """Which terms join the cross-entropy on labelled taps. With neither, it is plain fine-tuning."""

    steps: int
    mmd: bool = True
    pseudo_labels: bool = True


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """The squared maximum mean discrepancy of two batches of features, under five Gaussian kernels."""
    with torch.autocast(source.device.type, enabled=False):
        both = torch.cat([source, target]).float()
        squares = (both[:, None] - both).square().sum(2)
        kernel = torch.stack([torch.exp(squares / (-2 * width**2)) for width in BANDWIDTHS]).sum(0)
        signs = both.new_tensor([1 / len(source)] * len(source) + [-1 / len(target)] * len(target))
        return signs @ kernel @ signs


def pseudo_label_weight(step: int, steps: int) -> float:
    """None for the first tenth of the steps, rising to 1 over the second."""
    return float(np.clip(10 * step / steps - 1, 0, 1))


def transfer_network(
    start: Network, source: Examples, target: Examples, sound: list[int], method: Transfer, run: Run
) -> Network:
    """A copy of `start` after the last step: no checkpoint is ever chosen. A label of -1 is unknown."""
    network, recipe = deepcopy(start), replace(PAPER, steps=method.steps, batch=BATCH)
    known = target[target.targets >= 0]
    draw_source = source.sampler(recipe.balance, sound)
    draw_known = known.sampler(balance=True) if len(known) else None
    unlabelled = BATCH * (method.mmd or method.pseudo_labels)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        labelled = [draw_source(rng, BATCH), *([draw_known(rng, LABELLED_BATCH)] if draw_known else [])]
        drawn = target[rng.integers(len(target), size=unlabelled)]
        truth: Array = np.concatenate([batch.targets for batch in labelled])
        # One pass: batch norm then sees both domains, as its running statistics will at inference.
        features = network.features(
            on_device(np.concatenate([batch.inputs() for batch in (*labelled, drawn)]))
        )
        told, guessed = network.head(features).split([len(truth), unlabelled])
        total = functional.cross_entropy(told, on_device(truth))
        if method.mmd:
            total = total + mmd(features[:BATCH], features[len(truth) :])
        if method.pseudo_labels:
            given = on_device(drawn.targets)
            pseudo = functional.cross_entropy(guessed, torch.where(given >= 0, given, guessed.argmax(1)))
            total = total + pseudo_label_weight(step, method.steps) * pseudo
        return total

    weights = [tensor.cpu().numpy() for tensor in start.state_dict().values()]
    optimise(network, loss, recipe, run, (method, sound, *weights, *source.identity, *target.identity))
    return network

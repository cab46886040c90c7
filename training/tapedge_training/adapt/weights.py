"""Moving a network's weights to a new material, by the coin-tap paper's method: MMD and pseudo-labels.

Three things differ from the paper, whose 50,000 steps a CPU cannot afford. The kernels' width follows the
features' scale. Pseudo-labels keep a fixed mix of classes, so that no class dies out. And taps are
stretched in time: a material moves the pitch of every class, and a network that goes by pitch alone would
match each class of the target to the wrong one of the source.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from tapedge.arrays import Array, Floats
from tapedge_training.networks.architectures import Network
from tapedge_training.optimise.augment import augment, stretch
from tapedge_training.optimise.recipes import PAPER, Recipe
from tapedge_training.optimise.trainer import Examples, Run, on_device, optimise, predict

BATCH = 32
LABELLED_BATCH = 16
BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
SOURCE_OCTAVES, TARGET_OCTAVES = 0.5, 0.15
"""How far a tap's pitch is moved up or down."""
ROUNDS = 8
"""How often the target's classes are guessed anew."""
GUESSED_TAPS = 4000
LEAST_SHARE = 0.05
"""Of the target: with fewer sound taps or defects than this, a side is mostly wrong guesses."""


@dataclass(frozen=True)
class Transfer:
    """What joins the cross-entropy on labelled taps. With none of the three, it is plain fine-tuning."""

    steps: int
    mmd: bool = True
    pseudo_labels: bool = True
    stretch: bool = True


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """The squared maximum mean discrepancy of two batches of features, under five Gaussian kernels.

    The middle kernel is 1 / e at the median distance between two taps (the median heuristic).
    """
    with torch.autocast(source.device.type, enabled=False):
        both = torch.cat([source, target]).float()
        squares = (both[:, None] - both).square().sum(2)
        squares = squares / squares.detach().median().clamp_min(1e-12)
        kernel = torch.stack([torch.exp(-squares / width**2) for width in BANDWIDTHS]).sum(0)
        signs = both.new_tensor([1 / len(source)] * len(source) + [-1 / len(target)] * len(target))
        return signs @ kernel @ signs


def pseudo_label_weight(step: int, steps: int) -> float:
    """None for the first tenth of the steps, rising to 1 over the second."""
    return float(np.clip(10 * step / steps - 1, 0, 1))


def stretch_weight(step: int, steps: int) -> float:
    """Full while the classes are matched, then fading out, so that the network learns the target's pitch."""
    return float(np.clip(2.5 - 4 * step / steps, 0, 1))


def sound_share(network: Network, target: Examples, is_sound: Array) -> float:
    """How much of the target is labelled sound or, where it has no label, is called so."""
    said = predict(network, target).argmax(1)
    return float(is_sound[np.where(target.targets >= 0, target.targets, said)].mean())


def is_mixed(network: Network, target: Examples, is_sound: Array) -> bool:
    """Whether the target seems to hold enough of both sides to be matched to the source."""
    share = sound_share(network, target.sample(GUESSED_TAPS), is_sound)
    return LEAST_SHARE <= share <= 1 - LEAST_SHARE


def guess_classes(logits: Array, shares: Array) -> Array:
    """The top classes (taps,), once each class's odds are scaled to give it its share (Sinkhorn-Knopp)."""
    odds = softmax(logits.astype(np.float64), axis=1) + 1e-300
    for _ in range(30):
        odds *= (shares + 1e-9) / odds.sum(0)
        odds /= odds.sum(1, keepdims=True)
    return np.asarray(odds.argmax(1))


def transfer_network(
    start: Network, source: Examples, target: Examples, is_sound: Array, method: Transfer, run: Run
) -> Network:
    """A copy of `start` after the last step: no checkpoint is ever chosen. A label of -1 is unknown."""
    network, recipe = deepcopy(start), replace(PAPER, steps=method.steps, batch=BATCH)
    known, pool = target[target.targets >= 0], target.sample(GUESSED_TAPS)
    draw_source, draw_known = (
        source.sampler(balance=True),
        known.sampler(balance=True) if len(known) else None,
    )
    counts = np.bincount(source.targets, minlength=len(is_sound))
    within_sides = counts / np.where(is_sound, counts[is_sound].sum(), counts[~is_sound].sum())
    # The given network tells sound from defect far better than one defect from another, so it says how much
    # is sound. Left to the network in training that share would drift, unless labels of both sides hold it.
    anchored, given_share = len(np.unique(is_sound[known.targets])) == 2, sound_share(start, pool, is_sound)
    unlabelled = BATCH * (method.mmd or method.pseudo_labels)
    # As a buffer they are saved with the weights, so a resumed run goes on with the same guesses.
    network.register_buffer("guesses", torch.zeros(len(pool), dtype=torch.int64))

    def guessed(step: int) -> Examples:
        guesses = network.get_buffer("guesses")
        if step % -(-method.steps // ROUNDS) == 0:
            sound = sound_share(network, pool, is_sound) if anchored else given_share
            found = guess_classes(predict(network, pool), within_sides * np.where(is_sound, sound, 1 - sound))
            guesses.copy_(on_device(np.where(pool.targets >= 0, pool.targets, found)))
        return pool.relabelled(guesses.cpu().numpy())

    def varied(batch: Examples, octaves: float, rng: np.random.Generator) -> Floats:
        return batch.scaled(
            augment(stretch(batch.audio, octaves, rng) if method.stretch else batch.audio, rng)
        )

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        old = draw_source(rng, BATCH)
        new = [draw_known(rng, LABELLED_BATCH)] if draw_known else []
        if unlabelled:
            new.append(guessed(step).sampler(balance=True)(rng, BATCH))
        reach = stretch_weight(step, method.steps)
        inputs = [varied(old, reach * SOURCE_OCTAVES, rng)]
        inputs += [varied(batch, reach * TARGET_OCTAVES, rng) for batch in new]
        # One pass: batch norm then sees both domains, as its running statistics will at inference.
        features = network.features(on_device(np.concatenate(inputs)))
        labels = on_device(np.concatenate([batch.targets for batch in (old, *new)]))
        losses = functional.cross_entropy(
            network.head(features), labels, reduction="none", label_smoothing=Recipe.smoothing
        )
        told = len(labels) - unlabelled
        total = losses[:told].mean()
        if method.mmd:
            total = total + mmd(features[:BATCH], features[told:])
        if method.pseudo_labels:
            total = total + pseudo_label_weight(step, method.steps) * losses[told:].mean()
        return total

    weights = [tensor.cpu().numpy() for tensor in start.state_dict().values()]
    optimise(network, loss, recipe, run, (method, *weights, *source.identity, *target.identity))
    del network.guesses
    return network

"""`adapt --method paper`: the given network trained further, and a card as sure as the labels allow."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.errors import ModelError
from tapedge.graph.kelm_file import is_closed_form
from tapedge.graph.modelfile import naming, read_model_bytes
from tapedge.graph.read import read_graph
from tapedge.taps.tapset import TapSet
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import split
from tapedge_training.adapt.head import UNTESTED
from tapedge_training.adapt.start import Start
from tapedge_training.adapt.weights import GUESSED_TAPS, Transfer, is_mixed, transfer_network
from tapedge_training.job import Outcome, float_path, resumable
from tapedge_training.networks.architectures import Network
from tapedge_training.networks.from_graph import from_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.trainer import Examples, Run, on_device, pooled_features, predict
from tapedge_training.train.network import CHECKED_TAPS, write_network

STEPS = 300
STATISTICS_TAPS = 64
REFIT_TAPS = 4000
TARGET_FOLDS = 3
TESTED_TAPS = 10
"""Thresholds are set on the target where so many sound taps, and as many defects, can be held out."""
ONE_SIDED = "the model calls nearly all target taps sound, or nearly all defective, so matching would do harm"


def adapt_network(start: Start, out: Path, steps: int | None, seed: int) -> Outcome:
    draft, taps = start.draft, start.target
    source, target = examples_of(start.source, draft), examples_of(taps, draft)
    network = load_network(start.model, source)
    if not start.same_classes or network.head.out_features != len(draft.classes):
        _refit_head(network, source.sample(REFIT_TAPS), len(draft.classes))

    # Thresholds need taps that these steps did not learn.
    known, held = np.flatnonzero(target.targets >= 0), np.zeros(0, int)
    if len(known):
        parts = split(taps[known], TARGET_FOLDS, seed)
        held = known[parts.folds[0][1]]
    sides = np.bincount(draft.is_sound[target.targets[held]], minlength=2)
    tested = sides.min() >= TESTED_TAPS and len(held) < len(known)
    learnt = target[np.delete(np.arange(len(taps)), held)] if tested else target
    train, test = split(start.source, 1, seed).folds[0]

    mixed = is_mixed(network, learnt, draft.is_sound)
    has_defects = not draft.is_sound[learnt.targets[learnt.targets >= 0]].all()
    if start.given and not (mixed or has_defects):
        return start.unchanged(out, f"{ONE_SIDED}. Label some sound and some defective spots")
    with resumable(out) as folder:
        if mixed or has_defects:
            method = Transfer(steps or STEPS, mixed, mixed, mixed)
            with showing("Adapting", method.steps) as advance:
                run = Run(seed, folder, advance)
                network = transfer_network(network, source[train], learnt, draft.is_sound, method, run)
        notes = () if mixed else (f"No unlabelled taps were learnt from: {ONE_SIDED}.",)
        if tested:
            scores = np.where(np.isin(known, held)[:, None], predict(network, target[known]), np.nan)
            draft = draft.changed(simulated=False, notes=notes + parts.notes)
            card = fit_card(draft, scores, taps[known], "of the target that were kept out of training")
        else:
            familiar = target.sample(GUESSED_TAPS).rows if mixed else known
            card = _untested_card(draft.changed(notes=notes), network, start.source[test], taps[familiar])
        inputs = np.concatenate([part.sample(CHECKED_TAPS // 2).inputs() for part in (source, target)])
        return write_network(network, card, inputs, None, out)


def examples_of(taps: TapSet, card: Card) -> Examples:
    return Examples.of(taps.windows, taps.targets(card.classes), card.scaling, card.level)


def load_network(model: Path, examples: Examples) -> Network:
    """From the float ONNX that was written beside `model`, unless one of the two has since been replaced."""
    if is_closed_form(read_model_bytes(model)):
        raise ModelError(
            f"{model} is a closed-form model, but --method paper trains a network. "
            "Leave --method out, or first make one with `tapedge train --arch densenet`."
        )
    twin = float_path(model)
    cards = [read_card(path) if path.is_file() else None for path in (model, twin)]
    ours, its = (card and card.model_dump_json(include={"origin", "probes"}) for card in cards)
    graph = read_graph(twin if ours and ours == its else model)
    with naming(model):
        return from_graph(graph, examples.sample(STATISTICS_TAPS).inputs())


def _untested_card(draft: Card, network: Network, source: TapSet, target: TapSet) -> Card:
    """Thresholds from source taps. The checks also learn the target, with guesses where labels lack."""
    scores = predict(network, examples_of(source, draft))
    if len(target):
        guesses = np.array(draft.classes)[predict(network, examples_of(target, draft)).argmax(1)]
        target = replace(target, labels=np.where(target.labels == "", guesses, target.labels))
    scores = np.r_[scores, np.full((len(target), scores.shape[1]), np.nan)]
    words = "of the source that these steps did not learn; nothing was measured on the target"
    return fit_card(draft, scores, TapSet.join([source, target]), words, UNTESTED)


def _refit_head(network: Network, examples: Examples, classes: int) -> None:
    """A new last layer, by logistic regression on the pooled features."""
    features, targets = on_device(pooled_features(network, examples)), on_device(examples.targets)
    head = network.head = torch.nn.Linear(features.shape[1], classes, device=features.device)
    for weight in head.parameters():
        torch.nn.init.zeros_(weight)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = (
            functional.cross_entropy(head(features), targets)
            + 1e-3 * features.var(0).mean() * head.weight.square().sum()
        )
        torch.autograd.backward(value)
        return value

    optimiser.step(loss)  # type: ignore[no-untyped-call]

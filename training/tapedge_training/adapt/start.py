"""The network that `adapt` starts from, whatever file it comes in, with one output for each source class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tapedge.errors import ModelError
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card
from tapedge.graph.modelfile import find_model
from tapedge.graph.read import read_graph
from tapedge.taps.dataset import Data, choose_framing, load_taps
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import TapSet
from tapedge_calibration.kelm import balanced_sample
from tapedge_calibration.tap_kelm import MAX_TAPS
from tapedge_export.teach import passing_classes
from tapedge_training.authors.checkpoint import is_checkpoint
from tapedge_training.authors.densenet import authors_card, load_authors_densenet
from tapedge_training.job import float_path
from tapedge_training.networks.architectures import Network
from tapedge_training.networks.from_graph import from_graph
from tapedge_training.optimise.trainer import Examples, on_device, pooled_features

STATISTICS_TAPS = 64
REFIT_TAPS = 4000


@dataclass(frozen=True, eq=False)
class Start:
    """draft: the new card so far. error: the network's on held-out source taps, or 1 if unknown."""

    network: Network
    draft: Card
    source: TapSet
    error: float

    def examples(self, taps: TapSet) -> Examples:
        return Examples.of(
            taps.windows, taps.targets(self.draft.classes), self.draft.scaling, self.draft.level
        )


def load_start(model: Path, data: Data, sound: str | None) -> Start:
    model = find_model(model)
    card = authors_card() if is_checkpoint(model) else read_card(model)
    if card and (card.kind != "taps" or "features" in card.recipe):
        raise ModelError(
            f"{model} holds no network for taps. Move a KELM with `tapedge teach`, or train anew."
        )
    loaded = load_authors_densenet(model) if is_checkpoint(model) else read_graph(_in_float(model, card))
    window = loaded.window if isinstance(loaded, Network) else loaded.input.size
    if card and card.thresholds and card.framing.length == window:
        framing = card.framing
    else:
        framing = choose_framing(data, card.framing.rate_hz if card else 48_000, window)
    source = capped(load_taps(data, framing).labelled())
    source.require_classes()

    keeps = bool(card and not card.head and {*map(folded, card.classes)} == {*map(folded, source.classes)})
    classes = card.classes if card and keeps else source.classes
    passing = passing_classes(classes, sound or (card.sound if card and keeps else None))
    kept = card.model_dump(include={"scaling", "level", "simulated"}) if card else {}
    draft = Card(classes=classes, sound=passing, framing=framing, origin=model.name, **kept)
    examples = Examples.of(source.windows, source.targets(classes), draft.scaling, draft.level)
    network = (
        loaded
        if isinstance(loaded, Network)
        else from_graph(loaded, examples.sample(STATISTICS_TAPS).inputs())
    )
    if not keeps or network.head.out_features != len(classes):
        _refit_head(network, examples.sample(REFIT_TAPS), len(classes))
    measured = card.measured if card and keeps else None
    return Start(network, draft, source, 1 - measured.balanced_accuracy if measured else 1)


def capped(taps: TapSet) -> TapSet:
    """At most `MAX_TAPS`, with rare labels kept whole: more would cost memory and teach nothing."""
    if len(taps) <= MAX_TAPS:
        return taps
    return taps[balanced_sample(np.unique(taps.labels, return_inverse=True)[1], MAX_TAPS, 0)]


def _in_float(model: Path, card: Card | None) -> Path:
    """The float ONNX that was written beside `model`, unless one of the two has since been replaced."""
    twin = float_path(model)
    cards = [card, read_card(twin) if twin.is_file() else None]
    ours, its = (each and each.model_dump_json(include={"origin", "gate"}) for each in cards)
    return twin if ours and ours == its else model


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

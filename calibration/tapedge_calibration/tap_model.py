"""The closed-form model of taps that `train`, `teach` and `adapt` fit: features, then a `Blend`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card
from tapedge.graph import spectral
from tapedge.graph.blend import Blend
from tapedge.graph.builder import Expression, build, column
from tapedge.graph.form import Graph
from tapedge.graph.interpreter import run
from tapedge.graph.spectral import BandHz
from tapedge.taps.features import FAMILIES, feature_graph, features_of
from tapedge.taps.tap import Framing, scale_windows
from tapedge.taps.tapset import TapSet
from tapedge_calibration.blend import ALL, ENVELOPE, HEADS, BlendFit, Head, fit_blend, merits_of
from tapedge_calibration.folds import Folds, Split, specimen_folds
from tapedge_calibration.projections import separating

NETWORK = "network"
NETWORK_HEADS = (Head(NETWORK, separating, c=3, gamma=0.5, prior=12, least=0.7),)
"""It brings the whole network into the file, so it stays only where it is about the best."""
BAND_TAPS = 200
EMPTY_DB = 45.0
"""A band this far under the strongest, after pre-emphasis, holds only what a resampler or a codec left."""
HANN_REACH = 2
"""The bins over which the taper spreads a tone to each side."""
SMALL_LOSS = 0.002
LONGER_PRIOR = 24
"""A longer window hears all that the shorter does, so it is seldom truly worse."""
LEAST_CYCLES = 3
"""A tone needs this many in the window to be told from an offset."""


@dataclass(frozen=True)
class Backbone:
    """A network up to its last layer. `run` gives its features for one window, scaled as `card` says."""

    graph: Callable[[], Graph]
    run: Callable[[Array], Array]
    card: Card


@dataclass(frozen=True, eq=False)
class Features:
    """values: (taps, features). families: the columns of each, and of `ENVELOPE` and `ALL`."""

    framing: Framing
    band_hz: BandHz
    backbone: Backbone | None
    values: Array
    families: Mapping[str, slice]

    @staticmethod
    def of(taps: TapSet, backbone: Backbone | None = None, band_hz: BandHz | None = None) -> "Features":
        """Give `band_hz` where they must match those of other taps."""
        framing, band_hz = taps.framing, band_hz or band_of(taps)
        graph = feature_graph(framing.length, framing.rate_hz, "+".join(FAMILIES), band_hz)
        values, families = run(graph, taps.windows), dict(graph.places)
        families[ALL] = slice(0, values.shape[1])
        families[ENVELOPE] = slice(families["attack-1"].start, families["decay-2"].stop)
        if backbone:
            scaling, level = backbone.card.scaling, backbone.card.level
            pooled = np.array([backbone.run(scale_windows(each, scaling, level)) for each in taps.windows])
            families[NETWORK] = slice(values.shape[1], values.shape[1] + pooled.shape[1])
            values = np.hstack([values, pooled])
        return Features(framing, band_hz, backbone, values, families)

    @property
    def heads(self) -> Sequence[Head]:
        return HEADS + (NETWORK_HEADS if self.backbone else ())


@dataclass(frozen=True, eq=False)
class TapModel:
    """`fit` is over all the columns of `features`. The graph and the matrices keep the families in use."""

    features: Features
    fit: BlendFit

    @property
    def families(self) -> list[str]:
        used = np.asarray(self.fit.model.linear.any(1))
        for columns, _ in self.fit.model.kelms:
            used[columns] = True
        places = {
            name: place for name, place in self.features.families.items() if name not in (ALL, ENVELOPE)
        }
        return [name for name, place in places.items() if used[place].any()] or [*places][:1]

    @property
    def blend(self) -> Blend:
        places = [self.features.families[name] for name in self.families]
        return self.fit.model.on(np.concatenate([np.arange(place.start, place.stop) for place in places]))

    @property
    def recipe(self) -> dict[str, object]:
        """The arguments of `tap_features` that give `blend` its features."""
        return {"features": "+".join(self.families), "band_hz": list(self.features.band_hz)}

    def __str__(self) -> str:
        ranked = sorted(self.fit.shares.items(), key=lambda pair: -pair[1])
        low_hz, high_hz = self.features.band_hz
        heads = ", ".join(f"{share:.0%} {head}" for head, share in ranked)
        return f"{heads}; from {low_hz:,.0f} to {high_hz:,.0f} Hz"

    def graph(self) -> Graph:
        """From a window, scaled as `draft` says, to the scores."""
        framing, backbone = self.features.framing, self.features.backbone
        window, parts = Expression.input(1, framing.length), []
        if kind := "+".join(name for name in self.families if name != NETWORK):
            parts.append(features_of(window, framing.rate_hz, kind, self.features.band_hz))
        if backbone and NETWORK in self.families:
            parts.append(window.call(backbone.graph()))
        return build({"scores": self.blend.expression(column(parts))})

    def draft(self, card: Card) -> Card:
        """`card`, saying how this model is fed. Only a backbone cares how a window is scaled."""
        backbone = self.features.backbone if NETWORK in self.families else None
        fed = backbone.card if backbone else Card(classes=card.classes)
        changes = {"framing": self.features.framing, "scaling": fed.scaling, "level": fed.level}
        shares = {str(head): round(share, 3) for head, share in self.fit.shares.items()}
        return card.changed(**changes, outputs="logits", recipe={"heads": shares})


def fit_tap_model(
    features: Features,
    labels: Array,
    is_sound: Array,
    folds: Folds,
    seed: int = 0,
    groups: Array | None = None,
) -> TapModel:
    """As `fit_blend`. Without `groups`, each fold counts as one."""
    if groups is None:
        groups = np.zeros(len(labels), int)
        for number, (_, held) in enumerate(folds):
            groups[held] = number
    fit = fit_blend(features.values, features.families, labels, is_sound, folds, groups, features.heads, seed)
    return TapModel(features, fit)


def fit_in_best_window(
    windows: Sequence[TapSet], draft: Card, parts: Split, seed: int = 0
) -> tuple[TapModel, TapSet]:
    """The model, and the one of `windows` that it takes. They are the same taps, the shortest window first.

    A longer window slows the tapping, so it is not tried where the shorter leaves nothing to gain. It tells
    modes apart that lie close, so once tried it stays unless it does clearly worse.
    """
    labels, folds = windows[0].targets(draft.classes), list(parts.folds)
    if single := len(folds) == 1:  # The heads' merits must then come from the rows that are trained on.
        known = folds[0][0]
        folds += [
            (known[a], known[b]) for a, b in specimen_folds(labels[known], parts.groups[known]) if len(a)
        ]
    best, taps = (
        fit_tap_model(Features.of(windows[0]), labels, draft.is_sound, folds, seed, parts.groups),
        windows[0],
    )
    for longer in windows[1:] if best.fit.loss > SMALL_LOSS else ():
        model = fit_tap_model(Features.of(longer), labels, draft.is_sound, folds, seed, parts.groups)
        losses = np.array([best.fit.loss, model.fit.loss])
        if merits_of(np.array([1, LONGER_PRIOR]), losses, labels, parts.groups).argmax():
            best, taps = model, longer
    if single:
        best.fit.scores[known] = np.nan
    return best, taps


def band_of(taps: TapSet) -> BandHz:
    """The usual band, cut to what nearly all the taps hold, so that no model learns how some were stored."""
    rate_hz, length = taps.framing.rate_hz, taps.framing.length
    low_hz, high_hz = spectral.usual_band(rate_hz)
    low_hz = min(max(low_hz, LEAST_CYCLES * rate_hz / length), high_hz / 8)
    frame = min(128, length // 4)
    sound = spectral.pre_emphasis(Expression.input(1, length))
    power = sound.spectrum(spectral.hann(frame), hop=frame // 2).mean(1)
    levels = run(
        build(spectral.decibels(power / (power.max() + 1e-30))), taps.windows[:: len(taps) // BAND_TAPS + 1]
    )
    heard = np.flatnonzero(np.quantile(levels - levels.max(1, keepdims=True), 0.1, axis=0) > -EMPTY_DB)
    top_hz = (heard.max(initial=0) - HANN_REACH) * rate_hz / 2 / (power.size - 1)
    return float(round(low_hz)), float(round(np.clip(top_hz, 8 * low_hz, high_hz)))

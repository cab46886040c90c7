"""Moving a model to a new material by fitting a KELM head, with no gradient steps.

Matching the target's distribution to the source's is right only if the target holds a like mix of classes.
A real job is nearly all sound, and matching would then spread its sound taps over every class, or fold its
few defects into the sound ones. So the source is moved very little towards a target of one class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.kelm import Kelm
from tapedge_calibration.folds import Folds, balanced_error, specimen_folds, specimens_per_class, turns_of
from tapedge_calibration.kelm import balanced_sample, solve_kelm
from tapedge_calibration.tap_kelm import GAMMA, LEAST_C, FeatureSet, separating
from tapedge_training.validation import Validation

FITTED_TAPS = 600
"""Of each domain."""
MIXED_SPREAD = 0.5
SOUND_SHARE = 0.9
"""A target of one class is moved only until this share of its sound taps is called sound."""
CENTRING_ROUNDS = 5
TARGET_FOLDS = 3


class Fit(StrEnum):
    """What a head was fitted to."""

    MIXED = "the source, moved towards a target of several classes"
    SOUND = "the source, moved no further than the target's sound taps need"
    UNMOVED = (
        "the source alone: the target is of one class and seems defective. If it is sound, label some taps so"
    )


@dataclass(frozen=True, eq=False)
class SourceHead:
    """A KELM on the source's features, and its held-out scores."""

    features: FeatureSet
    labels: Array
    kelm: Kelm
    scores: Array

    @cached_property
    def class_means(self) -> Array:
        values = self.features.values
        return np.array([values[self.labels == label].mean(axis=0) for label in range(self.kelm.class_count)])

    @cached_property
    def specimens(self) -> Array:
        return np.unique(self.features.taps.specimens, return_inverse=True)[1]

    @property
    def error(self) -> float:
        return balanced_error(self.scores.argmax(axis=1), self.labels)


@dataclass(frozen=True, eq=False)
class TargetHead:
    """`scores` are held out, for the labelled taps; None where those are too few."""

    features: FeatureSet
    kelm: Kelm
    fit: Fit
    scores: Array | None = None

    def guesses(self) -> Array:
        """The top class of each target tap."""
        return np.asarray(self.kelm.scores(self.features.values).argmax(axis=1))


def fit_source(features: FeatureSet, labels: Array, folds: Folds = ()) -> SourceHead:
    values, classes = features.values, labels.max() + 1

    def fit(rows: Array) -> Kelm:
        rows = rows[balanced_sample(labels[rows], FITTED_TAPS, 0)]
        return solve_kelm(values[rows], labels[rows], separating, GAMMA, LEAST_C, classes)

    scores = np.full((len(labels), classes), np.nan)
    for train, test in folds:
        scores[test] = fit(train).scores(values[test])
    return SourceHead(features, labels, fit(np.arange(len(labels))), scores)


def source_heads(
    sets: Sequence[FeatureSet], labels: Array, validation: Validation, network_error: float
) -> list[SourceHead]:
    """One on the fullest spectral set; first, one on the network's features, `sets[0]`, if clearly better.

    The network has learnt the source by heart, so they count as no better than its held-out `network_error`.
    """
    network, spectral = (fit_source(each, labels, validation.folds) for each in (sets[0], sets[-1]))
    rival = spectral.error
    standard_error = np.sqrt(rival * (1 - rival) / len(np.unique(validation.groups)))
    better = max(network.error, network_error) < rival - standard_error / 2
    return [network, spectral] if better else [spectral]


def folds_by_spot(labels: Array, spots: Array, classes: int) -> Folds:
    """Folds of the labelled taps alone, those not -1; none unless each class has labels on two spots."""
    labels, spots = labels[labels >= 0], spots[labels >= 0]
    if len(np.unique(labels)) < classes or (least := specimens_per_class(labels, spots).min()) < 2:
        return []
    return specimen_folds(labels, turns_of(labels, spots), min(least, TARGET_FOLDS))


def transfer_head(
    sources: Sequence[SourceHead], sets: Sequence[FeatureSet], labels: Array, sound: Sequence[int]
) -> TargetHead:
    """sets, labels: the target's, with -1 for unknown."""
    heads = [move(source, matching(sets, source.features), labels, sound) for source in sources]
    # On a material that is strange to it, a network can fail to tell any tap from another.
    best = 0 if heads[0].fit in (heads[-1].fit, Fit.MIXED) or heads[-1].fit == Fit.UNMOVED else -1
    source, head = sources[best], heads[best]
    if not (folds := folds_by_spot(labels, head.features.taps.spots, head.kelm.class_count)):
        return head
    known = np.flatnonzero(labels >= 0)
    scores = np.empty((len(known), head.kelm.class_count))
    for _, test in folds:
        rest = np.delete(np.arange(len(labels)), known[test])
        blind = move(source, head.features[rest], labels[rest], sound)
        scores[test] = blind.kelm.scores(head.features.values[known[test]])
    return replace(head, scores=scores)


def move(source: SourceHead, features: FeatureSet, labels: Array, sound: Sequence[int]) -> TargetHead:
    """Fits to the source, shifted as far towards the target as is safe, and to the target's labels."""
    target, known = features.values, labels >= 0
    if _is_mixed(source, target):
        fit, shift = Fit.MIXED, _beyond_specimens(source, _mixed_shift(source, target, labels))
    elif (is_sound := np.isin(labels, sound)).any():
        fit, shift = Fit.SOUND, _least_shift(source, target[is_sound], sound)
    elif _sound_share(source, target, sound) >= 0.5:
        fit, shift = Fit.SOUND, _least_shift(source, target, sound)
    else:  # A sound part of a strange material and a wholly bad part look alike; only a label tells which.
        return TargetHead(features, source.kelm, Fit.UNMOVED)
    # Sound taps alone would teach the head that whatever comes from this material is sound.
    taught = known & (known & ~np.isin(labels, sound)).any()
    return TargetHead(features, _pooled(source, shift, target[taught], labels[taught]), fit)


def _mixed_shift(source: SourceHead, target: Array, labels: Array) -> Array:
    """How far the target's taps lie from their classes. Classes and shift are estimated in turn."""
    shift: Array = target.mean(axis=0) - source.features.values.mean(axis=0)
    for _ in range(CENTRING_ROUNDS):
        guessed = np.where(labels >= 0, labels, source.kelm.scores(target - shift).argmax(axis=1))
        shift = (target - source.class_means[guessed]).mean(axis=0)
    return shift


def _beyond_specimens(source: SourceHead, shift: Array) -> Array:
    """What is left of `shift` after the part that any new specimen of the source would show (James-Stein).

    The head has learnt to ignore such differences, and a shift estimated from guesses only adds error.
    """
    count, scales = source.specimens.max() + 1, source.kelm.projection
    if count == 1:
        return shift
    residuals = (source.features.values - source.class_means[source.labels]) * scales
    offsets = [np.sum(residuals[source.specimens == each].mean(axis=0) ** 2) for each in range(count)]
    usual = np.mean(offsets) * (count + 1) / (count - 1)
    return np.asarray(shift * (1 - usual / max(np.sum((shift * scales) ** 2), usual, 1e-30)))


def _least_shift(source: SourceHead, anchors: Array, sound: Sequence[int]) -> Array:
    """Towards `anchors`, the target's sound taps, until `SOUND_SHARE` of them are called sound."""
    whole = np.median(anchors, axis=0) - source.class_means[list(sound)].mean(axis=0)
    shifts = (whole * share for share in np.linspace(0, 1, 9))
    return np.asarray(
        next((s for s in shifts if _sound_share(source, anchors - s, sound) >= SOUND_SHARE), whole)
    )


def _sound_share(source: SourceHead, values: Array, sound: Sequence[int]) -> float:
    return float(np.isin(source.kelm.scores(values).argmax(axis=1), sound).mean())


def _is_mixed(source: SourceHead, target: Array) -> bool:
    """Whether the target spreads as several classes would, in the features that tell the classes apart."""
    values, weights = source.features.values, separating(source.features.values, source.labels) ** 2
    cells = source.specimens * source.kelm.class_count + source.labels
    within = sum(values[cells == cell].var(axis=0) * np.mean(cells == cell) for cell in np.unique(cells))
    return bool(
        (target.var(axis=0) - within) @ weights >= MIXED_SPREAD * source.class_means.var(axis=0) @ weights
    )


def _pooled(source: SourceHead, shift: Array, target: Array, labels: Array) -> Kelm:
    old, new = (balanced_sample(each, FITTED_TAPS, 0) for each in (source.labels, labels))
    values = np.concatenate([source.features.values[old] + shift, target[new]])
    classes = np.concatenate([source.labels[old], labels[new]])
    return solve_kelm(values, classes, separating, GAMMA, LEAST_C, source.kelm.class_count)


def _kind(features: FeatureSet) -> tuple[str, int]:
    return features.name, features.taps.framing.length


def matching(sets: Sequence[FeatureSet], features: FeatureSet) -> FeatureSet:
    """The set of the same kind, in the same window."""
    return next(each for each in sets if _kind(each) == _kind(features))


def in_common(
    old: Sequence[FeatureSet], new: Sequence[FeatureSet]
) -> tuple[list[FeatureSet], list[FeatureSet]]:
    """The sets that both domains have: the recordings of one may be too short for a longer window."""
    shared = [each for each in old if _kind(each) in map(_kind, new)]
    return shared, [matching(new, each) for each in shared]

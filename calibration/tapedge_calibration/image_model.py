"""From the features of labelled images to a KELM and its card."""

from collections.abc import Sequence

import numpy as np

from tapedge.card.form import MISS_RATE, Card
from tapedge.graph.kelm import Kelm
from tapedge.images import texture
from tapedge.images.dataset import ImageSet
from tapedge.images.recipe import FeatureSet, descriptor_of
from tapedge.taps.tapset import classes_of, sound_classes, targets_of
from tapedge_calibration.card import Described, fit_card
from tapedge_calibration.folds import balanced_error, split
from tapedge_calibration.kelm import solve_kelm
from tapedge_calibration.kelm_search import Search, fit_kelm
from tapedge_calibration.projections import Projection, on_columns, standardise, whiten
from tapedge_calibration.rsae import Rsae

RSAE = Rsae(within=1e-7, between=1e-9)
_TEXTURE, _PYRAMID = slice(texture.COUNT), slice(texture.COUNT, None)
_PLAIN = {
    "35 texture features, scaled": on_columns(_TEXTURE, standardise),
    "35 texture features, whitened": on_columns(_TEXTURE, whiten),
}
_ENCODED = {
    "35 texture features, RSAE": on_columns(_TEXTURE, RSAE),
    "35 texture features, RSAE with tighter classes": on_columns(_TEXTURE, Rsae(within=1e-6)),
}
# These take the colour features too, where there are any.
_ADDED: dict[str, Projection] = {
    "94 pyramid features{}, whitened": on_columns(_PYRAMID, whiten),
    "129 texture and pyramid features{}, scaled": standardise,
    "129 texture and pyramid features{}, whitened": whiten,
}
GAMMAS, CS = (1 / 4, 1, 4), (1, 10, 100, 1000)
SEARCHES = {
    arch: Search(projections, GAMMAS, CS, finalists=2)
    for arch, projections in {
        "kelm": _PLAIN,
        "rsae-kelm": _ENCODED,
        "auto": _PLAIN | _ENCODED | _ADDED,
    }.items()
}
"""For each architecture, what cross-validation chooses among."""


def features_for(arch: str) -> FeatureSet:
    return "all" if arch == "auto" else "texture"


def fit_image_model(
    images: ImageSet,
    arch: str,
    folds: int = 5,
    seed: int = 0,
    sound: str | Sequence[str] | None = None,
    miss_rate: float = MISS_RATE,
) -> tuple[Kelm, Card]:
    """The accuracy comes from nested cross-validation, so no choice has seen its test images.

    Each setting scores on a scale of its own, so the thresholds come from folds with the final setting.
    """
    classes = classes_of(images.labels.tolist())
    labels, search = targets_of(images.labels, classes), SEARCHES[arch]
    passing = sound_classes(classes, sound)
    features, image_of = images.with_copies()
    files = np.array([str(file) for file in images.files])
    described = Described(
        images.labels[image_of], images.specimens[image_of], files[image_of], descriptor_of(features)
    )
    held = split(described, folds, seed)
    labels, groups, notes = labels[image_of], held.groups, list(held.notes)
    kelm, setting = fit_kelm(features, labels, groups, search, seed)
    (name, gamma, c), (nested, scores) = setting, np.full((2, len(labels), len(classes)), np.nan)
    for train, test in held.folds:
        own, chosen = fit_kelm(features[train], labels[train], groups[train], search, seed, len(classes))
        nested[test] = scores[test] = own.scores(features[test])
        if chosen != setting:
            final = search.projections[name], gamma, c, len(classes), seed
            scores[test] = solve_kelm(features[train], labels[train], *final).scores(features[test])

    draft = Card(
        kind="images",
        classes=classes,
        sound=passing,
        origin=f"KELM (gamma {gamma:g}, C {c:g}) on {name.format(' and colour' * images.recipe.coloured)}",
        recipe=images.recipe.model_dump(mode="json"),
        miss_rate=miss_rate,
    )
    scores[len(images.labels) :] = np.nan  # The checks learn from the copies, but no rate counts them.
    card = fit_card(draft, scores, described, held.words)
    said, truth = nested[tested := np.isfinite(scores[:, 0])].argmax(1), labels[tested]
    balanced = 1 - balanced_error(said, truth)
    assert card.measured
    measured = card.measured.changed(accuracy=float(np.mean(said == truth)), balanced_accuracy=balanced)
    if balanced < (1 + 1 / len(classes)) / 2:
        notes.append(
            f"Do not trust the class that it names: guessing would get {1 / len(classes):.0%} right, and on "
            "images left out it is nearer to that than to 100%. It needs more specimens, or classes that "
            "differ more."
        )
    return kelm, card.changed(measured=measured, notes=(*card.notes, *notes))

"""Teaching in the field: a KELM head for a model, from a few taps on each of a few known spots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.engine.model import load_model
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.files import check_output
from tapedge.graph.card import Card, Equipment
from tapedge.graph.card_file import read_card
from tapedge.graph.modelfile import find_model, format_of, read_model_bytes
from tapedge.inspection.judging.judge import draft_for
from tapedge.taps.dataset import choose_framing
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge_calibration.folds import (
    FOLDS,
    balanced_error,
    specimen_folds,
    specimen_numbers,
    specimens_per_class,
    turns_of,
)
from tapedge_calibration.tap_kelm import fit_tap_kelm, network_set, spectral_sets
from tapedge_export.head import write_with_head

MIN_SPOTS = 3
TOLD_APART = 0.75
"""The least balanced accuracy between two sides: half-way from guessing to perfect."""


@dataclass(frozen=True)
class Pupil:
    """The model that is taught. `network` is the file that carries the head, and `features` reads its pooled
    features from one scaled window; either is None where there is none to use."""

    name: str
    card: Card
    network: bytes | None
    features: Callable[[Array], Floats] | None


def load_pupil(model: Path, out: Path) -> Pupil:
    """Also refuses an `out` that could not be written, before anybody has tapped."""
    model = find_model(model)
    content, card = read_model_bytes(model), read_card(model)
    check_output(out, model)
    if card and card.kind != "taps":
        raise ModelError(f"{model} is a model of {card.kind}, but one of taps is needed here.")
    suffix, own = out.suffix.lower(), f".{format_of(content)}"
    if card and "features" in card.recipe:
        from tapedge_export.kelm import check_kelm_path

        check_kelm_path(out)
        return Pupil(model.name, card, None, None)
    if suffix not in (own, ".npz"):
        raise SettingsError(f"The taught copy of {model.name} must be a {own} or .npz file, not {out.name}.")
    network = load_model(model)
    if card is None:
        framing = choose_framing([], length=network.input_size)
        card = draft_for(network).model_copy(update={"framing": framing})
    if suffix == ".npz":
        return Pupil(model.name, card, None, None)
    try:
        features = network.features if card.framing.length == network.input_size else None
    except ModelError:  # The compiler does not cover it, so only spectral features compete.
        features = None
    return Pupil(model.name, card, content, features)


def passing_classes(classes: Sequence[str], sound: str | Sequence[str] | None) -> tuple[str, ...]:
    if not (found := sound_classes(classes, sound)):
        raise SettingsError(f"Say which of {', '.join(classes)} is sound, with --sound.")
    return found


def teach(
    pupil: Pupil, taps: TapSet, out: Path, sound: str | None = None, equipment: Equipment | None = None
) -> Card:
    """Writes what labelled `taps` teach. If they cannot tell sound from defect, it decides nothing."""
    taps.require_classes()
    classes = taps.classes
    labels, (spots, place, doubts) = taps.targets(classes), _places(taps)
    counts = specimens_per_class(labels, spots)
    if few := [f"{name!r} has {n}" for name, n in zip(classes, counts, strict=True) if n < MIN_SPOTS]:
        raise DataError(
            f"Teaching needs {MIN_SPOTS} {place}s or more of each class, but {' and '.join(few)}. "
            "Record each spot to a file of its own, or name it in a spot column."
        )
    draft = Card(
        classes=classes,
        sound=passing_classes(classes, sound),
        origin=f"{pupil.name}, taught with {len(taps):,} taps on {spots.max() + 1:,} {place}s",
        equipment=equipment or Equipment(),
        scaling=pupil.card.scaling,
        level=pupil.card.level,
        notes=doubts,
    )

    sets = spectral_sets(taps)
    if pupil.features:
        sets.insert(0, network_set(taps, pupil.features, draft))
    turns = spots if place == "specimen" else turns_of(labels, spots)
    folds = specimen_folds(labels, turns, min(counts.min(), FOLDS))
    fit = fit_tap_kelm(sets, labels, turns, folds)
    card = fit.card(draft, f"with whole {place}s left out in {len(folds)} folds")
    return write_with_head(_with_findings(card, fit.scores, labels), out, pupil.network)


def _places(taps: TapSet) -> tuple[Array, str, tuple[str, ...]]:
    """What to leave out: each tap's number, their name, and doubts. A file of one tap hides its spot."""
    spots = specimen_numbers(taps.spots, len(taps))
    if np.bincount(spots).max() > 1 or (taps.spots != taps.sources).any():
        return spots, "spot", ()
    if taps.grouped_by == "specimen":
        return specimen_numbers(taps.groups, len(taps)), "specimen", ()
    doubt = "Each file counted as a spot. If some share one, these figures flatter: add a spot column."
    return spots, "file", (doubt,)


def _with_findings(card: Card, scores: Array, labels: Array) -> Card:
    """Notes the classes that were not told apart, and shuts the verdicts if that is sound and defect."""
    assert card.thresholds and card.measured
    is_sound = card.is_sound
    if (told := 1 - balanced_error(is_sound[scores.argmax(1)], is_sound[labels])) < TOLD_APART:
        shut = {"false_pass_rate": 0.0, "sound_pass_rate": 0.0, "false_call_rate": 0.0, "undecided_rate": 1.0}
        finding = (
            f"These taps cannot tell the classes apart: sound against defect was {told:.0%} right on places "
            "left out, where guessing gets 50%. Every verdict will be unsure; teach again with more spots."
        )
        return card.model_copy(
            update={
                "thresholds": card.thresholds.model_copy(update={"usable": False, "defect_margin": -1e9}),
                "measured": card.measured.model_copy(update=shut),
                "notes": (finding, *card.notes),
            }
        )
    findings = []
    for one, other in combinations(range(len(card.classes)), 2):
        rows = (labels == one) | (labels == other)
        if (
            told := 1 - balanced_error(scores[rows, one] > scores[rows, other], labels[rows] == one)
        ) < TOLD_APART:
            findings.append(
                f"These taps cannot tell {card.classes[one]!r} from {card.classes[other]!r}: "
                f"{told:.0%} right on places left out, where guessing gets 50%."
            )
    return card.model_copy(update={"notes": (*findings, *card.notes)})

"""Teaching in the field: a closed-form model from a few taps on each of a few known spots."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import read_card
from tapedge.card.form import MISS_RATE, UNBOUNDED, Card, Equipment
from tapedge.engine.model import load_model
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.files import check_output
from tapedge.graph.head import up_to_features
from tapedge.graph.kelm_file import is_closed_form
from tapedge.graph.modelfile import find_model, naming, read_model_bytes
from tapedge.graph.read import read_graph
from tapedge.inspection.judging.judge import draft_for
from tapedge.taps.dataset import choose_framing
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import FOLDS, balanced_error, specimens_per_class, split
from tapedge_calibration.tap_model import Backbone, Features, fit_tap_model
from tapedge_export.kelm import check_kelm_path, is_npz, write_tap_model

MIN_SPOTS = 3
TOLD_APART = 0.75
"""The least balanced accuracy between two sides: half-way from guessing to perfect."""


@dataclass(frozen=True)
class Base:
    """What the model that is taught gives: its window and, from a network, its pooled features."""

    name: str
    framing: Framing
    backbone: Backbone | None = None


def load_base(model: Path, out: Path) -> Base:
    """Also refuses an `out` that could not be written, before anybody has tapped."""
    model = find_model(model)
    content, card = read_model_bytes(model), read_card(model)
    check_output(out, model)
    check_kelm_path(out)
    if card and card.kind != "taps":
        raise ModelError(f"{model} is a model of {card.kind}, but one of taps is needed here.")
    with naming(model):
        if card and (is_npz(out) or is_closed_form(content)):
            return Base(model.name, card.framing)
    network = load_model(model)
    card = card or draft_for(network).changed(framing=choose_framing([], length=network.input_size))
    if is_npz(out) or card.framing.length != network.input_size:
        return Base(model.name, card.framing)
    try:
        backbone = Backbone(lambda: up_to_features(read_graph(content)), network.features, card)
    except ModelError:  # The compiler does not cover it, so there are only the spectral features.
        backbone = None
    return Base(model.name, card.framing, backbone)


def passing_classes(classes: Sequence[str], sound: str | Sequence[str] | None) -> tuple[str, ...]:
    if not (found := sound_classes(classes, sound)):
        raise SettingsError(f"Say which of {', '.join(classes)} is sound, with --sound.")
    return found


def teach(
    base: Base,
    taps: TapSet,
    out: Path,
    sound: str | Sequence[str] | None = None,
    equipment: Equipment | None = None,
    miss_rate: float = MISS_RATE,
) -> Card:
    """Writes what labelled `taps` teach. If they cannot tell sound from defect, it decides nothing."""
    taps.require_classes()
    classes, labels = taps.classes, taps.targets(taps.classes)
    counts = specimens_per_class(labels, taps.spots)
    if few := [f"{name!r} has {n}" for name, n in zip(classes, counts, strict=True) if n < MIN_SPOTS]:
        raise DataError(
            f"Teaching needs {MIN_SPOTS} spots or more of each class, but {' and '.join(few)}. "
            "Record each spot to a file of its own, or name it in a spot column."
        )
    parts = split(taps, min(counts.min(), FOLDS))
    draft = Card(
        classes=classes,
        sound=passing_classes(classes, sound),
        equipment=equipment or Equipment(),
        miss_rate=miss_rate,
        notes=parts.notes,
    )
    model = fit_tap_model(
        Features.of(taps, base.backbone), labels, draft.is_sound, parts.folds, groups=parts.groups
    )
    origin = f"{base.name}, taught with {len(taps):,} taps on {len(np.unique(taps.spots)):,} spots: {model}"
    card = fit_card(model.draft(draft).changed(origin=origin), model.fit.scores, taps, parts.words)
    return write_tap_model(model, _with_findings(card, model.fit.scores, labels), out)


def _with_findings(card: Card, scores: Array, labels: Array) -> Card:
    """Notes the classes that were not told apart, and shuts the verdicts if that is sound and defect."""
    assert card.thresholds and card.measured
    is_sound = card.is_sound
    if (told := 1 - balanced_error(is_sound[scores.argmax(1)], is_sound[labels])) < TOLD_APART:
        finding = (
            f"These taps cannot tell the classes apart: sound against defect was {told:.0%} right on places "
            "left out, where guessing gets 50%. Every verdict will be unsure; teach again with more spots."
        )
        return card.changed(
            thresholds=card.thresholds.changed(green=(UNBOUNDED,), red=-UNBOUNDED, proven=False),
            measured=card.measured.changed(
                false_pass_rate=0.0, sound_pass_rate=0.0, false_call_rate=0.0, undecided_rate=1.0
            ),
            held_out=None,
            promise=None,
            notes=(finding, *card.notes),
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
    return card.changed(notes=(*findings, *card.notes))

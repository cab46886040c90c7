"""Gives a classifier that was trained elsewhere a card, from labelled taps or images."""

from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import read_card, with_card
from tapedge.card.form import Card
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.files import check_output, write_output
from tapedge.graph.kelm_file import holds_head
from tapedge.graph.modelfile import find_model, format_of, naming, read_model_bytes
from tapedge.images.rows import lists_images
from tapedge.inspection.judging.reference import find_reference
from tapedge.taps.tapset import TapSet, sound_classes, targets_of
from tapedge_calibration.card import Described, fit_card
from tapedge_calibration.class_order import name_outputs
from tapedge_calibration.image_examples import ImageExamples
from tapedge_calibration.options import Options as Options
from tapedge_calibration.promise import with_miss_rate
from tapedge_calibration.tap_examples import TapExamples

REAL_TAPS = 10
"""Sound and defect taps, of each, that it takes to validate a model trained on simulation."""
REAL_PASS_RATE = 0.5
"""Of those sound taps, the share that must be green."""
MAYBE_SEEN = "{} that the model was not trained on: calibrate on such with --held-out"


def calibrate_file(model: Path, data: Path | None, out: Path, options: Options) -> Card:
    """Writes a copy of `model` that holds the card. Without `data`, only the miss rate changes."""
    if reference := find_reference(model):
        raise SettingsError(
            f"{model} is a reference; use `tapedge reference {reference.name}` with --miss-rate or --defects."
        )
    check_output(out, find_model(model))
    content, old = read_model_bytes(model), read_card(model)
    if out.suffix.lower() != (suffix := f".{format_of(content)}"):
        raise SettingsError(f"The copy keeps the format of {model}, so --out must end in {suffix}.")
    if holds_head(content):  # The new card would take the place of the one that holds the model.
        raise ModelError(
            f"{model} is of release 0.1.0; first rewrite it with `tapedge export {model} --out NEW`."
        )
    card = _moved(model, old, options) if data is None else _fitted(model, old, data, options)
    write_output(out, with_card(content, card))
    return card


def _moved(model: Path, old: Card | None, options: Options) -> Card:
    if options.miss_rate is None or options != Options(miss_rate=options.miss_rate):
        raise SettingsError(
            "Give DATA to calibrate on. Without it, --miss-rate is the only option that applies."
        )
    with naming(model):
        if old is None:
            raise ModelError("it has no card yet; give DATA too")
        return with_miss_rate(old, options.miss_rate)


def _fitted(model: Path, old: Card | None, data: Path, options: Options) -> Card:
    examples = examples_for(model, old, data, options, labelled=True)
    scores, known = examples.scored()
    return calibrated(named(examples.draft, scores, known, options, stated=bool(old)), scores, known, options)


def examples_for(
    model: Path, old: Card | None, data: Path, options: Options, labelled: bool
) -> TapExamples | ImageExamples:
    """DATA as the model takes it. With `labelled`, only the labelled part."""
    if old and old.kind == "images" and not old.recipe.get("network"):
        raise ModelError(f"{model} is a KELM of images; `tapedge train` calibrates those itself.")
    images = old.kind == "images" if old else lists_images(data)
    return (ImageExamples if images else TapExamples)(model, old, data, options, labelled)


def named(draft: Card, scores: Array, known: TapSet | Described, options: Options, stated: bool) -> Card:
    """`stated` says that the draft's classes are the model's, in its order."""
    if not (finite := np.isfinite(scores).all(1)).any():
        raise ModelError(f"The model gives no finite scores for these {draft.examples}; check their scaling.")
    return name_outputs(draft, scores[finite], known.labels[finite], options.labels, stated)


def calibrated(draft: Card, scores: Array, known: TapSet | Described, options: Options) -> Card:
    """Settles which classes are sound, and fits the card. Images may all be of defects."""
    sound = sound_classes(draft.classes, options.sound or draft.sound)
    if not sound and draft.kind != "images":
        raise SettingsError(f"Say which of {', '.join(draft.classes)} may pass, with --sound.")
    fresh = draft.changed(sound=sound, simulated=False, miss_rate=options.miss_rate or draft.miss_rate)
    is_sound = fresh.is_sound[targets_of(known.labels, draft.classes)]
    if not (fewest := min(is_sound.sum(), (~is_sound).sum())) and sound:
        raise DataError(
            f"Thresholds take both sound ({', '.join(sound)}) and defect {draft.examples}; "
            "the data has one kind."
        )
    if options.held_out:
        card = fit_card(fresh, scores, known, "held out from training")
    else:
        doubt = MAYBE_SEEN.format(draft.examples)
        card = fit_card(fresh, scores, known, "which the model may have been trained on", doubt)
    real = isinstance(known, TapSet) and not known.simulated
    return _validated_on_real_taps(card, fewest) if draft.simulated and real else card


def _validated_on_real_taps(card: Card, count: int) -> Card:
    """The simulated mark stays unless real taps show that the model works."""
    passed = card.measured.sound_pass_rate if card.measured else None
    if count >= REAL_TAPS and (passed or 0) >= REAL_PASS_RATE:
        return card.model_copy(
            update={"notes": (*card.notes, "Trained on simulation, validated on real taps.")}
        )
    note = (
        f"It stays marked as simulated: clearing that takes {REAL_TAPS} real taps each of sound and defect, "
        f"with {REAL_PASS_RATE:.0%} of the sound ones passing."
    )
    return card.model_copy(update={"simulated": True, "notes": (*card.notes, note)})

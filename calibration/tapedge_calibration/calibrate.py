"""Gives any classifier of taps a card, from labelled taps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.model import load_model
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.files import check_output, write_atomically
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card, with_card
from tapedge.graph.modelfile import find_model, format_of, read_model_bytes
from tapedge.inspection.judging.judge import draft_for, scorer_of
from tapedge.inspection.judging.tally import USABLE_PASS_RATE
from tapedge.inspection.judging.verdict import logits_of
from tapedge.taps.dataset import Recording, choose_framing, load_taps, rate_of_windows, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tap import Scaling
from tapedge.taps.tapset import MAX_NAME, TapSet, require_classes, sound_classes
from tapedge_calibration.card import fit_card

CLEAR_ORDER = 0.75
"""The balanced accuracy at which taps show which output is which class."""
REAL_TAPS = 10
"""Sound and defect taps, of each, that it takes to validate a model trained on simulation."""
MAYBE_SEEN = (
    "If it was trained on these taps, its rates and confidence here flatter it: run `tapedge evaluate` on "
    "others, or calibrate on others with --held-out."
)


@dataclass(frozen=True)
class Options:
    """None keeps what the model's card says, if it has one."""

    labels: str | None = None
    sound: str | None = None
    held_out: bool = False
    rate_hz: int | None = None
    scaling: Scaling | None = None
    level: float | None = None


def calibrate_file(model: Path, data: Path, out: Path, options: Options) -> Card:
    """Writes a copy of `model` that holds the card."""
    check_output(out, find_model(model))
    content, old = read_model_bytes(model), read_card(model)
    if old and old.kind != "taps":
        raise ModelError(f"{model} is a model of {old.kind}; `tapedge train` calibrates those itself.")
    if out.suffix.lower() != (suffix := f".{format_of(content)}"):
        raise SettingsError(f"The copy keeps the format of {model}, so --out must end in {suffix}.")
    recordings = [recording for recording in recordings_of(data) if recording.label]
    require_classes([each.label for each in recordings], [each.where for each in recordings])
    draft = draft_input(first_draft(model, old, data), recordings, options, new=not old)
    taps = load_taps(recordings, draft.framing)
    scorer, _ = scorer_of(model, draft)
    scores = np.array([scorer(window) for window in taps.windows])
    card = calibrated(name_outputs(draft, scores, taps, options, stated=bool(old)), scores, taps, options)
    write_atomically(out, with_card(content, card))
    return card


def first_draft(model: Path, old: Card | None, data: Path) -> Card:
    """The card to fit: the old one, or what the network says of itself, with the data's equipment."""
    draft = old or draft_for(load_model(model))
    equipment = equipment_of(data).model_dump(exclude_none=True)
    known = {
        "origin": draft.origin or f"{model.name}, trained elsewhere",
        "equipment": draft.equipment.model_copy(update=equipment),
    }
    return draft.model_copy(update=known)


def draft_input(draft: Card, recordings: Sequence[Recording], options: Options, new: bool) -> Card:
    """Settles how windows are cut and scaled. A `new` card knows only their length so far."""
    framing = draft.framing
    if new or options.rate_hz not in (None, framing.rate_hz):
        rate_hz = options.rate_hz or rate_of_windows(recordings, framing.length) or framing.rate_hz
        framing = choose_framing(recordings, rate_hz, framing.length)
    scaling, level = options.scaling or draft.scaling, options.level or draft.level
    return draft.model_copy(update={"framing": framing, "scaling": scaling, "level": level})


def name_outputs(draft: Card, scores: Array, taps: TapSet, options: Options, stated: bool) -> Card:
    """Settles the classes and their order: from the options, else the draft's if `stated`, else the taps'."""
    given = tuple(" ".join(name.split()) for name in options.labels.split(",")) if options.labels else ()
    if not all(name.isprintable() and 0 < len(name) <= MAX_NAME for name in given) or len(
        set(map(folded, given))
    ) < len(given):
        raise SettingsError(f"--labels takes distinct names with commas between, not {options.labels!r}.")
    classes = given or (draft.classes if stated else taps.classes)
    if len(classes) != (outputs := max(scores.shape[1], 2)):
        raise SettingsError(
            f"The model tells {outputs} classes apart, but {'--labels' if given else 'the data'} names "
            f"{len(classes)} ({', '.join(classes)}). List one for each output, in order, with --labels."
        )
    named = {"classes": classes, "sound": tuple(name for name in draft.sound if name in classes), "notes": ()}
    if not stated and _are_probabilities(scores):
        draft = draft.model_copy(update={"outputs": "probabilities"})
    return _in_output_order(draft.model_copy(update=named), scores, taps, stated or bool(given))


def calibrated(draft: Card, scores: Array, taps: TapSet, options: Options) -> Card:
    """Settles which classes are sound, and fits the card."""
    sound = sound_classes(draft.classes, options.sound or draft.sound)
    if not 0 < len(sound) < len(draft.classes):
        raise SettingsError(f"Say which of {', '.join(draft.classes)} may pass, with --sound.")
    notes = draft.notes if options.held_out else (*draft.notes, MAYBE_SEEN)
    fresh = draft.model_copy(update={"sound": sound, "notes": notes, "simulated": False})
    is_sound = fresh.is_sound[taps.labelled().targets(draft.classes)]
    if not (fewest := min(is_sound.sum(), (~is_sound).sum())):
        raise DataError(
            f"Thresholds take both sound ({', '.join(sound)}) and defect taps; the data has one kind."
        )
    validation = "held out from training" if options.held_out else "which the model may have been trained on"
    card = fit_card(fresh, scores, taps, validation)
    return _validated_on_real_taps(card, fewest) if draft.simulated and not taps.simulated else card


def _are_probabilities(scores: Array) -> bool:
    """Where the graph does not show it: a sigmoid, or a softmax of several operators."""
    within = (scores >= -1e-3).all() and (scores <= 1.001).all()
    return bool(within and (scores.shape[1] == 1 or np.allclose(scores.sum(1), 1, atol=0.05)))


def _in_output_order(draft: Card, scores: Array, taps: TapSet, stated: bool) -> Card:
    """Finds which output answers to which label. A stated order that the taps contradict is refused."""
    from scipy.optimize import linear_sum_assignment

    truth, count = taps.targets(draft.classes), len(draft.classes)
    scores, truth = scores[truth >= 0], truth[truth >= 0]
    recalls = np.zeros((count, count))
    shares = 1 / (np.bincount(truth)[truth] * len(np.unique(truth)))
    np.add.at(recalls, (logits_of(draft, scores).argmax(1), truth), shares)
    outputs, labels = linear_sum_assignment(recalls + 1e-9 * np.eye(count), maximize=True)
    best, order = recalls[outputs, labels].sum(), tuple(draft.classes[label] for label in labels)
    if stated and best >= CLEAR_ORDER and best > recalls.trace() + 0.2:
        raise SettingsError(
            f"The labels seem to be in the wrong order: as {','.join(draft.classes)} the model gets "
            f"{recalls.trace():.0%} right, and with --labels {','.join(order)} it gets {best:.0%}."
        )
    if stated:
        return draft
    if best < CLEAR_ORDER:
        raise SettingsError(
            f"No order of the labels gets more than {best:.0%} of these taps right. Give it with --labels, "
            "and check --rate and --scaling."
        )
    return draft.model_copy(
        update={"classes": order, "notes": ("The classes' order was found from the taps.",)}
    )


def _validated_on_real_taps(card: Card, count: int) -> Card:
    """The simulated mark stays unless real taps show that the model works."""
    passed = card.measured.sound_pass_rate if card.measured else None
    if count >= REAL_TAPS and (passed or 0) >= USABLE_PASS_RATE:
        return card.model_copy(
            update={"notes": (*card.notes, "Trained on simulation, validated on real taps.")}
        )
    note = (
        f"It stays marked as simulated: clearing that takes {REAL_TAPS} real taps each of sound and defect, "
        f"with {USABLE_PASS_RATE:.0%} of the sound ones passing."
    )
    return card.model_copy(update={"simulated": True, "notes": (*card.notes, note)})

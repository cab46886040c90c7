"""Gives any classifier of taps a card, from labelled taps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.model import load_model
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.files import check_output, write_output
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card, with_card
from tapedge.graph.kelm_file import holds_head
from tapedge.graph.modelfile import find_model, format_of, naming, read_model_bytes
from tapedge.inspection.judging.judge import draft_for
from tapedge.inspection.judging.verdict import logits_of
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tap import Scaling, scale_windows
from tapedge.taps.tapset import MAX_NAME, TapSet, require_classes, sound_classes
from tapedge_calibration.card import fit_card
from tapedge_calibration.promise import with_miss_rate

CLEAR_ORDER = 0.75
"""The balanced accuracy at which taps show which output is which class."""
REAL_TAPS = 10
"""Sound and defect taps, of each, that it takes to validate a model trained on simulation."""
REAL_PASS_RATE = 0.5
"""Of those sound taps, the share that must be green."""
MAYBE_SEEN = "taps that the model was not trained on: calibrate on such with --held-out"


@dataclass(frozen=True)
class Options:
    """None keeps what the model's card says, if it has one."""

    labels: str | None = None
    sound: str | None = None
    held_out: bool = False
    rate_hz: int | None = None
    scaling: Scaling | None = None
    level: float | None = None
    miss_rate: float | None = None


def calibrate_file(model: Path, data: Path | None, out: Path, options: Options) -> Card:
    """Writes a copy of `model` that holds the card. Without `data`, only the miss rate changes."""
    check_output(out, find_model(model))
    content, old = read_model_bytes(model), read_card(model)
    if out.suffix.lower() != (suffix := f".{format_of(content)}"):
        raise SettingsError(f"The copy keeps the format of {model}, so --out must end in {suffix}.")
    if holds_head(content):  # The new card would take the place of the one that holds the model.
        raise ModelError(
            f"{model} is of release 0.1.0; first rewrite it with `tapedge export {model} --out NEW`."
        )
    card = _moved(model, old, options) if data is None else _from_taps(model, old, data, options)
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


def _from_taps(model: Path, old: Card | None, data: Path, options: Options) -> Card:
    if old and old.kind != "taps":
        raise ModelError(f"{model} is a model of {old.kind}; `tapedge train` calibrates those itself.")
    recordings = [recording for recording in recordings_of(data) if recording.label]
    require_classes([each.label for each in recordings], [each.where for each in recordings])
    draft = draft_input(first_draft(model, old, data), recordings, options, new=not old)
    taps, run = load_taps(recordings, draft.framing), load_model(model).logits
    scores = np.array([run(scale_windows(window, draft.scaling, draft.level)) for window in taps.windows])
    return calibrated(name_outputs(draft, scores, taps, options, stated=bool(old)), scores, taps, options)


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
        framing = choose_framing(recordings, options.rate_hz, framing.length)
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
    fresh = draft.changed(sound=sound, simulated=False, miss_rate=options.miss_rate or draft.miss_rate)
    is_sound = fresh.is_sound[taps.labelled().targets(draft.classes)]
    if not (fewest := min(is_sound.sum(), (~is_sound).sum())):
        raise DataError(
            f"Thresholds take both sound ({', '.join(sound)}) and defect taps; the data has one kind."
        )
    validation = "held out from training" if options.held_out else "which the model may have been trained on"
    known = taps.labels != ""
    card = fit_card(
        fresh, scores[known], taps[known], validation, doubt="" if options.held_out else MAYBE_SEEN
    )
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
    if count >= REAL_TAPS and (passed or 0) >= REAL_PASS_RATE:
        return card.model_copy(
            update={"notes": (*card.notes, "Trained on simulation, validated on real taps.")}
        )
    note = (
        f"It stays marked as simulated: clearing that takes {REAL_TAPS} real taps each of sound and defect, "
        f"with {REAL_PASS_RATE:.0%} of the sound ones passing."
    )
    return card.model_copy(update={"simulated": True, "notes": (*card.notes, note)})

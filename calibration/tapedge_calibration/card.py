"""Fits a card to held-out scores: calibrated confidence, thresholds, gates, and the rates that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.graph.card import Card, Guard, Thresholds
from tapedge.inspection.judging.gates import FOLDS, fit_gate, fit_limits, folds_of
from tapedge.inspection.judging.guards import with_guards
from tapedge.inspection.judging.judge import conclude
from tapedge.inspection.judging.tally import USABLE_PASS_RATE, Tally, not_usable
from tapedge.inspection.judging.verdict import GREEN, Judgement, Verdict, decide, logits_of, margin_of
from tapedge.taps.quality import Quality, measure_all
from tapedge.taps.tapset import TapSet, targets_of

DEFECTS_PASSED = 0.01
HEADROOM = 3
"""In standard errors of the specimens' highest margins: the next may sound better than any so far."""
SOUND_GIVEN_UP = 0.01
FALSE_CALLS = 0.05
LEAST_EXAMPLES = 10
TAP_TOLERANCE_DB = 0.5


@dataclass(frozen=True)
class Described:
    """Examples other than taps: labels (n,), specimens (n,) and the descriptors (n, d) for `decide`.

    counted: (n,) false for altered copies, which thresholds and gates learn but no rate includes.
    """

    labels: Array
    groups: Array
    descriptors: Array
    counted: Array | None = None


def fit_card(
    draft: Card,
    scores: Array,
    held_out: TapSet | Described,
    validation: str,
    like: TapSet | None = None,
    tested: bool = True,
) -> Card:
    """Completes `draft` from the model's scores (n, classes) on examples that it was not fitted to.

    validation: how they were held out, in words. like: the taps that the gates should learn, if not those.
    tested: whether the labels are of the material that the model is meant for; if not, it can only `match`.
    """
    truth = targets_of(held_out.labels, draft.classes)
    logits = logits_of(draft, scores)
    usable = (truth >= 0) & np.isfinite(logits).all(1)
    if not usable.any():
        raise DataError("No labelled example with finite scores is left to set thresholds from.")
    thresholds = _fit_thresholds(draft, logits[usable], truth[usable], held_out.groups[usable], tested)
    card = draft.model_copy(update={"thresholds": thresholds})
    if isinstance(held_out, Described):
        card, blind = _with_gates(card, held_out, folds_of(held_out.groups), card.classes)
        judgements = map(decide, blind, scores, held_out.descriptors)
        if held_out.counted is not None:
            truth = np.where(held_out.counted, truth, -1)
    else:
        card, blind, qualities = _learn_taps(card, held_out if like is None else like)
        if like is not None:
            blind, qualities = [card] * len(held_out), measure_all(held_out)
        judgements = map(conclude, blind, held_out, qualities, scores)
    counted = [(label, judgement) for label, judgement in zip(truth, judgements, strict=True) if label >= 0]
    tally = _tally(card, counted)
    if why := _why_unusable(card, tally):
        note = f"{why} Until then it passes nothing."
        withheld = thresholds.model_copy(update={"usable": False})
        amber = [
            (label, replace(j, verdict=Verdict.UNSURE) if j.verdict in GREEN else j) for label, j in counted
        ]
        measured = _tally(card, amber).recorded_in(card, validation).measured
        return card.model_copy(
            update={"thresholds": withheld, "measured": measured, "notes": (*card.notes, note)}
        )
    return tally.recorded_in(card, validation)


def _why_unusable(card: Card, tally: Tally) -> str | None:
    if card.kind == "images" and (ungated := [name for name in card.sound if name not in card.class_gates]):
        # Only its own gate tells a sound image from a kind of defect that the model has never seen.
        return f"Not usable: it takes {LEAST_EXAMPLES} or more images of {ungated[0]}, of several specimens."
    tested, passed = card.thresholds and card.thresholds.tested, tally.rates()["sound_pass_rate"].value or 0
    # Where the classes overlap this much, the next specimen's defect may score like any sound one.
    return not_usable(passed) if tested and passed < USABLE_PASS_RATE else None


def _tally(card: Card, judged: list[tuple[int, Judgement]]) -> Tally:
    tally = Tally(card)
    for label, judgement in judged:
        tally.add(label, judgement)
    return tally


def _learn_taps(card: Card, taps: TapSet) -> tuple[Card, list[Card], list[Quality]]:
    """As `_with_gates`, with the limits and guards that only taps have."""
    qualities = measure_all(taps)
    examples = Described(taps.labels, taps.groups, np.array([quality.descriptor for quality in qualities]))
    truth = taps.targets(card.classes)
    defects, green = (truth >= 0) & ~card.is_sound[truth], (truth >= 0) & card.is_sound[truth]
    if green.sum() < LEAST_EXAMPLES:  # Unlabelled taps of a job are mostly sound.
        green = ~defects if not defects.all() else defects
    learnt = {
        "framing": taps.framing,
        "simulated": taps.simulated or card.simulated,
        "limits": fit_limits(qualities),
        "sound_limits": fit_limits(list(compress(qualities, green)), for_green=True),
    }
    folds = folds_of(taps.groups)
    if not np.ptp(folds[green]):  # One good panel cannot be left out, but its spots can.
        folds[green] = folds_of(taps.spots[green])
    card, others = with_guards(card.model_copy(update=learnt), taps.windows, green & ~defects, defects, folds)
    card, blind = _with_gates(card, examples, folds, card.sound, others)
    return card, blind, qualities


def _with_gates(
    card: Card,
    examples: Described,
    folds: Array,
    gated: Sequence[str],
    guards: Sequence[tuple[Guard, ...]] = ((),) * FOLDS,
) -> tuple[Card, list[Card]]:
    """The card, and for each example one whose gates and guards were fitted without the example's fold.

    gated: the classes that get a gate of their own, where there are enough of them.
    """
    truth = targets_of(examples.labels, card.classes)
    if card.kind == "images":
        # No guard stands behind their gates, and one odd specimen would open them wide.
        fit = partial(fit_gate, tolerance=0.1 * examples.descriptors.std(0), share=0.97, slack=1.0)
    else:
        fit = partial(fit_gate, tolerance=TAP_TOLERANCE_DB, share=0.99, slack=1.1)
    gate, others = fit(examples.descriptors, folds)
    own = {
        name: fit(examples.descriptors[members], folds[members])
        for name in gated
        if (members := truth == card.classes.index(name)).sum() >= LEAST_EXAMPLES and np.ptp(folds[members])
    }
    card = card.model_copy(update={"gate": gate, "class_gates": {name: own[name][0] for name in own}})
    blind = [
        card.model_copy(
            update={
                "gate": others[fold],
                "class_gates": {name: own[name][1][fold] for name in own},
                "guards": guards[fold],
            }
        )
        for fold in range(FOLDS)
    ]
    return card, [blind[fold] for fold in folds]


def _fit_temperature(logits: Array, truth: Array) -> float:
    """Minimises cross-entropy with Platt's softened labels, so that no result gives certainty."""
    count, classes = logits.shape
    centred = logits - logits.max(1, keepdims=True)
    doubt = 1 / (count + 2)
    wanted = (1 - doubt) * centred[np.arange(count), truth] + doubt * (
        centred.sum(1) - centred[np.arange(count), truth]
    ) / (classes - 1)
    low, high = np.log(np.array([1e-3, 1e3]) / max(float(-centred.mean()), 1e-6))
    for _ in range(24):  # The loss is convex in 1 / temperature, so bisect on its slope.
        odds = np.exp(centred * np.exp(middle := (low + high) / 2))
        slope = (np.vecdot(odds, centred) / odds.sum(1) - wanted).mean()
        low, high = (low, middle) if slope > 0 else (middle, high)
    return float(np.exp(-low).clip(1e-9, 1e9))


def _fit_thresholds(card: Card, logits: Array, truth: Array, groups: Array, tested: bool) -> Thresholds:
    """The pass margin lies halfway between the least that is safe and the most that costs little."""
    temperature = _fit_temperature(logits, truth)
    if not card.sound:
        return Thresholds(temperature=temperature, pass_margin=0, defect_margin=0, tested=False)
    margins, is_sound = margin_of(card, logits / temperature), card.is_sound[truth]
    sound = np.sort(margins[is_sound])
    safe = max(_above_defects(margins[~is_sound], groups[~is_sound], DEFECTS_PASSED if tested else 0), 0.0)
    passing = sound[sound >= safe]
    cheap = float(passing[int(SOUND_GIVEN_UP * len(passing))]) if len(passing) else safe
    called = float(sound[int(FALSE_CALLS * len(sound))]) - 1e-6 if len(sound) else 0.0
    return Thresholds(
        temperature=temperature,
        pass_margin=(safe + cheap) / 2,
        defect_margin=min(called, 0.0),
        tested=tested and not is_sound.all(),
    )


def _above_defects(margins: Array, groups: Array, share: float) -> float:
    """A margin that under `share` of these defects reach, with more headroom the fewer the specimens."""
    if not len(margins):
        return 0.0
    numbers = np.unique(groups, return_inverse=True)[1]
    highest = np.full(numbers.max() + 1, -np.inf)
    np.maximum.at(highest, numbers, margins)
    allowed = max(int(share * (len(margins) + 1)) - 1, 0)
    error = highest.std(ddof=1) / np.sqrt(len(highest)) if len(highest) > 1 else margins.std()
    return float(np.sort(margins)[-1 - allowed] + HEADROOM * error) + 1e-6

"""The default of `adapt`: a closed-form model of the source and the target's labels, if shown to be better.

Without labels nothing can show that. A sound part of a strange material and a bad part of a known one look
alike, and so does a wrong guess at the target's mix of classes. The given model is then kept.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import with_card
from tapedge.card.form import Card
from tapedge.engine.model import load_model
from tapedge.files import write_output
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.verdict import GREEN, logits_of
from tapedge.taps.tap import scale_windows
from tapedge.taps.tapset import TapSet, targets_of
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import FOLDS, Folds, split
from tapedge_calibration.kelm import balanced_sample
from tapedge_calibration.longer_window import lengthened
from tapedge_calibration.tap_model import Backbone, Features, TapModel, fit_tap_model
from tapedge_export.kelm import write_tap_model
from tapedge_export.teach import MIN_SPOTS, load_base
from tapedge_training.adapt.start import Start
from tapedge_training.job import Outcome

SOURCE_TAPS = 600
"""More would drown the target's few labels."""
CLEARLY = 2
"""In standard errors."""
GIVEN, NEW_CARD, NEW_MODEL = "given model", "new card", "new model"
UNTESTED = "labelled taps of this material"
FEW_LABELS = (
    f"it takes labels on {MIN_SPOTS} sound and {MIN_SPOTS} defective spots of the target to show that "
    "another model is better. With sound spots alone use `tapedge reference`; with none, see --method paper"
)


@dataclass(frozen=True)
class Showing:
    """How a model fared on labelled target taps: which it classed right, and the shares that turned green."""

    right: Array
    sound_green: float
    defects_green: float

    def __str__(self) -> str:
        greens = f"green for {self.sound_green:.0%} of sound taps and {self.defects_green:.0%} of defects"
        return f"{self.right.mean():.0%} right, {greens}"

    @staticmethod
    def of(card: Card, scores: Array, truth: Array) -> "Showing":
        """From the held-out scores that `card` was fitted to."""
        assert card.measured
        greens = card.measured.sound_pass_rate or 0, card.measured.false_pass_rate or 0
        return Showing(logits_of(card, scores).argmax(1) == truth, *greens)

    def beats(self, other: "Showing", sound: Array, miss_rate: float) -> bool:
        """No worse in accuracy or in lights, and clearly better in one of them. sound: (taps,) the truth.

        It may give less green than a model that clearly lets more than the miss rate of defects through.
        """
        wins, losses = (self.right & ~other.right).sum(), (other.right & ~self.right).sum()
        if wins < losses or self.defects_green > max(other.defects_green, miss_rate):
            return False
        excess = other.defects_green - miss_rate
        if excess > CLEARLY * np.sqrt(miss_rate / (~sound).sum()) and self.defects_green <= miss_rate:
            return True
        greener = (self.sound_green - other.sound_green) * sound.sum()
        clear = wins - losses > CLEARLY * np.sqrt(wins + losses) or greener > CLEARLY * np.sqrt(abs(greener))
        return bool(greener >= 0 and clear)


def adapt_head(start: Start, out: Path, seed: int) -> Outcome:
    """The given model, its scores with a new card, and a new model: each must beat the best before it."""
    labelled, backbone = start.target.labelled(), load_base(start.model, out).backbone
    if spots_a_side(start.draft, labelled) < MIN_SPOTS:
        return start.unchanged(out, FEW_LABELS) if start.given else _fit_to_source(start, backbone, out, seed)

    parts, truth = split(labelled, FOLDS, seed), labelled.targets(start.draft.classes)
    draft, words = start.draft.changed(simulated=False, notes=parts.notes), f"of the target, {parts.words}"
    model, taps = fit_head(start, labelled, parts.folds, backbone, seed)
    scores = model.fit.scores[: len(taps)]
    card = fit_card(model.draft(draft).changed(origin=f"{draft.origin}: {model}"), scores, taps, words)
    if not start.given:
        return Outcome(write_tap_model(model, card, out), [("Wrote", str(out))])

    content, given = start.given_file(out)
    run = load_model(start.model).logits
    old_scores = np.array(
        [run(window) for window in scale_windows(labelled.windows, given.scaling, given.level)]
    )
    draft = draft.changed(outputs=given.outputs, recipe=given.recipe, origin=f"{draft.origin}: {NEW_CARD}")
    new_card = fit_card(draft, old_scores, labelled, words)
    showings = {
        GIVEN: _showing_of(start.model, labelled),
        NEW_CARD: Showing.of(new_card, old_scores, truth),
        NEW_MODEL: Showing.of(card, scores, truth),
    }
    best = GIVEN
    for name in (NEW_CARD, NEW_MODEL):
        best = name if showings[name].beats(showings[best], draft.is_sound[truth], draft.miss_rate) else best
    findings = [(name.capitalize(), str(showing)) for name, showing in showings.items()]
    if best == GIVEN:
        kept = start.unchanged(out, "neither is clearly better on the labelled target taps. Label more spots")
        return Outcome(kept.card, findings + kept.findings)
    if best == NEW_CARD:
        write_output(out, with_card(content, card := new_card))
    else:
        card = write_tap_model(model, card, out)
    return Outcome(card, [*findings, ("Chose", f"the {best}"), ("Wrote", str(out))])


def spots_a_side(draft: Card, labelled: TapSet) -> int:
    """The fewer of the sound spots and the defective ones."""
    sound = draft.is_sound[labelled.targets(draft.classes)]
    return min(len(np.unique(labelled.spots[side])) for side in (sound, ~sound))


def fit_head(
    start: Start, labelled: TapSet, folds: Folds, backbone: Backbone | None, seed: int
) -> tuple[TapModel, TapSet]:
    """The model, whose first rows are `labelled`, and those taps in its window. `folds` are of them alone."""
    classes = start.draft.classes
    rows = balanced_sample(start.source.targets(classes), SOURCE_TAPS, seed)
    windows = [(labelled, start.source, backbone)]
    new = lengthened(start.target_data, labelled)
    if new and (old := lengthened(start.source_data, start.source)) and old.framing == new.framing:
        windows.append((new, old, None))
    folds = [(np.r_[train, len(labelled) + np.arange(len(rows))], test) for train, test in folds]
    fits = []
    for new, old, network in windows:
        both = TapSet.join([new, old[rows]])
        labels, is_sound = both.targets(classes), start.draft.is_sound
        fits.append((fit_tap_model(Features.of(both, network), labels, is_sound, folds, seed), new))
    return min(fits, key=lambda each: each[0].fit.loss)


def _showing_of(model: Path, labelled: TapSet) -> Showing:
    judge = load_judge(model)
    judgements, truth = [judge.judge(tap) for tap in labelled], labelled.targets(judge.card.classes)
    green, sound = np.array([each.verdict in GREEN for each in judgements]), judge.card.is_sound[truth]
    said = targets_of([each.label or "" for each in judgements], judge.card.classes)
    return Showing(said == truth, green[sound].mean(), green[~sound].mean())


def _fit_to_source(start: Start, backbone: Backbone | None, out: Path, seed: int) -> Outcome:
    """For a model that gives no verdicts on the source's classes, so that there is nothing to keep."""
    draft, taps, parts = start.draft, start.source, split(start.source, FOLDS, seed)
    labels = taps.targets(draft.classes)
    model = fit_tap_model(Features.of(taps, backbone), labels, draft.is_sound, parts.folds, seed)
    draft = model.draft(draft).changed(origin=f"{draft.origin}: {model}", notes=parts.notes)
    card = fit_card(draft, model.fit.scores, taps, f"of the source, {parts.words}", UNTESTED)
    findings = [("Fitted to", f"the source alone: {FEW_LABELS}"), ("Wrote", str(out))]
    return Outcome(write_tap_model(model, card, out), findings)

"""A judge takes a tap to its verdict, with a network, a KELM, a taught head or a reference."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.engine.kelm import Kelm
from tapedge.engine.model import Model, load_model
from tapedge.errors import ModelError
from tapedge.graph.card import BURSTS, Card, Equipment, Outputs
from tapedge.graph.card_file import read_card
from tapedge.inspection.judging.evidence import evidence_of
from tapedge.inspection.judging.verdict import GREEN, Judgement, Verdict, decide
from tapedge.taps.quality import Quality, fault_of, measure
from tapedge.taps.tap import LENGTHS, Framing, Tap, scale_windows
from tapedge.taps.tapset import MAX_CLASSES

Scorer = Callable[[Floats], Array]
"""A model's scores for one window as it was recorded."""

CHECK_TAPS = 3
RED_SLACK_DB = 3.0
"""A defect may echo or rattle, so it takes a second hit this far past the limit to withhold red."""
MAX_REHEARSAL_S = 0.002
SLOW_REHEARSALS = 8


@dataclass(frozen=True)
class Check:
    """The result of tapping a known good spot. drift: the median deviation, where 1 is the limit."""

    ok: bool
    drift: float | None
    reason: str


class Judge:
    """`mismatch` says why nothing can pass until `check` succeeds, and is None when all is well."""

    def __init__(self, card: Card, scorer: Scorer, backend: str, equipment: Equipment | None = None) -> None:
        self.card, self.framing, self.backend = card, card.framing, backend
        self._scorer = scorer
        self._stand_in = Tap((np.sin(np.arange(card.framing.length) ** 2) / 4).astype(np.float32))
        self._slow_rehearsals = 0
        self.mismatch: str | None = None
        self._equipment = card.equipment
        if equipment:
            self.equip(equipment)

    def equip(self, equipment: Equipment) -> None:
        """Says what the taps to come are made with. A change sets a mismatch, and nothing here lifts one."""
        if changes := self._equipment.differences(equipment):
            self.mismatch = f"the equipment differs ({'; '.join(changes)}): check a good spot"
        self._equipment = self._equipment.model_copy(update=equipment.model_dump(exclude_none=True))

    def judge(self, tap: Tap) -> Judgement:
        return self.conclude(tap, self.scores(tap))

    def rehearse(self) -> None:
        """Judges noise, to warm the caches for a tap. A machine so slow that this delays it gives up."""
        if self._slow_rehearsals < SLOW_REHEARSALS:
            start = time.thread_time()
            self.work_as_for_green(self._stand_in, self.scores(self._stand_in))
            slow = time.thread_time() - start > MAX_REHEARSAL_S
            self._slow_rehearsals = self._slow_rehearsals + 1 if slow else 0

    def work_as_for_green(self, tap: Tap, scores: Array) -> None:
        """`conclude` the longest way, to time it or warm it: only a green tap reaches the guards."""
        if self.conclude(tap, scores).verdict not in GREEN:
            _suspicion(self.card, tap.window, np.zeros(BURSTS))

    def scores(self, tap: Tap) -> Array:
        """The model's share of the work. A window that is not finite never reaches it."""
        if not np.abs(tap.window).max() < 1e7:
            return np.full(len(self.card.classes), np.nan)
        return self._scorer(tap.window)

    def conclude(self, tap: Tap, scores: Array) -> Judgement:
        return conclude(self.card, tap, measure(tap, self.framing), scores, self.mismatch)

    def check(self, taps: Sequence[Tap]) -> Check:
        """Two in three taps on a good spot must sound good. Success lifts a mismatch; failure sets one."""
        card = self.card
        if card.thresholds:  # What keeps defects from passing is no measure of drift.
            plain = card.thresholds.model_copy(update={"pass_margin": card.thresholds.defect_margin})
            card = card.model_copy(update={"thresholds": plain, "guards": ()})
        judgements = [conclude(card, tap, measure(tap, self.framing), self.scores(tap)) for tap in taps]
        deviations = [judgement.deviation for judgement in judgements if judgement.deviation is not None]
        others = [judgement for judgement in judgements if judgement.verdict not in GREEN]
        ok = len(taps) >= CHECK_TAPS and 3 * len(others) <= len(taps)
        reason = f"{len(taps) - len(others)} of {len(taps)} taps on the good spot sounded good"
        if not ok:
            reason += f" ({others[0].reason})" if others else f", but a check takes {CHECK_TAPS}"
        self.mismatch = None if ok else "the last check on a good spot failed"
        return Check(ok, median(deviations) if deviations else None, reason)


def conclude(
    card: Card, tap: Tap, quality: Quality | None, scores: Array, bar: str | None = None
) -> Judgement:
    """`decide`, told what speaks against the tap. Its verdict can only turn amber after that."""
    descriptor = quality.descriptor if quality else None
    foreign = card.simulated and not tap.simulated
    doubt = "it knows only simulated taps, and this one is real" if foreign else None
    judgement = decide(
        card, scores, descriptor, fault_of(tap, quality, card.limits, RED_SLACK_DB), doubt, bar
    )
    if judgement.verdict != Verdict.DEFECT and (fault := fault_of(tap, quality, card.limits)):
        return replace(judgement, verdict=Verdict.RETAP, reason=fault)
    if judgement.verdict in GREEN and (flaw := flaw_of(tap, quality, card)):
        return replace(judgement, verdict=Verdict.UNSURE, reason=flaw)
    return judgement


def flaw_of(tap: Tap, quality: Quality | None, card: Card) -> str | None:
    """Why the tap cannot be green, though it may be red."""
    if (fault := fault_of(tap, quality, card.sound_limits)) or quality is None:
        return fault
    return _suspicion(card, tap.window, quality.bursts_db)


def _suspicion(card: Card, window: Floats, bursts_db: Array) -> str | None:
    evidence = evidence_of(window, bursts_db, card.framing)
    return next((f"it could be {guard.against}" for guard in card.guards if guard.stops(evidence)), None)


def load_judge(path: Path, backend: str = "auto", equipment: Equipment | None = None) -> Judge:
    """Any model of taps. One with no card shows its top class and passes nothing."""
    card = read_card(path)
    if card and card.kind != "taps":
        raise ModelError(f"{path} is a model of {card.kind}, but one of taps is needed here.")
    card = card or draft_for(load_model(path, backend))
    return Judge(card, *scorer_of(path, card, backend), equipment)


def draft_for(model: Model) -> Card:
    """What a network itself says of its card; its classes are only numbered."""
    if model.input_size not in LENGTHS or model.output_size > MAX_CLASSES:
        raise ModelError(
            f"{model.path} turns {model.input_size:,} values into {model.output_size:,}, but a classifier "
            f"of taps takes {LENGTHS[0]} to {LENGTHS[-1]:,} samples and has at most {MAX_CLASSES} classes."
        )
    classes = tuple(f"class {number}" for number in range(max(model.output_size, 2)))
    outputs: Outputs = "probabilities" if model.ends_in_softmax else "logits"
    return Card(classes=classes, framing=Framing(length=model.input_size, lead=0), outputs=outputs)


def scorer_of(path: Path, card: Card, backend: str = "auto") -> tuple[Scorer, str]:
    """How the model that `card` describes scores a window, and the name of the back end that does it."""
    features = card.head.features if card.head else card.recipe.get("features", "network")
    if features != "network":
        from tapedge.engine.kelm_file import read_kelm
        from tapedge.taps.features import check_kind, tap_features

        check_kind(features := str(features))
        kelm = Kelm.of(card.head.matrices) if card.head else read_kelm(path)
        return lambda window: kelm.scores(
            tap_features(window[None], card.framing.rate_hz, features)[0]
        ), "numpy"
    model = load_model(path, backend)
    if model.input_size != card.framing.length:
        raise ModelError(
            f"{path} takes {model.input_size:,} values, but its card says {card.framing.length:,}."
        )
    if card.head:
        head, pooled = Kelm.of(card.head.matrices), model.features
        return lambda window: head.scores(pooled(scale_windows(window, card.scaling, card.level))), "native"
    return lambda window: model.logits(scale_windows(window, card.scaling, card.level)), model.backend

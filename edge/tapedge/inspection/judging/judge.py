"""A judge takes a tap to its verdict, with a model or a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from statistics import median

import numpy as np

from tapedge.card.file import read_card
from tapedge.card.form import Card, Check, Equipment, Outputs
from tapedge.engine.model import Model, load_model
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.builder import Expression
from tapedge.graph.modelfile import naming, read_model_bytes
from tapedge.graph.read import read_graph
from tapedge.inspection.judging.outputs import Compilable, Scorer, listener_for
from tapedge.inspection.judging.verdict import Judgement, Rule, Verdict
from tapedge.taps.tap import LENGTHS, Framing, Tap
from tapedge.taps.tapset import MAX_CLASSES

CHECK_TAPS = 3


@dataclass(frozen=True)
class SpotCheck:
    """The result of tapping a known good spot. drift: the median deviation, where 1 is the limit."""

    ok: bool
    drift: float | None
    reason: str


class Judge:
    """`judge.judge(tap).verdict` is one of the five verdicts; `judge_spot` combines several taps."""

    def __init__(
        self, card: Card, model: Compilable | Scorer, backend: str, equipment: Equipment | None = None
    ) -> None:
        self.card, self.framing, self.backend = card, card.framing, backend
        self._listen = listener_for(card, model)
        _, outputs = self._listen(Tap(np.ones(card.framing.length, np.float32)))
        self._rule = Rule(card, outputs)
        self._mismatch: Check | None = None
        self._equipment = card.equipment
        if equipment:
            self.equip(equipment)

    @property
    def mismatch(self) -> str | None:
        """Why nothing can be green until `check` succeeds; None when all is well."""
        return self._mismatch.reason if self._mismatch else None

    def judge(self, tap: Tap, fault: str | None = None) -> Judgement:
        """fault: a reason to tap again that the rig knows of, such as a short pulse."""
        given = Check(output="rig", reason=fault) if fault else self._mismatch
        return self._rule.decide(*self._listen(tap), given)

    def judge_spot(self, judgements: Sequence[Judgement]) -> Judgement:
        return self._rule.decide_spot(judgements)

    def equip(self, equipment: Equipment) -> None:
        """Says what the taps to come are made with. A change sets a mismatch, and nothing here lifts one."""
        if changes := self._equipment.differences(equipment):
            self._withhold_green(f"the equipment differs ({'; '.join(changes)}): check a good spot")
        self._equipment = self._equipment.changed(**equipment.model_dump(exclude_none=True))

    def check(self, taps: Sequence[Tap]) -> SpotCheck:
        """Two in three taps on a good spot must pass the checks and not be red.

        They need not be green: the threshold that keeps defects out is no measure of drift.
        Success lifts a mismatch, and failure sets one.
        """
        judgements = [self._rule.decide(*self._listen(tap)) for tap in taps]
        deviations = [each.deviation for each in judgements if each.deviation is not None]
        bad = [
            each
            for each in judgements
            if each.failed or each.verdict in (Verdict.DEFECT, Verdict.RETAP) or not self.card.thresholds
        ]
        ok = len(taps) >= CHECK_TAPS and 3 * len(bad) <= len(taps)
        reason = f"{len(taps) - len(bad)} of {len(taps)} taps on the good spot sounded good"
        if ok:
            self._mismatch = None
        else:
            reason += f" ({bad[0].reason})" if bad else f", but a check takes {CHECK_TAPS}"
            self._withhold_green("the last check on a good spot failed")
        return SpotCheck(ok, median(deviations) if deviations else None, reason)

    def _withhold_green(self, reason: str) -> None:
        self._mismatch = Check(output="equipment", effect="unsure", reason=reason, green_only=True)


def load_judge(path: Path, backend: str = "auto", equipment: Equipment | None = None) -> Judge:
    """Any model of taps. One with no card shows its top class and passes nothing.

    Our own back end compiles the model and the checks into one call. Any other runs the file by itself.
    """
    card = read_card(path) or draft_for(load_model(path, backend))
    if card.kind != "taps":
        raise ModelError(f"{path} is a model of {card.kind}, but one of taps is needed here.")
    if backend in ("auto", "native"):
        content, length = read_model_bytes(path), card.framing.length

        def scores(window: Expression, _: Mapping[str, Expression]) -> Expression:
            graph = read_graph(content)
            _require_length(graph.input.size, length)
            return window.call(graph)

        try:
            with naming(path):
                return Judge(card, Compilable(sha256(content).digest(), scores), "native", equipment)
        except UnsupportedError:
            if backend == "native":
                raise
    model = load_model(path, backend)
    with naming(path):
        _require_length(model.input_size, card.framing.length)
    return Judge(card, model.logits, model.backend, equipment)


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


def _require_length(taken: int, stated: int) -> None:
    if taken != stated:
        raise ModelError(f"it takes {taken:,} values, but its card says {stated:,}")

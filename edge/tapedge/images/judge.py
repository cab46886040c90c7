"""Verdicts for image files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tapedge.arrays import Floats
from tapedge.engine.kelm import Kelm
from tapedge.engine.kelm_file import read_kelm
from tapedge.errors import DataError, ModelError
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card
from tapedge.graph.modelfile import naming
from tapedge.images.dataset import row_problem
from tapedge.images.recipe import Recipe, descriptor_of, is_blank
from tapedge.inspection.judging.verdict import Judgement, Verdict, decide
from tapedge.taps.table import Row, report_problems

BLANK = Judgement(Verdict.UNSURE, reason="the image is blank")


@dataclass(frozen=True)
class ImageJudge:
    card: Card
    recipe: Recipe
    kelm: Kelm

    def judge_file(self, path: Path) -> Judgement:
        """Raises `DataError` for a file that is no usable image."""
        return self.judge(*self.recipe.views(path))

    def judge(self, likelier: Floats, other: Floats | None = None) -> Judgement:
        """Takes `Recipe.views`. The other view can find a defect and withhold green, but never give it."""
        second = None if other is None else self._decide(other)
        if second is None or second.verdict != Verdict.DEFECT:
            return self._decide(likelier)
        first = self._decide(likelier, bar="like a defect at another scale")
        return first if first.verdict == Verdict.DEFECT or first.label in self.card.sound else second

    def _decide(self, grey: Floats, bar: str | None = None) -> Judgement:
        if is_blank(grey):
            return BLANK
        features = self.recipe.describe(grey)
        return decide(self.card, self.kelm.scores(features), descriptor_of(features), bar=bar)

    def stages(self, path: Path | None = None) -> dict[str, Callable[[], object]]:
        """The steps of `judge`, to be timed, on that file or else on noise of the model's size."""
        noise = np.random.default_rng(0).normal(128, 20, self.recipe.size[::-1]).astype(np.float32)
        grey = self.recipe.read(path) if path else noise
        features = self.recipe.describe(grey)
        scores = self.kelm.scores(features)
        return {
            "features": lambda: (is_blank(grey), self.recipe.describe(grey)),
            "score": lambda: self.kelm.scores(features),
            "verdict": lambda: decide(self.card, scores, descriptor_of(features)),
        }


def load_image_judge(model: Path) -> ImageJudge:
    card, kelm = read_card(model), read_kelm(model)
    with naming(model):
        if card is None or card.kind != "images":
            raise ModelError("it was not trained on images; train one with tapedge train")
        try:
            recipe = Recipe.model_validate(card.recipe)
        except ValidationError as error:
            raise ModelError(
                "its card describes images in a way that is damaged or newer than this tapedge"
            ) from error
        widths = {
            recipe.feature_count,
            *(len(gate.mean) for gate in (card.gate, *card.class_gates.values()) if gate),
        }
        if widths != {kelm.feature_count} or len(card.classes) != kelm.class_count:
            raise ModelError("its card does not belong to its matrices")
    # Loads the kernels and any filters now, so that the first image does not wait for them.
    recipe.describe(recipe.grey(np.zeros((64, 64, 3) if recipe.preprocess else (64, 64), np.float32)))
    return ImageJudge(card, recipe, kelm)


def judge_images(model: Path, rows: Sequence[Row]) -> Iterator[Judgement]:
    """One for each row. Unreadable files are all named in one error, before any judgement is given."""
    judge, judgements, problems = load_image_judge(model), [], []
    for row in rows:
        try:
            judgements.append(judge.judge_file(row.file))
        except DataError as error:
            problems.append(row_problem(row, error))
    report_problems(problems)
    return iter(judgements)

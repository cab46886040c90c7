"""Verdicts for image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card
from tapedge.graph.kelm import Kelm
from tapedge.graph.kelm_file import read_kelm
from tapedge.graph.modelfile import naming
from tapedge.images.colour import is_coloured
from tapedge.images.read import Picture
from tapedge.images.recipe import Recipe, descriptor_of, is_blank
from tapedge.inspection.judging.checks import IMAGE_FACTS
from tapedge.inspection.judging.outputs import probed
from tapedge.inspection.judging.verdict import Judgement, Rule, Verdict


@dataclass(frozen=True)
class ImageJudge:
    card: Card
    recipe: Recipe
    kelm: Kelm

    def judge_file(self, path: Path) -> Judgement:
        """Raises `DataError` for a file that is no usable image."""
        return self.judge(*self.recipe.views(path))

    def judge(self, likelier: Picture, other: Picture | None = None) -> Judgement:
        """Takes `Recipe.views`. The other view can find a defect and withhold green, but never give it."""
        second = None if other is None else self._judge(other)
        if second is None or second.verdict != Verdict.DEFECT:
            return self._judge(likelier)
        first = self._judge(likelier, other_scale=True)
        return first if first.verdict == Verdict.DEFECT or first.label in self.card.sound else second

    def judge_spot(self, judgements: Sequence[Judgement]) -> Judgement:
        return self._rule.decide_spot(judgements)

    @cached_property
    def _rule(self) -> Rule:
        return Rule(self.card, [*IMAGE_FACTS, *self.card.probes])

    def _judge(self, view: Picture, other_scale: bool = False) -> Judgement:
        features = self.recipe.describe(view)
        return self._decide(view, features, self.kelm.scores(features), other_scale)

    def _decide(self, view: Picture, features: Array, scores: Array, other_scale: bool = False) -> Judgement:
        facts = is_blank(view.pixels), is_coloured(view.colours) and not self.recipe.coloured, other_scale
        descriptor = {"descriptor": descriptor_of(features)[:, None]}
        outputs = {name: float(probed(probe, descriptor)[0]) for name, probe in self.card.probes.items()}
        return self._rule.decide(scores.tolist(), outputs | dict(zip(IMAGE_FACTS, facts, strict=True)))

    def stages(self, path: Path | None = None) -> dict[str, Callable[[], object]]:
        """The steps of `judge`, to be timed, on that file or else on noise of the model's size."""
        noise = np.random.default_rng(0).normal(128, 20, self.recipe.size[::-1]).astype(np.float32)
        view = self.recipe.read(path) if path else Picture(noise)
        features = self.recipe.describe(view)
        scores = self.kelm.scores(features)
        return {
            "features": lambda: self.recipe.describe(view),
            "score": lambda: self.kelm.scores(features),
            "verdict": lambda: self._decide(view, features, scores),
        }


def load_image_judge(model: Path) -> ImageJudge:
    if (card := read_card(model)) is None or card.kind != "images":
        raise ModelError(f"{model} was not trained on images; train one with tapedge train.")
    kelm = read_kelm(model)
    with naming(model):
        try:
            recipe = Recipe.model_validate(card.recipe)
        except ValidationError as error:
            raise ModelError(
                "its card describes images in a way that is damaged or newer than this tapedge"
            ) from error
        widths = {recipe.feature_count, *(len(probe.mean) for probe in card.probes.values())}
        if widths != {kelm.feature_count} or len(card.classes) != kelm.class_count:
            raise ModelError("its card does not belong to its matrices")
    # Loads the kernels and any filters now, so that the first image does not wait for them.
    black = np.zeros((64, 64, 3) if recipe.preprocess else (64, 64), np.float32)
    recipe.describe(Picture(recipe.grey(black)))
    return ImageJudge(card, recipe, kelm)

"""Verdicts for image files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tapedge.engine.kelm import Kelm
from tapedge.engine.kelm_file import read_kelm
from tapedge.errors import ModelError
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card
from tapedge.graph.modelfile import naming
from tapedge.images.colour import is_coloured
from tapedge.images.read import Picture
from tapedge.images.recipe import Recipe, descriptor_of, is_blank
from tapedge.inspection.judging.verdict import Judgement, Verdict, decide

BLANK = Judgement(Verdict.UNSURE, reason="the image is blank")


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
        second = None if other is None else self._decide(other)
        if second is None or second.verdict != Verdict.DEFECT:
            return self._decide(likelier)
        first = self._decide(likelier, bar="like a defect at another scale")
        return first if first.verdict == Verdict.DEFECT or first.label in self.card.sound else second

    def _decide(self, view: Picture, bar: str | None = None) -> Judgement:
        if is_blank(view.pixels):
            return BLANK
        if is_coloured(view.colours) and not self.recipe.coloured:
            bar = "it has colours, and the model knows only grey images"
        features = self.recipe.describe(view)
        return decide(self.card, self.kelm.scores(features), descriptor_of(features), bar=bar)

    def stages(self, path: Path | None = None) -> dict[str, Callable[[], object]]:
        """The steps of `judge`, to be timed, on that file or else on noise of the model's size."""
        noise = np.random.default_rng(0).normal(128, 20, self.recipe.size[::-1]).astype(np.float32)
        view = self.recipe.read(path) if path else Picture(noise)
        features = self.recipe.describe(view)
        scores = self.kelm.scores(features)
        return {
            "features": lambda: (is_blank(view.pixels), self.recipe.describe(view)),
            "score": lambda: self.kelm.scores(features),
            "verdict": lambda: decide(self.card, scores, descriptor_of(features)),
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
        widths = {
            recipe.feature_count,
            *(len(gate.mean) for gate in (card.gate, *card.class_gates.values()) if gate),
        }
        if widths != {kelm.feature_count} or len(card.classes) != kelm.class_count:
            raise ModelError("its card does not belong to its matrices")
    # Loads the kernels and any filters now, so that the first image does not wait for them.
    black = np.zeros((64, 64, 3) if recipe.preprocess else (64, 64), np.float32)
    recipe.describe(Picture(recipe.grey(black)))
    return ImageJudge(card, recipe, kelm)

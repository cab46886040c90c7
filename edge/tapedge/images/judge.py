"""Verdicts for image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.engine.model import Model, load_model
from tapedge.errors import ModelError
from tapedge.graph.kelm import Kelm
from tapedge.graph.kelm_file import holds_matrices, read_kelm
from tapedge.graph.modelfile import naming, read_model_bytes
from tapedge.images.colour import is_coloured
from tapedge.images.read import Picture
from tapedge.images.recipe import ImageRecipe, descriptor_of, is_blank, recipe_of
from tapedge.inspection.judging.checks import IMAGE_FACTS
from tapedge.inspection.judging.outputs import probed
from tapedge.inspection.judging.verdict import Judgement, Rule, Verdict


@dataclass(frozen=True)
class ImageJudge:
    """`model` takes the recipe's features or, if it is a network, the image itself."""

    card: Card
    recipe: ImageRecipe
    model: Kelm | Model

    @property
    def backend(self) -> str:
        return "numpy" if isinstance(self.model, Kelm) else self.model.backend

    def judge_file(self, path: Path) -> Judgement:
        """Raises `DataError` for a file that is no usable image."""
        if network := self.recipe.network:
            view = self.recipe.read(path)
            return self._decide(view, self.recipe.describe(view), self._scores(network.read(path)))
        return self.judge(*self.recipe.views(path))

    def judge(self, likelier: Picture, other: Picture | None = None) -> Judgement:
        """For a KELM; takes `ImageRecipe.views`. The other view can find a defect, but never give green."""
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
        return self._decide(view, features, self._scores(features), other_scale)

    def _scores(self, inputs: Array) -> Array:
        return self.model.scores(inputs) if isinstance(self.model, Kelm) else self.model.logits(inputs)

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
        network = self.recipe.network
        inputs = np.resize(noise / 255, network.value_count) if network else features
        scores = self._scores(inputs)
        return {
            "features": lambda: self.recipe.describe(view),
            "score": lambda: self._scores(inputs),
            "verdict": lambda: self._decide(view, features, scores),
        }


def load_image_judge(path: Path, backend: str = "auto") -> ImageJudge:
    """`backend` is for a file of operators; NumPy scores one of matrices."""
    if (card := read_card(path)) is None or card.kind != "images":
        raise ModelError(f"{path} is no model of images; make one with tapedge train or tapedge calibrate.")
    model = read_kelm(path) if holds_matrices(read_model_bytes(path)) else load_model(path, backend)
    if isinstance(model, Kelm):
        sizes = model.feature_count, model.class_count
    else:
        sizes = model.input_size, max(model.output_size, 2)
    with naming(path):
        recipe = recipe_of(card)
        taken = recipe.network.value_count if recipe.network else recipe.feature_count
        weighed = all(len(probe.mean) == recipe.feature_count for probe in card.probes.values())
        if sizes != (taken, len(card.classes)) or not weighed:
            raise ModelError(f"its card does not belong to its {'network' if recipe.network else 'matrices'}")
    # Loads the kernels and any filters now, so that the first image does not wait for them.
    black = np.zeros((64, 64, 3) if recipe.preprocess else (64, 64), np.float32)
    recipe.describe(Picture(recipe.grey(black)))
    return ImageJudge(card, recipe, model)

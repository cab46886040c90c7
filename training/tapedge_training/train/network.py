"""From labelled taps to an int8 network with its card: cross-validation, training and export."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import read_card, with_card
from tapedge.card.form import Card
from tapedge.files import write_output
from tapedge.taps.tapset import TapSet
from tapedge_calibration.blend import loss_of
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import Split, balanced_error, split
from tapedge_export.network import export_network
from tapedge_export.onnx import to_onnx
from tapedge_training.job import Outcome, TrainOptions, float_path, picture_path, resumable
from tapedge_training.networks.architectures import ARCHITECTURES, Network
from tapedge_training.networks.to_graph import to_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.recipes import Recipe, choose_recipe
from tapedge_training.optimise.trainer import SCALING, Examples, Run, predict, train_network
from tapedge_training.train.picture import draw_training

CHECKED_TAPS = 600
FOLDS = 3
MANY_TAPS = 10_000
"""From here on a fifth of the taps measures a network well enough, and folds would take hours."""
CHALLENGER = "densenet"
CLEAR_WIN = 0.75
"""Of the closed-form model's loss. A network can lean on hum, so a narrow win does not earn it the job."""


@dataclass(frozen=True, eq=False)
class _Training:
    """One architecture on one data set. `folder` keeps the progress."""

    arch: str
    taps: TapSet
    examples: Examples
    draft: Card
    parts: Split
    recipe: Recipe
    options: TrainOptions
    folder: Path

    @staticmethod
    def of(taps: TapSet, draft: Card, options: TrainOptions, folder: Path) -> "_Training":
        parts = split(taps, options.folds or (1 if len(taps) >= MANY_TAPS else FOLDS), options.seed)
        examples = Examples.of(taps.windows, taps.targets(draft.classes))
        recipe = choose_recipe(options.recipe, len(taps), options.steps)
        return _Training(options.arch or CHALLENGER, taps, examples, draft, parts, recipe, options, folder)

    @property
    def final_steps(self) -> int:
        """With one fold the network that was measured is the one shipped; else a last one learns all."""
        return self.recipe.steps * (len(self.parts.folds) > 1)

    def validate(self) -> tuple[Array, list[Array]]:
        """Scores, which are NaN for taps that were not held out, and each fold's history."""
        scores, histories = np.full((len(self.taps), len(self.draft.classes)), np.nan), list[Array]()
        total = self.recipe.steps * len(self.parts.folds)
        with showing(f"Validating {self.arch}", total, then=self.final_steps) as advance:
            for train, test in self.parts.folds:
                network, history = self._train(
                    train, Run(self.options.seed, self.folder, advance), self.examples[test]
                )
                scores[test] = predict(network, self.examples[test])
                histories.append(history)
        return scores, histories

    def finish(self, scores: Array, histories: list[Array], words: str, out: Path) -> Outcome:
        if self.final_steps:
            learnt = self.examples.rows
            with showing(f"Training {self.arch}", self.final_steps) as advance:
                network, _ = self._train(learnt, Run(self.options.seed, self.folder, advance))
        else:  # The saved progress holds it, finished.
            network, _ = self._train(learnt := self.parts.folds[0][0], Run(self.options.seed, self.folder))
        how = f"{self.recipe.steps:,} steps of the {self.options.recipe} recipe on {len(learnt):,} taps"
        draft = self.draft.changed(
            scaling=SCALING,
            origin=f"{self.arch}, {how}, seed {self.options.seed}",
            notes=self.parts.notes + self.draft.notes,
        )
        checked, card = self.examples.sample(CHECKED_TAPS), fit_card(draft, scores, self.taps, words)
        written = write_network(network, card, checked.inputs(), checked.targets, out)
        draw_training(picture_path(out), card, self.examples.labels, scores, histories)
        return Outcome(written.card, [*written.findings, ("Picture", str(picture_path(out)))])

    def _train(self, rows: Array, run: Run, watched: Examples | None = None) -> tuple[Network, Array]:
        classes, sound = len(self.draft.classes), self.draft.sound_numbers
        return train_network(self.arch, self.examples[rows], classes, self.recipe, run, sound, watched)


def train_network_model(taps: TapSet, draft: Card, out: Path, options: TrainOptions) -> Outcome:
    with resumable(out) as folder:
        training = _Training.of(taps, draft, options, folder)
        return training.finish(*training.validate(), training.parts.words, out)


def network_if_better(
    taps: TapSet, draft: Card, out: Path, options: TrainOptions, rival: Array
) -> Outcome | str:
    """Writes a network if it clearly beats `rival`, a blend's held-out scores; else says why not."""
    if taps.framing.length < ARCHITECTURES[CHALLENGER][1]:
        return f"the window is too short for a {CHALLENGER}"
    with resumable(out) as folder:
        training = _Training.of(taps, draft, replace(options, arch=CHALLENGER), folder)
        scores, histories = training.validate()
        held = np.isfinite(scores + rival).all(1)
        labels, both = training.examples.labels[held], (scores[held], rival[held])
        ours, theirs = (1 - balanced_error(each.argmax(1), labels) for each in both)
        compared = f"{CHALLENGER} {ours:.1%}, closed form {theirs:.1%} (balanced accuracy)"
        if loss_of(both[0], labels, draft.is_sound) >= CLEAR_WIN * loss_of(both[1], labels, draft.is_sound):
            return f"{compared}; the network is not clearly better at telling sound from defect"
        words = f"{training.parts.words}, which also chose the model"
        written = training.finish(scores, histories, words, out)
    return Outcome(written.card, [("Compared", f"{compared}; chose the network"), *written.findings])


def write_network(network: Network, card: Card, inputs: Array, labels: Array | None, out: Path) -> Outcome:
    """The int8 file, calibrated and checked on `inputs`, and the float ONNX beside it."""
    graph = to_graph(network)
    fidelity = export_network(graph, out, inputs, labels=labels, card=card)
    write_output(float_path(out), with_card(to_onnx(graph), card))
    return Outcome(
        read_card(out) or card, [("Int8", fidelity.summary()), ("Wrote", f"{out}, {float_path(out)}")]
    )

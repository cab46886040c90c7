"""From labelled taps to an int8 network with its card: cross-validation, the choice of model, and export."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.files import write_atomically
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card, with_card
from tapedge.taps.tapset import TapSet
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import Folds, balanced_error
from tapedge_calibration.tap_kelm import TapKelm
from tapedge_export.network import export_network
from tapedge_export.onnx import to_onnx
from tapedge_training.job import Outcome, TrainOptions, float_path, picture_path, resumable
from tapedge_training.networks.architectures import ARCHITECTURES, Network
from tapedge_training.networks.to_graph import to_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.recipes import Recipe, choose_recipe
from tapedge_training.optimise.trainer import SCALING, Examples, Run, predict, train_network
from tapedge_training.train.picture import draw_training
from tapedge_training.validation import Validation

CHECKED_TAPS = 600
EQUAL_ERROR = 0.0025
"""A dearer model must win by more than this."""


@dataclass(frozen=True, eq=False)
class Trial:
    """`scores` are NaN for taps that were not held out. A trial that cannot win is not `finished`."""

    scores: Array
    error: float
    histories: list[Array]
    finished: bool = True

    def __str__(self) -> str:
        return f"{'' if self.finished else 'at most '}{1 - self.error:.1%}"


@dataclass(frozen=True, eq=False)
class Contest:
    """What every model is trained and measured on."""

    examples: Examples
    draft: Card
    folds: Folds
    recipe: Recipe

    @property
    def held(self) -> Array:
        return np.concatenate([test for _, test in self.folds])

    def train(
        self, arch: str, rows: Array, run: Run, watched: Examples | None = None
    ) -> tuple[Network, Array]:
        classes, sound = len(self.draft.classes), self.draft.sound_numbers
        return train_network(arch, self.examples[rows], classes, self.recipe, run, sound, watched)

    def error_of(self, scores: Array) -> float:
        """A tap that is not scored yet counts as right."""
        labels = self.examples.labels
        said = np.where(np.isnan(scores[:, 0]), labels, scores.argmax(axis=1))
        return balanced_error(said[self.held], labels[self.held])

    def cross_validate(self, arch: str, run: Run, to_beat: float) -> Trial:
        scores, histories = np.full((len(self.examples), len(self.draft.classes)), np.nan), list[Array]()
        for train, test in self.folds:
            if self.error_of(scores) > to_beat:
                break
            network, history = self.train(arch, train, run, self.examples[test])
            scores[test] = predict(network, self.examples[test])
            histories.append(history)
        return Trial(scores, self.error_of(scores), histories, finished=len(histories) == len(self.folds))


def train_network_model(
    taps: TapSet, draft: Card, validation: Validation, out: Path, options: TrainOptions, kelm: TapKelm | None
) -> Outcome:
    """With a `kelm`, it and all networks compete; if it wins, it rides in the cheapest network's card."""
    examples = Examples.of(taps.windows, taps.targets(draft.classes))
    recipe = choose_recipe(options.recipe, len(taps), options.steps)
    contest = Contest(examples, draft, validation.folds, recipe)
    # With one fold the network that was measured is the one shipped; with more, a last one learns all taps.
    single = len(validation.folds) == 1
    learnt, final_steps = (validation.folds[0][0], 0) if single else (examples.rows, recipe.steps)

    trials = {"kelm": Trial(kelm.scores, contest.error_of(kelm.scores), [])} if kelm else {}
    fitting = [name for name, (_, shortest) in ARCHITECTURES.items() if shortest <= taps.framing.length]
    archs = fitting if kelm and fitting else [options.arch if options.arch in ARCHITECTURES else "densenet"]
    with resumable(out) as folder:
        for arch in archs:
            bound = min((trial.error + EQUAL_ERROR for trial in trials.values()), default=1)
            total = recipe.steps * len(validation.folds)
            with showing(f"Validating {arch}", total, then=0 if kelm else final_steps) as advance:
                trials[arch] = contest.cross_validate(arch, Run(options.seed, folder, advance), bound)
            if trials[arch].error <= EQUAL_ERROR:  # No dearer network can now win by enough.
                break
        best = cheapest_of_the_best(trials)
        arch, scores = archs[0] if best == "kelm" else best, trials[best].scores
        with showing(f"Training {arch}", final_steps) as advance:
            run = Run(options.seed, folder) if single else Run(options.seed, folder, advance)
            network, _ = contest.train(arch, learnt, run)

        origin = f"{arch}, {recipe.steps:,} steps of the {options.recipe} recipe on {len(learnt):,} taps"
        words = validation.words + (", which also chose the model" if kelm else "")
        draft = draft.model_copy(update={"scaling": SCALING, "origin": f"{origin}, seed {options.seed}"})
        if kelm and best == "kelm":
            card = kelm.card(_carrying(draft, kelm, arch, trials[arch]), words)
        elif single:
            card = fit_card(draft, scores[contest.held], taps[contest.held], words, like=taps)
        else:
            card = fit_card(draft, scores, taps, words)
        checked = examples.sample(CHECKED_TAPS)
        written = write_network(network, card, checked.inputs(), checked.targets, out)
    draw_training(picture_path(out), card.classes, examples.labels, scores, trials[best].histories)
    compared = ", ".join(f"{name} {trial}" for name, trial in trials.items())
    choice = [("Compared", f"{compared} (balanced accuracy); chose {best}")] if kelm else []
    return Outcome(written.card, [*choice, *written.findings, ("Picture", str(picture_path(out)))])


def _carrying(draft: Card, kelm: TapKelm, arch: str, trial: Trial) -> Card:
    """A network's `draft`, saying that the file holds two models and how good the lesser one is."""
    note = f"The {arch} alone, which is all that a stock runtime runs, scored {trial} (balanced)."
    origin = f"{kelm.origin}, in the file of a {draft.origin}"
    return draft.model_copy(update={"origin": origin, "notes": (note, *draft.notes)})


def cheapest_of_the_best(trials: dict[str, Trial]) -> str:
    """A tap costs more in the KELM's NumPy features than in any compiled network."""
    errors = {
        name: trials[name].error
        for name in [*ARCHITECTURES, "kelm"]
        if name in trials and trials[name].finished
    }
    return next(name for name, error in errors.items() if error <= min(errors.values()) + EQUAL_ERROR)


def write_network(network: Network, card: Card, inputs: Array, labels: Array | None, out: Path) -> Outcome:
    """The int8 file, calibrated and checked on `inputs`, and the float ONNX beside it."""
    graph = to_graph(network)
    fidelity = export_network(graph, out, inputs, labels=labels, card=card)
    write_atomically(float_path(out), with_card(to_onnx(graph), card))
    return Outcome(
        read_card(out) or card, [("Int8", fidelity.summary()), ("Wrote", f"{out}, {float_path(out)}")]
    )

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
from tapedge_calibration.folds import balanced_error
from tapedge_calibration.tap_kelm import TapKelm
from tapedge_export.network import export_network
from tapedge_export.onnx import to_onnx
from tapedge_training.job import Outcome, TrainOptions, float_path, picture_path, resumable
from tapedge_training.networks.architectures import ARCHITECTURES, Network
from tapedge_training.networks.to_graph import to_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.recipes import choose_recipe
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


def train_network_model(
    taps: TapSet, draft: Card, validation: Validation, out: Path, options: TrainOptions, kelm: TapKelm | None
) -> Outcome:
    """With a `kelm`, it and all networks compete; if it wins, it rides in the cheapest network's card."""
    examples = Examples.of(taps.windows, taps.targets(draft.classes))
    recipe = choose_recipe(options.recipe, len(taps), options.steps)
    sound = draft.sound_numbers
    held = np.concatenate([test for _, test in validation.folds])
    # With one fold the network that was measured is the one shipped; with more, a last one learns all taps.
    shipped = examples[validation.folds[0][0]] if len(validation.folds) == 1 else examples
    final_steps = recipe.steps * (shipped is examples)

    def error_of(scores: Array) -> float:
        """A tap that is not scored yet counts as right."""
        said = np.where(np.isnan(scores[:, 0]), examples.labels, scores.argmax(axis=1))
        return balanced_error(said[held], examples.labels[held])

    def cross_validate(arch: str, run: Run, to_beat: float) -> Trial:
        scores, histories = np.full((len(taps), len(draft.classes)), np.nan), list[Array]()
        for train, test in validation.folds:
            if error_of(scores) > to_beat:
                return Trial(scores, error_of(scores), histories, finished=False)
            network, history = train_network(
                arch, examples[train], len(draft.classes), recipe, run, sound, examples[test]
            )
            scores[test] = predict(network, examples[test])
            histories.append(history)
        return Trial(scores, error_of(scores), histories)

    trials = {"kelm": Trial(kelm.scores, error_of(kelm.scores), [])} if kelm else {}
    fitting = [name for name, (_, shortest) in ARCHITECTURES.items() if shortest <= taps.framing.length]
    archs = fitting if kelm and fitting else [options.arch if options.arch in ARCHITECTURES else "densenet"]
    with resumable(out) as folder:
        for arch in archs:
            bound = min((trial.error + EQUAL_ERROR for trial in trials.values()), default=1)
            total = recipe.steps * len(validation.folds)
            with showing(f"Validating {arch}", total, then=0 if kelm else final_steps) as advance:
                trials[arch] = cross_validate(arch, Run(options.seed, folder, advance), bound)
            if trials[arch].error <= EQUAL_ERROR:  # No dearer network can now win by enough.
                break
        best = cheapest_of_the_best(trials)
        arch = archs[0] if best == "kelm" else best
        with showing(f"Training {arch}", final_steps) as advance:
            run = Run(options.seed, folder, advance) if final_steps else Run(options.seed, folder)
            network, _ = train_network(arch, shipped, len(draft.classes), recipe, run, sound)

        origin = f"{arch}, {recipe.steps:,} steps of the {options.recipe} recipe on {len(shipped):,} taps"
        words = validation.words + (", which also chose the model" if kelm else "")
        draft = draft.model_copy(update={"scaling": SCALING, "origin": f"{origin}, seed {options.seed}"})
        if kelm and best == "kelm":
            note = (
                f"The {arch} alone, which is all that a stock runtime runs, scored {trials[arch]} (balanced)."
            )
            ridden = {
                "origin": f"{kelm.origin}, in the file of a {draft.origin}",
                "notes": (note, *draft.notes),
            }
            card = kelm.card(draft.model_copy(update=ridden), words)
        elif shipped is examples:
            card = fit_card(draft, trials[best].scores, taps, words)
        else:
            card = fit_card(draft, trials[best].scores[held], taps[held], words, like=taps)
        checked = examples.sample(CHECKED_TAPS)
        written = write_network(network, card, checked.inputs(), checked.targets, out)
    draw_training(
        picture_path(out), card.classes, examples.labels, trials[best].scores, trials[best].histories
    )
    compared = ", ".join(f"{name} {trial}" for name, trial in trials.items())
    choice = [("Compared", f"{compared} (balanced accuracy); chose {best}")] if kelm else []
    return Outcome(written.card, [*choice, *written.findings, ("Picture", str(picture_path(out)))])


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

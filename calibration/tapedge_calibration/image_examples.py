"""Images, resized and scaled for a network that was trained elsewhere."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tapedge.arrays import Array, Floats
from tapedge.card.form import Card
from tapedge.engine.model import Model, load_model
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.graph.modelfile import naming
from tapedge.graph.read import read_listing
from tapedge.images.dataset import choose_recipe, load_images
from tapedge.images.network_input import NetworkInput
from tapedge.images.recipe import descriptor_of, recipe_of
from tapedge.images.rows import labelled_images, row_problem
from tapedge.inspection.judging.verdict import logits_of
from tapedge.taps.folders import is_log
from tapedge.taps.problems import report_problems
from tapedge.taps.table import Row, read_table
from tapedge.taps.tapset import MAX_CLASSES, classes_of, require_classes, targets_of
from tapedge_calibration.card import Described
from tapedge_calibration.class_order import CLEAR_ORDER, are_probabilities, best_order
from tapedge_calibration.options import Options

SCALINGS: dict[str, dict[str, object]] = {
    "0 to 1": {},
    "ImageNet's mean and deviation": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "-1 to 1": {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    "0 to 255": {"level": 255.0},
}
"""The usual ways to scale pixels."""
TRIED_IMAGES = 200


class ImageExamples:
    """As `TapExamples`. The checks weigh our own texture features, so they need nothing of the network."""

    def __init__(self, path: Path, old: Card | None, data: Path, options: Options, labelled: bool) -> None:
        if options.rate_hz or options.scaling:
            raise SettingsError("--rate and --scaling are for taps, but the data is images.")
        model, problems = load_model(path), list[str]()
        self.rows = (
            labelled_images(data, problems) if labelled or is_log(data) else read_table(data, problems)
        )
        report_problems(problems)
        self.model, self.labels = model, np.array([row.label for row in self.rows], str)
        self.known = [row for row in self.rows if row.label]
        if labelled:
            require_classes(self.labels.tolist(), [row.where for row in self.rows])
        if model.output_size > MAX_CLASSES:
            raise ModelError(
                f"{model.path} has {model.output_size:,} outputs; the limit is {MAX_CLASSES:,} classes."
            )
        draft = old or Card(
            kind="images",
            classes=tuple(f"class {number}" for number in range(max(model.output_size, 2))),
            outputs="probabilities" if model.ends_in_softmax else "logits",
            origin=f"{model.path.name}, trained elsewhere",
        )
        with naming(model.path):
            network = old and recipe_of(old).network
        notes = []
        if stated := _stated_scaling(options):
            network = _checked(network or _input_of(model), stated)
        elif not network:
            name, network = _find_scaling(model, draft, self.known)
            notes.append(f"Pixels are scaled to {name}, which suited the labels best; see --mean and --std.")
        self.network, self.recipe = network, choose_recipe(self.rows, "all").changed(network=network)
        self.draft = draft.changed(recipe=self.recipe.model_dump(mode="json"), notes=tuple(notes))

    def inputs(self, rows: Array) -> Floats:
        inputs, problems = np.zeros((len(rows), self.network.value_count), np.float32), []
        for values, row in zip(inputs, (self.rows[number] for number in rows), strict=True):
            try:
                values[:] = self.network.read(row.file)
            except DataError as error:
                problems.append(row_problem(row, error))
        report_problems(problems)
        return inputs

    def scored(self) -> tuple[Array, Described]:
        """The labelled images and their resampled copies, after their scores. A copy's are NaN."""
        images = load_images(self.known, self.recipe)
        features, image_of = images.with_copies()
        scores = np.full((len(features), self.model.output_size), np.nan)
        scores[: len(images.files)] = [self.model.logits(self.network.read(file)) for file in images.files]
        files = np.array([str(file) for file in images.files])
        labels, specimens = images.labels[image_of], images.specimens[image_of]
        return scores, Described(labels, specimens, files[image_of], descriptor_of(features))


def _input_of(model: Model) -> NetworkInput:
    shape = read_listing(model.content).input_shape
    if found := NetworkInput.of_shape(shape):
        return found
    raise ModelError(f"{model.path} takes an input of shape {shape}, which is not one grey or colour image.")


def _stated_scaling(options: Options) -> dict[str, object]:
    stated: dict[str, object] = {"level": options.level} if options.level else {}
    for name, text in (("mean", options.mean), ("std", options.std)):
        if text:
            stated[name] = text.split(",") if "," in text else [text] * 3
    return stated


def _checked(network: NetworkInput, scaling: dict[str, object]) -> NetworkInput:
    try:
        return NetworkInput.model_validate(network.model_dump() | scaling)
    except ValidationError as error:
        raise SettingsError(
            "--mean and --std each take one number, or three with commas between, and --std none below zero."
        ) from error


def _find_scaling(model: Model, draft: Card, rows: Sequence[Row]) -> tuple[str, NetworkInput]:
    """The usual scaling under which the network does best."""
    plain = _input_of(model)
    networks = {name: plain.changed(**scaling) for name, scaling in SCALINGS.items()}
    labels, scores = [], []
    for number in np.random.default_rng(0).permutation(len(rows))[:TRIED_IMAGES]:
        with suppress(DataError):  # It is reported with the others, when all are read.
            pixels = plain.pixels(rows[number].file)
            scores.append([model.logits(network.scaled(pixels)) for network in networks.values()])
            labels.append(rows[number].label)
    classes, most = classes_of(labels), ""
    if len(classes) > 1:
        truth = targets_of(labels, classes)
        merits = [_merit(draft, found, truth) for found in np.array(scores).swapaxes(0, 1)]
        if max(merits)[0] >= CLEAR_ORDER:
            return list(networks.items())[merits.index(max(merits))]
        most = f": under the usual scalings it gets at most {max(merits)[0]:.0%} right"
    raise SettingsError(
        f"The labels do not show how {model.path} wants its pixels{most}. Say how with --mean and --std, "
        "as given to torchvision's Normalize, or with --level, the value of white."
    )


def _merit(draft: Card, scores: Array, truth: Array) -> tuple[float, float]:
    """The balanced accuracy, and to part equals, how steady the top class's lead is."""
    logits = logits_of(draft.changed(outputs="probabilities") if are_probabilities(scores) else draft, scores)
    leads = np.diff(np.sort(logits)[:, -2:])
    return best_order(logits, truth)[1], float(leads.mean() / (leads.std() + 1e-9))

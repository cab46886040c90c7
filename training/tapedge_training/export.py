"""Exports any model file: reads it and its calibration data, and settles what card the new file gets."""

from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tapedge.arrays import Array
from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.errors import DataError, ModelError, SettingsError, UnsupportedError
from tapedge.files import check_output
from tapedge.graph.form import Graph
from tapedge.graph.kelm_file import is_closed_form
from tapedge.graph.modelfile import find_model, naming, read_model_bytes
from tapedge.graph.read import read_graph, read_listing
from tapedge.inspection.display import aligned
from tapedge.taps.tapset import targets_of
from tapedge_calibration.calibrate import calibrated, examples_for, named
from tapedge_calibration.image_examples import ImageExamples
from tapedge_calibration.options import Options
from tapedge_calibration.promise import with_miss_rate
from tapedge_calibration.tap_examples import TapExamples
from tapedge_export.kelm import export_kelm
from tapedge_export.network import export_network, writer_for
from tapedge_export.onnx import to_onnx
from tapedge_training.authors.checkpoint import is_checkpoint

MOST_INPUTS, MOST_VALUES = 20_000, 1 << 26
"""A larger set is thinned evenly."""


def export_model(model: Path, data: Path | None, out: Path, options: Options) -> str:
    """Writes `out`, and says what it holds."""
    model = find_model(model)
    check_output(out, model)
    if not is_checkpoint(model):
        content = read_model_bytes(model)
        with naming(model):
            closed_form = is_closed_form(content)
        if closed_form and options != Options():
            raise SettingsError(
                f"{model} keeps its card as it is; give these options to `tapedge calibrate`."
            )
        if closed_form:
            return export_kelm(model, out)
    writer_for(out)
    graph, card, shape = _read_network(model)
    if data is None:
        raise SettingsError("Quantising needs data like what the model will judge; give --calibration DATA.")
    if options.miss_rate and card and card.thresholds:
        with naming(model):
            card, options = with_miss_rate(card, options.miss_rate), replace(options, miss_rate=None)
    ready = data.suffix.lower() == ".npy" and not options.rate_hz
    if options != Options() and (ready or (card and card.thresholds)):
        raise SettingsError(
            f"The card's options do not apply to {'ready inputs' if ready else 'a model with thresholds'}. "
            "Export without them, then give them to `tapedge calibrate`."
        )
    remarks: list[str] = []
    if ready:
        inputs, labels, noun = _read_inputs(data, graph), None, card.examples if card else "inputs"
    else:
        examples = _examples(model, graph, card, data, options)
        rows, noun = (
            np.arange(len(examples.labels))[_affordable(examples.labels, graph)],
            examples.draft.examples,
        )
        if noun == "taps" and not (card or options.scaling):
            remarks.append("Its taps were not scaled; if they were in training, give --scaling and --level.")
        card, labels = _card_and_labels(examples, card, options, remarks)
        inputs, labels = examples.inputs(rows), None if labels is None else labels[rows]

    fidelity = export_network(graph, out, inputs, labels=labels, card=card, input_shape=shape, examples=noun)
    if (written := read_card(out)) and written.thresholds:
        remarks.append(aligned(written.describe()))
    else:
        remarks.append("It has no thresholds, and passes nothing until `tapedge calibrate` gives it some.")
    return "\n".join([f"Wrote {out}: {fidelity.summary()}.", *remarks])


def _read_network(model: Path) -> tuple[Graph, Card | None, tuple[int, ...] | None]:
    """Also gives the input's shape where that has several axes, which the new file then keeps."""
    if is_checkpoint(model):
        from tapedge_training.authors.densenet import authors_card, load_authors_densenet
        from tapedge_training.networks.to_graph import to_graph

        graph, card = to_graph(load_authors_densenet(model)), authors_card()
        return graph, card if len(card.classes) == graph.output.size else None, None
    try:
        graph = read_graph(model)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error} Only a network that the native back end covers can be quantised; "
            "`tapedge calibrate` and `tapedge run` take this file as it is."
        ) from error
    if any(node.output.quant for node in graph.nodes):
        raise ModelError(f"{model} is already int8; export its float original.")
    shape = read_listing(read_model_bytes(model)).input_shape
    return graph, read_card(model), shape if sum(size > 1 for size in shape) > 1 else None


def _examples(
    model: Path, graph: Graph, card: Card | None, data: Path, options: Options
) -> TapExamples | ImageExamples:
    with TemporaryDirectory() as folder:
        if is_checkpoint(model):  # No back end runs one.
            (model := Path(folder, model.name)).write_bytes(to_onnx(graph))
        return examples_for(model, card, data, options, labelled=False)


def _affordable(inputs: Array, graph: Graph) -> slice:
    return slice(
        None, None, len(inputs) // int(np.clip(MOST_VALUES // graph.input.size, 64, MOST_INPUTS)) + 1
    )


def _read_inputs(path: Path, graph: Graph) -> Array:
    try:
        inputs: Array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # NumPy's header parser has no one error family.
        raise DataError(f"{path} is damaged, or is not an array of numbers from numpy.save.") from error
    if inputs.dtype.kind != "f" or inputs.ndim < 2 or prod(inputs.shape[1:]) != graph.input.size:
        raise DataError(
            f"Expected floats of shape (taps, {graph.input.size}) in {path}, "
            f"found {inputs.dtype.name} of shape {inputs.shape}."
        )
    return inputs[_affordable(inputs, graph)]


def _card_and_labels(
    examples: TapExamples | ImageExamples, old: Card | None, options: Options, remarks: list[str]
) -> tuple[Card | None, Array | None]:
    """The float model's card, its own or fitted to the labels, and the examples' class numbers.

    Labels that do not fit only get a remark.
    """
    card, labels = old if old is None or old.thresholds else examples.draft, None
    if not (examples.labels != "").any():
        return card, labels
    try:
        if old and old.thresholds:
            return old, targets_of(examples.labels, old.classes)
        scores, known = examples.scored()
        draft = named(examples.draft, scores, known, options, stated=old is not None)
        labels = targets_of(examples.labels, draft.classes)
        return calibrated(draft, scores, known, options), labels
    except (SettingsError, DataError) as error:
        if options.labels or options.sound:
            raise
        remarks.append(
            f"{'The labels were not used' if labels is None else 'No thresholds could be fitted'}. {error}"
        )
    return card, labels

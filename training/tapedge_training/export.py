"""Exports any model file: reads it and its calibration taps, and settles what card the new file gets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError, ModelError, SettingsError, UnsupportedError
from tapedge.files import check_output
from tapedge.graph.card import Card
from tapedge.graph.card_file import holds_kelm, read_card
from tapedge.graph.form import Graph
from tapedge.graph.modelfile import find_model
from tapedge.graph.read import read_graph
from tapedge.inspection.display import aligned
from tapedge.taps.dataset import load_taps, recordings_of
from tapedge.taps.tap import scale_windows
from tapedge_calibration.calibrate import Options, calibrated, draft_input, first_draft, name_outputs
from tapedge_export.kelm import export_kelm
from tapedge_export.network import export_network, float_outputs, writer_for
from tapedge_training.authors.checkpoint import is_checkpoint

MOST_TAPS = 20_000
"""A larger set is thinned evenly."""


@dataclass(frozen=True)
class _Calibration:
    """What `export_network` takes."""

    inputs: Array
    labels: Array | None
    card: Card | Callable[[Floats], Card | None] | None


def export_model(model: Path, data: Path | None, out: Path, options: Options) -> str:
    """Writes `out`, and says what it holds."""
    model = find_model(model)
    check_output(out, model)
    if not is_checkpoint(model) and holds_kelm(model):
        return export_kelm(model, out)
    writer_for(out)
    graph, card = _read_network(model)
    if data is None:
        raise SettingsError("Quantising needs taps like those the model will judge; give --calibration DATA.")
    ready = data.suffix.lower() == ".npy"
    if options != Options() and (ready or (card and card.thresholds)):
        raise SettingsError(
            f"The card's options do not apply to {'ready inputs' if ready else 'a model with thresholds'}. "
            "Export without them, then give them to `tapedge calibrate`."
        )
    remarks: list[str] = []
    if ready:
        found = _Calibration(_read_inputs(data, graph), None, card)
    else:
        found = _from_taps(model, graph, card, data, options, remarks)

    fidelity = export_network(graph, out, found.inputs, labels=found.labels, card=found.card)
    if (written := read_card(out)) and written.thresholds:
        remarks.append(aligned(written.describe()))
    else:
        remarks.append("It has no thresholds, and passes nothing until `tapedge calibrate` gives it some.")
    return "\n".join([f"Wrote {out}: {fidelity.summary()}.", *remarks])


def _read_network(model: Path) -> tuple[Graph, Card | None]:
    if is_checkpoint(model):
        from tapedge_training.authors.densenet import authors_card, load_authors_densenet
        from tapedge_training.networks.to_graph import to_graph

        graph, card = to_graph(load_authors_densenet(model)), authors_card()
        return graph, card if len(card.classes) == graph.output.size else None
    try:
        graph = read_graph(model)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error} Only a network that the native back end covers can be quantised; "
            "`tapedge calibrate` and `tapedge run` take this file as it is."
        ) from error
    if any(node.output.quant for node in graph.nodes):
        raise ModelError(f"{model} is already int8; export its float original.")
    return graph, read_card(model)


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
    return inputs[:: len(inputs) // MOST_TAPS + 1]


def _from_taps(
    model: Path, graph: Graph, card: Card | None, data: Path, options: Options, remarks: list[str]
) -> _Calibration:
    """Thresholds are carried over, or else fitted to the labels. Labels that do not fit only get a remark."""
    if min(graph.input.shape) > 1:
        raise DataError(f"{model} takes several channels; calibrate it on a .npy of its inputs.")
    recordings = recordings_of(data)
    draft = card if card and card.thresholds else first_draft(model, card, data)
    draft = draft_input(draft, recordings, options, new=not draft.thresholds)
    if not (card or options.scaling):
        remarks.append("Its taps were not scaled; if they were in training, give --scaling and --level.")
    # A spectral head may listen for longer than the network does.
    length = graph.input.size
    taps = load_taps(
        recordings, replace(draft.framing, length=length, lead=min(draft.framing.lead, length - 1))
    )
    taps = taps[:: len(taps) // MOST_TAPS + 1]
    inputs, known, carried = (
        scale_windows(taps.windows, draft.scaling, draft.level),
        taps.labels != "",
        card and draft,
    )
    if draft.head or not known.any():
        return _Calibration(inputs, None, carried)

    @contextmanager
    def remarking(outcome: str) -> Iterator[None]:
        try:
            yield
        except (SettingsError, DataError) as error:
            if options.labels or options.sound:
                raise
            remarks.append(f"{outcome} {error}")

    def fitted(found: Floats) -> Card | None:
        with remarking("No thresholds could be fitted."):
            return calibrated(draft, found[known], taps[known], options)
        return carried

    with remarking("The labels were not used."):
        if draft.thresholds:
            return _Calibration(inputs, taps.targets(draft.classes), carried)
        scores = float_outputs(graph, inputs[known])
        draft = name_outputs(draft, scores, taps[known], options, stated=card is not None)
        return _Calibration(inputs, taps.targets(draft.classes), fitted)
    return _Calibration(inputs, None, carried)

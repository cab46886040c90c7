"""Writes closed-form models with their cards: as operators in TFLite or ONNX, or as matrices in an `.npz`."""

from pathlib import Path

import numpy as np

from tapedge.card.file import read_card, with_card
from tapedge.card.form import Card
from tapedge.errors import ModelError, SettingsError
from tapedge.files import write_output
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Graph
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.kelm import Kelm
from tapedge.graph.kelm_file import holds_head, holds_matrices, matrices_in, read_kelm
from tapedge.graph.modelfile import naming, read_model_bytes
from tapedge.graph.read import read_graph
from tapedge_calibration.tap_model import NETWORK, TapModel

TOLERANCE = 1e-4


def check_kelm_path(out: Path) -> None:
    if out.suffix.lower() not in (".tflite", ".onnx", ".npz"):
        raise SettingsError(f"A model is written as .tflite, .onnx or .npz, not as {out.name}; change --out.")


def is_npz(out: Path) -> bool:
    return out.suffix.lower() == ".npz"


def write_tap_model(model: TapModel, card: Card, out: Path) -> Card:
    """The suffix gives the format. Returns the card as it was written."""
    check_kelm_path(out)
    if not is_npz(out):
        write_output(out, with_card(_operators(model.graph(), out), card))
        return card
    assert NETWORK not in model.families, "an .npz holds no network"
    card = card.changed(recipe=card.recipe | model.recipe)
    write_output(out, npz_bytes(model.blend.matrices(), card.to_json()))
    return card


def write_kelm(kelm: Kelm, card: Card | None, out: Path) -> None:
    """A model from features to scores. ONNX is written only if ONNX Runtime gives the KELM's scores."""
    check_kelm_path(out)
    if is_npz(out):
        content = npz_bytes(kelm.matrices())
    elif out.suffix.lower() == ".tflite":
        features = Expression.input(1, kelm.feature_count)
        content = _operators(build({"scores": kelm.expression(features)}), out)
    else:
        from tapedge_export.kelm_onnx import kelm_onnx

        if not (difference := _runtime_difference(kelm, content := kelm_onnx(kelm))) <= TOLERANCE:
            raise ModelError(f"ONNX Runtime's scores are off by {difference:.2g}, so {out} was not written.")
    write_output(out, with_card(content, card) if card else content)


def export_kelm(model: Path, out: Path) -> str:
    """Writes a closed-form model again in the format of `out`."""
    check_kelm_path(out)
    content, card = read_model_bytes(model), read_card(model)
    if card is None or (card.kind == "images" and holds_matrices(content)):
        write_kelm(read_kelm(model), card, out)
    elif not is_npz(out) and card.kind != "images":
        card = card.changed(recipe={"heads": card.recipe.get("heads", {"KELM": 1})})
        write_output(out, with_card(_operators(read_graph(model), out), card))
    elif holds_matrices(content) and not holds_head(content):
        with naming(model):
            write_output(out, npz_bytes(matrices_in(content).matrices(), card.to_json()))
    else:
        raise SettingsError(
            f"{model} keeps no fixed matrices to write {out.name} from; train to that format."
        )
    return f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB): the same closed-form model."


def _operators(graph: Graph, out: Path) -> bytes:
    """Only the writer that is needed is imported, since onnx takes seconds on a Pi."""
    if out.suffix.lower() == ".tflite":
        from tapedge_export.tflite import to_tflite

        return to_tflite(graph)
    from tapedge_export.onnx import to_onnx

    return to_onnx(graph)


def _runtime_difference(kelm: Kelm, content: bytes) -> float:
    """The largest, on features that lie at some of the centres."""
    import onnxruntime

    centres, scales = kelm.centres[:: len(kelm.centres) // 64 + 1], kelm.projection
    if scales.ndim == 1:
        offsets = centres / np.where(scales == 0, 1, scales)
    else:
        offsets = np.linalg.lstsq(scales.T, centres.T)[0].T
    features = (kelm.mean + offsets).astype(np.float32)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return float(np.abs(session.run(None, {"features": features})[0] - kelm.scores(features)).max())

"""Writes a KELM and its card as an `.npz` or as ONNX."""

from pathlib import Path

import numpy as np

from tapedge.engine.kelm import Kelm
from tapedge.engine.kelm_file import read_kelm
from tapedge.errors import ModelError, SettingsError
from tapedge.files import write_atomically
from tapedge.graph.card import Card
from tapedge.graph.card_file import read_card, with_card
from tapedge.graph.formats.npz import npz_bytes
from tapedge_export.kelm_onnx import kelm_onnx

TOLERANCE = 1e-4


def check_kelm_path(out: Path) -> None:
    if out.suffix.lower() not in (".npz", ".onnx"):
        raise SettingsError(f"A KELM is written as .npz or .onnx, not as {out.name}; change --out.")


def write_kelm(kelm: Kelm, card: Card | None, out: Path) -> None:
    """The suffix gives the format. ONNX is written only if ONNX Runtime gives the KELM's scores for it."""
    check_kelm_path(out)
    if out.suffix.lower() == ".npz":
        content = npz_bytes(kelm.matrices())
    elif not (difference := _runtime_difference(kelm, content := kelm_onnx(kelm))) <= TOLERANCE:
        raise ModelError(f"ONNX Runtime's scores are off by {difference:.2g}, so {out} was not written.")
    write_atomically(out, with_card(content, card) if card else content)


def export_kelm(model: Path, out: Path) -> str:
    """Writes a KELM's file again in the format of `out`, and says what it holds."""
    kelm = read_kelm(model)
    write_kelm(kelm, read_card(model), out)
    return (
        f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB): a KELM of {len(kelm.centres):,} centres, "
        f"{kelm.feature_count} features in and {kelm.class_count} scores out."
    )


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

"""The files in kelm-1 were written by release 0.1.0 from simulated taps, with the scores that it gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from tapedge import load_model
from tapedge.card.file import read_card
from tapedge.graph.kelm_file import holds_matrices
from tapedge.inspection.judging.judge import load_judge
from tapedge.taps.dataset import load_taps
from tapedge.taps.features import tap_features
from tapedge.taps.tap import scale_windows
from tapedge_export.kelm import export_kelm

FOLDER = Path(__file__).with_name("kelm-1")
EXPECTED = dict(np.load(FOLDER / "expected.npz"))
WINDOWS = EXPECTED.pop("windows").astype(np.float32)


def scores(path, backend="auto"):
    card, model = read_card(path), load_model(path, backend)
    return np.array([*map(model.logits, scale_windows(WINDOWS, card.scaling, card.level))])


@pytest.mark.parametrize("name", EXPECTED)
def test_an_old_file_gives_its_old_scores_and_exports_as_operators(name, tmp_path):
    assert scores(FOLDER / name) == pytest.approx(EXPECTED[name], abs=1e-3)
    export_kelm(FOLDER / name, out := tmp_path / "new.tflite")
    assert not holds_matrices(out.read_bytes())
    # Int8 runtimes round differently, by a step an operator.
    assert scores(out, "litert") == pytest.approx(EXPECTED[name], abs=0.1 if "network" in name else 5e-3)


def test_a_stock_back_end_never_runs_the_network_that_only_carried_a_head():
    name = "spectral-head.tflite"
    assert scores(FOLDER / name, "litert") == pytest.approx(EXPECTED[name], abs=1e-3)


@pytest.mark.parametrize(("length", "rate_hz", "size"), [(1001, 44_100, 185.55), (4096, 96_000, 159.78)])
def test_the_old_features_are_the_same_at_other_lengths_and_rates(length, rate_hz, size):
    found = tap_features(np.resize(WINDOWS[0], (1, length)), rate_hz, "decay-1+timbre-2+modes-2")
    assert np.linalg.norm(found) == pytest.approx(size, rel=1e-4)


@pytest.mark.parametrize("name", ["kelm.npz", "kelm.onnx", "taught.tflite"])
def test_the_released_files_give_their_top_classes(shared, name):
    folder = shared / "released/0.1.0"
    judge = load_judge(folder / name)
    found = [judge.judge(tap).label for tap in load_taps(folder / "taps.csv", judge.framing)]
    assert found == [top for top, _ in json.loads((folder / "expected.json").read_text())[name]]

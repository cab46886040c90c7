import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tapedge
from support.recordings import knock, listener
from tapedge.card.file import read_card, with_card
from tapedge.card.form import Card, Probe
from tapedge.errors import ModelError
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.kelm import Kelm
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite

KELM = Kelm(np.zeros(2), np.ones(2, np.float32), np.eye(2), np.eye(2) / 3)
CARD = Card(
    classes=("sound", "fêlé"),
    sound=("sound",),
    probes={"distance": Probe(features="shape", mean=np.zeros(2), weights=np.eye(2, dtype=np.float32) / 3)},
)
FILES = {"tflite": to_tflite(listener()), "onnx": to_onnx(listener()), "npz": npz_bytes(KELM.matrices())}


@pytest.mark.parametrize("kind", FILES)
def test_a_card_goes_in_comes_out_and_is_replaced(kind):
    assert read_card(FILES[kind]) is None
    once = with_card(FILES[kind], CARD)
    twice = with_card(with_card(FILES[kind], Card(classes=("a", "b"))), CARD)
    assert len(once) == len(twice)
    found = read_card(twice)
    assert found.to_json() == CARD.to_json()
    np.testing.assert_array_equal(
        found.probes["distance"].weights, CARD.probes["distance"].weights, strict=True
    )


@pytest.mark.parametrize(("kind", "backend"), [("tflite", "litert"), ("onnx", "onnxruntime")])
def test_stock_runtimes_still_run_the_file(tmp_path, kind, backend):
    window, plain, carded = knock(np.random.default_rng(0)), tmp_path / "plain", tmp_path / "carded"
    plain.write_bytes(FILES[kind])
    carded.write_bytes(with_card(FILES[kind], CARD))
    expected = tapedge.load_model(plain, "native").logits(window)
    np.testing.assert_allclose(tapedge.load_model(carded, backend).logits(window), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "novelty": 1}, "version 3, newer"),
        ({"sound": ["other"]}, "sound ones among them"),
        ({"framing": {"length": 10**9}}, "window length must be"),
        ({"version": 1}, "a part of version 1 is missing"),
        ({"thresholds": {"green": [float("nan")], "red": 0}}, "thresholds.green"),
        ({"probes": {"x": {"features": "a", "mean": {"type": "O", "shape": [1], "base64": ""}}}}, "x.mean"),
    ],
)
def test_a_newer_or_damaged_card_is_refused(change, message):
    with pytest.raises(ModelError, match=message):
        Card.from_json(json.dumps(json.loads(CARD.to_json()) | change))


@settings(max_examples=200)
@given(st.sampled_from(list(FILES)), st.integers(0, 2**32))
def test_damage_gives_a_card_none_or_a_model_error(kind, seed):
    rng, content = np.random.default_rng(seed), bytearray(with_card(FILES[kind], CARD))
    for at in rng.integers(len(content), size=3):
        content[at] = rng.integers(256)
    try:
        card = read_card(bytes(content[: rng.choice([len(content), rng.integers(len(content))])]))
    except ModelError as error:
        assert str(error).startswith("Cannot use the model: ")
    else:
        assert card is None or card.describe()


def test_a_card_says_how_the_input_is_scaled():
    def window(**scaling):
        return dict(CARD.model_copy(update=scaling).describe())["Window"]

    assert window().endswith("before the onset")
    assert window(scaling="peak").endswith("scaled to a peak of 1")
    assert window(level=32768).endswith("scaled times 32768")

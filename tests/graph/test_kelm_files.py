import io
import zipfile

import numpy as np
import onnx
import pytest

from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.errors import ModelError, SettingsError
from tapedge.graph.formats import npz
from tapedge.graph.kelm import Kelm
from tapedge.graph.kelm_file import read_kelm
from tapedge_calibration.kelm import solve_kelm
from tapedge_calibration.projections import standardise, whiten
from tapedge_export.kelm import export_kelm, write_kelm

LABELS = np.arange(60) % 3
FEATURES = (np.random.default_rng(0).normal(1000, 1, (60, 5)) + np.eye(3, 5)[LABELS]).astype(np.float32)
KELM = solve_kelm(FEATURES, LABELS, whiten, 0.1, 1000)
CARD = Card(kind="images", classes=("a", "b", "c"))


def saved(save=np.savez, **changes):
    arrays = {"version": np.array(1), **KELM.matrices(), **changes}
    save(content := io.BytesIO(), **{name: array for name, array in arrays.items() if array is not None})
    return content.getvalue()


def test_numpy_alone_evaluates_the_npz(tmp_path):
    write_kelm(KELM, CARD, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz", allow_pickle=False) as m:
        codes = (FEATURES.astype(float) - m["mean"]) @ m["projection"]
        squares = ((codes[:, None] - m["centres"]) ** 2).sum(axis=-1)
        np.testing.assert_allclose(np.exp(-squares) @ m["weights"], KELM.scores(FEATURES), atol=1e-9)
        assert m["card.json"] == CARD.to_json()


@pytest.mark.parametrize("projection", [standardise, whiten])
def test_onnx_runtime_matches_and_the_round_trip_is_exact(tmp_path, projection):
    import onnxruntime

    kelm = solve_kelm(FEATURES, LABELS, projection, 0.1, 1000)
    write_kelm(kelm, CARD, tmp_path / "a.npz")
    export_kelm(tmp_path / "a.npz", tmp_path / "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    (scores,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(
        ["scores"], {"features": FEATURES + 0.5}
    )
    np.testing.assert_allclose(scores, kelm.scores(FEATURES + 0.5), atol=1e-6)
    assert read_card(tmp_path / "a.onnx").to_json() == CARD.to_json()
    export_kelm(tmp_path / "a.onnx", tmp_path / "b.npz")
    assert (tmp_path / "b.npz").read_bytes() == (tmp_path / "a.npz").read_bytes()


def test_other_formats_are_refused(tmp_path):
    with pytest.raises(SettingsError, match=r"\.onnx or \.npz"):
        write_kelm(KELM, CARD, tmp_path / "a.pt")


@pytest.mark.filterwarnings("error")
def test_a_row_that_is_not_finite_gives_nan_and_spoils_no_other():
    rows = FEATURES[:3].copy()
    rows[0, 1], rows[1, 2] = np.inf, np.nan
    assert np.isnan(KELM.scores(rows)).sum(axis=1).tolist() == [3, 3, 0]
    with pytest.raises(ModelError, match="rows of 5 features"):
        KELM.scores(np.zeros(4))


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"version": np.array(3)}, "version 3, newer than 2"),
        ({"version": None}, "not a model written by tapedge"),
        ({"weights": None}, "no weights"),
        ({"weights": KELM.weights[1:]}, "do not fit together"),
        ({"mean": np.float32(1)}, "do not fit together"),
        ({"centres": KELM.centres * np.nan}, "finite numbers in its centres"),
        ({"mean": np.array(list("abcde"))}, "finite numbers in its mean"),
        ({"mean": np.array([print])}, "pickles"),
        ({f"extra{number}": np.zeros(1) for number in range(70)}, "past the limit"),
    ],
)
def test_a_wrong_npz_is_refused_with_its_name_and_the_cause(tmp_path, changes, cause):
    (tmp_path / "a.npz").write_bytes(saved(**changes))
    with pytest.raises(ModelError, match=rf"a\.npz.*{cause}"):
        read_kelm(tmp_path / "a.npz")


def test_a_small_file_cannot_unpack_to_a_large_one(monkeypatch):
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 1 << 20)
    assert npz.read_npz(saved(np.savez_compressed))[0].keys() == KELM.matrices().keys()
    with pytest.raises(ModelError, match="past the limit"):
        npz.read_npz(saved(np.savez_compressed, padding=np.zeros(1 << 18)))
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("mean.npy", b"0")
    with pytest.raises(ModelError, match="compressed in a way"):
        npz.read_npz(content.getvalue())


def test_damage_is_an_error_or_harmless():
    rng, content, refused = np.random.default_rng(0), npz.npz_bytes(KELM.matrices()), 0
    for _ in range(1000):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(damaged))] ^= rng.integers(1, 256, dtype=np.uint8)
        try:
            np.testing.assert_array_equal(Kelm.of(npz.read_npz(damaged.tobytes())[0]).weights, KELM.weights)
        except ModelError:
            refused += 1
    assert refused > 800

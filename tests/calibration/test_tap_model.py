from dataclasses import replace

import numpy as np
import pytest
import soxr

from support.recordings import RATE, knock, knocks, stream
from tapedge import load_model
from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.errors import SettingsError
from tapedge.graph.interpreter import run
from tapedge.taps.dataset import Recording, load_taps, read_taps
from tapedge.taps.features import tap_features
from tapedge.taps.tap import Framing
from tapedge_calibration.folds import split
from tapedge_calibration.longer_window import lengthened
from tapedge_calibration.tap_model import Features, band_of, fit_in_best_window
from tapedge_export.kelm import export_kelm, write_tap_model

DRAFT = Card(classes=("sound", "cracked"), sound=("sound",))


def clips(after_s, second_hit_s=None):
    rng, found = np.random.default_rng(0), []
    for number in range(12):
        label = ("sound", "cracked")[number % 2]
        times_s = [0.05, 0.05 + second_hit_s] if second_hit_s else [0.05]
        sounds = [knock(rng, label, 8192) for _ in times_s]
        samples = stream(sounds, times_s, 0.05 + after_s, seed=number)
        found.append(Recording(str(number), label, samples=samples, rate_hz=RATE, onset=2400))
    return found


@pytest.mark.parametrize(
    ("data", "length"),
    [(clips(0.3), 8192), (clips(0.12), 4096), (clips(0.06), None), (clips(0.3, second_hit_s=0.1), 4096)],
)
def test_a_window_is_lengthened_only_as_far_as_single_taps_fill_it(data, length):
    longer = lengthened(data, load_taps(data, Framing()))
    assert (longer and longer.framing.length) == length
    if longer:
        assert np.array_equal(longer.windows, [tap.window for _, tap in read_taps(data, longer.framing, [])])


@pytest.mark.parametrize(("start", "length"), [(0, 1024), (1024, 2048)])
def test_the_longer_window_is_taken_only_where_there_is_something_to_gain(start, length):
    taps = knocks(15)
    taps.wide[:, :start] = np.random.default_rng(0).normal(0, 0.05, (len(taps), start))
    short = replace(taps, framing=replace(taps.framing, length=1024), wide=taps.wide[:, :1024])
    model, taken = fit_in_best_window([short, taps], DRAFT, split(taps))
    assert taken.framing.length == model.features.framing.length == length


def test_the_band_ends_where_some_of_the_recordings_do():
    taps = knocks(10)
    taps.wide[:] += np.random.default_rng(0).normal(0, 0.01, taps.wide.shape)
    assert band_of(taps) == (250, 15_000)
    narrow = soxr.resample(soxr.resample(taps.wide[10:].T.copy(), RATE, 16_000), 16_000, RATE)
    taps.wide[10:] = narrow[:2048].T * np.hanning(2048)
    assert 6500 < band_of(taps)[1] < 8000


@pytest.fixture(scope="module")
def fitted():
    model, _ = fit_in_best_window([taps := knocks(20)], DRAFT, split(taps))
    unseen = knocks(10, seed=1)
    scores = model.fit.model.scores(Features.of(unseen, band_hz=model.features.band_hz).values)
    assert scores.argmax(1).tolist() == unseen.targets(DRAFT.classes).tolist()
    return model, unseen.windows, scores


@pytest.mark.parametrize(("suffix", "runtime"), [(".tflite", "litert"), (".onnx", "onnxruntime")])
def test_the_file_is_the_model_in_every_runtime(fitted, tmp_path, suffix, runtime):
    model, windows, scores = fitted
    write_tap_model(model, model.draft(DRAFT), tmp_path / "m.npz")
    export_kelm(tmp_path / "m.npz", tmp_path / "same.npz")
    assert (tmp_path / "same.npz").read_bytes() == (tmp_path / "m.npz").read_bytes()
    export_kelm(tmp_path / "m.npz", exported := tmp_path / f"exported{suffix}")
    write_tap_model(model, model.draft(DRAFT), out := tmp_path / f"m{suffix}")
    for path, backend in ((out, "native"), (out, runtime), (exported, runtime)):
        assert np.array([*map(load_model(path, backend).logits, windows)]) == pytest.approx(scores, abs=5e-3)
    with pytest.raises(SettingsError, match="no fixed matrices"):
        export_kelm(out, tmp_path / "back.npz")


def test_numpy_alone_scores_the_npz(fitted, tmp_path):
    model, windows, scores = fitted
    write_tap_model(model, model.draft(DRAFT), path := tmp_path / "m.npz")
    recipe, m = read_card(path).recipe, dict(np.load(path))
    features = tap_features(windows, RATE, recipe["features"], recipe["band_hz"])
    found = features @ m["linear"] + m["bias"]
    for k in range(sum(name.startswith("centres") for name in m)):
        codes = (features[:, m[f"columns{k}"]] - m[f"mean{k}"]) * m[f"projection{k}"]
        found += np.exp(-((codes[:, None] - m[f"centres{k}"]) ** 2).sum(-1)) @ m[f"weights{k}"]
    assert found == pytest.approx(scores, abs=1e-3)
    assert load_model(path).logits(windows[0]) == pytest.approx(scores[0], abs=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("length", "rate_hz", "folds", "sound"),
    [(64, 1000, 5, ("sound",)), (65, 48_000, 1, ()), (777, 10_000_000, 2, ("sound",))],
)
def test_the_least_data_in_any_framing_gives_finite_scores(length, rate_hz, folds, sound):
    taps = knocks(4, ("sound", "cracked", "void"))
    taps = replace(taps, framing=Framing(rate_hz, length, 0), wide=taps.wide[:, :length])
    draft = Card(classes=taps.classes, sound=sound)
    model, _ = fit_in_best_window([taps], draft, parts := split(taps, folds))
    held = np.concatenate([rows for _, rows in parts.folds])
    assert np.isfinite(model.fit.scores).all(1).nonzero()[0].tolist() == sorted(held)
    assert np.isfinite(run(model.graph(), np.vstack([taps.windows, np.zeros(length)]))).all()

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.recordings import RATE, knock, knocks, stream, write_table, write_wav
from tapedge import load_model
from tapedge.card.file import read_card
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.verdict import GREEN, Verdict
from tapedge.taps.dataset import load_taps
from tapedge.taps.tap import scale_windows
from tapedge_calibration import tap_model
from tapedge_export.teach import load_base, teach

BUNDLED = "densenet_int8.tflite"


def spots_in_files(folder, spots=3, sounds=("sound", "cracked"), labels=("sound", "cracked"), seed=0):
    """A subfolder a class, and a recording of five taps a spot."""
    rng = np.random.default_rng(seed)
    for sound, label in zip(sounds, labels, strict=True):
        for spot in range(spots):
            samples = stream([knock(rng, sound) for _ in range(5)], 0.1 + 0.3 * np.arange(5), seed=rng)
            write_wav(folder / label / f"{spot}.wav", samples, RATE)
    return folder


def verdicts(model, taps):
    judge = load_judge(model)
    return np.array([judge.judge(tap).verdict for tap in taps])


@pytest.mark.parametrize("suffix", [".tflite", ".npz"])
def test_three_spots_a_class_teach_a_simulated_model_real_taps(cli, tmp_path, suffix):
    out = tmp_path / f"job{suffix}"
    code, said, _ = cli("teach", BUNDLED, spots_in_files(tmp_path / "taps"), "--out", out)
    card = read_card(out)
    assert code == 0 and "left out in 3 folds" in said and "cannot tell" not in said
    assert (card.classes, card.simulated, card.measured.accuracy) == (("sound", "cracked"), False, 1)
    unseen = load_taps(spots_in_files(tmp_path / "unseen", seed=1), card.framing)
    found = verdicts(out, unseen)
    assert (found[unseen.labels == "sound"] == Verdict.MATCH).mean() > 0.5
    assert not set(GREEN) & set(found[unseen.labels == "cracked"])


@pytest.mark.parametrize(("suffix", "runtime"), [(".tflite", "litert"), (".onnx", "onnxruntime")])
def test_a_stock_runtime_gives_the_taught_classes_from_the_networks_features(
    tmp_path, monkeypatch, suffix, runtime
):
    monkeypatch.setattr(tap_model, "HEADS", tap_model.HEADS[-1:])
    monkeypatch.setattr(tap_model, "NETWORK_HEADS", (replace(tap_model.NETWORK_HEADS[0], prior=1e3),))
    out, unseen = tmp_path / f"job{suffix}", knocks(5, seed=1)
    card = teach(load_base(Path(BUNDLED), out), knocks(20), out)
    assert "KELM on network" in card.recipe["heads"] and card.scaling == read_card(Path(BUNDLED)).scaling
    windows = scale_windows(unseen.windows, card.scaling, card.level)
    ours, stock = (np.array([*map(load_model(out, name).logits, windows)]) for name in ("native", runtime))
    assert ours.shape == (10, 2) and ours == pytest.approx(stock, abs=0.1)
    assert stock.argmax(1).tolist() == unseen.targets(card.classes).tolist()


def test_classes_that_sound_alike_are_said_to_and_decide_nothing(cli, tmp_path):
    data, out = spots_in_files(tmp_path / "taps", 8, sounds=("sound", "sound")), tmp_path / "job.npz"
    _, said, _ = cli("teach", BUNDLED, data, "--out", out)
    assert "cannot tell the classes apart" in said
    assert set(verdicts(out, load_taps(data, read_card(out).framing))) <= {Verdict.UNSURE, Verdict.RETAP}


def test_two_defects_that_sound_alike_are_named_and_still_called(cli, tmp_path):
    data = spots_in_files(tmp_path / "taps", 4, ("sound", "cracked", "cracked"), ("sound", "crack", "void"))
    _, said, _ = cli("teach", BUNDLED, data, "--out", tmp_path / "job.npz")
    assert "cannot tell 'crack' from 'void'" in said
    assert read_card(tmp_path / "job.npz").measured.sound_pass_rate > 0.5


def test_files_of_one_tap_are_flagged_as_flattering(cli, tmp_path):
    _, said, _ = cli(
        "teach", BUNDLED, write_table(tmp_path / "taps", knocks(6)), "--out", tmp_path / "job.npz"
    )
    assert "runs of neighbouring files" in said and "Expect less" in said


def test_a_taught_kelm_can_be_taught_again(cli, tmp_path):
    data, first, second = spots_in_files(tmp_path / "taps"), tmp_path / "a.npz", tmp_path / "b.onnx"
    assert (
        cli("teach", BUNDLED, data, "--out", first)[0] == cli("teach", first, data, "--out", second)[0] == 0
    )
    window = knock(np.random.default_rng(0))
    assert load_model(second).logits(window) == pytest.approx(load_model(first).logits(window), abs=1e-4)


@pytest.mark.parametrize(
    ("spots", "labels", "out", "words"),
    [
        (2, ("sound", "cracked"), "job.tflite", "3 spots or more of each class, but 'sound' has 2"),
        (3, ("a", "b"), "job.tflite", "--sound"),
        (3, ("sound", "cracked"), "job.h5", ".tflite, .onnx or .npz"),
        (3, ("sound", "cracked"), "old.tflite", "another name"),
    ],
)
def test_what_cannot_be_taught_is_refused_and_nothing_changes(cli, tmp_path, spots, labels, out, words):
    model, content = tmp_path / "old.tflite", load_model(BUNDLED).content
    model.write_bytes(content)
    data = spots_in_files(tmp_path / "taps", spots, labels=labels)
    code, _, error = cli("teach", model, data, "--out", tmp_path / out)
    assert code == 1 and words in error
    assert model.read_bytes() == content and not list(tmp_path.glob("job*"))


def test_live_taps_are_kept_as_data_that_no_later_lesson_joins(cli, tmp_path):
    out = tmp_path / "job.npz"
    for number in (1, 2):
        code, _, prompts = cli(
            "teach", BUNDLED, "--out", out, "--rig", "sim", "--taps", 2, "--labels", "ok,void"
        )
        card = read_card(out)
        kept = load_taps(tmp_path / f"job-taps-{number}", card.framing)
        assert code == 0 and "Tap void spot 3 of 3, 2 times." in prompts
        assert (len(kept), len(set(kept.spots)), kept.simulated) == (12, 6, True)
    assert (card.classes, card.simulated, card.equipment.microphone) == (("ok", "void"), True, "simulated")


@pytest.mark.parametrize("labels", ["sound", "sound,Sound", "sound,,void", "a,b"])
def test_bad_labels_are_refused_before_any_tap(cli, tmp_path, labels):
    code, _, error = cli("teach", BUNDLED, "--out", tmp_path / "job.npz", "--rig", "sim", "--labels", labels)
    assert code == 1 and "Tap" not in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["stock-int8.tflite", "stock-int8.onnx"])
def test_a_stock_network_without_a_card_can_be_taught(cli, tmp_path, shared, name):
    data, out = spots_in_files(tmp_path / "taps"), tmp_path / name
    assert cli("teach", shared / "models/paper-densenet" / name, data, "--out", out)[0] == 0
    judge = load_judge(out)
    unseen = load_taps(spots_in_files(tmp_path / "unseen", seed=1), judge.framing)
    assert [judge.judge(tap).label for tap in unseen] == unseen.labels.tolist()


def test_specimens_are_left_out_where_files_of_one_tap_name_them(cli, tmp_path):
    header, *rows = write_table(tmp_path, knocks(9)).read_text().splitlines()
    named = [f"{row},panel {(number + number // 9) % 3}" for number, row in enumerate(rows)]
    (tmp_path / "labels.csv").write_text("\n".join([f"{header},specimen", *named]))
    _, said, _ = cli("teach", BUNDLED, tmp_path / "labels.csv", "--out", tmp_path / "job.npz")
    assert "with whole specimens left out in 3 folds" in said and "Expect less" not in said

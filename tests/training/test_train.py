import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.recordings import knock, knocks, write_table
from tapedge.card.file import read_card
from tapedge.errors import DataError
from tapedge.taps.dataset import recordings_of
from tapedge_training.job import resumable
from tapedge_training.optimise import trainer
from tapedge_training.optimise.resume import state_path
from tapedge_training.train import command
from tapedge_training.train import network as network_model

QUICK = ("--arch", "ticnn", "--steps", 50, "--folds", 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("train"), knocks(30))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("test"), knocks(15, seed=1))


def assert_it_judges(cli, model, unseen):
    rates = json.loads(cli("evaluate", model, unseen, "--json")[1])
    assert rates["accuracy"] == 1
    assert rates["false_pass_rate"] == 0
    assert rates["undecided_rate"] < 0.4


@pytest.mark.parametrize(
    ("name", "options", "origin", "held_out"),
    [
        (
            "m.tflite",
            ("--steps", 40, "--folds", 1),
            "densenet, 40 steps of the default recipe on 48 taps",
            12,
        ),
        ("m.onnx", QUICK, "ticnn, 50 steps of the default recipe on 60 taps", 60),
    ],
)
def test_from_recordings_to_an_int8_file(cli, data, unseen, tmp_path, name, options, origin, held_out):
    code, out, err = cli("train", data, "--out", tmp_path / name, *options)
    assert code == 0, err
    assert "left" in err
    assert "Specimens could not be left out" in out
    assert {file.name for file in tmp_path.iterdir()} == {name, "m.float.onnx", "m.training.png"}
    card = read_card(tmp_path / name)
    assert card.origin.startswith(origin)
    assert card.measured.count == held_out
    assert Image.open(tmp_path / "m.training.png").width > 1000
    assert_it_judges(cli, tmp_path / name, unseen)


def test_ctrl_c_keeps_the_work_and_the_same_command_finishes_it(cli, data, tmp_path, monkeypatch):
    calls, augment = [], trainer.augment

    def interrupting(*arguments):
        calls.append(1)
        if len(calls) == 70:
            os.kill(os.getpid(), signal.SIGINT)
        return augment(*arguments)

    monkeypatch.setattr(trainer, "augment", interrupting)
    code, _, err = cli("train", data, "--out", tmp_path / "m.tflite", *QUICK)
    assert (code, [file.name for file in tmp_path.iterdir()]) == (1, ["m.tflite.resume"])
    assert "run the same command" in err
    code, _, err = cli("train", data, "--out", tmp_path / "m.tflite", *QUICK)
    assert (code, len(calls)) == (0, 150)
    assert "resuming after step 70" in err
    assert not (tmp_path / "m.tflite.resume").exists()


def test_the_default_is_closed_form_and_needs_no_pytorch(cli, data, unseen, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from tapedge.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", program, "train", data, "--out", tmp_path / "m.tflite"], check=True)
    assert {file.name for file in tmp_path.iterdir()} == {"m.tflite", "m.training.png"}
    assert read_card(tmp_path / "m.tflite").origin.startswith("closed form")
    assert_it_judges(cli, tmp_path / "m.tflite", unseen)


def test_one_fold_and_a_miss_rate_reach_a_closed_form_card(cli, data, tmp_path):
    code, _, err = cli("train", data, "--out", tmp_path / "m.npz", "--folds", 1, "--miss-rate", 0.2)
    card = read_card(tmp_path / "m.npz")
    assert code == 0 and card.miss_rate == 0.2, err
    assert card.measured.count == 12 and card.measured.accuracy == 1


@pytest.mark.parametrize(("network_is_right", "origin"), [(True, "ticnn"), (False, "closed form")])
def test_with_enough_data_and_room_auto_takes_a_network_that_wins(
    cli, tmp_path, monkeypatch, network_is_right, origin
):
    taps = knocks(20, labels=("cracked", "void"))  # They sound alike, so the closed form is left guessing.
    taps = replace(taps, labels=np.where(taps.labels == "void", "sound", taps.labels))
    monkeypatch.setattr(command, "NETWORK_TAPS", 30)
    monkeypatch.setattr(command, "NETWORK_SPOTS", 30)
    monkeypatch.setattr(network_model, "CHALLENGER", "ticnn")
    monkeypatch.setattr(
        network_model, "predict", lambda _, examples: np.eye(2)[examples.targets ^ (not network_is_right)]
    )
    options = "--out", tmp_path / "m.tflite", "--arch", "auto", "--steps", 2, "--folds", 2
    _, out, err = cli("train", write_table(tmp_path / "taps", taps), *options)
    assert f"ticnn {network_is_right:.1%}, closed form" in out, err
    assert read_card(tmp_path / "m.tflite").origin.startswith(origin)
    assert (tmp_path / "m.float.onnx").exists() == network_is_right


def test_a_users_file_among_the_progress_or_in_the_pictures_place_is_kept(cli, data, tmp_path):
    (notes := tmp_path / "m.onnx.resume/notes.txt").parent.mkdir()
    notes.write_text("mine")
    with resumable(tmp_path / "m.onnx") as folder:
        state_path(folder, "a run").write_text("progress")
    assert list(notes.parent.iterdir()) == [notes]
    notes.rename(tmp_path / "m.training.png")
    code, _, err = cli("train", data, "--out", tmp_path / "m.onnx")
    assert code == 1 and "must be kept" in err and not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("m.h5", (), ".tflite, .onnx or .npz"),
        ("m.npz", ("--arch", "densenet"), ".tflite or .onnx"),
        ("m.npz", ("--steps", 9), "for networks"),
        ("m.tflite", ("--arch", "rsae-kelm"), "for images"),
        ("m.tflite", ("--sound", "whole"), "'whole' is not among"),
        ("m.tflite", ("--window", 0), "window length"),
        ("", (), "must be a file"),
    ],
)
def test_what_cannot_work_is_refused_before_training(cli, data, tmp_path, name, options, complaint):
    code, _, err = cli("train", data, "--out", tmp_path / name, *options)
    assert (code, [file.name for file in tmp_path.iterdir()]) == (1, [])
    assert complaint in err


def test_unusable_rows_are_named_before_training(cli, tmp_path):
    table = write_table(tmp_path, knocks(5))
    table.write_text(table.read_text() + "\ngone.wav,sound,\nsound/0.wav,cracked,")
    code, _, err = cli("train", table, "--out", tmp_path / "m.tflite")
    assert code == 1
    assert all(words in err for words in ("row 12", "gone.wav", "row 13"))


def coin_taps(label=2):
    rng = np.random.default_rng(0)
    specimens = {
        key: [
            {"xy": (index, 2), "data": knock(rng, name).astype(float), "label": number}
            for index, (name, number) in enumerate([("sound", 0), ("cracked", label)] * 8)
        ]
        for key in "123"
    }
    return pickle.dumps({"Al": specimens})


def test_the_authors_pickles_are_data(cli, tmp_path):
    (tmp_path / "Coin_tap_data_Al.pkl").write_bytes(coin_taps())
    second = recordings_of(tmp_path)[1]
    assert (second.label, second.specimen, second.position) == ("bubble cavity", "Al 1", (1, 2))
    _, out, err = cli("train", tmp_path / "Coin_tap_data_Al.pkl", "--out", tmp_path / "m.npz")
    assert "48 taps, with whole specimens left out in 3 folds" in out, err


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (coin_taps(label=7), "Al 1 tap 2 is not the coin-tap data"),
        (coin_taps(label=-1), "Al 1 tap 2 is not the coin-tap data"),
        (pickle.dumps([1, 2]), "is not the coin-tap data"),
        (pickle.dumps({"Al": print}), "allow-list"),
    ],
    ids=["label 7", "label -1", "a list", "a function"],
)
def test_other_pickles_are_refused(tmp_path, content, complaint):
    (tmp_path / "taps.pkl").write_bytes(content)
    with pytest.raises(DataError, match=complaint):
        recordings_of(tmp_path / "taps.pkl")

import json
import subprocess
import sys

import numpy as np
import pytest

from support.recordings import knocks, listener, write_table
from tapedge.card.file import read_card
from tapedge.card.form import Equipment
from tapedge.graph import form, interpreter
from tapedge.graph.read import read_graph
from tapedge.taps.equipment import note_equipment
from tapedge_export.fidelity import sqnr_db
from tapedge_export.network import stock_outputs
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite
from tapedge_training.authors.densenet import load_authors_densenet
from tapedge_training.networks.to_graph import to_graph


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, taps = tmp_path_factory.mktemp("exporting"), knocks(25)
    write_table(folder, taps)
    np.save(folder / "inputs.npy", taps.windows)
    (folder / "float.onnx").write_bytes(to_onnx(listener()))
    (folder / "float.tflite").write_bytes(to_tflite(listener(softmax=True)))
    return folder


@pytest.mark.parametrize(("source", "name"), [("float.onnx", "a.tflite"), ("float.tflite", "a.onnx")])
def test_labelled_taps_give_a_file_that_judges(cli, files, tmp_path, source, name):
    code, said, _ = cli(
        "export", files / source, "--calibration", files / "labels.csv", "--out", tmp_path / name
    )
    assert code == 0 and "SQNR" in said and "accuracy 100.0% (float 100.0%)" in said
    others = write_table(tmp_path, knocks(15, seed=1))
    rates = json.loads(cli("evaluate", tmp_path / name, others, "--json")[1])
    assert rates["accuracy"] == 1 and rates["false_pass_rate"] == 0 and rates["sound_pass_rate"] > 0.5
    assert str(files.parent).encode() not in (tmp_path / name).read_bytes()


def test_a_card_takes_the_datas_equipment_only_if_it_is_fitted_to_that_data(cli, files, tmp_path):
    table = write_table(tmp_path, knocks(12))
    note_equipment(tmp_path, Equipment(microphone="another"))
    cli("calibrate", files / "float.onnx", files / "labels.csv", "--out", tmp_path / "fitted.onnx")
    for source, microphone in ((files / "float.onnx", "another"), (tmp_path / "fitted.onnx", None)):
        assert cli("export", source, "--calibration", table, "--out", tmp_path / "a.tflite")[0] == 0
        assert read_card(tmp_path / "a.tflite").equipment.microphone == microphone


def test_a_sigmoid_head_is_checked_and_judged_as_a_probability(cli, files, tmp_path):
    body = listener()
    odds = form.Conv(np.float32([[[-1], [1]]]), np.zeros(1, "f"), form.Window(1))
    logit = form.apply(odds, [body.output], "logit")
    head = form.apply(form.Activation("sigmoid"), [logit.output], "head")
    (tmp_path / "a.onnx").write_bytes(
        to_onnx(form.Graph(body.input, (*body.nodes, logit, head), head.output))
    )
    said = cli(
        "export", tmp_path / "a.onnx", "--calibration", files / "labels.csv", "--out", tmp_path / "a.tflite"
    )[1]
    assert "accuracy 100.0% (float 100.0%)" in said
    assert read_card(tmp_path / "a.tflite").outputs == "probabilities"


def test_exporting_onnx_needs_no_pytorch(files, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from tapedge.cli.main import main; main()"
    arguments = [
        "export",
        files / "float.onnx",
        "--calibration",
        files / "inputs.npy",
        "--out",
        tmp_path / "a.tflite",
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    assert (
        "passes nothing until `tapedge calibrate`" in done.stdout and read_card(tmp_path / "a.tflite") is None
    )


@pytest.mark.parametrize("data", ["inputs.npy", "labels.csv"])
def test_a_card_is_carried_over_and_never_loosened(cli, files, tmp_path, data):
    cli(
        "calibrate",
        files / "float.onnx",
        files / "labels.csv",
        "--held-out",
        "--out",
        tmp_path / "float.onnx",
    )
    assert (
        cli("export", tmp_path / "float.onnx", "--calibration", files / data, "--out", tmp_path / "a.tflite")[
            0
        ]
        == 0
    )
    old, new = read_card(tmp_path / "float.onnx"), read_card(tmp_path / "a.tflite")
    assert new.thresholds.allowance > 0 and new.thresholds.green[0] >= old.thresholds.green[0]
    assert (new.measured, new.framing, new.classes) == (old.measured, old.framing, old.classes)


@pytest.mark.parametrize(
    ("labels", "remarks"),
    [
        (("sound", "cracked", "bent"), ["labels were not used", "no labels"]),
        (("sound", ""), ["labels were not used"]),
        (("",), ["no labels"]),
    ],
)
def test_labels_that_do_not_fit_still_calibrate(cli, files, tmp_path, labels, remarks):
    table = write_table(tmp_path, knocks(9, labels))
    table.write_text(table.read_text().replace("\n/", "\n"))  # An empty label names no subfolder.
    code, said, _ = cli("export", files / "float.onnx", "--calibration", table, "--out", tmp_path / "a.onnx")
    assert code == 0 and all(remark in said for remark in remarks) and read_card(tmp_path / "a.onnx") is None


def test_classes_with_no_sound_one_are_scored_and_then_named(cli, files, tmp_path):
    table = write_table(tmp_path, knocks(12))
    table.write_text(table.read_text().replace(",sound,", ",whole,"))
    command = "export", files / "float.onnx", "--calibration", table, "--out", tmp_path / "a.onnx"
    said = cli(*command)[1]
    assert "accuracy 100.0%" in said and "with --sound" in said and read_card(tmp_path / "a.onnx") is None
    assert cli(*command, "--sound", "whole")[0] == 0 and read_card(tmp_path / "a.onnx").sound == ("whole",)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("float.onnx --out a.tflite", "give --calibration"),
        ("float.onnx --calibration inputs.npy --out a.npz", "written as .tflite or .onnx"),
        ("float.onnx --calibration inputs.npy --out float.onnx", "is an input"),
        ("float.onnx --calibration inputs.npy --out a.onnx --sound x", "do not apply to ready inputs"),
        ("float.onnx --calibration labels.csv --out a.onnx --labels cracked,sound", "wrong order"),
        ("float.onnx --calibration short.npy --out a.onnx", "shape (taps, 2048)"),
        ("float.onnx --calibration objects.npy --out a.onnx", "not an array of numbers"),
        ("float.onnx --calibration missing.npy --out a.onnx", "Cannot read missing.npy"),
        ("missing.onnx --calibration inputs.npy --out a.onnx", "does not exist"),
        ("labels.csv --calibration inputs.npy --out a.onnx", "not a TFLite or ONNX"),
        ("other.onnx --calibration inputs.npy --out a.onnx", "take this file as it is"),
        ("float.onnx --calibration labels.csv --out a.onnx --mean 0.5", "are for images"),
    ],
)
def test_mistakes_get_one_sentence_and_write_nothing(cli, files, monkeypatch, command, message):
    monkeypatch.chdir(files)
    np.save("short.npy", np.ones((9, 100)))
    np.save("objects.npy", np.array([{}]))
    (files / "other.onnx").write_bytes(to_onnx(listener()).replace(b"Conv", b"Cosh"))
    before = {path: path.read_bytes() for path in files.glob("*.*")}
    code, _, complaint = cli("export", *command.split())
    assert code == 1 and message in complaint
    assert before == {path: path.read_bytes() for path in files.glob("*.*")}


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("cnn-gru", "the GRU"),
        ("conv-mel-cnn1d", "the front end"),
        ("conv-mel-cnn2d", "the front end"),
        ("stft-cnn2d", "the front end"),
    ],
)
def test_published_kinds_of_audio_network_are_true_in_int8(cli, shared, tmp_path, name, kept, suffix):
    model, out = shared / "models" / "bring-your-own" / f"{name}.onnx", tmp_path / f"a{suffix}"
    taps = np.load(shared / "models" / "paper-densenet" / "calibration.npy")
    taps /= np.abs(taps).max(axis=-1, keepdims=True)
    np.save(tmp_path / "some.npy", taps[::2])
    code, said, _ = cli("export", model, "--calibration", tmp_path / "some.npy", "--out", out)
    assert code == 0 and f"Kept in float: {kept}" in said and "lost too much" not in said
    exact, found = (stock_outputs(path.read_bytes(), taps[1::2]) for path in (model, out))
    assert sqnr_db(exact, found) > 30 and any(node.output.quant for node in read_graph(out).nodes)


@pytest.mark.parametrize("name", ["cnn2d-on-mel-input", "sklearn-svm-on-mfcc", "sklearn-svm-zipmap"])
def test_a_model_of_features_is_not_calibrated_on_audio(cli, shared, files, tmp_path, name):
    model = shared / "models" / "bring-your-own" / f"{name}.onnx"
    code, _, complaint = cli("calibrate", model, files / "labels.csv", "--out", tmp_path / "a.onnx")
    assert code == 1 and "Make that front end the model's first layers" in " ".join(complaint.split())


@pytest.mark.parametrize(
    ("name", "key"), [("checkpoint", "logits"), ("checkpoint-adapted", "logits_adapted")]
)
def test_the_authors_checkpoints_give_the_authors_logits(cli, shared, tmp_path, name, key):
    folder = shared / "models" / "paper-densenet"
    model, out = folder / f"{name}.pkl", tmp_path / "a.tflite"
    taps, exact = (np.load(folder / "probes.npz")[part][:40] for part in ("taps", key))
    np.testing.assert_allclose(
        interpreter.run(to_graph(load_authors_densenet(model)), taps), exact, atol=1e-4
    )
    np.save(tmp_path / "some.npy", np.load(folder / "calibration.npy")[::3])
    assert cli("export", model, "--calibration", tmp_path / "some.npy", "--out", out)[0] == 0
    assert sqnr_db(exact, stock_outputs(out.read_bytes(), taps)) > 32
    assert (read_card(out).scaling, read_card(out).thresholds) == ("standard", None)

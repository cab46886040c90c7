import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.stock import EXPORTED
from tapedge import load_model
from tapedge.card.file import with_card
from tapedge.card.form import Card
from tapedge.engine import trial
from tapedge.engine.model import OWN_RUNTIME
from tapedge.errors import ModelError, SettingsError, TapedgeError, UnsupportedError
from tapedge.graph import modelfile
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.formats.tflite import pack
from tapedge.graph.kelm import Kelm
from tapedge_export.network import stock_outputs
from tapedge_export.tflite.builder import FileBuilder

TFLITE, ONNX = EXPORTED / "time_on_height-float.tflite", EXPORTED / "dense-float.onnx"


def inputs_for(model, count=20):
    return np.random.default_rng(0).standard_normal((count, model.input_size), np.float32)


@pytest.mark.parametrize("name", [TFLITE.name, ONNX.name, "flatten-uint8-ends.tflite", "plain-int8.onnx"])
def test_back_ends_agree_and_threads_may_share_them(name):
    models = [load_model(EXPORTED / name, backend) for backend in ("auto", OWN_RUNTIME[name.split(".")[1]])]
    assert models[0].backend == "native"
    assert len({(m.input_size, m.output_size, m.ends_in_softmax) for m in models}) == 1
    assert models[0].ends_in_softmax == ("int8" in name)
    inputs = inputs_for(models[0], 200)
    answers = [np.array([model.logits(x) for x in inputs]) for model in models]
    np.testing.assert_allclose(*answers, atol=0.03 if "int8" in name else 1e-5)
    for model, alone in zip(models, answers, strict=True):
        assert alone.dtype == np.float32 and alone.shape == (200, model.output_size)
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal(list(pool.map(model.logits, inputs)), alone)
        with pytest.raises(ModelError, match=f"takes {model.input_size} values, and was given 3"):
            model.logits(np.zeros(3))


@pytest.mark.parametrize("backend", ["native", "litert"])
def test_the_sigmoid_of_one_logit_is_a_probability(backend):
    assert load_model(EXPORTED / "gated-int8.tflite", backend).ends_in_softmax


def test_the_scores_are_found_among_two_outputs_in_either_order(tmp_path):
    proto = onnx.load(ONNX)
    proto.graph.output.reverse()
    onnx.save(proto, tmp_path / "m.onnx")
    for path in (ONNX, tmp_path / "m.onnx"):
        assert [load_model(path, backend).output_size for backend in ("native", "onnxruntime")] == [4, 4]


def test_features_are_the_last_dense_layers_input(tmp_path):
    proto = onnx.load(ONNX)
    del proto.graph.output[0]
    model = load_model(ONNX)
    inputs = inputs_for(model)
    expected = stock_outputs(proto.SerializeToString(), inputs)
    np.testing.assert_allclose([model.features(x) for x in inputs], expected, atol=1e-5)
    int8 = load_model(EXPORTED / "dense-int8.onnx")
    np.testing.assert_allclose([int8.features(x) for x in inputs], expected, atol=0.1)


def test_auto_falls_back_and_info_says_why(cli):
    path = EXPORTED / "uncovered.tflite"
    model = load_model(path)
    assert (model.backend, model.ends_in_softmax) == ("litert", True)
    assert model.logits(inputs_for(model)[0]).sum() == pytest.approx(1, abs=0.02)
    code, out, _ = cli("info", path)
    assert (
        code == 0
        and "litert: native does not cover it" in out
        and "BATCH_MATMUL" in out
        and "calibrate" in out
    )
    with pytest.raises(UnsupportedError, match="BATCH_MATMUL"):
        load_model(path, "native")


def test_a_recurrent_layer_starts_each_tap_afresh(tmp_path):
    file = FileBuilder()
    x, state, y = (file.value(name, (1, 2), None) for name in ("x", "state", "y"))
    mix, bias = file.constant(np.eye(2, dtype="f")), file.constant(np.zeros(2, "f"))
    file.operator("RNN", 1, [x.index, mix, mix, bias, state.index], y, schema.RNNOptionsT())
    parsed = schema.ModelT.InitFromPackedBuf(file.finish(x, {"y": y}), 0)
    parsed.subgraphs[0].tensors[state.index].isVariable = True
    (tmp_path / "m.tflite").write_bytes(pack(parsed))
    model = load_model(tmp_path / "m.tflite")
    assert [model.logits([1, 2]).tolist() for _ in range(2)] == [[1, 2]] * 2


def test_a_model_that_remembers_earlier_taps_is_refused(tmp_path):
    file = FileBuilder()
    x, handle, old, new = (file.value(name, (1, 2), None) for name in ("x", "handle", "old", "new"))
    file.operator("VAR_HANDLE", 1, [], handle, schema.VarHandleOptionsT("", "state"))
    file.operator("READ_VARIABLE", 1, [handle.index], old, None)
    file.operator("ADD", 1, [x.index, old.index], new, schema.AddOptionsT())
    file.operator("ASSIGN_VARIABLE", 1, [handle.index, new.index], old, None)
    (tmp_path / "m.tflite").write_bytes(file.finish(x, {"y": new}))
    with pytest.raises(ModelError, match="depend on the taps before it"):
        load_model(tmp_path / "m.tflite")


@pytest.mark.parametrize("compiles", [True, False])
def test_fixed_matrices_are_scored_whatever_back_end_is_asked_for(compiles, tmp_path, monkeypatch):
    def refuse(*_):
        raise UnsupportedError("there is no compiler for this CPU")

    rng = np.random.default_rng(0)
    kelm, x = Kelm(*(rng.random(shape) for shape in (3, (3, 2), (4, 2), (4, 2)))), rng.random(3)
    (tmp_path / "m.npz").write_bytes(npz_bytes(kelm.matrices(), b""))
    if not compiles:
        monkeypatch.setattr("tapedge.engine.native.load_program", refuse)
    model = load_model(tmp_path / "m.npz", "litert")
    assert model.backend == ("native" if compiles else "numpy")
    np.testing.assert_allclose(model.logits(x), kelm.scores(x), rtol=1e-5)


def test_a_lone_free_axis_is_no_batch(tmp_path):
    file = FileBuilder()
    x, y = (file.value(name, (1,), None) for name in "xy")
    file.operator("RELU", 1, [x.index], y, None)
    parsed = schema.ModelT.InitFromPackedBuf(file.finish(x, {"y": y}), 0)
    parsed.subgraphs[0].tensors[x.index].shapeSignature = [-1]
    (tmp_path / "m.tflite").write_bytes(pack(parsed))
    with pytest.raises(ModelError, match="fixed shape"):
        load_model(tmp_path / "m.tflite")


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "m.tflite").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    with pytest.raises(ModelError, match="Git LFS pointer"):
        load_model(tmp_path / "m.tflite")


def test_info_shows_the_card_as_plain_text(cli, tmp_path):
    card = Card(classes=("sound", "[red]void"), sound=("sound",), origin="\x1b[2J")
    (tmp_path / "m.tflite").write_bytes(with_card(TFLITE.read_bytes(), card))
    code, out, _ = cli("info", tmp_path / "m.tflite")
    assert code == 0 and "native" in out and "3 float32 layers" in out
    assert "sound, [red]void" in out and "\x1b" not in out


@pytest.mark.parametrize(("name", "tolerance"), [("ad01_int8", 1e-4), ("kws_ref_model", 0.05)])
def test_mlperf_tiny_gives_literts_answers(shared, name, tolerance):
    """LiteRT rounds the keyword model's probabilities, and one step of a logit moves them by up to 0.04."""
    model = load_model(shared / "models" / "mlperf-tiny" / f"{name}.tflite")
    inputs = inputs_for(model, 50) * 15 - 20
    assert model.backend == "native"
    np.testing.assert_allclose(
        [model.logits(x) for x in inputs], stock_outputs(model.content, inputs), atol=tolerance
    )


@pytest.mark.parametrize("path", [TFLITE, ONNX])
def test_a_warm_start_imports_no_parser_and_no_runtime(path):
    load_model(path)
    script = f"import sys, tapedge; tapedge.load_model({str(path)!r}); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"onnx", "onnxruntime", "ai_edge_litert"} & set(modules.split())


def test_a_bare_name_finds_the_bundled_model_unless_there_is_such_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(modelfile, "BUNDLED", EXPORTED)
    monkeypatch.chdir(tmp_path)
    assert load_model(TFLITE.name).path == TFLITE
    with pytest.raises(ModelError, match="does not exist"):
        load_model(f"other/{TFLITE.name}")
    (tmp_path / TFLITE.name).write_bytes(ONNX.read_bytes())
    assert load_model(TFLITE.name).input_size == 100


def test_a_back_end_must_exist_and_read_the_format():
    with pytest.raises(SettingsError, match="choose one of"):
        load_model(TFLITE, "gpu")
    with pytest.raises(UnsupportedError, match="use native or litert"):
        load_model(TFLITE, "onnxruntime")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"file,label\n", "not a TFLite or ONNX model.*order of the arguments"),
        (b"PK\x03\x04", "no .npz file"),
        (b"PK\x03\x04 archive/data.pkl", "PyTorch checkpoint"),
        (b"PK\x03\x04".ljust(30) + b"metadata.json", "Keras model"),
        (b"\x89HDF\r\n", "Keras model"),
        (TFLITE.read_bytes()[:2000], "truncated"),
        (ONNX.read_bytes()[:2000], "cut short"),
        (ONNX.read_bytes()[:2], "truncated"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_one_sentence(content, words, tmp_path, cli):
    path = tmp_path / "m.tflite"
    path.write_bytes(content)
    for backend in ("auto", "onnxruntime" if content[:1] == b"\x08" else "litert"):
        with pytest.raises(ModelError, match=f"m.tflite: .*{words}"):
            load_model(path, backend)
    code, out, err = cli("info", path)
    assert (code, out, err.count("\n")) == (1, "", 1) and str(path) in err


def test_a_folder_and_a_huge_file_are_refused_unread(tmp_path):
    with pytest.raises(ModelError, match="not a file"):
        load_model(tmp_path)
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(modelfile.MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelError, match="limit of 256 MB"):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_only_the_weight_file_of_the_models_own_name_is_read(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, location in (("own.onnx", "own.onnx.data"), ("other.onnx", "weights.bin")):
        onnx.save(onnx.load(ONNX), name, save_as_external_data=True, location=location, size_threshold=64)
    x = np.ones(100)
    np.testing.assert_allclose(
        load_model("own.onnx", backend).logits(x), load_model(ONNX).logits(x), atol=1e-5
    )
    (tmp_path / "own.onnx.data").rename("other.onnx.data")
    (tmp_path / "own.onnx.data").symlink_to("other.onnx.data")
    for name, wanted in (("own.onnx", "own.onnx.data"), ("other.onnx", "weights.bin")):
        with pytest.raises(ModelError, match=f"weights are in another file, '{wanted}'"):
            load_model(name, backend)


def test_a_file_that_its_runtime_refuses_gets_the_runtimes_reason(tmp_path):
    proto = onnx.load(ONNX)
    proto.graph.node[0].op_type = "Convolve"
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"onnxruntime refuses it .*Convolve"):
        load_model(tmp_path / "m.onnx")


def test_a_trial_is_made_once_and_again_if_its_record_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_model(TFLITE, "litert")
    monkeypatch.setattr(trial, "MAX_SECONDS", 0)
    assert load_model(TFLITE, "litert").output_size == 3
    (record,) = tmp_path.glob("tapedge/tried/*")
    record.write_text("{}")
    with pytest.raises(ModelError, match="did not finish"):
        load_model(TFLITE, "litert")


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("kill -SEGV $$", "crashes litert"),
        ("echo No module >&2; exit 1", r"Cannot start litert \(No module\)"),
    ],
)
def test_a_trial_that_dies_blames_the_file_only_for_a_crash(ending, words, tmp_path, monkeypatch):
    crashing = tmp_path / "python"
    crashing.write_text(f"#!/bin/sh\n{ending}\n")
    crashing.chmod(0o700)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(crashing))
    with pytest.raises(TapedgeError, match=words):
        load_model(EXPORTED / "uncovered.tflite")

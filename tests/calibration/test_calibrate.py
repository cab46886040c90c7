import json
from dataclasses import replace

import numpy as np
import pytest

from support.recordings import RATE, encode, knocks, listener, stream, write_table, write_wav
from tapedge.card.file import read_card
from tapedge.inspection.judging.judge import load_judge
from tapedge.taps.dataset import load_taps
from tapedge.taps.detector import taps_in_file
from tapedge.taps.table import read_table
from tapedge.taps.tap import Tap
from tapedge_bench.verdicts import bad_taps
from tapedge_bench.verdicts.never_green import greens
from tapedge_calibration.calibrate import Options, calibrate_file
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("taps"), knocks(30))


@pytest.fixture
def model(tmp_path):
    (tmp_path / "plain.tflite").write_bytes(to_tflite(listener()))
    return tmp_path / "plain.tflite"


@pytest.mark.parametrize(
    ("suffix", "write", "network", "outputs"),
    [
        ("tflite", to_tflite, listener(), "logits"),
        ("onnx", to_onnx, listener(softmax=True), "probabilities"),
        ("onnx", to_onnx, listener(outputs=1), "logits"),
    ],
)
def test_calibrate_then_evaluate(cli, tmp_path, data, suffix, write, network, outputs):
    plain, out = tmp_path / f"plain.{suffix}", tmp_path / f"carded.{suffix}"
    plain.write_bytes(write(network))
    code, text, _ = cli("calibrate", plain, data, "--labels", "sound,cracked", "--out", out)
    assert code == 0 and "may have been trained on" in text
    assert read_card(plain) is None and read_card(out).outputs == outputs
    code, text, _ = cli("evaluate", out, write_table(tmp_path / "new", knocks(20, seed=1)), "--json")
    result = json.loads(text)
    assert (code, result["count"], result["confusion"]) == (0, 40, [[20, 0], [0, 20]])
    assert (result["accuracy"], result["balanced_accuracy"], result["auc"]) == (1, 1, 1)
    assert (result["false_pass_rate"], result["false_call_rate"]) == (0, 0)
    assert result["undecided_rate"] <= 0.1
    assert result["intervals"]["false_pass_rate"] == pytest.approx([0, 0.161], abs=1e-3)


def test_only_taps_that_were_held_out_earn_a_pass(cli, tmp_path, data, model):
    out, tap = tmp_path / "out.tflite", next(iter(knocks(1, seed=3)))
    assert "--held-out" in cli("calibrate", model, data, "--out", out)[1]
    assert load_judge(out).judge(tap).verdict == "match"
    cli("calibrate", model, data, "--out", out, "--held-out")
    judgement = load_judge(out).judge(tap)
    assert (judgement.verdict, judgement.reason) == ("pass", "like sound taps, unlike cracked")


def test_the_miss_rate_moves_with_no_data(cli, tmp_path, model):
    table, first, moved, direct = (
        write_table(tmp_path, knocks(15)),
        *(tmp_path / f"{x}.tflite" for x in "abc"),
    )
    assert "9 more flaws" in cli("calibrate", model, table, "--out", first, "--held-out")[1]
    code, text, _ = cli("calibrate", first, "--miss-rate", 0.1, "--out", moved)
    assert code == 0 and "at most 10% of a new flaw's taps pass" in text
    cli("calibrate", model, table, "--out", direct, "--held-out", "--miss-rate", 0.1)
    assert moved.read_bytes() == direct.read_bytes()
    for arguments, message in (
        ((first,), "Give DATA"),
        ((first, "--miss-rate", 0.1, "--sound", "cracked"), "Give DATA"),
        ((model, "--miss-rate", 0.1), "no card yet"),
        ((first, "--miss-rate", 10), "such as 0.1"),
    ):
        code, _, error = cli("calibrate", *arguments, "--out", tmp_path / "no.tflite")
        assert code and message in " ".join(error.replace("│", "").split())


@pytest.mark.parametrize("scaling", ["none", "peak", "standard"])
def test_a_stock_runtime_gives_the_verdicts_of_the_one_compiled_call(tmp_path, data, model, scaling):
    calibrate_file(model, data, out := tmp_path / "out.tflite", Options(scaling=scaling, level=0.5))
    ours, theirs = load_judge(out), load_judge(out, "litert")
    assert (ours.backend, theirs.backend) == ("native", "litert")
    for tap in [*knocks(5, seed=4), Tap(np.full(2048, np.nan, np.float32))]:
        one, other = ours.judge(tap), theirs.judge(tap)
        assert one.verdict == other.verdict and (one.score or 0) == pytest.approx(other.score or 0, rel=1e-3)


def test_the_order_of_labels_is_found_where_it_is_not_given(tmp_path, model):
    taps = knocks(15)
    taps = replace(taps, labels=np.where(taps.labels == "sound", "z", "a"))
    options = Options(sound="z", held_out=True)
    card = calibrate_file(model, write_table(tmp_path, taps), tmp_path / "out.tflite", options)
    assert (card.classes, card.measured.validation) == (("z", "a"), "held out from training")


def test_the_rate_comes_from_taps_that_are_one_window_long(tmp_path, model):
    for number, tap in enumerate(knocks(10)):
        write_wav(
            tmp_path / "taps" / ("sound", "cracked")[number // 10] / f"{number}.wav", tap.window, 16_000
        )
    assert (
        calibrate_file(model, tmp_path / "taps", tmp_path / "out.tflite", Options()).framing.rate_hz == 16_000
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels", "cracked,sound"], "wrong order"),
        (["--labels", "sound,cracked,void"], "tells 2 classes apart"),
        (["--labels", "sound,void"], "has the label 'cracked'"),
        (["--labels", "sound,Sound"], "distinct names"),
        (["--sound", "void"], "not among the classes"),
        (["--out", "out.onnx"], "must end in .tflite"),
        (["--rate", "7"], "sample rate must be"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(cli, tmp_path, data, model, options, message):
    code, _, error = cli("calibrate", model, data, "--out", tmp_path / "out.tflite", *options)
    assert code == 1 and message in error
    assert list(tmp_path.iterdir()) == [model]


def test_only_real_taps_that_validate_a_model_clear_its_simulated_mark(tmp_path, data, model):
    marked, out = tmp_path / "marked.tflite", tmp_path / "out.tflite"
    simulated = write_table(tmp_path / "simulated", knocks(15), simulated=True)
    assert calibrate_file(model, simulated, marked, Options()).simulated
    alike = replace(knocks(60, ["sound"]), labels=np.repeat(["sound", "void"], 30))
    for table, labels in (
        (simulated, None),
        (write_table(tmp_path / "few", knocks(4)), None),
        (write_table(tmp_path / "alike", alike), "sound,void"),
    ):
        assert calibrate_file(marked, table, out, Options(labels)).simulated
    assert not calibrate_file(marked, data, out, Options()).simulated


def test_a_model_with_no_card_passes_nothing(cli, data, model):
    judgement = load_judge(model).judge(next(iter(knocks(1))))
    assert (judgement.verdict, judgement.label) == ("unsure", "class 0")
    assert "tapedge calibrate" in cli("evaluate", model, data)[2]


@pytest.mark.parametrize("batch", [1, 100])
def test_evaluate_judges_the_rest_and_names_what_it_could_not(cli, tmp_path, data, model, monkeypatch, batch):
    monkeypatch.setattr("tapedge.taps.dataset.MANY_FILES", batch)
    calibrate_file(model, data, out := tmp_path / "out.tflite", Options())
    table = write_table(tmp_path, knocks(2, seed=1))
    (tmp_path / "sound/0.wav").write_text("words")
    code, text, error = cli("evaluate", out, table)
    assert code == 1 and "3 taps" in text and "row 2" in error


def test_evaluate_keeps_long_class_names_whole(cli, tmp_path, model):
    name, out = "a-large-disbond-between-the-bottom-skin-and-the-core", tmp_path / "out.tflite"
    taps = knocks(10)
    table = write_table(tmp_path, replace(taps, labels=np.where(taps.labels == "sound", "sound", name)))
    calibrate_file(model, table, out, Options())
    assert ["2", name, "0", "10"] in [line.split() for line in cli("evaluate", out, table)[1].splitlines()]


@pytest.fixture(scope="module")
def carded(shared, tmp_path_factory):
    out = tmp_path_factory.mktemp("bottles") / "model.tflite"
    model = shared / "models/bottles-densenet/stock-int8.tflite"
    calibrate_file(model, shared / "taps/bottles/train.csv", out, Options("sound,cracked"))
    return out


@pytest.fixture(scope="module")
def bottles(shared, carded):
    return load_taps(shared / "taps/bottles/test.csv", read_card(carded).framing)


def test_the_bottles_test_split(cli, shared, carded):
    result = json.loads(cli("evaluate", carded, shared / "taps/bottles/test.csv", "--json")[1])
    assert result["count"] == 800 and result["accuracy"] >= 0.995
    assert result["false_pass_rate"] == 0 and result["undecided_rate"] <= 0.05


def test_nothing_foreign_passes_as_a_bottle(shared, carded):
    judge = load_judge(carded)
    folders = [shared / name for name in ("noise", "taps/pillars", "taps/flanges")]
    files = [row.file for folder in folders for row in read_table(folder)]
    verdicts = [judge.judge(tap).verdict for file in files for tap in taps_in_file(file, judge.framing)]
    assert len(verdicts) > 1500 and not {"pass", "match"} & set(verdicts)
    assert judge.judge(Tap(np.zeros(2048, np.float32))).verdict == "retap"


def test_gain_and_limiters_do_not_make_cracked_bottles_pass(carded, bottles):
    judge, cracked = load_judge(carded), bottles.windows[bottles.labels == "cracked"]
    passed = {name: greens(judge, taps) for name, taps in bad_taps.relevelled(cracked[::2], RATE)}
    assert sum(passed.values()) == 0  # Of 3,000. The network alone passes hundreds.


@pytest.mark.parametrize(("name", "rate_hz"), [("a.flac", 44_100), ("a.mp3", 44_100), ("a.m4a", 48_000)])
def test_bottles_are_judged_alike_in_a_long_recording(tmp_path, carded, bottles, name, rate_hz):
    judge, some = load_judge(carded), bottles[::16]
    path = encode(tmp_path / name, stream(some.windows, 0.2 + 0.3 * np.arange(len(some))), rate_hz)
    judgements = [judge.judge(tap) for tap in taps_in_file(path, judge.framing)]
    assert [judgement.label for judgement in judgements] == some.labels.tolist()
    assert sum(judgement.verdict in ("match", "defect") for judgement in judgements) >= 42

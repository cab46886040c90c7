"""The target is the same made-up part, heard with a quite different microphone."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from support.recordings import knock
from tapedge.card.file import read_card
from tapedge.engine.model import load_model
from tapedge.errors import ModelError, SettingsError
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Job, JudgeInfo
from tapedge.taps.collection import add_recordings
from tapedge.taps.dataset import Recording
from tapedge.taps.tap import Tap, scale_windows
from tapedge_training.adapt.command import adapt_model
from tapedge_training.adapt.head import Showing
from tapedge_training.adapt.start import AdaptOptions
from tapedge_training.job import TrainOptions
from tapedge_training.train.command import train_model

DEFAULT, PAPER = AdaptOptions(), AdaptOptions("paper", steps=80)


def recordings(sound, cracked, seed, tilt=0.9, labelled=0):
    """The first `labelled` of each class keep their label. `tilt` is how much bass the microphone loses."""
    rng, made = np.random.default_rng(seed), []
    for label, count in (("sound", sound), ("cracked", cracked)):
        for index in range(count):
            samples = lfilter([1, -tilt], 1, knock(rng, label))
            made.append(Recording(f"{label}-{seed}-{index}", label * (index < labelled), samples=samples))
    return made


SOURCE = recordings(40, 40, 0, tilt=0, labelled=40)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "start.tflite"
    train_model(SOURCE, path, TrainOptions("ticnn", folds=1, steps=60))
    return path


def verdicts(path, tilt=0.9):
    """Of 30 unseen sound taps of the target, and of 30 cracked."""
    judge = load_judge(path)
    said = [judge.judge(Tap(np.float32(each.samples))).verdict for each in recordings(30, 30, 9, tilt)]
    return Counter(said[:30]), Counter(said[30:])


def test_the_model_as_it_was_passes_nothing_on_the_target(model):
    assert verdicts(model)[0].keys() <= {"unsure", "retap", "defect"}


@pytest.mark.parametrize(
    ("options", "target"),
    [
        (DEFAULT, recordings(40, 40, 1)),
        (DEFAULT, recordings(60, 0, 1, labelled=60)),
        (DEFAULT, recordings(40, 40, 1, labelled=2)),
        (DEFAULT, SOURCE),
        (PAPER, recordings(60, 0, 1, 0.7)),
        (PAPER, recordings(0, 60, 1)),
    ],
)
def test_a_target_that_can_show_no_gain_leaves_the_model_as_it_was(model, tmp_path, options, target):
    outcome = adapt_model(model, SOURCE, target, out := tmp_path / "m.tflite", options)
    assert [name for name, _ in outcome.findings] == ["Not changed", "Wrote"]
    assert verdicts(out, tilt=0) == verdicts(model, tilt=0)
    assert read_card(out).to_json() == read_card(model).to_json()


def test_a_model_that_is_right_on_the_target_keeps_its_scores_and_gets_a_new_card(model, tmp_path):
    target, out = recordings(30, 30, 1, tilt=0.7, labelled=30), tmp_path / "m.tflite"
    assert dict(adapt_model(model, SOURCE, target, out, DEFAULT).findings)["Chose"] == "the new card"
    window = np.float32(target[0].samples)
    assert (load_model(out).logits(window) == load_model(model).logits(window)).all()
    assert verdicts(out, tilt=0.7)[0]["pass"] >= 20


def showing(right, sound_green, defects_green=0.0):
    return Showing(np.arange(100) < right, sound_green, defects_green)


@pytest.mark.parametrize(
    ("ours", "given", "wins"),
    [
        (showing(95, 0.8), showing(80, 0.8), True),
        (showing(80, 0.8), showing(80, 0.2), True),
        (showing(80, 0.3), showing(80, 0.9, 0.4), True),
        (showing(83, 0.3), showing(80, 0.9, 0.08), False),
        (showing(81, 0.82), showing(80, 0.8), False),
        (showing(95, 0.5), showing(80, 0.8), False),
        (showing(70, 0.9), showing(80, 0.2), False),
        (showing(95, 0.9, 0.2), showing(80, 0.0), False),
    ],
)
def test_a_new_model_must_be_no_worse_in_any_way_and_clearly_better_in_one(ours, given, wins):
    assert ours.beats(given, np.arange(100) < 50, miss_rate=0.05) == wins


@pytest.mark.parametrize(("sound", "cracked"), [(40, 40), (90, 10)])
def test_the_papers_method_earns_a_match_without_labels(model, tmp_path, sound, cracked):
    assert verdicts(model, tilt=0.7)[0].keys() <= {"unsure", "retap"}
    target, out = recordings(sound, cracked, 1, 0.7), tmp_path / "m.tflite"
    adapt_model(model, SOURCE, target, out, AdaptOptions("paper"))
    of_sound, of_cracked = verdicts(out, tilt=0.7)
    assert of_sound["match"] >= 15  # Green starts at the lowest of only eight held-out source taps.
    assert of_sound["pass"] == of_cracked["pass"] == of_cracked["match"] == 0
    assert of_cracked["defect"] >= 25


@pytest.mark.parametrize("options", [DEFAULT, PAPER])
def test_labels_of_the_target_earn_a_pass_at_the_miss_rate_asked_for(model, tmp_path, options):
    target, out = recordings(50, 50, 1, labelled=45), tmp_path / "m.onnx"
    card = adapt_model(model, SOURCE, target, out, replace(options, miss_rate=0.1)).card
    of_sound, of_cracked = verdicts(out)
    assert of_sound["pass"] >= 20
    assert of_cracked["defect"] >= 27
    assert card.miss_rate == 0.1
    assert card.measured.validation.startswith("of the target")


def test_a_new_model_replaces_a_wrong_one_and_a_stock_runtime_gives_its_scores(model, tmp_path):
    swapped = {
        "sound": "cracked",
        "cracked": "sound",
    }  # In this material it is the sound parts that ring lower.
    target = [replace(each, label=swapped[each.label]) for each in recordings(30, 30, 1, labelled=30)]
    outcome = adapt_model(model, SOURCE, target, out := tmp_path / "m.tflite", DEFAULT)
    card = outcome.card
    windows = scale_windows(np.float32([x.samples for x in recordings(5, 5, 9)]), card.scaling, card.level)
    ours, stock = (np.array(list(map(load_model(out, x).logits, windows))) for x in ("native", "litert"))
    assert dict(outcome.findings)["Chose"] == "the new model"
    assert stock.argmax(1).tolist() == [1] * 5 + [0] * 5
    np.testing.assert_allclose(ours, stock, atol=0.05)


def test_a_closed_form_model_is_adapted_too_but_has_no_network_to_train(tmp_path):
    train_model(SOURCE, start := tmp_path / "start.npz", TrainOptions())
    adapt_model(
        start, SOURCE, recordings(20, 20, 1), out := tmp_path / "same.tflite", AdaptOptions(miss_rate=0.2)
    )
    assert read_card(out).miss_rate == 0.2
    assert verdicts(out, tilt=0)[1]["defect"] >= 27
    adapt_model(out, SOURCE, recordings(40, 40, 1, labelled=40), new := tmp_path / "new.tflite", DEFAULT)
    assert verdicts(new)[0]["pass"] >= 20
    with pytest.raises(ModelError, match="train --arch densenet"):
        adapt_model(out, SOURCE, recordings(20, 20, 1), new, PAPER)


def test_a_model_of_simulated_taps_stays_marked_without_real_labels(model, tmp_path):
    source = [replace(each, simulated=True) for each in SOURCE]
    options = AdaptOptions("paper", steps=2)
    assert adapt_model(model, source, recordings(20, 20, 1), tmp_path / "m.tflite", options).card.simulated


@pytest.mark.parametrize("name", ["m.tflite", "m.float.onnx"])
def test_a_file_of_the_users_is_never_replaced(model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SettingsError, match="must be kept"):
        adapt_model(model, SOURCE, recordings(20, 20, 1), tmp_path / "m.tflite", PAPER)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_the_command_takes_an_int8_file_alone_and_a_log(cli, model, tmp_path):
    (alone := tmp_path / "alone.tflite").write_bytes(model.read_bytes())
    source = add_recordings(tmp_path / "source", SOURCE)
    with Log(target := tmp_path / "job.db", record=True) as log, log.transaction():
        job = log.start_job(Job(rig="pi")).id
        judge = log.add_judge(JudgeInfo("alone.tflite", "model", "ab" * 32, {}))
        for each in recordings(30, 30, 1):
            entry = Entry("live", 0, "unsure", None, None, "", spot_verdict="unsure", job=job, judge=judge)
            log.add_tap(entry, Clip(np.float32(each.samples), 48_000, 0))
    data = ("--source", source, "--target", target)
    code, out, err = cli(
        "adapt", alone, *data, "--out", tmp_path / "m.tflite", "--method", "paper", "--steps", 5
    )
    assert code == 0, err
    assert "labelled taps of this material" in " ".join(out.split())
    assert verdicts(tmp_path / "m.tflite")[1]["defect"] >= 25
    assert "another name" in cli("adapt", alone, *data, "--out", alone)[2]
    assert "takes no steps" in cli("adapt", alone, *data, "--out", tmp_path / "m.onnx", "--steps", 5)[2]


@pytest.mark.parametrize("options", [DEFAULT, AdaptOptions("paper", steps=2)])
def test_the_authors_checkpoint_gets_the_sources_classes(shared, tmp_path, options):
    start, out = shared / "models/paper-densenet/checkpoint.pkl", tmp_path / "m.tflite"
    adapt_model(start, SOURCE[25:55], recordings(15, 15, 1), out, options)
    card = read_card(out)
    assert (card.classes, card.thresholds.proven) == (("sound", "cracked"), False)
    assert card.measured.accuracy > 0.8

"""The target is the same made-up part, heard with a quite different microphone."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from support.recordings import knock
from tapedge.graph.card_file import read_card
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Job, JudgeInfo
from tapedge.taps.collection import add_recordings
from tapedge.taps.dataset import Recording
from tapedge.taps.tap import Tap
from tapedge_training.adapt.command import adapt_model
from tapedge_training.adapt.weights import mmd, pseudo_label_weight
from tapedge_training.job import AdaptOptions, TrainOptions
from tapedge_training.train.command import train_model


def recordings(sound, cracked, seed, new=True, labelled=0):
    """The first `labelled` of each class keep their label."""
    rng, made = np.random.default_rng(seed), []
    for label, count in (("sound", sound), ("cracked", cracked)):
        for index in range(count):
            samples = lfilter([1, -0.9], 1, knock(rng, label)) if new else knock(rng, label)
            made.append(Recording(f"{label}-{index}", label * (index < labelled), samples=samples))
    return made


SOURCE = recordings(40, 40, 0, new=False, labelled=40)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "start.tflite"
    train_model(SOURCE, path, TrainOptions("ticnn", folds=1, steps=60))
    return path


def verdicts(path):
    """Of 30 unseen sound taps of the target, and of 30 cracked."""
    judge = load_judge(path)
    said = [judge.judge(Tap(np.float32(each.samples))).verdict for each in recordings(30, 30, 9)]
    return Counter(said[:30]), Counter(said[30:])


def test_the_model_as_it_was_passes_nothing_on_the_target(model):
    assert verdicts(model)[0].keys() <= {"unsure", "retap", "defect"}


@pytest.mark.parametrize(
    ("method", "sound", "cracked"),
    [
        ("head", 40, 40),
        ("head", 95, 5),
        ("head", 60, 0),
        ("paper", 40, 40),
        ("paper", 95, 5),
    ],
)
def test_without_labels_defects_never_turn_green_and_sound_taps_only_match(
    model, tmp_path, method, sound, cracked
):
    options = AdaptOptions(method, steps=50 if method == "paper" else None)
    card = adapt_model(model, SOURCE, recordings(sound, cracked, 1), tmp_path / "m.tflite", options).card
    of_sound, of_cracked = verdicts(tmp_path / "m.tflite")
    # The weights are not moved towards a target of one class, so `paper` may learn no green from it.
    assert of_sound["match"] >= 20 or (method, cracked) == ("paper", 5)
    assert of_sound["pass"] == of_cracked["pass"] == of_cracked["match"] == 0
    assert of_cracked["defect"] >= (25 if cracked > 5 else 15 if cracked else 0)
    assert card.measured is None


def test_a_wholly_defective_target_does_not_become_sound(model, tmp_path):
    adapt_model(model, SOURCE, recordings(0, 60, 1), tmp_path / "m.tflite", AdaptOptions())
    assert verdicts(tmp_path / "m.tflite")[1]["defect"] >= 27


@pytest.mark.parametrize(("method", "steps"), [("head", None), ("paper", 20)])
def test_labels_of_the_target_earn_a_pass(model, tmp_path, method, steps):
    target, out = recordings(50, 50, 1, labelled=33), tmp_path / "m.onnx"
    card = adapt_model(model, SOURCE, target, out, AdaptOptions(method, steps)).card
    of_sound, of_cracked = verdicts(out)
    assert of_sound["pass"] >= 20
    assert of_cracked["defect"] >= 27
    assert "target" in card.measured.validation


def test_a_model_of_simulated_taps_stays_marked_without_real_labels(model, tmp_path):
    source = [replace(each, simulated=True) for each in SOURCE]
    assert adapt_model(
        model, source, recordings(20, 20, 1), tmp_path / "m.tflite", AdaptOptions()
    ).card.simulated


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
    code, out, err = cli("adapt", alone, *data, "--out", tmp_path / "m.tflite")
    assert code == 0, err
    assert "match, not pass" in out
    assert verdicts(tmp_path / "m.tflite")[1]["defect"] >= 25
    assert "another name" in cli("adapt", alone, *data, "--out", alone)[2]
    assert "takes no steps" in cli("adapt", alone, *data, "--out", tmp_path / "m.onnx", "--steps", 5)[2]


def test_the_authors_checkpoint_gets_the_sources_classes(shared, tmp_path):
    start, out = shared / "models/paper-densenet/checkpoint.pkl", tmp_path / "m.tflite"
    adapt_model(start, SOURCE[25:55], recordings(15, 15, 1), out, AdaptOptions("paper", steps=2))
    assert (read_card(out).classes, read_card(out).scaling) == (("sound", "cracked"), "standard")


def test_mmd_is_the_papers_equation():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(5, 3)), rng.normal(1, 1, (7, 3))

    def mean_kernel(one, other):
        squares = [np.sum((a - b) ** 2) for a in one for b in other]
        return np.mean([sum(np.exp(-d / (2 * (2.0**i) ** 2)) for i in range(-2, 3)) for d in squares])

    expected = mean_kernel(source, source) + mean_kernel(target, target) - 2 * mean_kernel(source, target)
    assert mmd(torch.tensor(source), torch.tensor(target)).item() == pytest.approx(expected, rel=1e-4)


def test_pseudo_labels_ramp_in_over_the_second_tenth():
    assert [pseudo_label_weight(step, 100) for step in (0, 10, 15, 20, 99)] == [0, 0, 0.5, 1, 1]

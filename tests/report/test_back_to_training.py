"""A log that the inspector corrected, as DATA for each command that learns."""

import json

import numpy as np
import pytest

from support.jobs import CARD
from support.recordings import RATE, knock, knocks, write_table
from tapedge.card.file import read_card
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Job, JudgeInfo
from tapedge.inspection.log.review import overrule

REVIEWED = 60
QUICK = ("--arch", "ticnn", "--steps", 50, "--folds", 2)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The instrument passed every tap. The inspector confirmed or overruled all but the last twelve."""
    path, rng = tmp_path_factory.mktemp("log") / "job.db", np.random.default_rng(0)
    with Log(path, record=True) as log, log.transaction():
        job = log.start_job(Job(rig="pi")).id
        judge = log.add_judge(JudgeInfo("model.tflite", "model", "ab" * 32, CARD))
        passed = Entry(
            "live", 0, "pass", "sound", spot_verdict="pass", spot_label="sound", job=job, judge=judge
        )
        for index in range(REVIEWED + 12):
            verdict, label = ("defect", "cracked") if index % 2 else ("pass", "sound")
            tap = log.add_tap(
                passed._replace(x_mm=index, y_mm=0), Clip(np.float32(knock(rng, label)), RATE, 0)
            )
            if index < REVIEWED:
                overrule(log, job, tap, verdict, label)
    return path


@pytest.fixture
def learn(cli, tmp_path):
    """Runs a command, checks that its model has learnt what the inspector said, and gives its card."""

    def call(*arguments):
        code, _, error = cli(*arguments, "--out", (model := tmp_path / "new.tflite"))
        assert code == 0, error
        unseen = write_table(tmp_path / "unseen", knocks(15, seed=1))
        rates = json.loads(cli("evaluate", model, unseen, "--json")[1])
        assert (rates["accuracy"], rates["false_pass_rate"]) == (1, 0)
        card = read_card(model)
        assert (set(card.classes), card.promise.classes) == ({"sound", "cracked"}, ("cracked",))
        return card

    return call


def test_train(learn, job):
    assert learn("train", job, *QUICK).measured.count == REVIEWED


def test_train_takes_what_the_inspector_passed_as_sound(cli, tmp_path):
    card, rng = {"classes": ["fest", "lose"], "sound": ["fest"]}, np.random.default_rng(0)
    with Log(tmp_path / "job.db", record=True) as log, log.transaction():
        job = log.start_job(Job(rig="pi")).id
        judge = log.add_judge(JudgeInfo("model.npz", "model", "ab" * 32, card))
        unsure = Entry("live", 0, "unsure", spot_verdict="unsure", job=job, judge=judge)
        for verdict, label in [("pass", "sound"), ("defect", "cracked")] * 10:
            overrule(log, job, log.add_tap(unsure, Clip(knock(rng, label), RATE, 0)), verdict)
    assert cli("train", log.path, "--out", tmp_path / "new.npz")[0] == 0
    assert read_card(tmp_path / "new.npz").sound == ("fest",)


def test_a_network_that_could_pass_nothing_says_so_before_it_trains(cli, tmp_path):
    table = write_table(tmp_path / "taps", knocks(10, ("fest", "lose")))
    error = cli("train", table, "--out", tmp_path / "new.tflite", *QUICK)[2]
    assert error.startswith("No class is named like 'sound'")


def test_teach(learn, job):
    assert learn("teach", "densenet_int8.tflite", job).measured.count == REVIEWED


def test_adapt(learn, cli, job, tmp_path):
    source, start = write_table(tmp_path / "source", knocks(30, seed=2)), tmp_path / "start.tflite"
    assert cli("train", source, "--out", start, *QUICK)[0] == 0
    assert 0 < learn("adapt", start, "--source", source, "--target", job).measured.count <= REVIEWED

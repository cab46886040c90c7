"""Inspect, overrule, retrain and judge again, for images."""

import json
import shutil

import pytest

from support.recordings import knocks, write_table
from support.textures import write_set
from tapedge.card.file import read_card
from tapedge.report.server import create_app
from tapedge.taps.table import read_table


@pytest.fixture
def client(cli, tmp_path, monkeypatch):
    """A model that knows no cracks judged 12 images a class, and the inspector labelled all but the last."""
    write_set(tmp_path / "known", ("sound", "pore"), 15)
    write_set(tmp_path / "scans", count=12, seed=1)
    monkeypatch.chdir(tmp_path / "scans")
    cli("train", "../known", "--out", "../first.npz")
    assert cli("run", "--model", "../first.npz", "--input", "labels.csv", "--log", "../job.db")[0] == 0
    monkeypatch.chdir(tmp_path)
    client = create_app(tmp_path / "job.db").test_client()
    client.log = client.get("/state").json["log"]
    for number, row in enumerate(read_table(tmp_path / "scans")[:-1], 1):
        said = {"tap": number, "verdict": "pass" if row.label == "sound" else "defect", "label": row.label}
        assert (
            client.post(f"/logs/{client.log}/jobs/1/overrules", json=said | {"new_class": True}).status_code
            == 200
        )
    return client


def spot(client, tap):
    return client.get(f"/state?log={client.log}&job=1&tap={tap}").json["parts"]["spot"]["html"]


def test_a_log_trains_evaluates_and_is_judged_again(cli, client, tmp_path):
    assert f"/logs/{client.log}/taps/30.png" in spot(client, 30)
    assert client.get(f"/logs/{client.log}/taps/30.png").data.startswith(b"\x89PNG")
    assert cli("train", "job.db", "--out", "second.npz")[0] == 0
    assert read_card(tmp_path / "second.npz").measured.count == 35
    assert json.loads(cli("evaluate", "second.npz", "job.db", "--json")[1])["accuracy"] == 1
    assert cli("report", "job.db", "--model", "second.npz", "--out", "job.json")[0] == 0
    cracks = json.loads((tmp_path / "job.json").read_text())["taps"][24:35]
    assert {(each["verdict"], each["new_verdict"]) for each in cracks} == {("unsure", "defect")}
    assert "Image inspection report" in client.get(f"/logs/{client.log}/jobs/1/report.html").text
    files = json.loads((tmp_path / "job.json").read_text())["files"]
    assert len(files) == 36 and [each["decided_by"] for each in files[-2:]] == ["inspector", "instrument"]
    assert {(each["verdict"], each["label"]) for each in files[24:35]} == {("defect", "crack")}


def test_labelled_images_join_a_table_once_and_only_one_of_images(cli, client, tmp_path):
    for _ in range(2):
        assert "11 images of 'crack'" in cli("report", "job.db", "--data", "known")[1]
    assert len(read_table(tmp_path / "known")) == 30 + 35
    write_table(tmp_path / "taps", knocks(1))
    assert "folder of their own" in cli("report", "job.db", "--data", "taps")[2]
    (tmp_path / "known/labels.csv").unlink()
    next(tmp_path.glob("known/*.png")).rename(tmp_path / "known/mine.png")
    assert "would hide them" in cli("report", "job.db", "--data", "known")[2]


def test_an_image_that_changed_or_went_is_named_and_not_learnt(cli, client, tmp_path):
    shutil.copy("scans/crack/00.png", "scans/sound/00.png")
    (tmp_path / "scans/sound/01.png").unlink()
    for command in (("train", "job.db", "--out", "a.npz"), ("report", "job.db", "--data", "new")):
        code, _, error = cli(*command)
        assert code == 1 and "has changed" in error and "no longer there" in error
    assert "has changed" in cli("report", "job.db", "--model", "first.npz", "--out", "a.html")[2]
    assert "has changed" in spot(client, 1)

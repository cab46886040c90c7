import csv
import json

import numpy as np
import pytest

from support.jobs import add_job, add_tap, write_log
from support.recordings import RATE, knock, stream
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import recordings
from tapedge.inspection.log.records import Entry
from tapedge.inspection.log.review import overrule
from tapedge.taps.audio import wav_bytes
from tapedge.taps.dataset import Recording
from tapedge.taps.tap import Framing

MODEL = "densenet_int8.tflite"


def mislabelled(path, simulated):
    """Its last two spots were logged with each other's verdict."""
    with Log(write_log(path, [".#r  "], simulated=simulated)) as log:
        for sounds_like, said, x_mm in ((1, 2, 35), (2, 1, 45)):
            log.add_tap(log.entry(said)._replace(x_mm=x_mm), log.clip(sounds_like))
        overrule(log, 1, 1, "defect")
    return path


def test_another_model_shows_what_changed_and_leaves_the_log_alone(tmp_path, cli):
    path = mislabelled(tmp_path / "job.db", simulated=True)
    before = path.read_bytes()
    for suffix in (".json", ".csv", ".html", ".png"):
        code, printed, _ = cli("report", path, "--model", MODEL, "--out", path.with_suffix(suffix))
        assert code == 0 and "changes 2 of 4 spots" in printed
    assert json.loads(path.with_suffix(".json").read_text())["judged_again"]["changed"] == [
        {"tap": 4, "from": "defect", "to": "pass"},
        {"tap": 5, "from": "pass", "to": "defect"},
    ]
    rows = csv.DictReader(path.with_suffix(".csv").read_text().splitlines())
    assert [row["new_verdict"] for row in rows] == ["pass", "defect", "", "pass", "defect"]
    assert path.with_suffix(".html").read_text().count("<image") == 3  # Verdicts, scores, and again.
    assert path.read_bytes() == before


def test_the_simulated_model_passes_nothing_of_a_real_job(tmp_path, cli):
    path = mislabelled(tmp_path / "job.db", simulated=False)
    cli("report", path, "--model", MODEL, "--out", tmp_path / "job.json")
    taps = json.loads((tmp_path / "job.json").read_text())["taps"]
    assert {tap["new_verdict"] for tap in taps} == {"unsure", None}


def test_a_job_without_audio_cannot_be_judged_again(tmp_path, cli):
    with Log(tmp_path / "job.db", record=True) as log:
        add_tap(log, add_job(log, [" "]).id, ".")
        log.add_tap(Entry("weld.png", 0, "defect", spot_verdict="defect", job=1, judge=1))
    assert "no audio" in cli("report", log.path, "--model", MODEL, "--out", tmp_path / "job.html")[2]


def test_a_logged_tap_has_the_background_that_its_verdict_heard(tmp_path, cli):
    """A phone's codec smears a strike into the milliseconds before it, which alone would seem noisy."""
    rng, file = np.random.default_rng(0), tmp_path / "tap.wav"
    samples = stream([knock(rng)], [0.3])
    samples[14_400 - 480 : 14_400] += 2e-3 * rng.normal(size=480)
    file.write_bytes(wav_bytes(samples, RATE))
    assert cli("run", "--model", MODEL, "--input", file, "--log", tmp_path / "job.db")[0] == 0
    [heard], [logged] = (
        each.taps(Framing()) for each in (Recording("", "", samples=file), *recordings(tmp_path / "job.db"))
    )
    assert logged.noise == pytest.approx(heard.noise, rel=0.01)

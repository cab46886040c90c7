import numpy as np
import pytest

from support.jobs import add_job, add_tap, write_log
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.review import overrule
from tapedge.taps.dataset import load_taps
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tap import Framing


def test_only_the_inspector_labels_a_logs_taps(tmp_path):
    path = write_log(tmp_path / "job.db", [".#?.#r#"], part="Flap", serial="7", simulated=True)
    with Log(path) as log:
        overrule(log, 1, 1, "pass")
        overrule(log, 1, 2, "defect")
        overrule(log, 1, 3, "defect", "DISBOND")
        overrule(log, 1, 5, "pass")
        overrule(log, 1, 7, "defect")
        overrule(log, 1, 7, "unsure")
    taps = load_taps(path, Framing())
    assert list(taps.labels) == ["sound", "cavity", "disbond", "", "sound", ""]
    assert set(taps.specimens) == {"Flap 7"}
    assert np.all(taps.simulated)
    assert taps.positions[1].tolist() == [15, 5]


def test_an_overrule_labels_every_tap_of_its_spot_and_no_abandoned_one(tmp_path):
    with Log(tmp_path / "job.db", record=True) as log:
        job = add_job(log, ["  "]).id
        add_tap(log, job, ".", (5, 5), settles=False)
        add_tap(log, job, "#", (15, 5), settles=False)
        add_tap(log, job, "r", (15, 5))
        overrule(log, job, add_tap(log, job, "#", (15, 5)), "defect")
        log._rows("UPDATE tap SET spot_taps = 2 WHERE seq = 4")
    assert list(load_taps(tmp_path / "job.db", Framing()).labels) == ["cavity", "cavity"]


@pytest.mark.parametrize(
    ("tap", "verdict", "label", "cause"),
    [
        (1, "pass", "cavity", "not a class of sound"),
        (1, "defect", "good", "not a class of defect"),
        (1, "match", "", "not to 'match'"),
        (2, "pass", "", "tap there again"),
        (3, "pass", "", "no tap 3"),
    ],
)
def test_a_contradictory_overrule_is_refused(tmp_path, tap, verdict, label, cause):
    with Log(write_log(tmp_path / "job.db", ["#r"])) as log:
        with pytest.raises(DataError, match=cause):
            overrule(log, 1, tap, verdict, label)
        assert log.events() == []


def test_outlines_label_a_scan_and_drop_its_boundary_cells(tmp_path, cli):
    path = write_log(tmp_path / "job.db", ["......"], simulated=True, settings={"equipment": {"gain": 0.5}})
    (tmp_path / "known.csv").write_text("label,x_mm,y_mm,width_mm,height_mm\nvoid,25,5,22,40\n")
    arguments = ("report", path, "--outlines", tmp_path / "known.csv", "--data", tmp_path / "taps")
    assert cli(*arguments)[0] == cli(*arguments)[0] == 0
    taps = load_taps(tmp_path / "taps", Framing())
    found = list(zip(taps.positions[:, 0], taps.labels, strict=True))
    assert found == [(5, "sound"), (25, "void"), (45, "sound"), (55, "sound")]
    assert equipment_of(tmp_path / "taps").gain == 0.5
    assert np.all(taps.simulated)


def test_a_job_with_no_labels_says_how_to_get_some(tmp_path, cli):
    code, _, error = cli("report", write_log(tmp_path / "job.db", [".#"]), "--data", tmp_path / "taps")
    assert (code, "--outlines" in error, (tmp_path / "taps").exists()) == (1, True, False)

"""`log-1.db` is release 0.1.0's: two simulated taps judged by a model, and then one by a reference."""

import csv
import json
import math
import shutil
from pathlib import Path

import pytest

from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Status
from tapedge.inspection.log.review import overrule
from tapedge.inspection.scan import Scan
from tapedge.report.write import write_report


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("log-1.db"), tmp_path))


def contents(log):
    entries = [entry for job in log.jobs() for entry in log.entries(job.id)]
    return log.identity, log.jobs(), entries, [log.clip(each.seq).samples.tobytes() for each in entries]


def test_a_reader_sees_it_whole_with_scores_and_leaves_it_as_it_is(path):
    before = path.read_bytes()
    with Log(path) as log:
        by_model, _, by_reference = contents(log)[2]
        assert log.status() is None
    assert (by_model.verdict, by_reference.verdict) == ("pass", "match")
    assert by_model.score == pytest.approx(math.log(0.993213 / 0.006787), abs=1e-3)
    assert by_reference.score == pytest.approx(-math.log(0.7571), abs=1e-3)
    write_report(path, 1, out := path.with_suffix(".json"))
    assert json.loads(out.read_text())["map"]["cells"] == [["pass", "pass", "untapped"]]
    assert path.read_bytes() == before


def test_a_recorder_upgrades_it_to_what_a_new_log_is_and_loses_nothing(path):
    def shape(log):
        names = sorted(log._rows("SELECT name FROM sqlite_master"))
        columns = {name: [row[1] for row in log._rows(f"PRAGMA table_info({name})")] for (name,) in names}
        return columns, log._rows("PRAGMA user_version")

    with Log(path) as log:
        overrule(log, 1, 2, "unsure")
        before = contents(log)
    with Log(path, record=True) as log, Log(path.with_name("new.db"), record=True) as new:
        assert contents(log) == before and shape(log) == shape(new)
        assert log.overrule_of(2).verdict == "unsure"
        assert Scan.resume(log, log.last_live_job()).position == (30, 10)
        log.set_status(Status(2))
        assert log.status() == Status(2)


def test_the_released_log_gives_the_report_that_it_gave(shared, tmp_path):
    released = shared / "released/0.1.0"
    write_report(Path(shutil.copy(released / "job.db", tmp_path)), None, tmp_path / "job.csv")
    old, new = (
        list(csv.reader((x / "job.csv").read_text("utf-8").splitlines())) for x in (released, tmp_path)
    )
    assert [row[: len(old[0])] for row in new] == old

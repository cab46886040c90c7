import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Event, Grid, Job, JudgeInfo, Status
from tapedge_bench.instrument.kill_log import kill_often, missing_from

NASTY = "x'); DROP TABLE tap; -- é"


@pytest.fixture
def log(tmp_path):
    with Log(tmp_path / "my jobs #1?.db", record=True) as log:
        log.start_job(Job(part=NASTY, grid=Grid(20, 10, 5)))
        log.add_judge(JudgeInfo("m", "model", "00", {"classes": ["a", "b"]}))
        yield log


def test_all_comes_back_as_it_went_in(log):
    entry = Entry(
        NASTY, 1.5, "pass", "sound", 0.9, "why", 0.4, 60.0, 0.3, (0.9, 0.1), 1.0, 2.0, job=1, judge=1
    )
    fine, coarse = np.float32([1e-7, -1, 0.3]), np.float32([-1, 0.5, 32767 / 32768])
    for samples in (fine, coarse):
        seq = log.add_tap(entry, Clip(samples, 44_100, 1))
        np.testing.assert_array_equal(log.clip(seq).samples, samples, strict=True)
    log.add_event(Event("overrule", 1, NASTY, tap=1, verdict="defect"))
    log.name_job(1, date="2030-01-02")
    assert list(log.each_entry(1)) == [entry._replace(seq=1), entry._replace(seq=2)]
    assert [(event.text, event.after_tap) for event in log.events(1)] == [(NASTY, 2)]
    assert log.job() == Job(part=NASTY, date="2030-01-02", grid=Grid(20, 10, 5), id=1)


def test_commits_are_synced_and_a_closed_log_is_one_file(log, tmp_path):
    assert [log._rows(f"PRAGMA {name}") for name in ("journal_mode", "synchronous")] == [[("wal",)], [(3,)]]
    log.close()
    assert list(tmp_path.iterdir()) == [log.path]


def test_one_instrument_at_a_time_and_the_page_can_tell(log):
    log.set_status(Status(1, "m", (2.5, 2.5), ""))
    with pytest.raises(DataError, match="Another tapedge"):
        Log(log.path, record=True)
    with Log(log.path) as page:
        assert page.status().position == (2.5, 2.5)
        log.close()
        assert page.status() is None
        with pytest.raises(DataError, match="No instrument"):
            page.request("skip", 1)


def test_a_lock_that_fails_is_not_blamed_on_another_instrument(tmp_path):
    (tmp_path / "job.db-lock").write_text("damaged" * 99)
    with pytest.raises(DataError, match=r"Cannot lock .*job\.db-lock"):
        Log(tmp_path / "job.db", record=True)


@pytest.mark.parametrize("record", [False, True])
def test_other_files_are_refused_and_left_alone(log, tmp_path, record):
    log._rows("PRAGMA user_version = 3")
    log.close()
    (tmp_path / "text.db").write_text("file,label\n" * 50)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    for name, words in (
        (log.path.name, "newer"),
        ("text.db", "not a database"),
        ("other.db", "not a tapedge"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(DataError, match=words):
            Log(tmp_path / name, record=record)
        assert (tmp_path / name).read_bytes() == before


def test_a_log_left_in_wal_mode_opens_on_read_only_media(log):
    with Log(log.path) as page:
        page.jobs()
        log.close()  # With a reader it cannot leave WAL mode, as after a power cut.
    with tempfile.TemporaryDirectory() as folder:
        copy, me = Path(shutil.copy(log.path, folder)), os.getuid()
        assert copy.read_bytes()[18] == 2
        copy.chmod(0o444), copy.parent.chmod(0o555)
        os.setresuid(me or 65534, me or 65534, me)  # Root may write anywhere.
        try:
            with Log(copy) as reader:
                assert reader.job().part == NASTY
        finally:
            os.setresuid(me, me, me)


def test_every_printed_tap_survives_kill_9(tmp_path):
    printed, missing = kill_often(tmp_path, 3)
    assert printed > 0 and missing == 0
    assert missing_from(tmp_path / "0.db", ['{"time_s": 999, "verdict": "pass"}']) == 1

"""A live run whose disk is full, slow or gone."""

import sqlite3
import subprocess
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from support.rigs import until
from tapedge.errors import DataError
from tapedge.inspection.log import writer
from tapedge.inspection.log.database import Log
from tapedge.rig.signals import HOLD_S

pytestmark = pytest.mark.usefixtures("reference")


def test_a_nearly_full_disk_stops_the_coil_while_that_can_be_logged(bench, monkeypatch):
    disk = SimpleNamespace(free=1 << 30)
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda _: disk)

    def script():
        yield 0.3
        disk.free = 1 << 20
        yield from until(lambda: bench.writer.trouble)
        yield from bench.press(3.0)
        disk.free = 1 << 30
        yield from until(lambda: not bench.writer.trouble)
        yield from bench.press()

    assert bench.run(script) == 0
    assert len(bench.spans("coil")) == 1 and bench.flashes() == 5 and bench.err.count("is full") == 1
    assert [event.label for event in bench.events("fault")] == ["disk"]


def test_a_disk_that_is_full_at_boot_shows_its_pattern(bench, monkeypatch):
    monkeypatch.setattr(writer.shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))

    def script():
        yield from until(lambda: bench.writer.trouble)
        yield from bench.press(3.0)

    assert bench.run(script) == 0 and bench.flashes() == 5 and bench.spans("coil") == []


@pytest.mark.parametrize("mended", [True, False])
def test_a_tap_that_sqlite_has_no_room_for_is_not_printed_until_it_is_saved(bench, mended):
    def limit(pages):
        with bench.writer._using_log:
            bench.writer._log._db.execute(f"PRAGMA max_page_count = {pages}")

    def script():
        yield 0.3
        limit(1)
        yield from bench.press()
        yield from until(lambda: bench.writer.trouble)
        yield from bench.press(1.0)
        if mended:
            limit(100_000)
            yield from until(lambda: not bench.writer.trouble)

    status = bench.run(script)
    assert len(bench.spans("coil")) == 1 and bench.err.count("FAULT") == 1
    assert (status, bench.verdicts()) == ((0, ["pass"]) if mended else (1, []))
    assert mended or "The last 1 taps were not saved" in bench.err


def test_a_copy_of_the_one_file_is_whole_after_a_pause(bench, tmp_path, monkeypatch):
    def copied_taps():
        subprocess.run(["cp", bench.log_path, tmp_path / "copy.db"], check=True)  # Ours would drop its locks.
        # A copy from before the pause, or from the middle of the checkpoint, need not open.
        with suppress(DataError), Log(tmp_path / "copy.db") as log:
            return len(log.entries(1))
        return 0

    def script():
        yield 0.3
        yield from bench.press()
        yield from until(copied_taps)

    monkeypatch.setattr(writer, "CHECKPOINT_S", 0.01)
    assert bench.run(script) == 0


def test_the_logs_thread_outlives_a_change_of_directory(bench, tmp_path, monkeypatch):
    """Importing lgpio makes one."""
    looks = []

    def look(folder, disk_usage=writer.shutil.disk_usage):
        looks.append(folder)
        return disk_usage(folder)

    def script():
        yield 0.3
        monkeypatch.chdir("/")
        monkeypatch.setattr(writer.shutil, "disk_usage", look)
        yield from until(lambda: len(looks) > 1 or bench.writer.trouble)
        yield from bench.press()

    bench.log_path = "jobs/job.db"
    assert bench.run(script) == 0 and bench.verdicts() == ["pass"]


def test_a_stalled_disk_does_not_delay_the_lights(bench, monkeypatch):
    moving = threading.Event()

    def stalled(log, taps, add_taps=Log.add_taps):
        if taps:
            moving.wait()
        return add_taps(log, taps)

    def script():
        yield 0.3
        yield from bench.press(1.0)
        bench.lit_meanwhile = len(bench.history["green"] + bench.history["amber"]) // 2
        moving.set()

    monkeypatch.setattr(Log, "add_taps", stalled)
    bench.run(script)
    assert bench.lit_meanwhile >= 6 and set(bench.verdicts()) <= {"pass", "unsure"}


def test_a_dead_writer_ends_the_run_and_is_logged(bench, monkeypatch):
    def script():
        yield 0.3
        monkeypatch.setattr(writer.shutil, "disk_usage", None)
        yield from until(lambda: not bench.writer._thread.is_alive())
        yield from bench.press()

    assert bench.run(script) == 1
    assert "thread has died" in bench.err and bench.spans("coil") == [] and len(bench.spans("red")) == 1
    assert [event.label for event in bench.events("fault")] == ["worker"]


@pytest.mark.parametrize(("under", "light"), [("sound", "green"), ("cracked", "red")])
def test_nothing_is_left_on_while_the_end_of_a_scan_waits_for_the_disk(bench, monkeypatch, under, light):
    left_on = []

    def end_job(*_):
        left_on.append([name for name, edges in bench.history.items() if edges and edges[-1][1]])

    def script():
        yield 0.3
        yield from bench.press(then=60)

    monkeypatch.setattr(Log, "end_job", end_job)
    bench.under = under
    bench.run(script, "--grid", "10x10")
    assert [set(names) - {"trigger", "button"} for names in left_on] == [set()]
    assert [length for _, length in bench.spans(light)] == pytest.approx([HOLD_S], abs=0.01)


def test_a_log_that_another_program_holds_loses_no_tap(bench):
    def script():
        yield 0.3
        with bench.writer.log() as log:
            log._rows("PRAGMA busy_timeout = 10")
        with closing(sqlite3.connect(bench.log_path, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield from bench.press()
            yield from until(lambda: bench.writer.trouble)
            yield from bench.press()
        yield from until(lambda: not bench.writer.trouble)

    assert bench.run(script) == 0 and bench.verdicts() == ["pass"] and "locked" in bench.err
    with Log(bench.log_path) as log:
        assert len(log.entries(1)) == len(bench.spans("coil")) == 1

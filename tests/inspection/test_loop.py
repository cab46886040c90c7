"""The instrument from the inspector's hand: whole pin histories, on mock pins."""

import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from gpiozero import Device

from support.rigs import PINS, keep_reference
from tapedge.errors import DataError
from tapedge.graph.card import Equipment
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log import clerk
from tapedge.inspection.log.database import Log
from tapedge.rig.mixer import Mixer
from tapedge.rig.signals import HOLD_S

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture
def reference(bench):
    keep_reference()


def settings(tmp_path, text):
    (tmp_path / "s.toml").write_text(text)
    return "--settings", tmp_path / "s.toml"


def flashes(bench):
    """How many times red flashed before its first pause, with amber beside it each time."""
    starts = np.array([start for start, _ in bench.spans("red")])
    assert all(any(on <= start < on + length for on, length in bench.spans("amber")) for start in starts)
    return int(np.argmax(np.append(np.diff(starts), 9) > 0.5)) + 1


def test_one_press_is_one_pulse_and_one_light(bench):
    def script():
        yield 0.3
        yield from bench.press(0.3, then=1.2)
        bench.under = "cracked"
        yield from bench.press(then=1.2)

    assert bench.run(script) == 0
    assert bench.verdicts() == ["pass", "defect"]
    (first, pulse), (second, _) = bench.spans("coil")
    ((green_at, green_s),), ((red_at, red_s),) = bench.spans("green"), bench.spans("red")
    ((beep_at, _),) = bench.spans("buzzer")
    assert pulse == pytest.approx(0.008)
    assert 0.06 < green_at - first < 0.08 and 0.06 < red_at - second < 0.08
    assert [green_s, red_s] == pytest.approx([HOLD_S, HOLD_S], abs=0.01)
    assert beep_at > second + 0.02 + 0.25  # after the logged audio
    assert bench.spans("amber") == []


def test_the_log_holds_the_job_and_each_taps_audio(bench):
    def script():
        yield 0.3
        yield from bench.press(0.65, then=0.5)

    bench.run(script, "--part", "Flap", "--inspector", "R. O'Neil")
    with Log(bench.log_path) as log:
        job, entries = log.job(), log.entries(1)
        clips = [log.clip(entry.seq) for entry in entries]
        (judge,) = log.judges().values()
    assert (job.part, job.inspector, job.rig, job.simulated, job.ended) == (
        "Flap",
        "R. O'Neil",
        "pi",
        False,
        True,
    )
    assert job.settings["equipment"] == {"microphone": "Bench microphone", "gain": None, "pulse_ms": 8}
    assert (judge.name, judge.kind, len(judge.sha256)) == ("panel", "reference", 64)
    assert [entry.verdict for entry in entries] == bench.verdicts() == ["pass"] * 4
    assert all(entry.strike_to_light_ms > entry.latency_ms > 0 for entry in entries)
    lengths_ms = [len(clip.samples) / 48 for clip in clips]
    assert lengths_ms == pytest.approx([260, 90, 90, 260], abs=6)  # cut at the next strike
    for clip in clips:
        assert clip.onset == 480 and np.abs(clip.samples[:478]).max() < 0.01 < np.abs(clip.samples[480])


@pytest.mark.parametrize(
    ("text", "rate_hz"), [("", 10), ("[strike]\npulse_ms = 20", 5), ("[strike]\nrate_hz = 2", 2)]
)
def test_holding_taps_steadily_within_the_duty_limit(bench, tmp_path, text, rate_hz):
    def script():
        yield 0.3
        yield from bench.press(4.5)

    bench.run(script, *settings(tmp_path, text))
    starts, lengths = np.array(bench.spans("coil")[1:]).T
    assert 1 / np.diff(starts).mean() == pytest.approx(rate_hz, rel=0.015)
    assert (lengths[:-1] / np.diff(starts)).max() <= 0.1
    assert len(bench.printed) == len(starts) + 1
    for strike in starts + lengths:  # Lights go out as the next tap starts.
        assert not any(on < strike < on + length - 1e-6 for on, length in bench.spans("green"))


@pytest.mark.parametrize(("under", "delay_s"), [(None, 0.02), ("sound", 0.07)])
def test_a_strike_with_no_sound_in_time_is_a_retap(bench, under, delay_s):
    def script():
        yield 0.3
        bench.under, bench.delay_s = under, delay_s
        yield from bench.press(then=1.2)

    bench.run(script)
    assert [(tap["verdict"], tap["reason"]) for tap in bench.printed] == [
        ("retap", "the strike was not heard")
    ]
    assert bench.spans("green") == [] and len(bench.spans("amber")) == 3 and len(bench.spans("buzzer")) == 2


@pytest.mark.parametrize("delay_ms", [49, 52, 55, 58])
def test_a_sound_near_the_limit_never_makes_a_verdict_late(bench, delay_ms):
    def script():
        yield 0.3
        yield from bench.press(1.5)

    bench.delay_s = delay_ms / 1000
    bench.run(script)
    assert bench.events("fault") == [] and len(bench.printed) >= 6
    assert {verdict == "retap" for verdict in bench.verdicts()} == {delay_ms > 50}


def test_a_sound_without_a_strike_counts_for_nothing(bench):
    def script():
        yield 0.3
        bench.knock()
        yield 0.5
        bench.under = None
        bench.knock()
        yield 0.011  # It began just before this strike, which misses.
        yield from bench.press()

    bench.run(script)
    assert bench.verdicts() == ["retap"] and bench.spans("green") == []


def test_a_trigger_that_is_down_at_the_start_fires_nothing(bench, monkeypatch):
    monkeypatch.setattr("gpiozero.InputDevice.is_active", property(lambda device: "27" in repr(device.pin)))
    bench.run(lambda: iter([1.5]))
    assert bench.spans("coil") == []


def test_a_bouncing_trigger_fires_once(bench):
    def script():
        yield 0.3
        for _ in range(2):
            yield from bench.press(0.005, then=0.005)
        yield from bench.press()

    bench.run(script)
    assert len(bench.spans("coil")) == 1


def test_an_untested_reference_gives_match_and_never_green_alone(bench):
    keep_reference("new", tested=False)

    def script():
        yield 0.3
        yield from bench.press(then=1.0)

    bench.run(script, "--reference", "new")
    assert bench.verdicts() == ["match"] and 0 < bench.printed[0]["deviation"] < 1
    assert bench.spans("green") == bench.spans("amber") != []


def test_a_spot_of_several_taps_lights_once(bench):
    def script():
        yield 0.3
        for bench.under in ("sound", None, "sound", "sound", "sound", "cracked", "sound"):
            yield from bench.press(then=1.0)

    bench.run(script, "--taps-a-spot", 3)
    assert [tap["spot_verdict"] for tap in bench.printed] == [None, None, None, "pass", None, None, "unsure"]
    assert len(bench.spans("green")) == 1


def test_a_44_khz_microphone_is_resampled_and_logged_as_it_came(bench):
    def script():
        yield 0.3
        yield from bench.press(1.5)

    bench.rate_hz = 44_100
    bench.run(script)
    assert len(bench.printed) > 7 and "defect" not in bench.verdicts() and "retap" not in bench.verdicts()
    with Log(bench.log_path) as log:
        clip = log.clip(1)
    assert clip.sample_rate == 44_100 and abs(np.argmax(np.abs(clip.samples) > 0.1) - clip.onset) < 3


def test_listening_claims_no_strike_and_ignores_rebounds_and_its_own_buzzer(bench):
    def script():
        yield 0.3
        bench.knock("cracked")
        yield 1.5
        bench.knock("sound")
        bench.knock("sound", after_s=0.15, gain=0.4)
        bench.hold()
        yield 1.5

    bench.run(script, "--rig", "listen")
    assert bench.verdicts() == ["defect", "pass"] and bench.spans("coil") == []
    assert len(bench.spans("buzzer")) == 1
    assert [length for _, length in bench.spans("green")] == pytest.approx([HOLD_S], abs=0.01)


@pytest.mark.parametrize(
    ("name", "count", "switch", "broken", "mended"),
    [
        ("overflow", 1, "gap", True, False),
        ("silent", 3, "muted", 0.0, False),
        ("silent", 3, "muted", np.nan, False),
        ("unplugged", 4, "trouble", "It is gone.", ""),
    ],
)
def test_a_microphone_fault_stops_the_coil_until_a_new_press(bench, name, count, switch, broken, mended):
    def script():
        yield 0.3
        bench.hold()
        yield lambda: len(bench.history["coil"]) == 6
        setattr(bench, switch, broken)
        bench.broke_at = bench.now
        yield lambda: "red" in bench.lit()
        bench.failed_at = bench.now
        yield 2.5
        setattr(bench, switch, mended)
        yield 1.0
        bench.release()
        yield 0.1
        bench.pressed_at = bench.now
        yield from bench.press()

    assert bench.run(script) == 0
    assert bench.failed_at - bench.broke_at < 1.1 and flashes(bench) == count
    assert not [
        start for start, _ in bench.spans("coil") if bench.failed_at < start < bench.pressed_at - 0.01
    ]
    assert not [start for start, _ in bench.spans("green") if bench.broke_at < start < bench.pressed_at]
    assert set(bench.verdicts()[2:-1]) == {"retap"} and bench.verdicts()[-1] == "pass"
    assert len(bench.printed) == len(bench.spans("coil"))
    events = bench.events("fault", "recovery")
    assert [(event.kind, event.label) for event in events] == [("fault", name), ("recovery", name)]


def test_a_verdict_still_owed_stops_the_coil_and_is_not_green(bench, monkeypatch):
    def slowly(judge, tap, judge_now=Judge.judge):
        bench.now += 0.2 * (len(bench.history["coil"]) == 6)
        return judge_now(judge, tap)

    def script():
        yield 0.3
        bench.hold()
        yield 3.0

    monkeypatch.setattr(Judge, "judge", slowly)
    monkeypatch.setattr(Judge, "rehearse", lambda _: None)
    bench.run(script)
    assert bench.verdicts() == ["pass", "pass", "retap"] and "judging ended" in bench.printed[2]["reason"]
    assert len(bench.spans("coil")) == 3 and len(bench.spans("green")) == 2 and flashes(bench) == 2
    assert [event.label for event in bench.events("fault")] == ["late"]


def until(condition):
    """Real time, for the log's thread."""
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.002)
    yield 0.02


def test_a_nearly_full_disk_stops_the_coil_while_that_can_be_logged(bench, monkeypatch):
    disk = SimpleNamespace(free=1 << 30)
    monkeypatch.setattr(clerk.shutil, "disk_usage", lambda _: disk)

    def script():
        yield 0.3
        disk.free = 1 << 20
        yield from until(lambda: bench.clerk.trouble)
        yield from bench.press(3.0)
        disk.free = 1 << 30
        yield from until(lambda: not bench.clerk.trouble)
        yield from bench.press()

    assert bench.run(script) == 0
    assert len(bench.spans("coil")) == 1 and flashes(bench) == 5 and bench.err.count("is full") == 1
    assert [event.label for event in bench.events("fault")] == ["disk"]


def test_a_disk_that_is_full_at_boot_shows_its_pattern(bench, monkeypatch):
    monkeypatch.setattr(clerk.shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))

    def script():
        yield from until(lambda: bench.clerk.trouble)
        yield from bench.press(3.0)

    assert bench.run(script) == 0 and flashes(bench) == 5 and bench.spans("coil") == []


@pytest.mark.parametrize("mended", [True, False])
def test_a_tap_that_sqlite_has_no_room_for_is_not_printed_until_it_is_saved(bench, mended):
    def limit(pages):
        with bench.clerk._using_log:
            bench.clerk._log._db.execute(f"PRAGMA max_page_count = {pages}")

    def script():
        yield 0.3
        limit(1)
        yield from bench.press()
        yield from until(lambda: bench.clerk.trouble)
        yield from bench.press(1.0)
        if mended:
            limit(100_000)
            yield from until(lambda: not bench.clerk.trouble)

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

    monkeypatch.setattr(clerk, "CHECKPOINT_S", 0.01)
    assert bench.run(script) == 0


def test_the_logs_thread_outlives_a_change_of_directory(bench, tmp_path, monkeypatch):
    """Importing lgpio makes one."""
    looks = []

    def look(folder, disk_usage=clerk.shutil.disk_usage):
        looks.append(folder)
        return disk_usage(folder)

    def script():
        yield 0.3
        monkeypatch.chdir("/")
        monkeypatch.setattr(clerk.shutil, "disk_usage", look)
        yield from until(lambda: len(looks) > 1 or bench.clerk.trouble)
        yield from bench.press()

    bench.log_path = "jobs/job.db"
    assert bench.run(script) == 0 and bench.verdicts() == ["pass"]


def test_a_stalled_disk_does_not_delay_the_lights(bench, monkeypatch):
    moving = threading.Event()

    def stalled(log, *tap, add_tap=Log.add_tap):
        moving.wait()
        return add_tap(log, *tap)

    def script():
        yield 0.3
        yield from bench.press(1.0)
        bench.lit_meanwhile = len(bench.history["green"]) // 2
        moving.set()

    monkeypatch.setattr(Log, "add_tap", stalled)
    bench.run(script)
    assert bench.lit_meanwhile >= 6 and set(bench.verdicts()) == {"pass"}


def test_a_dead_writer_ends_the_run_and_is_logged(bench, monkeypatch):
    def script():
        yield 0.3
        monkeypatch.setattr(clerk.shutil, "disk_usage", None)
        yield from until(lambda: not bench.clerk._thread.is_alive())
        yield from bench.press()

    assert bench.run(script) == 1
    assert "thread has died" in bench.err and bench.spans("coil") == [] and len(bench.spans("red")) == 1
    assert [event.label for event in bench.events("fault")] == ["worker"]


def assert_all_off(bench):
    for name in ("coil", "green", "amber", "red", "buzzer"):
        pin = Device.pin_factory.pin(PINS[name])
        assert (pin.state, pin.function, pin.pull) == (False, "input", "down")
        bench.spans(name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_everything_off_and_logged(bench, number):
    def script():
        yield 0.3
        bench.hold()
        yield lambda: len(bench.history["green"]) == 5
        signal.raise_signal(number)
        yield 60

    before = signal.getsignal(number)
    assert bench.run(script) == 0
    assert bench.verdicts() == ["pass"] * 3 and signal.getsignal(number) == before
    assert_all_off(bench)


def test_an_exception_leaves_everything_off_and_logged(bench):
    def script():
        yield 0.3
        bench.hold()
        yield lambda: "green" in bench.lit()
        raise ZeroDivisionError("a bug")

    with pytest.raises(ZeroDivisionError):
        bench.run(script)
    assert_all_off(bench)
    assert [event.text for event in bench.events("fault")] == ["a bug"]
    with sqlite3.connect(bench.log_path) as database:
        assert database.execute("SELECT verdict FROM tap").fetchall() == [("pass",)]


def test_holding_the_second_button_shuts_down(bench):
    def script():
        yield 0.3
        yield from bench.press(60, "button")

    assert bench.run(script) == 10
    assert len(bench.spans("buzzer")) == 3 and list_references() == ["panel"]
    assert_all_off(bench)


def test_a_request_puts_the_last_verdicts_light_out(bench):
    def script():
        yield 0.3
        yield from bench.press()
        yield from bench.press(name="button", then=1.0)

    bench.run(script)
    ((_, lit_s),) = bench.spans("green")
    assert lit_s < HOLD_S - 0.1


def positions(bench):
    return [(tap["x_mm"], tap["y_mm"]) for tap in bench.printed]


def test_a_scan_stays_on_a_retap_goes_back_skips_and_resumes(bench):
    def first():
        yield 0.3
        for bench.under in ("sound", None, "cracked"):
            yield from bench.press(then=0.8)
        yield from bench.press(name="button")
        yield from bench.press(then=0.8)
        yield from bench.press(1.2, "button")
        yield from bench.press()

    def rest():
        yield 0.3
        yield from bench.press(60)

    bench.run(first, "--grid", "30x20")
    assert positions(bench) == [(5, 5), (15, 5), (15, 5), (15, 5), (25, 15)]
    assert [(event.x_mm, event.y_mm) for event in bench.events("skip")] == [(25, 5)]
    assert bench.run(rest, "--resume") == 0
    assert positions(bench) == [(15, 15), (5, 15)]
    with Log(bench.log_path) as log:
        assert [job.ended for job in log.jobs()] == [True]


@pytest.mark.parametrize("options", [(), ("--resume", "--serial", "B"), ("--resume", "--pitch", 5)])
def test_another_part_never_continues_an_unfinished_scan(bench, options):
    def script():
        yield 0.3
        yield from bench.press()

    bench.run(script, "--grid", "30x20", "--serial", "A")
    bench.run(script, "--grid", "30x20", *options)
    with Log(bench.log_path) as log:
        assert [len(log.entries(job.id)) for job in log.jobs()] == [1, 1]


def test_the_page_runs_jobs_but_cannot_fire_the_coil(bench):
    keep_reference("other", tested=False)

    def script():
        yield 0.3
        yield from bench.request("end_job")
        bench.hold()
        yield 0.5
        yield from bench.request("start_job", part="Rudder", date="2031-05-06", grid=[20, 10, 10])
        yield from bench.request("use_judge", name="panel")
        yield from bench.request("use_judge", name="../references/other.json")
        yield from bench.request("start_job", grid=[1e9, 1, "x"])
        yield from bench.request("start_job", grid=[1e9, 1, 1])
        yield from bench.request("fire")
        yield 1.0
        bench.unasked = len(bench.history["coil"])
        bench.release()
        yield 0.1
        yield from bench.press()
        with Log(bench.log_path) as log:
            yield from until(lambda: log.status().position == (15, 5))

    bench.run(script, "--reference", "other")
    assert bench.unasked == 0 and bench.verdicts() == ["pass"] and len(bench.events("refusal")) == 4
    with Log(bench.log_path) as log:
        assert [(job.part, job.date) for job in log.jobs()[1:]] == [("Rudder", "2031-05-06")]
        assert log.status() is None


def tap_spot(bench, count=5):
    strikes = len(bench.history["coil"]) + 2 * count
    bench.hold()
    yield lambda: len(bench.history["coil"]) == strikes
    bench.release()
    yield 3.5


def test_with_other_equipment_nothing_passes_until_a_check_succeeds(bench):
    keep_reference("loud", equipment=Equipment(microphone=bench.name, gain=30, pulse_ms=8))
    bench.mixer = Mixer(1, 20, [])

    def script():
        yield 0.3
        for good_spot in ("cracked", "sound"):
            yield from bench.press(then=0.8)
            yield from bench.press(2.2, "button")
            bench.under = good_spot
            yield from tap_spot(bench)
            bench.under = "sound"
        yield from bench.press()

    bench.run(script, "--reference", "loud")
    assert bench.verdicts() == ["unsure", "unsure", "pass"] and "gain 20" in bench.printed[0]["reason"]
    checks = bench.events("check")
    assert [check.verdict for check in checks] == ["failed", "ok"]
    assert checks[0].data["drift"] > 1 > checks[1].data["drift"]


def test_a_failed_check_outlasts_a_power_cut_and_choosing_again(bench):
    def check():
        yield 0.3
        bench.under = "cracked"
        yield from tap_spot(bench)

    def tap():
        yield 0.3
        bench.under = "sound"
        yield from bench.request("use_judge", name="panel")
        yield from bench.press()

    bench.run(check, "--grid", "30x20", "--check")
    bench.run(tap, "--resume")
    assert bench.verdicts() == ["unsure"]


@pytest.mark.parametrize("trouble", ["It is gone.", ""])
def test_a_gain_that_changes_during_a_job_passes_nothing(bench, trouble):
    def script():
        yield 0.3
        yield from bench.press()
        bench.trouble = trouble
        yield 0.2
        bench.trouble, bench.mixer = "", Mixer(2, 5, [])
        yield 0.3
        yield from bench.press()

    bench.mixer = Mixer(1, 20, [])
    bench.run(script)
    assert bench.verdicts() == ["pass", "unsure"]


def test_a_job_is_checked_before_and_after(bench):
    def script():
        yield 0.3
        yield from tap_spot(bench)
        yield from bench.press()
        yield from bench.press()
        yield from tap_spot(bench)
        yield 60

    bench.run(script, "--grid", "20x10", "--check")
    assert [(check.verdict, check.after_tap) for check in bench.events("check")] == [("ok", 0), ("ok", 2)]


def test_day_one_with_no_screen(bench, tmp_path):
    (tmp_path / "data/tapedge/references/panel.json").unlink()

    def script():
        yield 0.3
        yield from bench.press(then=2.0)
        bench.unprepared = len(bench.history["coil"]), len(bench.history["amber"])
        yield from bench.press(3.2, "button")
        for _ in range(4):
            yield from tap_spot(bench)
        for bench.under in ("sound", "cracked"):
            yield from bench.press()

    assert bench.run(script) == 0
    assert bench.unprepared == (0, 2) and list_references() == ["reference-1"]
    assert bench.verdicts() == ["match", "defect"]


def test_the_second_button_cancels_a_reference(bench):
    def script():
        yield 0.3
        yield from bench.press(3.2, "button")
        yield from bench.press()
        yield from bench.press(name="button", then=0.8)
        yield from bench.press()

    bench.run(script)
    assert list_references() == ["panel"] and bench.verdicts() == ["pass"]

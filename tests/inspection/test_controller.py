"""Checks, references and requests, from the second button and from the page."""

from itertools import chain

import pytest

from support.recordings import knocks, write_table
from support.rigs import keep_reference, until
from tapedge.card.form import Equipment
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log
from tapedge.rig import system
from tapedge.rig.mixer import Mixer
from tapedge.rig.signals import HOLD_S
from tapedge.taps.table import read_table

pytestmark = pytest.mark.usefixtures("reference")


def test_a_request_puts_the_last_verdicts_light_out(bench):
    def script():
        yield 0.3
        yield from bench.press()
        yield from bench.press(name="button", then=1.0)

    bench.run(script)
    ((_, lit_s),) = bench.spans("green")
    assert lit_s < HOLD_S - 0.1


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


def test_with_other_equipment_nothing_passes_until_a_check_succeeds(bench):
    keep_reference("loud", equipment=Equipment(microphone=bench.name, gain=30, pulse_ms=8))
    bench.mixer = Mixer(1, 20, [])

    def script():
        yield 0.3
        for good_spot in ("cracked", "sound"):
            yield from bench.press(then=0.8)
            yield from bench.press(2.2, "button")
            bench.under = good_spot
            yield from bench.tap_spot()
            bench.under = "sound"
        yield from bench.press()

    bench.run(script, "--reference", "loud")
    assert bench.verdicts() == ["unsure", "unsure", "pass"] and "gain 20" in bench.printed[0]["reason"]
    checks = bench.events("check")
    assert [check.verdict for check in checks] == ["failed", "ok"]
    assert checks[0].data["drift"] > 1 > checks[1].data["drift"]


@pytest.mark.parametrize("grid", [("--grid", "30x20"), ()], ids=["the same job", "the next job"])
def test_a_failed_check_outlasts_a_restart_and_choosing_again(bench, grid):
    def check():
        yield 0.3
        yield from bench.tap_spot()

    def tap():
        yield 0.3
        bench.under = "sound"
        yield from bench.request("use_judge", name="panel")
        yield from bench.press()

    for bench.under, verdict in (("cracked", "unsure"), ("sound", "pass")):
        bench.run(check, *grid, "--check")
        bench.run(tap, "--resume")
        assert bench.verdicts() == [verdict]

    bench.under = "cracked"
    bench.run(check, *grid, "--check")
    keep_reference(tested=False)  # The same good taps, in another file.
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
    assert [(event.text, event.after_tap) for event in bench.events("equipment")] == [("Now gain 5.0.", 1)]


def test_a_job_is_checked_before_and_after(bench):
    def script():
        yield 0.3
        yield from bench.tap_spot()
        yield from bench.press()
        yield from bench.press(then=1.0)
        yield from bench.tap_spot()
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
            yield from bench.tap_spot()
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


def told(bench):
    return bench.writer._status


def test_a_request_lands_on_the_cell_and_the_job_that_it_names(bench):
    def script():
        yield 0.3
        yield from bench.press()
        yield from bench.press()
        yield from bench.request("skip", position=(15, 5))
        assert told(bench).position == (25, 5)
        for _ in range(2):
            yield from bench.request("start_job", job=1)
        yield from bench.request("end_job", job=1)
        assert told(bench).job == 2

    bench.run(script, "--grid", "40x10")
    assert [event.position for event in bench.events("skip")] == [(15, 5)] and len(
        bench.events("refusal")
    ) == 2
    with Log(bench.log_path) as log:
        assert [job.ended for job in log.jobs()] == [False, True]


def test_a_request_that_waited_for_a_frozen_instrument_is_refused(bench, monkeypatch):
    monkeypatch.setattr("tapedge.inspection.controller.OLDEST_REQUEST_S", 0)
    bench.run(lambda: chain([0.3], bench.request("skip")), "--grid", "40x10")
    assert bench.events("skip") == [] and "ask again" in bench.events("refusal")[0].text


def test_a_check_shows_its_count_refuses_requests_and_can_be_cancelled(bench):
    def script():
        yield 0.3
        yield from bench.press(then=0.8)
        assert (told(bench).job, told(bench).task[2:]) == (1, (1, 5))
        yield from bench.request("skip")
        yield from bench.request("cancel")
        yield from bench.press()

    bench.run(script, "--grid", "40x10", "--check")
    assert [tap["x_mm"] for tap in bench.printed] == [5] and bench.events("check", "skip") == []


def test_the_second_button_goes_back_to_the_last_cell_of_a_scan_that_has_ended(bench, monkeypatch):
    monkeypatch.setattr(system, "in_service", lambda: True)

    def script():
        yield 0.3
        yield from bench.press(then=1.2)
        assert told(bench).job is None
        yield from bench.press(name="button")
        bench.under = "cracked"
        yield from bench.press(then=1.2)

    bench.run(script, "--grid", "10x10")
    with Log(bench.log_path) as log:
        assert [entry.verdict for entry in log.entries(1)][1:] == ["defect"] and log.job(1).ended


def test_resuming_keeps_a_job_that_the_page_made_its_reference_and_a_step_back(bench):
    keep_reference("other")
    options = ("--resume", "--grid", "90x90", "--part", "Flap", "--reference", "panel")

    def first():
        yield 0.3
        yield from bench.request("start_job", part="Rudder", grid=[40, 10, 10])
        yield from bench.press()
        yield from bench.press()
        yield from bench.request("back")
        yield from bench.request("use_judge", name="other")

    def second():
        yield 0.3
        assert told(bench)[:5] == (2, "other", (15, 5), "", None)
        yield from bench.request("resume_job", target=1)
        assert told(bench)[:3] == (1, "panel", (5, 5))

    def third():
        yield 0.3
        assert told(bench).job == 1

    assert [bench.run(script, *options) for script in (first, second, third)] == [0, 0, 0]


def test_the_page_tests_a_reference_records_teaches_and_goes_back_to_the_given_model(bench, tmp_path):
    keep_reference("new", tested=False)
    model = tmp_path / "mine.npz"
    assert bench._cli("train", write_table(tmp_path / "known", knocks(12)), "--out", model)[0] == 0

    def spots(under, count):
        bench.under = under
        for _ in range(count):
            yield from bench.tap_spot()
        yield 0.1
        assert told(bench).task or told(bench).outcome.ok, told(bench).outcome

    def script():
        yield 0.3
        yield from bench.request("use_judge", name="new")
        yield from bench.request("test_reference")
        yield from spots("cracked", 2)
        assert told(bench).outcome.headline == "Reference tested"
        assert "Defects matched: 0.0%. Sound matched: " in told(bench).outcome.detail
        yield from bench.request("use_judge", name="mine.npz")
        yield from bench.request("record", name="../up", label="cracked", specimen="P1", taps=5)
        assert not told(bench).outcome.ok
        yield from bench.request("record", name="set", label="cracked", specimen="P1", taps=5)
        yield from spots("cracked", 1)
        assert told(bench).judge == "mine.npz"
        yield from bench.request("teach", name="flap", label="cracked")
        yield from spots("sound", 3)
        yield from spots("cracked", 3)
        assert told(bench).judge == "flap.npz"
        yield from bench.press()

    bench.run(script, "--model", model)
    assert [(tap["label"], tap["verdict"]) for tap in bench.printed] == [("cracked", "defect")]
    rows = read_table(tmp_path / "data/tapedge/taps/set")
    assert [(row.label, row.specimen) for row in rows] == [("cracked", "P1")] * 5

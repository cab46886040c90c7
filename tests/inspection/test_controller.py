"""Checks, references and requests, from the second button and from the page."""

import pytest

from support.rigs import keep_reference, until
from tapedge.graph.card import Equipment
from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log
from tapedge.rig.mixer import Mixer
from tapedge.rig.signals import HOLD_S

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

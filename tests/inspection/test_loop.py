"""From a press to a light and a row of the log."""

import json

import numpy as np
import pytest

from support.recordings import knock, stream, write_wav
from support.rigs import keep_reference
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import labelled_spots
from tapedge.rig import system
from tapedge.rig.signals import HOLD_S

pytestmark = pytest.mark.usefixtures("reference")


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
    assert judge.runtime.startswith("tapedge ")
    assert [entry.verdict for entry in entries] == bench.verdicts() == ["pass"] * 4
    assert all(entry.strike_to_light_ms > entry.latency_ms > 0 for entry in entries)
    lengths_ms = [len(clip.samples) / 48 for clip in clips]
    assert lengths_ms == pytest.approx([284, 114, 114, 284], abs=6)  # cut at the next strike
    for clip in clips:
        assert clip.onset == 1632 and np.abs(clip.samples[:1630]).max() < 0.01 < np.abs(clip.samples[1632])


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
    assert [tap["spot_verdict"] for tap in bench.printed] == [None, None, None, "pass", None, None, "defect"]
    assert len(bench.spans("green")) == 1


def test_a_spot_that_was_given_up_is_no_part_of_the_next(bench):
    def script():
        yield 0.3
        yield from bench.press()
        yield from bench.press(name="button")
        for bench.under in ("cracked", None, "cracked"):
            yield from bench.press(then=0.8)

    bench.run(script, "--taps-a-spot", 2)
    with Log(bench.log_path) as log:
        assert [[entry.seq for entry in spot] for _, spot, _ in labelled_spots(log)] == [[2, 4]]


def test_a_job_that_began_before_the_clock_was_set_is_dated_at_its_end(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(system, "on_a_pi", lambda: True)
    monkeypatch.setattr(system, "CLOCK_IS_SET", tmp_path / "synchronized")

    def script():
        yield 0.3
        system.CLOCK_IS_SET.touch()

    bench.run(lambda: iter([0.3]))
    bench.run(script)
    with Log(bench.log_path) as log:
        assert [len(job.date) for job in log.jobs()] == [0, 10]


@pytest.mark.parametrize(("grid", "positions"), [((), [None] * 3), (("--grid", "30x10"), [5, 15, 25])])
def test_a_files_end_completes_its_last_spot(cli, tmp_path, grid, positions):
    rng = np.random.default_rng(0)
    for name, labels in (("a", ["cracked"]), ("b", ["sound"] * 2), ("c", ["sound"] * 3)):
        sounds = [knock(rng, label) for label in labels]
        write_wav(tmp_path / f"{name}.wav", stream(sounds, 0.3 + np.arange(len(sounds)), 3), 48_000)
    options = ("--taps-a-spot", 3, "--json", "--log", "job.db", *grid)
    printed = [*map(json.loads, cli("run", *options, "--input", "a.wav", "b.wav", "c.wav")[1].splitlines())]
    assert [bool(tap["spot_verdict"]) for tap in printed] == [True, False, True, False, False, True]
    assert [tap.get("x_mm") for tap in printed if tap["spot_verdict"]] == positions
    assert "Defects found" in cli("report", "job.db", "--out", "job.html")[1]
    with Log(tmp_path / "job.db") as log:
        assert [len(spot) for _, spot, _ in labelled_spots(log)] == [1, 2, 3]

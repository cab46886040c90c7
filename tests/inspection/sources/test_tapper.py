"""Which sound counts as a tap, and what a failing microphone does."""

import numpy as np
import pytest

from tapedge.inspection.log.database import Log
from tapedge.rig import pins
from tapedge.rig.signals import HOLD_S

pytestmark = pytest.mark.usefixtures("reference")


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
    assert bench.failed_at - bench.broke_at < 1.1 and bench.flashes() == count
    assert not [
        start for start, _ in bench.spans("coil") if bench.failed_at < start < bench.pressed_at - 0.01
    ]
    assert not [start for start, _ in bench.spans("green") if bench.broke_at < start < bench.pressed_at]
    assert set(bench.verdicts()[2:-1]) == {"retap"} and bench.verdicts()[-1] == "pass"
    assert len(bench.printed) == len(bench.spans("coil"))
    events = bench.events("fault", "recovery")
    assert [(event.kind, event.label) for event in events] == [("fault", name), ("recovery", name)]


def test_a_pulse_of_the_wrong_length_is_a_retap(bench, monkeypatch):
    def striker(device, real=pins._mock_striker):
        return lambda microseconds: real(device)(microseconds) or next(lengths_us)

    def script():
        yield 0.3
        for _ in range(4):
            yield from bench.press(then=1.0)

    lengths_us = iter([8100, 3000, 14_000, 8900])
    monkeypatch.setattr(pins, "_mock_striker", striker)
    bench.run(script)
    assert bench.verdicts()[1:3] == ["retap", "retap"] and len(bench.spans("green")) == 2
    assert bench.printed[1]["reason"] == "the coil's pulse lasted 3.0 ms instead of 8"


@pytest.mark.parametrize("rate_hz", [48_000, 44_100])
@pytest.mark.parametrize(("silence", "seconds"), [(0.0, 2.0), (0.0, 0.03), (np.nan, 2.0), (1e-4, 2.0)])
def test_the_return_of_sound_is_no_tap(bench, rate_hz, silence, seconds):
    def script():
        yield 0.3
        bench.muted = silence
        yield seconds
        bench.muted = False
        yield 1.0
        bench.knock("cracked")
        yield 1.0

    bench.rate_hz = rate_hz
    bench.run(script, "--rig", "listen")
    assert bench.verdicts() == ["defect"]


def test_a_microphone_so_quiet_that_some_blocks_are_flat_still_hears_taps(bench):
    def script():
        yield 0.3
        bench.muted = 0.0
        yield 0.001
        bench.muted = False
        bench.knock("cracked", after_s=0.02)
        yield 1.0

    bench.run(script, "--rig", "listen")
    assert bench.verdicts() == ["defect"]

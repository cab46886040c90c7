"""When the trigger fires the coil: whole pin histories, on mock pins."""

import numpy as np
import pytest

from tapedge.inspection.judging.judge import Judge

pytestmark = pytest.mark.usefixtures("reference")


@pytest.mark.parametrize(
    ("text", "rate_hz"), [("", 10), ("[strike]\npulse_ms = 20", 5), ("[strike]\nrate_hz = 2", 2)]
)
def test_holding_taps_steadily_within_the_duty_limit(bench, tmp_path, text, rate_hz):
    def script():
        yield 0.3
        yield from bench.press(4.5)

    (tmp_path / "s.toml").write_text(text)
    bench.run(script, "--settings", "s.toml")
    starts, lengths = np.array(bench.spans("coil")[1:]).T
    assert 1 / np.diff(starts).mean() == pytest.approx(rate_hz, rel=0.015)
    assert (lengths[:-1] / np.diff(starts)).max() <= 0.1
    assert len(bench.printed) == len(starts) + 1
    for strike in starts + lengths:  # Lights go out as the next tap starts.
        assert not any(on < strike < on + length - 1e-6 for on, length in bench.spans("green"))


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


@pytest.mark.parametrize("delay_ms", [49, 52, 55, 58])
def test_a_sound_near_the_limit_never_makes_a_verdict_late(bench, delay_ms):
    def script():
        yield 0.3
        yield from bench.press(1.5)

    bench.delay_s = delay_ms / 1000
    bench.run(script)
    assert bench.events("fault") == [] and len(bench.printed) >= 6
    assert {verdict == "retap" for verdict in bench.verdicts()} == {delay_ms > 50}


def test_a_verdict_still_owed_stops_the_coil_and_is_not_green(bench, monkeypatch):
    def slowly(judge, *tap, judge_now=Judge.judge):
        bench.now += 0.2 * (len(bench.history["coil"]) == 6)
        return judge_now(judge, *tap)

    def script():
        yield 0.3
        bench.hold()
        yield 3.0

    monkeypatch.setattr(Judge, "judge", slowly)
    bench.run(script)
    assert bench.verdicts() == ["pass", "pass", "retap"] and "judging ended" in bench.printed[2]["reason"]
    assert len(bench.spans("coil")) == 3 and len(bench.spans("green")) == 2 and bench.flashes() == 2
    assert [event.label for event in bench.events("fault")] == ["late"]


def test_a_press_strikes_at_once_however_slow_the_steady_rate(bench):
    presses = []

    def script():
        for _ in range(2):
            yield 0.6
            presses.append(bench.now)
            yield from bench.press()
        yield 5

    bench.run(script, "--rate", 0.2)
    assert [start for start, _ in bench.spans("coil")] == pytest.approx(presses, abs=0.02)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.recordings import RATE, knocks
from tapedge.errors import ModelError
from tapedge.taps.features import FAMILIES, VALUES_A_FINE_BAND, tap_features

ALL = "+".join(FAMILIES)
TIME = np.arange(2048) / RATE


def mode(hz, life_s=0.02):
    return np.sin(2 * np.pi * hz * TIME) * np.exp(-TIME / life_s)


def of(window, kind):
    return tap_features(window[None], RATE, kind)[0]


@pytest.mark.parametrize("gain", [-1, 1e-3, 30])
def test_level_and_polarity_change_nothing(gain):
    windows = knocks(2).windows
    assert tap_features(windows * gain, RATE, ALL) == pytest.approx(
        tap_features(windows, RATE, ALL), abs=0.02
    )


def test_a_tap_has_the_same_features_alone_as_among_many():
    windows = knocks(80).windows
    together = tap_features(windows, RATE, ALL)
    assert together[150] == pytest.approx(of(windows[150], ALL), abs=1e-3)


def test_decay_falls_at_the_rate_of_the_mode():
    def fall_db(life_s):
        stages = of(mode(3000, life_s), "decay-2").reshape(8, 8).max(1)
        return stages[2] - stages[5]

    assert fall_db(0.01) == pytest.approx(4 * fall_db(0.04), rel=0.2)
    assert fall_db(0.01) > 5


def test_decay_ignores_rumble():
    tap = knocks(1).windows[0]
    rumble = 0.2 * np.sin(2 * np.pi * 40 * TIME)
    assert np.median(np.abs(of(tap + rumble, "decay-2") - of(tap, "decay-2"))) < 0.5


@pytest.mark.parametrize("kind", FAMILIES)
def test_mains_hum_changes_less_than_another_tap_does(kind):
    tap, other = knocks(2).windows[:2]
    hum = 0.14 * tap.std() * (np.sin(2 * np.pi * 50 * TIME) + 0.3 * np.sin(2 * np.pi * 150 * TIME))
    hummed, struck = (np.abs(of(each, kind) - of(tap, kind)).max() for each in (tap + hum, other))
    assert hummed < struck


def test_modes_follow_pitch_rather_than_how_hard_each_was_struck():
    noise = np.random.default_rng(0).normal(0, 0.003, len(TIME))
    usual = of(mode(2000) + mode(5000) + noise, "modes-3")
    struck_elsewhere = of(1.4 * mode(2000) + 0.4 * mode(5000) + noise, "modes-3")
    detuned = of(mode(2060) + mode(5150) + noise, "modes-3")
    assert np.linalg.norm(detuned - usual) > 3 * np.linalg.norm(struck_elsewhere - usual)


def test_a_detuned_tap_has_the_same_modes_one_band_further():
    noise = np.random.default_rng(0).normal(0, 0.003, len(TIME))
    usual, higher = (of(mode(8000 * pitch) + mode(11_000 * pitch) + noise, "modes-3") for pitch in (1, 1.012))
    errors = [np.linalg.norm(np.roll(usual, move)[600:] - higher[600:]) for move in range(-6, 7)]
    assert np.argmin(errors) - 6 == VALUES_A_FINE_BAND


@settings(max_examples=25)
@given(st.integers(64, 20_000), st.integers(1_000, 768_000), st.sampled_from([0, 1e-6, 1, 1e6]))
def test_any_framing_and_silence_give_finite_features(length, rate_hz, level):
    windows = level * np.random.default_rng(0).normal(size=(2, length))
    found = tap_features(windows, rate_hz, ALL)
    assert found.dtype == np.float32 and np.isfinite(found).all()


@pytest.mark.parametrize("kind", ["decay-3", "", "decay-2+decay-2"])
def test_features_of_another_version_are_refused(kind):
    with pytest.raises(ModelError, match="update it"):
        of(mode(1000), kind)


@pytest.mark.parametrize(
    ("kind", "count", "length"), [("decay-1", 48, 191.85), ("timbre-2", 105, 191.85), ("modes-2", 675, 91.36)]
)
def test_a_named_family_never_changes(kind, count, length):
    """Stored models depend on these values: give a changed family a new number instead."""
    found = of(mode(2000) + mode(5000, 0.005), kind)
    assert (len(found), np.linalg.norm(found)) == (count, pytest.approx(length, rel=1e-3))

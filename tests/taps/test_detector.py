import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.recordings import RATE, knock, stream
from tapedge.taps.audio import read_blocks
from tapedge.taps.detector import Detector, find_taps, taps_in_file
from tapedge.taps.tap import Framing

FRAMING = Framing()
SOUND = knock(np.random.default_rng(0), length=4800)


def times_of(samples):
    return [round(tap.time_s, 3) for tap in find_taps([samples], FRAMING)]


def fed(samples, sizes, **options):
    detector = Detector(FRAMING, **options)
    edges = np.cumsum(np.resize(sizes, len(samples) // min(sizes)))
    blocks = np.split(samples, edges[edges < len(samples)])
    return [tap for block in blocks for tap in detector.feed(block)] + detector.flush()


@settings(max_examples=25)
@given(st.lists(st.integers(30, 9000), min_size=1, max_size=5), st.booleans(), st.integers(0, 1000))
def test_blocks_make_no_difference(sizes, patient, seed):
    rng = np.random.default_rng(seed)
    samples = stream(SOUND * 10 ** rng.uniform(-1.5, 0, (6, 1)), np.cumsum(rng.uniform(0.02, 0.3, 6)) + 0.05)
    whole, parts = (fed(samples, each, patient=patient, spare=50) for each in ([len(samples)], sizes))
    assert whole
    assert [(tap.onset, tap.noise) for tap in parts] == [(tap.onset, tap.noise) for tap in whole]
    assert all(np.array_equal(a.wide, b.wide) for a, b in zip(whole, parts, strict=True))


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e-3, 0), (1e-2, 0.3), (300, -50)])
def test_level_and_offset_make_no_difference(gain, offset):
    (tap,) = find_taps([stream([SOUND], [0.2]) * np.float32(gain) + np.float32(offset)], FRAMING)
    assert tap.onset == 9600
    assert tap.noise == pytest.approx(3e-4 * gain, rel=0.1)
    np.testing.assert_allclose(tap.window[64:] / gain, SOUND[:1984], atol=2e-3)


def test_a_live_tap_comes_with_its_last_sample():
    samples, detector = stream([SOUND], [0.2]), Detector(FRAMING)
    last = 9600 - FRAMING.lead + FRAMING.length
    assert detector.feed(samples[: last - 1]) == []
    assert detector.pending == 9600
    assert [tap.onset for tap in detector.feed(samples[last - 1 : last])] == [9600]


def test_a_recordings_lone_tap_comes_once_no_louder_one_can_follow():
    samples, detector = stream([SOUND], [0.2], 5.0), Detector(FRAMING, patient=True)
    assert detector.feed(samples[: 4 * RATE]) == []
    assert [tap.onset for tap in detector.feed(samples[4 * RATE :])] == [9600]


def test_rebounds_belong_to_their_strike():
    bounces = [SOUND, 0.9 * SOUND, 0.5 * SOUND, SOUND]
    assert times_of(stream(bounces, [0.1, 0.24, 0.33, 0.7])) == [0.1, 0.7]


def test_a_machine_that_taps_ten_times_a_second_loses_none():
    times = [round(0.1 * number, 3) for number in range(1, 12)]
    dull = np.where(np.arange(11) == 5, 0.2, 1)[:, None]
    assert times_of(stream(SOUND * dull, times)) == times


def test_long_ringing_with_beats_is_one_strike():
    time = np.arange(2 * RATE) / RATE
    bell = (np.cos(2 * np.pi * 2000 * time) + np.cos(2 * np.pi * 2011 * time)) * np.exp(-time / 0.5) / 3
    assert times_of(stream([bell], [0.1], 2.0)) == [0.1]


def test_handling_noise_round_the_strikes_is_dropped():
    click = SOUND / 50
    assert times_of(stream([click, click, SOUND, SOUND, click], [0.1, 0.9, 1.0, 1.5, 2.5])) == [1.0, 1.5]
    assert times_of(stream([click, SOUND, click, SOUND], [0.2, 1.0, 1.6, 2.5])) == [1.0, 2.5]


def test_a_low_thud_is_heard_through_hiss_and_a_click_through_rumble():
    time = np.arange(RATE // 2) / RATE
    thud = 0.1 * np.cos(2 * np.pi * 300 * time) * np.exp(-time / 0.02)
    assert times_of(stream([thud], [0.1], noise=3e-3)) == [0.1]
    rumble = np.float32(0.1 * np.sin(2 * np.pi * 90 * time))
    assert times_of(stream([SOUND / 2], [0.1]) + rumble) == [0.1]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_silence_and_steady_noise_hold_no_tap(noise):
    samples = stream([], [], 3.0, noise=noise)
    assert times_of(samples) == []
    assert fed(samples, [256]) == []


def test_a_clip_shorter_than_the_window_is_a_tap_unless_it_is_steady():
    time = np.arange(1500) / RATE
    tone = np.float32(np.cos(2 * np.pi * 3000 * time) / 2)
    (tap,) = find_taps([tone * np.float32(np.exp(-time / 0.1))], FRAMING)
    assert tap.missing == 1984 - 1500
    assert times_of(tone) == []


def test_one_window_is_taken_whole_with_its_own_mean():
    window = SOUND[:2048] + np.float32(0.1) * (np.arange(2048) < 500)
    (tap,) = find_taps([window[:700], window[700:]], FRAMING)
    assert np.array_equal(tap.window, window)
    (shifted,) = find_taps([window + np.float32(0.2)], FRAMING)
    np.testing.assert_allclose(shifted.window, window, atol=2e-3)


def test_a_tap_tells_of_lost_missing_and_broken_samples():
    samples, detector = stream([SOUND] * 3, [0.1, 0.5, 0.9], 0.92), Detector(FRAMING)
    samples[24_500] = np.nan
    taps = detector.feed(samples[:5000])
    detector.gap()
    taps += detector.feed(samples[5000:]) + detector.flush()
    assert [tap.lost for tap in taps] == [True, False, False]
    assert [bool(np.isfinite(tap.window).all()) for tap in taps] == [True, False, True]
    assert [tap.missing for tap in taps] == [0, 0, 1984 - 960]


def test_memory_does_not_grow_with_the_recording():
    second = stream([SOUND] * 2, [0.1, 0.6], 1.0)
    tracemalloc.start()
    count = sum(1 for _ in find_taps((second for _ in range(300)), FRAMING))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 600
    assert peak < 3e6


def test_one_detection_a_strike_on_the_flanges(shared):
    for path in sorted((shared / "taps/flanges").glob("*.m4a")):
        samples = np.concatenate(list(read_blocks(path, RATE)))
        loud = np.flatnonzero(np.abs(samples) > 0.25)
        strikes = loud[np.diff(loud, prepend=-RATE) > RATE // 4]
        onsets = [tap.onset for tap in find_taps([samples], FRAMING)]
        assert onsets == pytest.approx(strikes, abs=0.01 * RATE), path.name


def test_one_tap_a_clip_on_the_pillars(shared):
    counts = [len(list(taps_in_file(path, FRAMING))) for path in (shared / "taps/pillars").glob("*/*.wav")]
    assert counts == [1] * 508


def test_blocks_make_no_difference_to_a_strike_with_no_background():
    samples = stream([SOUND], [0.003]) + np.float32(0.1)
    (whole,), (parts,) = fed(samples, [len(samples)]), fed(samples, [64])
    assert whole.noise is None and np.array_equal(whole.window, parts.window)

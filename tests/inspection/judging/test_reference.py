import json
import os
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from support.recordings import WHOLE, knocks
from tapedge.errors import DataError
from tapedge.inspection.judging.reference import list_references, load_reference
from tapedge.taps.dataset import load_taps
from tapedge_calibration import reference as fitting
from tapedge_calibration.reference import fit_reference

GOOD, NEW_GOOD, CRACKED = knocks(20, ["sound"]), knocks(30, ["sound"], 1), knocks(10, ["cracked"], 2)


@pytest.fixture(scope="module")
def reference():
    return fit_reference("wing skin", GOOD)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


def verdicts(reference, taps):
    return [each.verdict for each in map(reference.judge().judge, taps)]


def deviations(reference, taps):
    return np.array([each.deviation for each in map(reference.judge().judge, taps)])


def test_good_taps_match_and_pass_only_after_enough_known_flaws(reference):
    before, few = verdicts(reference, NEW_GOOD), fitting.tested(reference, CRACKED)
    assert before.count("match") >= 25 and "pass" not in before
    assert reference.card.measured.false_pass_rate is None and "Not tested" in reference.card.notes[0]
    assert verdicts(few, NEW_GOOD).count("match") >= 25 and few.card.promise.lacking == "22 more flaws"
    many = fitting.tested(reference, knocks(120, ["cracked"], 2))
    assert verdicts(many, NEW_GOOD).count("pass") >= 25 and many.card.measured.false_pass_rate == 0
    assert verdicts(many, knocks(10, ["cracked"], 3)) == ["defect"] * 10


def test_defects_that_sound_good_leave_hardly_any_green(reference):
    tested = fitting.tested(reference, knocks(60, ["sound"], 5))
    assert verdicts(tested, NEW_GOOD).count("match") <= 2


def test_a_second_test_on_defects_replaces_the_first(reference):
    once, again = (
        fitting.tested(reference, CRACKED),
        fitting.tested(fitting.tested(reference, NEW_GOOD), CRACKED),
    )
    assert again.card.promise.flaws == 2 and verdicts(again, NEW_GOOD) == verdicts(once, NEW_GOOD)


def test_amber_lies_between_match_and_red(reference):
    fading = [
        replace(next(iter(GOOD)), window=reference.example * 10 ** (-db / 200)) for db in range(0, 90, 2)
    ]
    assert [verdict for verdict, _ in groupby(verdicts(reference, fading))] == ["match", "unsure", "defect"]


def test_a_weak_strike_is_a_retap(reference):
    assert set(verdicts(reference, replace(NEW_GOOD, wide=NEW_GOOD.wide / 20))) == {"retap"}


def test_a_stray_sound_is_dropped_and_named():
    stray = np.random.default_rng(0).normal(0, 0.1, (1, 2048)) * np.exp(-np.arange(2048) / 300)
    reference = fit_reference("odd", replace(GOOD, wide=np.float32([*GOOD.wide[:19], *stray])))
    assert len(reference.windows) == 19 and "Left out a tap of 3" in reference.card.notes[0]
    assert verdicts(reference, CRACKED) == ["defect"] * 10


def test_a_whole_spot_that_is_not_good_is_dropped_and_named():
    reference = fit_reference("odd", replace(GOOD, wide=np.concatenate([GOOD.wide[:15], CRACKED.wide[:5]])))
    assert len(reference.windows) == 15 and verdicts(reference, CRACKED[5:]) == ["defect"] * 5


def test_named_specimens_are_left_out_whole():
    taps = knocks(40, ["sound"])
    gains = np.repeat([1, 1.3, 0.75, 1.6], 10)[:, None].astype(np.float32)
    taps = replace(
        taps,
        wide=taps.wide * gains,
        spots=np.arange(40).astype(str),
        sources=(np.arange(40) % 10).astype(str),
    )
    mixed, named = (
        fit_reference("a", taps),
        fit_reference("b", replace(taps, specimens=gains[:, 0].astype(str))),
    )
    assert "whole specimens" in named.card.measured.validation
    folds = [each.card.held_out.folds.reshape(4, 10) for each in (named, mixed)]
    assert not np.ptp(folds[0], axis=1).any() and np.ptp(folds[1], axis=1).all()


@pytest.mark.parametrize("hz", [40, 90, 150, 220])
def test_a_drummy_spot_is_not_green_though_it_booms_below_what_a_reference_hears(reference, hz):
    time = np.arange(2048) / WHOLE.rate_hz
    boom = np.float32(0.06 * np.sin(2 * np.pi * hz * time) * np.exp(-time / 0.03))
    drummy = replace(NEW_GOOD, wide=NEW_GOOD.wide + boom)
    for each in (reference, fitting.tested(reference, CRACKED)):
        assert not {"match", "pass"} & set(verdicts(each, drummy))


@pytest.mark.parametrize("hz", [50, 60, 150])
def test_a_hum_neither_makes_a_tap_good_nor_is_missed(hz):
    hum = np.float32(0.004 * np.sin(2 * np.pi * hz * np.arange(2048) / WHOLE.rate_hz))
    reference = fit_reference("humming", replace(GOOD, wide=GOOD.wide + hum))
    for taps in (NEW_GOOD, CRACKED):
        quiet, humming = (deviations(reference, each) for each in (taps, replace(taps, wide=taps.wide + hum)))
        np.testing.assert_allclose(quiet, humming, rtol=0.02)


def test_a_check_shows_drift(reference):
    steady = reference.judge().check(list(NEW_GOOD[:5]))
    drifted = reference.judge().check([replace(tap, window=tap.window / 3) for tap in NEW_GOOD[:5]])
    assert (steady.ok, drifted.ok) == (True, False)
    assert steady.drift < 1 < drifted.drift


def test_too_little_or_the_wrong_kind_is_refused(reference):
    with pytest.raises(DataError, match="found 10 taps on 2"):
        fit_reference("few", GOOD[:10])
    with pytest.raises(DataError, match="name"):
        fit_reference("../elsewhere", GOOD)
    with pytest.raises(DataError, match="5 taps or more"):
        fitting.tested(reference, CRACKED[:2])
    with pytest.raises(DataError, match="holds good taps"):
        fitting.tested(reference, GOOD)
    with pytest.raises(DataError, match="Simulated"):
        fitting.tested(reference, knocks(5, ["cracked"], simulated=True))


def test_references_are_kept_by_name(reference):
    with pytest.raises(DataError, match="no reference yet"):
        load_reference()
    reference.save()
    os.utime(reference.path, (4e9, 4e9))  # The clock has stepped back since.
    reference.model_copy(update={"name": "door"}).save()
    assert list_references() == ["door", "wing skin"]
    assert load_reference().name == "door"
    np.testing.assert_array_equal(
        deviations(load_reference("wing skin"), CRACKED), deviations(reference, CRACKED)
    )
    with pytest.raises(DataError, match="there are door, wing skin"):
        load_reference("roof")
    for text, message in ((json.dumps({"version": 3}), "newer"), ("{", "damaged")):
        reference.path.write_text(text)
        with pytest.raises(DataError, match=message):
            load_reference("wing skin")


def test_twenty_sound_bottles_rank_the_cracked_ones(shared):
    train, test = (load_taps(shared / f"taps/bottles/{name}.csv", WHOLE) for name in ("train", "test"))
    found, cracked = deviations(fit_reference("bottles", train[:20]), test), test.labels == "cracked"
    assert mannwhitneyu(found[cracked], found[~cracked]).statistic / 400**2 >= 0.93

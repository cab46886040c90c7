import json
import os
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from support.recordings import WHOLE, knocks
from tapedge.errors import DataError
from tapedge.inspection.judging.reference import fit_reference, list_references, load_reference
from tapedge.taps.dataset import load_taps

GOOD, NEW_GOOD, CRACKED = knocks(20, ["sound"]), knocks(30, ["sound"], 1), knocks(10, ["cracked"], 2)


@pytest.fixture(scope="module")
def reference():
    return fit_reference("wing skin", GOOD)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


def verdicts(reference, taps):
    return [reference.judge().judge(tap).verdict for tap in taps]


def test_good_taps_match_and_pass_only_after_a_known_defect(reference):
    before, tested = verdicts(reference, NEW_GOOD), reference.with_defects(CRACKED)
    assert before.count("match") >= 25 and "pass" not in before
    assert reference.card.measured.false_pass_rate is None
    assert verdicts(tested, NEW_GOOD).count("pass") >= 25
    assert tested.card.measured.false_pass_rate == 0
    assert verdicts(tested, knocks(10, ["cracked"], 3)) == ["defect"] * 10


def test_defects_that_sound_good_make_it_unusable(reference):
    tested = reference.with_defects(GOOD)
    assert verdicts(tested, NEW_GOOD).count("pass") == 0
    assert "Not usable" in tested.card.notes[0]


def test_a_second_test_on_defects_replaces_the_first(reference):
    again = reference.with_defects(GOOD).with_defects(NEW_GOOD)
    assert again.card.to_json() == reference.with_defects(NEW_GOOD).card.to_json()


def test_leaving_a_spot_out_shows_one_that_differs():
    odd = replace(GOOD, wide=np.concatenate([GOOD.wide[:15], CRACKED.wide[:5]]))
    assert fit_reference("odd", odd).card.measured.false_call_rate == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("hz", [40, 90, 150, 220])
def test_a_drummy_spot_is_not_green_though_it_booms_below_what_a_reference_hears(reference, hz):
    time = np.arange(2048) / WHOLE.rate_hz
    boom = np.float32(0.06 * np.sin(2 * np.pi * hz * time) * np.exp(-time / 0.03))
    drummy = replace(NEW_GOOD, wide=NEW_GOOD.wide + boom)
    for each in (reference, reference.with_defects(CRACKED)):
        assert not {"match", "pass"} & set(verdicts(each, drummy))


@pytest.mark.parametrize("hz", [50, 60, 150])
def test_a_hum_neither_makes_a_tap_good_nor_is_missed(hz):
    hum = np.float32(0.004 * np.sin(2 * np.pi * hz * np.arange(2048) / WHOLE.rate_hz))
    reference = fit_reference("humming", replace(GOOD, wide=GOOD.wide + hum))
    for taps in (NEW_GOOD, CRACKED):
        quiet, humming = (reference.deviations(each) for each in (taps.windows, taps.windows + hum))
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
        reference.with_defects(CRACKED[:2])
    with pytest.raises(DataError, match="Simulated"):
        reference.with_defects(knocks(5, ["cracked"], simulated=True))


def test_references_are_kept_by_name(reference):
    with pytest.raises(DataError, match="no reference yet"):
        load_reference()
    reference.save()
    os.utime(reference.path, (4e9, 4e9))  # The clock has stepped back since.
    reference.model_copy(update={"name": "door"}).save()
    assert list_references() == ["door", "wing skin"]
    assert load_reference().name == "door"
    np.testing.assert_array_equal(
        load_reference("wing skin").deviations(CRACKED.windows), reference.deviations(CRACKED.windows)
    )
    with pytest.raises(DataError, match="there are door, wing skin"):
        load_reference("roof")
    for text, message in ((json.dumps({"version": 2}), "newer"), ("{", "damaged")):
        reference.path.write_text(text)
        with pytest.raises(DataError, match=message):
            load_reference("wing skin")


def test_twenty_sound_bottles_rank_the_cracked_ones(shared):
    train, test = (load_taps(shared / f"taps/bottles/{name}.csv", WHOLE) for name in ("train", "test"))
    deviations, cracked = (
        fit_reference("bottles", train[:20]).deviations(test.windows),
        test.labels == "cracked",
    )
    assert mannwhitneyu(deviations[cracked], deviations[~cracked]).statistic / 400**2 >= 0.93

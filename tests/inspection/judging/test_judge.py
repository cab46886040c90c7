from dataclasses import replace

import numpy as np
import pytest

from support.recordings import WHOLE, knock, knocks
from tapedge.graph.card import Card, Equipment
from tapedge.inspection.judging.judge import Judge, conclude
from tapedge.taps.quality import measure, tap_fault
from tapedge.taps.tap import Tap
from tapedge_calibration.card import fit_card

GOOD = knock(np.random.default_rng(99))
INDEX = np.arange(2048)
DOUBLE = GOOD + 0.9 * np.roll(GOOD, 1300) * (INDEX >= 1300)


@pytest.fixture(scope="module")
def card():
    taps = knocks(60)
    draft = Card(classes=taps.classes, sound=("sound",), equipment=Equipment(microphone="A", gain=1))
    return fit_card(draft, 9 * np.eye(2)[taps.targets(taps.classes)], taps, "made up")


def credulous(card, equipment=None):
    """Its model calls everything sound, so only the rules stand between a bad tap and green."""
    return Judge(card, lambda window: np.array([9.0, 0]), "none", equipment)


def test_good_taps_pass(card):
    assert sum(credulous(card).judge(tap).verdict == "pass" for tap in knocks(50, ["sound"], seed=1)) >= 47


@pytest.mark.parametrize(
    ("tap", "verdict", "reason"),
    [
        (Tap(GOOD * 0), "retap", "silence"),
        (Tap(np.where(INDEX == 9, np.nan, GOOD)), "retap", "not finite"),
        (Tap(np.where(INDEX == 9, np.inf, GOOD)), "retap", "not finite"),
        (Tap(GOOD / 10), "retap", "too quiet"),
        (Tap(GOOD * 2), "retap", "too loud"),
        (Tap(GOOD.clip(-0.12, 0.12)), "retap", "clipped"),
        (Tap(GOOD, lost=True), "retap", "lost samples"),
        (Tap(GOOD * (INDEX // 30 != 20)), "retap", "lost samples"),
        (Tap(np.r_[GOOD[:600], GOOD[605:], GOOD[-5:]]), "retap", "lost samples|second hit"),
        (Tap(GOOD * (INDEX < 1200)), "retap", "cut off"),
        (Tap(GOOD, noise=0.03), "retap", "noise"),
        (Tap(GOOD, noise=0.005), "unsure", "noise"),
        (Tap(DOUBLE), "retap", "second hit"),
        (Tap(knock(np.random.default_rng(5), "cracked")), "unsure", "unlike the sound taps"),
    ],
)
def test_bad_taps_are_never_green(card, tap, verdict, reason):
    judgement = credulous(card).judge(tap)
    assert judgement.verdict == verdict
    assert any(words in judgement.reason for words in reason.split("|"))


@pytest.mark.parametrize(("over_db", "verdict"), [(2, "defect"), (4, "retap")])
def test_only_a_clear_second_hit_withholds_red_but_any_withholds_green(card, over_db, verdict):
    for label, expected in (("cracked", verdict), ("sound", "retap")):
        tap = Tap(knock(np.random.default_rng(5), label))
        quality = replace(measure(tap, WHOLE), bursts_db=card.limits.bursts_db + over_db)
        assert conclude(card, tap, quality, 9.0 * (np.array(card.classes) == label)).verdict == expected


def test_some_faults_need_no_model():
    assert tap_fault(Tap(GOOD), WHOLE) is None
    assert "second hit" in tap_fault(Tap(DOUBLE), WHOLE)


def test_a_tail_that_rounds_to_zero_is_no_dropout():
    dull = np.round(GOOD * np.exp(-INDEX / 80) * 3000) / 3000
    assert tap_fault(Tap(np.float32(dull)), WHOLE) is None


def test_a_simulated_model_passes_only_simulated_taps(card):
    judge = credulous(card.model_copy(update={"simulated": True}))
    assert judge.judge(Tap(GOOD)).verdict == "unsure"
    assert judge.judge(Tap(GOOD, simulated=True)).verdict == "pass"


def test_other_equipment_passes_nothing_until_a_good_spot_is_checked(card):
    assert credulous(card, Equipment(microphone="A", pulse_ms=3)).mismatch is None
    judge, good = credulous(card, Equipment(microphone="B")), list(knocks(3, ["sound"], seed=2))
    assert "microphone B, not A" in judge.judge(Tap(GOOD)).reason
    for taps in (good[:2], [replace(tap, window=tap.window * 3) for tap in good]):
        assert not judge.check(taps).ok
        assert judge.judge(Tap(GOOD)).verdict == "unsure"
    assert judge.check(good).ok
    judge.equip(Equipment(microphone="B"))
    assert judge.judge(Tap(GOOD)).verdict == "pass"
    judge.equip(Equipment(gain=2))
    assert judge.judge(Tap(GOOD)).verdict == "unsure"

from dataclasses import replace

import numpy as np
import pytest

from support.recordings import WHOLE, knock, knocks
from tapedge.card.form import Card, Equipment
from tapedge.graph import interpreter
from tapedge.graph.builder import Expression, build
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.outputs import measured, tap_fault
from tapedge.taps.measures import measures
from tapedge.taps.tap import Framing, Tap
from tapedge_calibration.card import fit_card

GOOD = knock(np.random.default_rng(99))
INDEX = np.arange(2048)
DOUBLE = GOOD + 0.9 * np.roll(GOOD, 1300) * (INDEX >= 1300)


@pytest.fixture(scope="module")
def card():
    taps = knocks(120)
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
        (Tap(GOOD * 2), "unsure", "too loud"),
        (Tap(GOOD.clip(-0.12, 0.12)), "retap", "clipped"),
        (Tap(GOOD, lost=True), "retap", "lost samples"),
        (Tap(GOOD * (INDEX // 30 != 20)), "retap", "lost samples"),
        (Tap(np.r_[GOOD[:600], GOOD[605:], GOOD[-5:]]), "retap", "lost samples|second hit"),
        (Tap(GOOD * (INDEX < 1200)), "retap", "cut off"),
        (Tap(GOOD, noise=0.03), "retap", "noise"),
        (Tap(GOOD, noise=0.005), "retap", "noise"),
        (Tap(DOUBLE), "retap", "second hit"),
        (Tap(knock(np.random.default_rng(5), "cracked")), "unsure", "unlike the sound taps|booms"),
    ],
)
def test_bad_taps_are_never_green(card, tap, verdict, reason):
    judgement = credulous(card).judge(tap)
    assert judgement.verdict == verdict
    assert any(words in judgement.reason for words in reason.split("|"))


def test_a_defect_may_be_quieter_than_sound_taps_but_a_weak_strike_is_not_red(card):
    suspicious, cracked = (
        Judge(card, lambda window: np.array([0, 9.0]), "none"),
        knock(np.random.default_rng(5), "cracked"),
    )
    assert [suspicious.judge(Tap(cracked / by)).verdict for by in (2, 20)] == ["defect", "retap"]
    assert credulous(card).judge(Tap(GOOD / 2)).reason == "too quiet"


def test_a_defect_that_must_be_struck_again_does_not_count_as_found():
    taps = knocks(40, ["sound"])
    labels, noise = np.repeat(["sound", "cracked"], 20), np.repeat([np.nan, 0.005], 20)
    draft, scores = Card(classes=("sound", "cracked"), sound=("sound",)), np.tile([9.0, 0], (40, 1))
    card = fit_card(draft, scores, replace(taps, labels=labels, noise=noise), "made up")
    assert credulous(card).judge(Tap(GOOD, noise=0.005)).verdict == "retap"
    assert credulous(card).judge(Tap(GOOD)).verdict == "unsure"


def test_a_fault_of_the_rig_is_a_retap(card):
    judgement = credulous(card).judge(Tap(GOOD), "the pulse was short")
    assert (judgement.verdict, judgement.reason) == ("retap", "the pulse was short")


@pytest.mark.parametrize(
    "framing", [Framing(1000, 64, 0), Framing(192_000, 896, 112), Framing(8000, 101, 100)]
)
def test_any_window_can_be_measured_and_compiles_to_what_the_interpreter_gives(framing):
    windows = np.random.default_rng(0).normal(size=(3, framing.length)).astype(np.float32)
    expected = interpreter.outputs(build(measures(Expression.input(1, framing.length), framing)), windows)
    for name, values in measured(windows, framing).items():
        np.testing.assert_allclose(values.T, expected[name], atol=0.02, equal_nan=False)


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

import numpy as np
import pytest
from scipy.stats import norm

from tapedge.graph.card import Card
from tapedge.inspection.judging.verdict import decide
from tapedge_calibration.card import Described, fit_card

DRAFT = Card(kind="images", classes=("sound", "crack"), sound=("sound",))


def examples(apart, count, seed):
    """Scores whose true log-odds are a fifth of their difference."""
    rng, truth = np.random.default_rng(seed), np.arange(count) % 2
    log_odds = apart * (rng.normal(size=count) + apart * (0.5 - truth))
    described = Described(np.array(DRAFT.classes)[truth], np.arange(count), rng.normal(size=(count, 3)))
    return np.c_[5 * log_odds, np.zeros(count)], described


def passed(card, apart):
    scores, new = examples(apart, 4000, 1)
    green = np.array(
        [decide(card, *pair).verdict == "pass" for pair in zip(scores, new.descriptors, strict=True)]
    )
    return green[::2].mean(), green[1::2].mean()


def test_confidence_is_calibrated_and_one_defect_in_a_hundred_passes_at_most():
    card = fit_card(DRAFT, *examples(3, 2000, 0), "made up")
    assert card.thresholds.temperature == pytest.approx(5, rel=0.12)
    sound, defects = passed(card, 3)
    assert card.measured.false_pass_rate <= 0.01
    assert 0.002 < defects <= 0.01
    assert card.measured.sound_pass_rate == pytest.approx(sound, abs=0.04)
    assert not card.notes


def test_the_threshold_is_tighter_where_that_costs_little():
    card = fit_card(DRAFT, *examples(7, 1000, 0), "made up")
    sound, defects = passed(card, 7)
    assert card.thresholds.pass_margin > 1
    assert sound > 0.93 and defects == 0


def test_few_specimens_leave_headroom_for_the_next():
    rng, passed = np.random.default_rng(0), []
    labels, groups = np.repeat(DRAFT.classes, 80), np.arange(160) // 10
    for _ in range(20):
        margins = np.repeat([5, 1], 80) + 0.8 * rng.normal(size=16)[groups] + 0.6 * rng.normal(size=160)
        described = Described(labels, groups, rng.normal(size=(160, 3)))
        thresholds = fit_card(DRAFT, np.c_[margins, np.zeros(160)], described, "made up").thresholds
        passed.append(norm.sf(thresholds.pass_margin * thresholds.temperature - 1))
    assert np.mean(passed) <= 0.01


def test_a_weak_model_says_so_and_passes_nothing():
    card = fit_card(DRAFT, *examples(0.7, 600, 0), "made up")
    assert card.notes[0].startswith("Not usable")
    assert card.measured.sound_pass_rate == 0
    assert decide(card, np.array([200, 0]), np.zeros(3)).verdict == "unsure"
    assert decide(card, np.array([-200, 0]), np.zeros(3)).verdict == "defect"


def test_few_defects_are_said_to_prove_little():
    (note,) = fit_card(DRAFT, *examples(7, 60, 0), "made up").notes
    assert "only 30 defect examples" in note


def test_thresholds_that_no_label_backs_give_a_match():
    card = fit_card(DRAFT, *examples(7, 200, 0), "made up", tested=False)
    assert decide(card, np.array([200, 0]), np.zeros(3)).verdict == "match"

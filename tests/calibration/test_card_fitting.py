import numpy as np
import pytest
from scipy.stats import beta, norm

from tapedge.card.form import Card, HeldOut, Measured, Thresholds
from tapedge_calibration.card import Described, fit_card
from tapedge_calibration.promise import ATYPICAL, flaws_needed, with_miss_rate

DRAFT = Card(kind="images", classes=("sound", "crack"), sound=("sound",))


def fitted(apart, count, specimens=None, draft=DRAFT, doubt=""):
    """A card from scores that are five times the true log-odds, and its green threshold in deviations."""
    rng, truth = np.random.default_rng(0), np.arange(count) % 2
    log_odds = apart * (rng.normal(size=count) + apart * (0.5 - truth))
    names = np.full(count, "") if specimens is None else (np.arange(count) // 2 % specimens).astype(str)
    examples = Described(
        np.array(DRAFT.classes)[truth], names, np.arange(count).astype(str), rng.normal(size=(count, 3))
    )
    card = fit_card(draft, np.c_[5 * log_odds, np.zeros(count)], examples, "made up", doubt)
    return card, card.thresholds.green[0] * card.thresholds.temperature / 5 / apart


def holding(scores, flaws, spots=None):
    """A card that kept these held-out scores, none of which a check stopped."""
    every, spots = np.ones(len(scores), bool), flaws if spots is None else spots
    numbers = {name: np.uint16(x) for name, x in (("flaws", flaws), ("spots", spots), ("folds", spots % 5))}
    held = HeldOut(scores=np.float32(scores), may_pass=every, may_fail=every, classes=("crack",), **numbers)
    measured = Measured(validation="", count=len(scores), accuracy=1, balanced_accuracy=1)
    return DRAFT.changed(held_out=held, thresholds=Thresholds(green=(0,), red=0), measured=measured)


def test_confidence_is_calibrated_and_the_miss_rate_is_spent_but_kept():
    card, threshold = fitted(2, 4000)
    assert card.thresholds.temperature == pytest.approx(5, rel=0.12)
    assert norm.sf(threshold + 1) == pytest.approx(0.05, abs=0.012)
    assert card.measured.sound_pass_rate == pytest.approx(norm.sf(threshold - 1), abs=0.05)
    assert card.thresholds.proven and card.measured.false_call_rate <= 0.05


def test_green_must_be_typical_of_sound_however_far_away_the_defects_lie():
    _, threshold = fitted(9, 2000)
    assert norm.cdf(threshold - 4.5) == pytest.approx(ATYPICAL, abs=0.01)


@pytest.mark.parametrize("miss_rate", [0.05, 0.1])
def test_the_promise_holds_on_new_flaws_from_the_count_that_it_asks_for(miss_rate):
    """Flaws differ more than their taps do, and some have ten times the taps of others."""
    rng, count, missed = np.random.default_rng(0), flaws_needed(miss_rate), []
    for _ in range(150):
        flaws = np.repeat(np.arange(count) + 1, rng.choice([4, 40], count))
        scores = 5 + 0.8 * rng.normal(size=count + 1)[flaws] + 0.6 * rng.normal(size=len(flaws))
        one, *_, five = with_miss_rate(holding(scores, flaws), miss_rate).thresholds.green
        missed.append([norm.sf(one - 5), norm.sf(five - 5, scale=np.hypot(0.8, 0.6 / 5**0.5))])
    assert [flaws_needed(rate) for rate in (0.05, 0.1, 0.4)] == [24, 12, 12]
    assert (np.mean(missed, 0) <= miss_rate).all() and (np.mean(missed, 0) > miss_rate / 5).all()


def test_one_wrong_label_does_not_end_green():
    scores, flaws = (
        np.r_[np.full(99, -5), 9, np.full(100, 5)],
        np.r_[np.arange(100) % 2 + 1, np.zeros(100, int)],
    )
    assert with_miss_rate(holding(scores, flaws), 0.05).thresholds.green[0] <= 5


def test_one_flaw_leaves_green_only_to_the_more_typical_sound_examples():
    card, threshold = fitted(9, 2000, specimens=1)
    assert norm.sf(threshold - 4.5) == pytest.approx(0.45, abs=0.05) and not card.thresholds.proven


def test_neighbouring_recordings_that_score_alike_count_for_less():
    rng, flaws = np.random.default_rng(0), np.arange(400) + 1
    scores = 5 + np.repeat(rng.normal(size=10), 40) + 0.3 * rng.normal(size=400)
    cards = [with_miss_rate(holding(each, flaws), 0.05) for each in (scores, rng.permutation(scores))]
    shares = [np.mean(scores >= card.thresholds.green[0]) for card in cards]
    assert shares == pytest.approx([0.01, 0.046], abs=0.005)
    assert [card.thresholds.proven for card in cards] == [False, True] and "alike" in cards[0].promise.lacking


@pytest.mark.parametrize(
    ("labels", "specimens", "lacking"),
    [
        (["crack"] * 30, [name if row == 0 else "" for name in "ABC" for row in range(10)], "20 more flaws"),
        (["crack"] * 29 + ["void"] * 4, [*map(str, range(29)), *"VVVV"], "a second specimen of void"),
    ],
)
def test_flaws_that_were_not_held_out_by_specimen_earn_no_pass(labels, specimens, lacking):
    labels, specimens = np.array(["sound"] * 30 + labels), np.array([*map(str, range(30)), *specimens])
    rng, draft = np.random.default_rng(0), DRAFT.changed(classes=("sound", "crack", "void"))
    scores = 9.0 * (labels[:, None] == draft.classes) + rng.normal(size=(len(labels), 3))
    examples = Described(labels, specimens, np.arange(len(labels)).astype(str), rng.normal(size=scores.shape))
    assert fit_card(draft, scores, examples, "made up").promise.lacking == lacking


def test_several_taps_get_a_threshold_of_their_own():
    rng, flaws = np.random.default_rng(0), np.repeat(np.arange(60) + 1, 10)
    green = with_miss_rate(holding(5 + rng.normal(size=600), flaws), 0.05).thresholds.green
    assert green[3] - 5 == pytest.approx((green[0] - 5) / 2, rel=0.25)


@pytest.mark.parametrize(
    ("count", "specimens", "doubt", "lacking"),
    [
        (48, None, "", ""),
        (46, None, "", "1 more flaw"),
        (2000, 5, "", "19 more flaws"),
        (2000, 1, "", "23 more flaws, and flaws on 2 more specimens"),
        (2000, 30, "other taps", "other taps"),
    ],
)
def test_pass_takes_enough_flaws_and_the_card_says_what_is_lacking(count, specimens, doubt, lacking):
    card, _ = fitted(7, count, specimens, doubt=doubt)
    assert (card.promise.lacking, card.thresholds.proven) == (lacking, not lacking)
    assert lacking in dict(card.describe())["Promise"]


def test_detection_is_bounded_over_flaws_and_not_over_examples():
    card, _ = fitted(9, 2000, specimens=4)
    assert (card.promise.flaws, card.promise.specimens, card.promise.detection) == (4, 4, 1)
    assert card.promise.least_detection == pytest.approx(beta.ppf(0.05, 4, 1))


def test_a_weak_model_gives_little_green_but_more_at_a_higher_miss_rate():
    card, _ = fitted(0.7, 600)
    green = [point.sound_green for point in card.promise.table]
    assert green == sorted(green) and 0 < card.measured.sound_pass_rate < 0.25 < green[-1]

import numpy as np
import pytest

from tapedge.card.form import Card, Check, Thresholds
from tapedge.errors import ModelError
from tapedge.inspection.judging.tally import Rate, Tally
from tapedge.inspection.judging.verdict import Judgement, Rule, Verdict

CARD = Card(
    classes=("crack", "sound", "void"),
    sound=("sound",),
    thresholds=Thresholds(temperature=2, green=(3, 2), red=-1, proven=True),
    checks=(
        Check(output="level", low=-30, reason="quiet"),
        Check(
            output="distance from sound",
            high=2,
            effect="unsure",
            reason="odd",
            green_only=True,
            label="sound",
        ),
        Check(output="distance", high=10, effect="unsure", reason="unknown"),
    ),
)
SOUND, CRACK = [0, 12.0, 0], [12.0, 0, 0]
TYPICAL = {"power": 1, "lost": 0, "real": 1, "level": 0, "distance": 0, "distance from sound": 1}
ODD = {"distance from sound": 3}


def decide(scores, outputs=(), card=CARD, given=None):
    return Rule(card, TYPICAL).decide(scores, TYPICAL | dict(outputs), given)


def test_a_pass_gives_tempered_probabilities():
    judgement = decide(SOUND)
    assert (judgement.verdict, judgement.label, judgement.deviation) == ("pass", "sound", 0.5)
    assert judgement.confidence == judgement.scores[1] == pytest.approx(1 / (1 + 2 * np.exp(-6)))
    assert judgement.score == pytest.approx(6 - np.log(2))


@pytest.mark.parametrize(
    ("scores", "outputs", "verdict"),
    [
        (CRACK, {}, "defect"),
        ([0, 7, 0], {}, "unsure"),  # Two defects share the doubt: 3.5 - ln 2 is under the threshold.
        ([1, 0, -9], {}, "unsure"),
        (SOUND, ODD, "unsure"),
        (CRACK, ODD, "defect"),
        (CRACK, {"distance": 11}, "unsure"),
        (CRACK, {"distance": 11, "level": -40}, "retap"),
        (SOUND, {"distance": np.nan}, "unsure"),
        (SOUND, {"power": np.nan}, "retap"),
        ([0, np.inf, 0], {}, "retap"),
        ([np.nan, 9, 0], {}, "retap"),
    ],
)
def test_pass_must_be_earned(scores, outputs, verdict):
    assert decide(scores, outputs).verdict == verdict


def test_a_check_that_the_caller_saw_fail_counts_as_any_other():
    mild, grave = Check(output="", effect="unsure", reason="", green_only=True), Check(output="", reason="")
    assert [decide(x, given=mild).verdict for x in (SOUND, CRACK)] == ["unsure", "defect"]
    assert [decide(x, given=grave).verdict for x in (SOUND, CRACK)] == ["retap", "retap"]
    assert decide(CRACK, {"level": -40}, given=mild).verdict == "retap"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"simulated": True}, "unsure"),
        ({"sound": ()}, "defect"),
        ({"thresholds": Thresholds(green=(3,), red=0)}, "match"),
    ],
)
def test_a_card_that_lacks_something_never_passes(change, verdict):
    assert decide(SOUND, card=CARD.changed(**change)).verdict == verdict


def test_a_check_of_something_that_is_not_measured_is_refused():
    with pytest.raises(ModelError, match="checks 'colour'"):
        decide(SOUND, card=CARD.changed(checks=(Check(output="colour", reason=""),)))


@pytest.mark.parametrize(
    ("taps", "verdict"),
    [
        ([(4, {}), (1, {})], "pass"),  # Two taps have a threshold of their own, 2.
        ([(2.5, {}), (2.5, {}), (2.5, {})], "pass"),
        ([(3.1, {}), (3.1, {}), (-0.9, {})], "unsure"),
        ([(9, {}), (9, {}), (-2, {})], "unsure"),
        ([(9, {}), (9, {}), (-9, {"level": -40})], "pass"),
        ([(9, {}), (9, {}), (9, ODD)], "pass"),
        ([(0.5, {}), (0.5, {}), (12, ODD)], "unsure"),
        ([(9, {}), (9, ODD)], "unsure"),
        ([(-9, {}), (4, {})], "defect"),
        ([(-2, {}), (-2, {}), (4, {})], "unsure"),
        ([(-9, {"distance": 11}), (-9, {"distance": 11}), (-9, {})], "unsure"),
        ([(9, {"level": -40})] * 2, "retap"),
        ([], "retap"),
    ],
)
def test_a_spot_is_judged_by_its_mean_score(taps, verdict):
    judgements = [decide([0, 2 * score, -99], outputs) for score, outputs in taps]
    assert Rule(CARD, TYPICAL).decide_spot(judgements).verdict == verdict


def test_the_auc_counts_a_tie_as_half():
    tally = Tally(CARD)
    for truth, score in ((1, 3), (1, 1), (0, 1), (2, 0), (0, None)):
        tally.add(truth, Judgement(Verdict.UNSURE, score=score))
    assert tally.auc() == 3.5 / 4


def test_rates_count_a_match_as_passed_and_no_answer_as_wrong():
    tally = Tally(CARD)
    rows = [(0, "match", "sound"), (0, "defect", "void"), (2, "retap", None), (1, "defect", "crack")]
    for truth, verdict, label in [*rows, *[(1, "pass", "sound")] * 4]:
        tally.add(truth, Judgement(Verdict(verdict), label))
    assert {name: (rate.hits, rate.count) for name, rate in tally.rates().items()} == {
        "accuracy": (4, 8),
        "false_pass_rate": (1, 3),
        "false_call_rate": (1, 5),
        "undecided_rate": (1, 8),
        "sound_pass_rate": (4, 5),
    }
    assert tally.confusion.tolist() == [[0, 1, 1], [1, 4, 0], [0, 0, 0]]
    assert tally.balanced_accuracy()[0] == pytest.approx(0.8 / 3)


def test_intervals_are_wilsons_and_widen_when_specimens_disagree():
    from scipy.stats import binomtest

    hit = np.arange(100) < 20
    for groups in (np.arange(100), np.arange(100) % 5):
        assert Rate.of(hit, groups).interval == pytest.approx(
            binomtest(20, 100).proportion_ci(method="wilson")
        )
    assert Rate.of(hit, np.arange(100) // 20).interval[1] > 0.6

import numpy as np
import pytest

from tapedge.graph.card import Card, Gate, Thresholds
from tapedge.inspection.judging.tally import Rate, Tally
from tapedge.inspection.judging.verdict import Judgement, Verdict, decide, decide_spot

CARD = Card(
    classes=("crack", "sound", "void"),
    sound=("sound",),
    thresholds=Thresholds(temperature=2, pass_margin=3, defect_margin=-1),
    gate=Gate(mean=np.zeros(1), whitening=np.full((1, 1), 0.1)),
    class_gates={"sound": Gate(mean=np.zeros(1), whitening=np.ones((1, 1)))},
)
SOUND, CRACK, TYPICAL = np.array([0, 12.0, 0]), np.array([12.0, 0, 0]), np.zeros(1)


def test_a_pass_gives_tempered_probabilities():
    judgement = decide(CARD, SOUND, np.array([0.5]))
    assert (judgement.verdict, judgement.label, judgement.deviation) == ("pass", "sound", 0.5)
    assert judgement.confidence == judgement.scores[1] == pytest.approx(1 / (1 + 2 * np.exp(-6)))


@pytest.mark.parametrize(
    ("scores", "descriptor", "reasons", "verdict"),
    [
        (CRACK, 0, {}, "defect"),
        ([0, 7, 0], 0, {}, "unsure"),  # Two defects share the doubt: 3.5 - ln 2 is under the margin.
        ([1, 0, -9], 0, {}, "unsure"),
        (SOUND, 2, {}, "unsure"),
        (CRACK, 2, {}, "defect"),
        (CRACK, 11, {}, "unsure"),
        (SOUND, np.nan, {}, "unsure"),
        ([0, np.inf, 0], 0, {}, "retap"),
        ([np.nan, 9, 0], 0, {}, "retap"),
        (SOUND, 0, {"fault": "why"}, "retap"),
        (SOUND, 0, {"doubt": "why"}, "unsure"),
        (CRACK, 0, {"doubt": "why"}, "unsure"),
        (SOUND, 0, {"bar": "why"}, "unsure"),
        (CRACK, 0, {"bar": "why"}, "defect"),
    ],
)
def test_pass_must_be_earned(scores, descriptor, reasons, verdict):
    assert decide(CARD, np.array(scores), np.array([descriptor]), **reasons).verdict == verdict


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"thresholds": None}, "unsure"),
        ({"gate": None}, "unsure"),
        ({"sound": ()}, "defect"),
        ({"thresholds": Thresholds(pass_margin=3, defect_margin=0, tested=False)}, "match"),
    ],
)
def test_a_card_that_lacks_something_never_passes(change, verdict):
    assert decide(CARD.model_copy(update=change), SOUND, TYPICAL).verdict == verdict


@pytest.mark.parametrize(
    ("taps", "verdict"),
    [
        ("pass pass unsure", "pass"),
        ("pass pass retap", "pass"),
        ("pass pass defect", "unsure"),
        ("pass unsure", "unsure"),
        ("pass match match", "match"),
        ("defect pass", "defect"),
        ("defect defect unsure", "defect"),
        ("retap retap", "retap"),
        ("", "retap"),
    ],
)
def test_a_spot_from_several_taps(taps, verdict):
    assert decide_spot([Judgement(Verdict(name), "a", 0.9) for name in taps.split()]).verdict == verdict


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

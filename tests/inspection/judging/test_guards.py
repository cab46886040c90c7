import numpy as np
import pytest

from support.recordings import RATE, WHOLE, knock
from tapedge.errors import ModelError
from tapedge.graph.card import Card, Guard
from tapedge.inspection.judging.gates import folds_of
from tapedge.inspection.judging.guards import with_guards
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.reference import fit_reference
from tapedge.taps.dataset import load_taps
from tapedge.taps.quality import flaw_of, measure
from tapedge.taps.tap import Tap
from tapedge_bench.verdicts import bad_taps
from tapedge_calibration.card import fit_card

DRAFT = Card(classes=("sound", "cracked"), sound=("sound",), framing=WHOLE)
TIME = np.arange(2048) / RATE


def flaws(card, windows):
    return [flaw_of(tap, measure(tap, WHOLE), card) for tap in map(Tap, np.float32(windows))]


def spoilt(windows):
    """By other limiters and noises than the guards learn from."""
    rng = np.random.default_rng(1)
    rumble = np.convolve(rng.normal(size=RATE), np.hanning(200), "same")
    ways = dict(bad_taps.relevelled(windows, RATE)) | dict(bad_taps.in_hum(windows, RATE, rng))
    mild = [copies for name, copies in ways.items() if "hum" in name or "+6" in name]
    return np.concatenate([windows, *mild, *dict(bad_taps.in_noise(windows, [rumble], rng)).values()])


@pytest.fixture(scope="module")
def bottles(shared):
    """The training split only: the test split is kept for the published figures."""
    taps = load_taps(shared / "taps/bottles/train.csv", WHOLE)
    return taps[taps.labels == "sound"], taps[taps.labels == "cracked"]


def test_a_faint_resonance_that_moved_stops_a_spoilt_defect():
    rng = np.random.default_rng(0)

    def taps(count, hz):
        return np.array([knock(rng) + 0.003 * np.cos(2 * np.pi * hz * TIME) for _ in range(count)])

    is_sound = np.arange(120) < 60
    windows = np.concatenate([taps(60, 9000), taps(60, 8900)])
    card, _ = with_guards(DRAFT, windows, is_sound, ~is_sound, folds_of(np.arange(120) // 5))
    assert flaws(card, taps(40, 9000)).count(None) >= 36
    assert None not in flaws(card, spoilt(taps(20, 8900)))


def test_a_card_says_what_its_guards_weigh():
    window = knock(np.random.default_rng(0))
    guard = Guard(against="x", weights=np.zeros_like(measure(Tap(window), WHOLE).details), least=1)
    card = DRAFT.model_copy(update={"guards": (guard,)})
    assert flaws(card, [window]) == ["it could be x"]
    for features, message in (("modes-1", "guards weigh"), ("modes-9", "update")):
        with pytest.raises(ModelError, match=message):
            flaws(card.model_copy(update={"guard_features": features}), [window])


def test_no_spoilt_cracked_bottle_passes_though_the_model_calls_it_sound(bottles):
    sound, cracked = bottles
    taps = sound.join([sound[:400], cracked[:400]])
    card = fit_card(DRAFT, 9 * np.eye(2)[taps.targets(DRAFT.classes)], taps, "made up")
    judge = Judge(card, lambda window: np.array([9.0, 0]), "none")
    assert sum(judge.judge(tap).verdict == "pass" for tap in sound[400:]) >= 180
    assert all(judge.judge(Tap(each)).verdict != "pass" for each in np.float32(spoilt(cracked.windows[400:])))


def test_known_defects_teach_a_references_guards(bottles):
    sound, cracked = bottles
    untested = fit_reference("bottles", sound[:20])
    tested = untested.with_defects(cracked[:20])
    before, after = (flaws(each.card, cracked.windows[400:]).count(None) for each in (untested, tested))
    assert after < before / 5
    assert flaws(tested.card, sound.windows[400:]).count(None) >= 120

from dataclasses import replace

import numpy as np
import pytest

from support.recordings import RATE, WHOLE, knock, knocks
from tapedge.errors import ModelError
from tapedge.graph.card import Card, Guard
from tapedge.inspection.judging.gates import folds_of
from tapedge.inspection.judging.guards import with_guards
from tapedge.inspection.judging.judge import Judge, flaw_of
from tapedge.inspection.judging.reference import fit_reference
from tapedge.taps.dataset import load_taps
from tapedge.taps.quality import measure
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


def test_guards_of_another_size_are_refused():
    card = DRAFT.model_copy(update={"guards": (Guard(against="x", weights=np.zeros(3), least=1),)})
    with pytest.raises(ModelError, match="guards weigh 3 features"):
        flaws(card, [knock(np.random.default_rng(0))])


def test_a_hum_that_only_the_sound_taps_had_is_no_evidence():
    taps, hum = knocks(80, ["sound"]), np.float32(0.005 * np.sin(2 * np.pi * 50 * TIME))
    is_sound = np.arange(80) < 40
    windows = taps.windows + hum * is_sound[:, None]
    card, _ = with_guards(DRAFT, windows, is_sound, ~is_sound, folds_of(taps.spots), strict=True)
    new = knocks(60, ["sound"], seed=1).windows
    quiet, humming = (flaws(card, each).count(None) for each in (new, new + hum))
    assert abs(humming - quiet) <= 3


def test_one_sound_and_one_cracked_specimen_are_enough_for_guards():
    taps = knocks(30)
    taps = replace(taps, specimens=taps.labels)
    card = fit_card(DRAFT, 9 * np.eye(2)[taps.targets(DRAFT.classes)], taps, "made up")
    assert len(card.guards) == 5 and "sound" in card.class_gates


def test_no_spoilt_cracked_bottle_passes_though_the_model_calls_it_sound(bottles):
    sound, cracked = bottles
    taps = sound.join([sound[:400], cracked[:400]])
    card = fit_card(DRAFT, 9 * np.eye(2)[taps.targets(DRAFT.classes)], taps, "made up")
    judge = Judge(card, lambda window: np.array([9.0, 0]), "none")
    assert sum(judge.judge(tap).verdict == "pass" for tap in sound[400:]) >= 180
    assert all(judge.judge(Tap(each)).verdict != "pass" for each in np.float32(spoilt(cracked.windows[400:])))


def test_a_tested_reference_passes_hardly_a_cracked_bottle_however_spoilt(bottles):
    sound, cracked = bottles
    judge = fit_reference("bottles", sound[:20], cracked[:20]).judge()
    assert sum(judge.judge(tap).verdict == "pass" for tap in sound[400:]) >= 80
    verdicts = [judge.judge(Tap(each)).verdict for each in np.float32(spoilt(cracked.windows[400:]))]
    assert verdicts.count("pass") <= 0.005 * len(verdicts)

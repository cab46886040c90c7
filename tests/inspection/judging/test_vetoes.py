from dataclasses import replace

import numpy as np
import pytest

from support.recordings import RATE, WHOLE, knock, knocks
from tapedge.card.form import Card, Probe
from tapedge.errors import ModelError
from tapedge.inspection.judging.judge import Judge
from tapedge.inspection.judging.verdict import GREEN
from tapedge.taps.dataset import load_taps
from tapedge.taps.tap import Tap
from tapedge_bench.verdicts import bad_taps
from tapedge_calibration.card import fit_card
from tapedge_calibration.reference import fit_reference

DRAFT = Card(classes=("sound", "cracked"), sound=("sound",), framing=WHOLE)
TIME = np.arange(2048) / RATE


def credulous(taps):
    """A judge whose model calls everything sound, with the checks that these taps give."""
    card = fit_card(DRAFT, 9 * np.eye(2)[taps.targets(DRAFT.classes)], taps, "made up")
    return Judge(card, lambda window: np.array([9.0, 0]), "none")


def greens(judge, windows):
    return sum(judge.judge(Tap(window)).verdict in GREEN for window in np.float32(windows))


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

    judge = credulous(replace(knocks(60), wide=np.float32([*taps(60, 9000), *taps(60, 8900)])))
    assert greens(judge, taps(40, 9000)) >= 36
    assert greens(judge, spoilt(taps(20, 8900))) == 0


def test_probes_of_another_size_are_refused():
    card = DRAFT.changed(probes={"x": Probe(features="evidence", mean=np.zeros(3), weights=np.ones(3))})
    with pytest.raises(ModelError, match="weighs 3 features"):
        Judge(card, lambda window: np.zeros(2), "none")


def test_a_hum_that_only_the_sound_taps_had_is_no_evidence():
    taps, hum = knocks(80, ["sound"]), np.float32(0.005 * np.sin(2 * np.pi * 50 * TIME))
    labels = np.repeat(DRAFT.classes, 40)
    judge = credulous(replace(taps, wide=taps.windows + hum * (labels == "sound")[:, None], labels=labels))
    new = knocks(60, ["sound"], seed=1).windows
    assert abs(greens(judge, new + hum) - greens(judge, new)) <= 3 and greens(judge, new) > 50


def test_one_sound_and_one_cracked_specimen_are_enough_for_vetoes():
    taps = knocks(30)
    card = credulous(replace(taps, specimens=taps.labels)).card
    assert sum(name.startswith("veto") for name in card.probes) == 5 and "distance from sound" in card.probes


def test_all_checks_together_cost_few_new_sound_taps(bottles):
    sound, cracked = bottles
    judge = credulous(sound.join([sound[::2], cracked[::2]]))
    assert greens(judge, sound.windows[1::2]) >= 0.95 * len(sound[1::2])


def test_hardly_a_spoilt_cracked_bottle_is_green_though_the_model_calls_it_sound(bottles):
    sound, cracked = bottles
    judge, bad = credulous(sound.join([sound[:400], cracked[:400]])), spoilt(cracked.windows[400:])
    assert greens(judge, sound.windows[400:]) >= 180
    assert greens(judge, bad) == 0


def test_a_tested_reference_passes_hardly_a_cracked_bottle_however_spoilt(bottles):
    sound, cracked = bottles
    judge, bad = fit_reference("bottles", sound[:20], cracked[:20]).judge(), spoilt(cracked.windows[400:])
    assert greens(judge, sound.windows[400:]) >= 80
    assert greens(judge, bad) <= 0.005 * len(bad)

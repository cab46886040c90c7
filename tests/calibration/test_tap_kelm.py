import numpy as np
import pytest

from support.recordings import RATE, knock, knocks, stream
from tapedge.graph.card import Card
from tapedge.inspection.judging.judge import load_judge
from tapedge.taps.dataset import Recording, load_taps, read_taps
from tapedge.taps.tap import Framing
from tapedge_calibration.folds import specimen_folds
from tapedge_calibration.tap_kelm import FeatureSet, candidate_sets, fit_tap_kelm, separating, spectral_sets
from tapedge_export.head import write_with_head


def grouped(count=20):
    groups = np.repeat(np.arange(count), 6)
    return groups % 2, groups


def fitted(values, labels, groups):
    sets = [FeatureSet(name, None, each) for name, each in values.items()]
    return fit_tap_kelm(sets, labels, groups, specimen_folds(labels, groups))


def test_the_cheapest_of_the_best_sets_wins():
    (labels, groups), rng = grouped(), np.random.default_rng(0)
    noise = rng.normal(size=(len(labels), 5))
    telling = noise + 8 * labels[:, None]
    fit = fitted(
        {"useless": noise, "cheap": telling, "dear": telling + labels[:, None] / 100}, labels, groups
    )
    assert fit.features.name == "cheap"
    assert (fit.scores.argmax(1) == labels).all()


def test_with_few_specimens_the_fullest_set_is_taken_unasked():
    labels, groups = grouped(6)
    noise = np.random.default_rng(0).normal(size=(len(labels), 5))
    assert (
        fitted({"cheap": noise + 8 * labels[:, None], "full": noise}, labels, groups).features.name == "full"
    )


def test_neither_specimens_nor_the_choice_among_many_sets_leak_into_the_scores():
    (labels, groups), rng = grouped(40), np.random.default_rng(0)
    fingerprints = {
        str(number): rng.normal(size=(40, 30))[groups] + rng.normal(0, 0.01, (len(groups), 30))
        for number in range(12)
    }
    assert (fitted(fingerprints, labels, groups).scores.argmax(1) == labels).mean() < 0.65


def test_an_easy_pair_of_classes_does_not_drown_a_hard_one():
    labels = np.arange(600) % 3
    features = np.random.default_rng(0).normal(size=(600, 4))
    features[:, 0] += 10 * (labels == 0)
    features[:, 1] += 1.5 * (labels == 2)
    features[:, 3] = 7
    weights = separating(features, labels) * features.std(0)
    assert weights[1] > 0.5 * weights[0] > 5 * weights[2]
    assert weights[3] == 0


def clips(after_s, second_hit_s=None):
    rng, found = np.random.default_rng(0), []
    for number in range(12):
        label = ("sound", "cracked")[number % 2]
        times_s = [0.05, 0.05 + second_hit_s] if second_hit_s else [0.05]
        sounds = [knock(rng, label, 8192) for _ in times_s]
        samples = stream(sounds, times_s, 0.05 + after_s, seed=number)
        found.append(Recording(str(number), label, samples=samples, rate_hz=RATE, onset=2400))
    return found


@pytest.mark.parametrize(
    ("data", "lengths"),
    [
        (clips(0.3), {2048, 8192}),
        (clips(0.12), {2048, 4096}),
        (clips(0.06), {2048}),
        (clips(0.3, second_hit_s=0.1), {2048, 4096}),
    ],
)
def test_a_longer_window_competes_only_where_single_taps_fill_it(data, lengths):
    sets = candidate_sets(data, load_taps(data, Framing()))
    assert {each.taps.framing.length for each in sets} == lengths
    judged_later = [tap.window for _, tap in read_taps(data, sets[-1].taps.framing, [])]
    assert np.array_equal(sets[-1].taps.windows, judged_later)


def test_the_written_file_scores_new_taps_as_the_fit_does(tmp_path):
    taps, unseen = knocks(30), knocks(10, seed=1)
    labels = taps.targets(taps.classes)
    fit = fit_tap_kelm(spectral_sets(taps), labels, taps.groups, specimen_folds(labels, taps.groups)[:2])
    card = fit.card(Card(classes=taps.classes, sound=("sound",)), "two folds")
    assert card.measured.count == np.isfinite(fit.scores).all(1).sum() < len(taps)
    write_with_head(card, tmp_path / "model.npz")
    judge = load_judge(tmp_path / "model.npz")
    expected = fit.kelm.scores(spectral_sets(unseen, [fit.features.name])[0].values)
    assert np.array([judge.scores(tap) for tap in unseen]) == pytest.approx(expected, abs=1e-4)
    assert [judge.judge(tap).label for tap in unseen] == unseen.labels.tolist()

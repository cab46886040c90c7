import numpy as np
import pytest

from tapedge.errors import ModelError
from tapedge.graph.blend import Blend
from tapedge.graph.builder import Expression, build
from tapedge.graph.interpreter import run
from tapedge_calibration.blend import Head, fit_blend, loss_of, solve_blend
from tapedge_calibration.folds import specimen_folds
from tapedge_calibration.kelm import solve_linear
from tapedge_calibration.projections import even, separating

IS_SOUND = np.array([True, False])


def grouped(count):
    groups = np.repeat(np.arange(count), 6)
    return groups % 2, groups, np.random.default_rng(0)


def fitted(families, labels, groups, heads=None):
    width = next(iter(families.values())).shape[1]
    places = {name: slice(number * width, (number + 1) * width) for number, name in enumerate(families)}
    heads = heads or [Head(name, even, 3, gamma) for name in families for gamma in (1.0, None)]
    features = np.hstack(list(families.values()))
    return fit_blend(features, places, labels, IS_SOUND, specimen_folds(labels, groups), groups, heads)


def test_a_useless_family_is_dropped_and_a_kernel_wins_where_no_line_can():
    labels, groups, rng = grouped(40)
    noise = rng.normal(size=(2, len(labels), 5))
    fit = fitted({"useless": noise[0], "spread": noise[1] * (1 + 5 * labels[:, None])}, labels, groups)
    assert {str(head): share for head, share in fit.shares.items()} == {"KELM on spread": 1}
    assert (fit.scores.argmax(1) == labels).mean() > 0.9 and not fit.model.linear.any()


@pytest.mark.parametrize(("count", "leader"), [(4, "trusted"), (80, "better")])
def test_the_prior_leads_until_enough_specimens_speak_against_it(count, leader):
    labels, groups, rng = grouped(count)
    noise = rng.normal(size=(len(labels), 2))
    families = {"trusted": noise + 0.8 * labels[:, None], "better": noise + 1.6 * labels[:, None]}
    fit = fitted(families, labels, groups, [Head("trusted", even, 1, prior=12), Head("better", even, 1)])
    assert max(fit.shares, key=fit.shares.get).family == leader


def test_neither_specimens_nor_the_choice_among_many_heads_leak_into_the_scores():
    labels, groups, rng = grouped(60)
    fingerprints = {
        str(number): rng.normal(size=(60, 30))[groups] + rng.normal(0, 0.01, (len(groups), 30))
        for number in range(12)
    }
    assert (fitted(fingerprints, labels, groups).scores.argmax(1) == labels).mean() < 0.65


def test_a_detuned_head_knows_a_peak_that_has_moved():
    labels, _, rng = grouped(10)
    features = np.eye(20)[5 + 8 * labels] + rng.normal(0, 0.05, (len(labels), 20))
    moved = np.roll(features, 1, 1)
    for detune, known in ((0, False), (1, True)):
        model = solve_blend(
            features, {"f": slice(0, 20)}, labels, 2, {Head("f", even, 3, 1.0, detune=detune): 1}
        )
        assert (model.scores(moved)[np.arange(len(labels)), labels].mean() > 0.5) == known


def test_a_defect_above_a_sound_tap_costs_more_than_a_wrong_defect_class():
    labels, is_sound = np.arange(30) % 3, np.array([True, False, False])
    right = np.eye(3)[labels]
    assert loss_of(right, labels, is_sound) == 0
    mixed_up, missed = (np.eye(3)[np.where(labels == 1, said, labels)] for said in (2, 0))
    assert 0 < 10 * loss_of(mixed_up, labels, is_sound) < loss_of(missed, labels, is_sound)


@pytest.mark.parametrize("rows", [12, 80])
def test_the_linear_head_is_ridge_regression_with_balanced_classes(rows):
    from sklearn.linear_model import RidgeClassifier

    features, labels = np.random.default_rng(0).normal(3, 2, (rows, 20)), np.arange(rows) % 4 // 3
    weights, bias = solve_linear(features, labels, lambda *_: np.ones(20), 0.5, 2)
    peer = RidgeClassifier(2 * features.var(0).sum() / 0.5, class_weight="balanced").fit(features, labels)
    assert (features @ weights + bias)[:, 1] == pytest.approx(peer.decision_function(features))


def test_an_easy_pair_of_classes_does_not_drown_a_hard_one():
    labels = np.arange(600) % 3
    features = np.random.default_rng(0).normal(size=(600, 4))
    features[:, 0] += 10 * (labels == 0)
    features[:, 1] += 1.5 * (labels == 2)
    features[:, 3] = 7
    weights = separating(features, labels) * features.std(0)
    assert weights[1] > 0.5 * weights[0] > 5 * weights[2]
    assert weights[3] == 0


@pytest.fixture(scope="module")
def blend():
    labels, groups, rng = grouped(10)
    noise = rng.normal(size=(2, len(labels), 3)) + 9 * labels[:, None]
    return fitted({"one": noise[0], "other": noise[1]}, labels, groups).model


def test_matrices_and_operators_give_the_same_scores(blend):
    features = np.random.default_rng(1).normal(4, 5, (50, 6))
    assert len(blend.kelms) == 2 and blend.linear.any()
    graph = build(Blend.of(blend.matrices()).expression(Expression.input(6, 1)))
    assert run(graph, features) == pytest.approx(blend.scores(features), abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"columns1": np.array([3, 4, 6])},
        {"columns1": np.array([3.0, 4.0, 5.0])},
        {"columns0": None},
        {"weights1": None},
        {"bias": None},
        {"bias": np.zeros(3)},
        {"linear": np.full((6, 2), np.nan)},
    ],
)
def test_damaged_matrices_are_refused(blend, changes):
    with pytest.raises(ModelError):
        Blend.of({name: x for name, x in (blend.matrices() | changes).items() if x is not None})

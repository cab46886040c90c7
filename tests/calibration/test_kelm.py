import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils.class_weight import compute_sample_weight

from tapedge.errors import DataError
from tapedge_calibration import kelm as fitting
from tapedge_calibration.folds import specimen_folds, specimen_numbers
from tapedge_calibration.kelm import solve_kelm, trial_scores
from tapedge_calibration.kelm_search import Search, fit_kelm
from tapedge_calibration.projections import on_columns, standardise, whiten

SEARCH = Search({"scaled": standardise, "whitened": whiten}, (0.25, 1), (1, 10))


def blobs(labels, apart=3.0, width=4, seed=0):
    return np.random.default_rng(seed).normal(size=(len(labels), width)) + apart * np.eye(width)[labels]


def test_it_is_class_weighted_kernel_ridge_regression():
    labels = np.repeat([0, 1, 2], [40, 15, 5])
    x, unseen = (blobs(labels, seed=seed) * [1, 10, 1000, 0.01] for seed in (0, 1))
    peer = KernelRidge(alpha=1 / 30, kernel="rbf", gamma=0.5 / (2 * 4))
    peer.fit(x / x.std(axis=0), 2 * np.eye(3)[labels] - 1, compute_sample_weight("balanced", labels))
    scores = solve_kelm(x, labels, standardise, gamma=0.5, c=30).scores(unseen)
    np.testing.assert_allclose(scores, peer.predict(unseen / x.std(axis=0)), atol=1e-4)


def test_the_low_rank_form_is_small_keeps_a_rare_class_and_agrees_with_the_full_one(monkeypatch):
    labels = np.repeat([0, 1, 2], [700, 500, 12])
    x, unseen = blobs(labels), blobs(labels, seed=1)
    x[1:200] = x[0]
    full = solve_kelm(x, labels, standardise, 0.25, 10)
    monkeypatch.setattr(fitting, "MAX_CENTRES", 200)
    small = solve_kelm(x, labels, standardise, 0.25, 10)
    assert len(small.centres) == 200
    np.testing.assert_allclose(small.centres[-12:], full.centres[-12:])
    assert np.abs(small.scores(unseen) - full.scores(unseen)).mean() < 0.005


def test_a_trial_gives_the_scores_of_each_setting_fitted_alone():
    labels, fold = np.arange(60) % 3, (np.arange(20, 60), np.arange(20))
    x = blobs(labels)
    alone = [solve_kelm(x[20:], labels[20:], whiten, gamma, c) for gamma in (0.5, 2) for c in (1, 10, 100)]
    found = trial_scores(x, labels, fold, whiten, (0.5, 2), (1, 10, 100))
    np.testing.assert_allclose(found, [kelm.scores(x[:20]) for kelm in alone], atol=1e-4)


@pytest.mark.parametrize("finalists", [None, 1])
def test_the_search_finds_the_columns_and_the_width_that_matter(finalists):
    x = np.random.default_rng(0).uniform(-1, 1, (300, 6))
    labels = (np.sin(6 * x[:, 4]) * x[:, 5] > 0).astype(int)
    sets = {str(start): on_columns(slice(start, start + 2), standardise) for start in (0, 2, 4)}
    _, setting = fit_kelm(x, labels, np.arange(300), Search(sets, (0.01, 2, 8), (1, 100), finalists))
    assert (setting.projection, setting.gamma) == ("4", 8)


def test_whitening_rounds_the_scatter_within_classes():
    labels = np.arange(400) % 2
    x = blobs(labels) @ np.random.default_rng(1).normal(size=(4, 4))
    codes = x @ whiten(x, labels, shrink=0)
    scatter = np.mean([np.cov(codes[labels == label].T, ddof=0) for label in (0, 1)], axis=0)
    np.testing.assert_allclose(scatter, np.eye(4), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, 3, 7])
def test_tiny_sets_and_constant_features_fit(count):
    labels = np.arange(count) % 2
    x = np.column_stack([labels, np.full(count, 0.1), np.zeros(count)])
    kelm, _ = fit_kelm(x, labels, np.zeros(count), SEARCH)
    assert kelm.scores(x).argmax(axis=1).tolist() == labels.tolist()
    assert np.isfinite(fit_kelm(x * 0, labels, np.arange(count), SEARCH)[0].scores(x)).all()


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(DataError, match="finite"):
        fit_kelm(np.full((4, 2), np.nan), np.arange(4) % 2, np.arange(4), SEARCH)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["", *"abcdefg"])), min_size=1), st.integers(2, 6)
)
def test_folds_hold_out_every_row_once_and_split_no_specimen(rows, folds):
    labels, specimens = map(np.array, zip(*rows, strict=True))
    found = specimen_folds(labels, specimens, folds)
    assert len(found) == min(folds, specimen_numbers(specimens, len(rows)).max() + 1)
    assert sorted(np.concatenate([test for _, test in found])) == list(range(len(rows)))
    for train, test in found:
        assert len(test) == len(rows) - len(train) > 0
        assert set(specimens[train]) & set(specimens[test]) <= {""}


def test_folds_spread_each_class():
    specimens = np.arange(200) // 10
    labels = (specimens >= 15).astype(int)
    assert [np.bincount(labels[test]).tolist() for _, test in specimen_folds(labels, specimens)] == [
        [30, 10]
    ] * 5

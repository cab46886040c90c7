import numpy as np
import pytest
from scipy.linalg import solve_sylvester
from scipy.optimize import check_grad

from tapedge_bench.images.encoders import HIDDEN, sparse_loss
from tapedge_calibration.rsae import Rsae, class_scatters, interval_weights, intervals, relief_f

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [30, 20, 10])
X = RNG.uniform(size=(60, 5)) + np.eye(3, 5)[LABELS]
H = RNG.uniform(size=(60, 4))


def test_relief_f_on_a_case_worked_by_hand():
    x = np.array([[0, 0], [0.1, 1], [0.9, 0], [1, 1]])
    # Each row's hit differs by (0.1, 1), and its nearest miss by (0.9, 0).
    np.testing.assert_allclose(relief_f(x, np.array([0, 0, 1, 1]), RNG, near=1), [0.8, -1])


def test_relief_f_follows_its_definition_with_unequal_and_small_classes():
    shares, expected = np.bincount(LABELS) / 60, np.zeros(5)
    for row, own in enumerate(LABELS):
        for label in range(3):
            gaps = np.abs(X[(label == LABELS) & (np.arange(60) != row)] - X[row])
            gap = gaps[np.argsort(gaps.sum(axis=1))[:10]].mean(axis=0)
            expected += (-gap if label == own else shares[label] / (1 - shares[own]) * gap) / 60
    np.testing.assert_allclose(relief_f(X, LABELS, RNG), expected)


def test_ratings_within_a_step_share_an_interval():
    ratings = np.array([0.9, 0.1, 0.25, 0.5])
    np.testing.assert_allclose(intervals(ratings), [[0.7, 1.1], [0, 0.45], [0, 0.45], [0.45, 0.7]])
    weights = 1000 * interval_weights(ratings, 500, RNG)
    np.testing.assert_allclose(
        np.column_stack([weights.min(1), weights.max(1)]), intervals(ratings), atol=0.02
    )


def test_the_scatters_are_those_of_the_graph_laplacians():
    for found, edges in zip(
        class_scatters(X, LABELS), (LABELS[:, None] == LABELS, LABELS[:, None] != LABELS), strict=True
    ):
        degrees = edges.sum(axis=1)
        np.testing.assert_allclose(found, X.T @ (np.diag(degrees) - edges) @ X / degrees.mean())


def sylvester(between):
    mw, mb = class_scatters(X, LABELS)
    return H.T @ H + 0.1 * np.eye(4), 0.5 * mw - between * mb, H.T @ X


def test_the_solution_is_scipys_while_it_is_a_minimum():
    found = Rsae(ridge=0.1, within=0.5, between=0.01).output_weights(H, X, LABELS)
    np.testing.assert_allclose(found, solve_sylvester(*sylvester(0.01)))


@pytest.mark.parametrize("between", [1, 1e6])
def test_an_unbounded_objective_is_held_back_to_one_with_a_minimum(between):
    def curvature(weight):
        return sum(np.linalg.eigvalsh(factor)[0] for factor in sylvester(weight)[:2])

    assert curvature(between) < 0
    low, high = 0, between
    for _ in range(80):
        low, high = ((low + high) / 2, high) if curvature((low + high) / 2) > 0 else (low, (low + high) / 2)
    found = Rsae(ridge=0.1, within=0.5, between=between).output_weights(H, X, LABELS)
    np.testing.assert_allclose(found, solve_sylvester(*sylvester(low / 2)))


def test_the_encoder_is_seeded_and_blind_to_units_and_constant_features():
    x, units = np.column_stack([X, np.full(60, 3.0)]), np.array([1, 10, 1e3, 1e-3, 5, 1])
    matrix = Rsae()(x, LABELS)
    assert matrix.shape == (6, 32)
    assert not matrix[5].any()
    np.testing.assert_allclose(
        Rsae()(x * units + 7, LABELS) * units[:, None], matrix, atol=1e-3 * np.abs(matrix).max()
    )
    assert not np.allclose(Rsae(seed=1)(x, LABELS), matrix)


def test_the_plain_sparse_autoencoders_gradient():
    start = np.random.default_rng(0).normal(0, 0.1, 6 * HIDDEN + (HIDDEN + 1) * 5)
    assert check_grad(lambda p: sparse_loss(p, X)[0], lambda p: sparse_loss(p, X)[1], start) < 1e-5

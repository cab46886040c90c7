"""The encoders that the weld paper compares RSAE with."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, rel_entr

from tapedge.arrays import Array
from tapedge_calibration.rsae import WEIGHT_SCALE, unit_scales

HIDDEN = 32
ACTIVITY, SPARSITY_WEIGHT, DECAY = 0.05, 0.01, 1e-5


def direct_weights(ratings: Array, hidden: int, rng: np.random.Generator) -> Array:
    """Input weights for `Rsae`: each feature's Relief-F rating itself (the paper's YSAE)."""
    return np.tile(WEIGHT_SCALE * ratings[:, None], hidden)


def random_weights(ratings: Array, hidden: int, rng: np.random.Generator) -> Array:
    """Input weights for `Rsae` that ignore the ratings, as a plain extreme learning machine's do."""
    return rng.uniform(-1, 1, (len(ratings), hidden))


def sparse_codes(features: Array, unseen: Array, seed: int) -> tuple[Array, Array]:
    """Both sets' hidden activations in a plain sparse autoencoder fitted to the first, without labels."""
    scales = unit_scales(features)
    x, other = ((rows - features.min(axis=0)) * scales for rows in (features, unseen))
    start = np.random.default_rng(seed).normal(0, 0.1, (x.shape[1] + 1) * HIDDEN + (HIDDEN + 1) * x.shape[1])
    fitted = minimize(sparse_loss, start, args=(x,), jac=True, method="L-BFGS-B", options={"maxiter": 300}).x
    encoder, _ = _layers(fitted, x.shape[1])
    return expit(_with_one(x) @ encoder), expit(_with_one(other) @ encoder)


def sparse_loss(parameters: Array, x: Array) -> tuple[float, Array]:
    """Reconstruction error + weight decay + divergence from the wanted activity, and its gradient."""
    encoder, decoder = _layers(parameters, x.shape[1])
    h = expit(_with_one(x) @ encoder)
    error, active = _with_one(h) @ decoder - x, h.mean(axis=0)
    divergence = rel_entr(ACTIVITY, active) + rel_entr(1 - ACTIVITY, 1 - active)
    loss = (
        (error**2).sum() / len(x) / 2
        + DECAY * parameters @ parameters / 2
        + SPARSITY_WEIGHT * divergence.sum()
    )
    pull = SPARSITY_WEIGHT * ((1 - ACTIVITY) / (1 - active) - ACTIVITY / active)
    back = (error @ decoder[:-1].T + pull) * h * (1 - h)
    return loss, np.append(_with_one(x).T @ back, _with_one(h).T @ error) / len(x) + DECAY * parameters


def _layers(parameters: Array, width: int) -> tuple[Array, Array]:
    encoder, decoder = np.split(parameters, [(width + 1) * HIDDEN])
    return encoder.reshape(-1, HIDDEN), decoder.reshape(-1, width)


def _with_one(rows: Array) -> Array:
    return np.column_stack([rows, np.ones(len(rows))])

"""How far a tap lies from a few known good ones. Two views of it are compared, and the worse one counts."""

from collections.abc import Sequence

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Gate
from tapedge.inspection.judging.gates import TAP_TOLERANCE_DB, fit_gates, scaled
from tapedge.taps.spectrum import band_levels, decay_levels
from tapedge.taps.tap import Framing

RESONANCE_BANDS = 200
RESONANCE_NEIGHBOURS = 10
VIEW_WEIGHTS = (1.0, 0.9)
SOUND_SHARE = 0.95

_SMOOTH = np.abs(np.arange(RESONANCE_BANDS)[:, None] - np.arange(RESONANCE_BANDS)) <= RESONANCE_NEIGHBOURS
_SHARPEN = (np.eye(RESONANCE_BANDS) - _SMOOTH / _SMOOTH.sum(0)).astype(np.float32)


def views_of(windows: Array, framing: Framing) -> tuple[Array, Array]:
    """For (..., length): how broad bands die away, which shows damping, and where the resonances lie."""
    decay = decay_levels(windows[..., framing.sound], framing.rate_hz)
    fine = band_levels(windows, framing.rate_hz, RESONANCE_BANDS)
    return decay, np.maximum(fine, fine.max(-1, keepdims=True) - 40) @ _SHARPEN


def fit_views(views: Sequence[Array], folds: Array) -> tuple[Gate, ...]:
    """A gate for each view, scaled so that a deviation of 1 is the limit."""
    gates, distances = [], []
    for view, weight in zip(views, VIEW_WEIGHTS, strict=True):
        gate, _, held_out = fit_gates(view, folds, TAP_TOLERANCE_DB)
        typical = max(float(np.median(held_out)), 1.0) / weight
        gates.append(scaled(gate, typical))
        distances.append(held_out / typical)
    limit = max(float(np.quantile(np.max(distances, 0), SOUND_SHARE)), 1.2)
    return tuple(scaled(gate, limit) for gate in gates)


def deviation_of(gates: Sequence[Gate], views: Sequence[Array]) -> Array:
    """(...,)"""
    deviation: Array = np.maximum(*(gate.distance(view) for gate, view in zip(gates, views, strict=True)))
    return deviation

"""Counting flaws. A hundred taps on one flaw are one piece of evidence."""

import numpy as np

from tapedge.arrays import Array
from tapedge.taps.recording import LOG_SPOT
from tapedge_calibration.folds import Labelled


def flaws_of(examples: Labelled, is_defect: Array) -> Array:
    """(n,) each defect's flaw, numbered from 1; 0 for the other examples.

    A flaw is one label on one specimen, or one recording where none is named at all. Named spots split it
    further, but not those that a log numbered. Positions overrule both: there a flaw ends only where taps of
    another label lie between.
    """
    labels = np.unique(examples.labels, return_inverse=True)[1]
    names, specimens = np.unique(examples.specimens, return_inverse=True)
    named = np.where(np.char.startswith(examples.named_spots, LOG_SPOT), "", examples.named_spots)
    places = named if (names != "").any() else examples.spots
    parts = np.unique(places, return_inverse=True)[1]
    placed = np.isfinite(examples.positions).all(1)
    order = np.flatnonzero(placed)[specimens[placed].argsort(kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(specimens[order])) + 1):
        if is_defect[rows].any():
            parts[rows] = -1 - _patches(examples.positions[rows], labels[rows])
    flaws = np.zeros(len(labels), int)
    flaws[is_defect] = (
        1 + np.unique(np.c_[labels, specimens, parts][is_defect], axis=0, return_inverse=True)[1].ravel()
    )
    return flaws


def _patches(positions: Array, labels: Array) -> Array:
    """(n,) numbers that are equal for taps of one label that are joined by neighbours of that label."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    points, at = np.unique(positions, axis=0, return_inverse=True)
    first, second = _neighbours(points)
    patches = np.zeros(len(labels), int)
    for label in np.unique(labels):
        own = np.isin(np.arange(len(points)), at.ravel()[labels == label])
        both = own[first] & own[second]
        links = coo_array((np.ones(both.sum()), (first[both], second[both])), shape=(len(points),) * 2)
        patches[labels == label] = connected_components(links, directed=False)[1][at.ravel()[labels == label]]
    return patches


def _neighbours(points: Array) -> tuple[Array, Array]:
    """Pairs of sorted, distinct points: along a line, or the corners of Delaunay triangles that share a side.

    The latter joins both diagonals of a grid's cell.
    """
    from scipy.spatial import Delaunay, QhullError

    try:
        mesh = Delaunay(points)
    except QhullError:  # They lie on one line.
        return np.arange(len(points) - 1), np.arange(1, len(points))
    beside = np.where(mesh.neighbors < 0, np.arange(len(mesh.simplices))[:, None], mesh.neighbors)
    first, second = np.broadcast_arrays(mesh.simplices[:, :, None, None], mesh.simplices[beside][:, None])
    return first.ravel(), second.ravel()

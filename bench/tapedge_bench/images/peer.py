"""The 35 texture features from plain scikit-image, OpenCV and NumPy calls.

It shares no code with `tapedge.images`: it is the tests' oracle and the benchmark's peer.
"""

import cv2
import numpy as np
from skimage.feature import graycomatrix, graycoprops

from tapedge.arrays import Array


def peer_features(image: Array) -> Array:
    """(35,) for a uint8 image."""
    levels = image // 16
    return np.concatenate(
        [co_occurrence(levels), run_length(levels), grey_difference(image), markov_field(image), hu(image)]
    )


def co_occurrence(levels: Array) -> Array:
    matrix = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, levels=16, symmetric=True, normed=True)
    values = [graycoprops(matrix, name) for name in ("ASM", "entropy", "contrast", "correlation")]
    return np.array([summary(value) for value in values for summary in (np.mean, np.std)])


def run_length(levels: Array) -> Array:
    """A direction's lines are laid end to end, a 17th level between them, and cut where they change."""
    framed = np.pad(levels, ((0, 1), (0, 1)), constant_values=16)
    flat, width = framed.ravel(), framed.shape[1]
    found = []
    for step in (1, width - 1, width, width + 1):
        line = np.pad(flat, (0, -len(flat) % step + step), constant_values=16).reshape(-1, step).T.ravel()
        starts = np.flatnonzero(np.r_[True, line[1:] != line[:-1]])
        lengths, greys = np.diff(starts, append=len(line)), line[starts]
        squares, greys = lengths[greys < 16] ** 2.0, greys[greys < 16]
        runs = len(greys)
        unevenness = (np.bincount(greys) ** 2).sum() / runs
        found.append([runs, runs / levels.size, (1 / squares).mean(), squares.mean(), unevenness])
    return np.asarray(np.mean(found, axis=0))


def grey_difference(image: Array) -> Array:
    shares = np.bincount(cv2.absdiff(image[1:, 1:], image[:-1, :-1]).ravel()) / image[1:, 1:].size
    seen = np.flatnonzero(shares)
    return np.array([seen @ shares[seen], seen**2 @ shares[seen], -shares[seen] @ np.log(shares[seen])])


def markov_field(image: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(image - image.mean(), (5, 5))
    pairs = np.stack(
        [(windows[..., k // 5, k % 5] + windows[..., 4 - k // 5, 4 - k % 5]).ravel() for k in range(12)]
    )
    return np.asarray(np.linalg.solve(pairs @ pairs.T + np.eye(12), pairs @ windows[..., 2, 2].ravel()))


def hu(image: Array) -> Array:
    return np.asarray(np.log10(np.abs(cv2.HuMoments(cv2.moments(image / 255)).ravel()) + 1e-30))

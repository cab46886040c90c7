"""Fitting a `Blend`: a few closed-form heads, each on some of the features, weighted by held-out merit.

No family wins on all materials, and with few specimens a hard choice among them is mostly chance. Throughout,
`features` are (n, f) and `labels` are (n,) class numbers. Every head aims at +1 for the class and -1 for the
others and the shares sum to 1, so all folds score on the final model's scale and thresholds carry over.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.blend import Blend
from tapedge.taps.features import VALUES_A_FINE_BAND
from tapedge_calibration.folds import Folds, specimens_per_class
from tapedge_calibration.kelm import balanced_sample, row_weights, solve_kelm, solve_linear
from tapedge_calibration.projections import Projection, even, separating

MOST_ROWS = 10_000
"""No more are fitted to."""
MOST_CENTRES, MOST_COLUMNS = 500, 256
"""A KELM's time a tap grows with their product."""
CLASS_WEIGHT = 0.1
"""What naming the wrong class counts, beside ranking a defect above a sound tap."""
LEAST_LOSS = 0.0005
"""Losses much below this differ by chance."""
SHARPNESS = 6
"""Given many specimens, a head's share falls with this power of its loss."""
EVEN_GROUPS = 6
"""With this many specimens of each class, held-out losses count as much as the priors. With three, each fold
learns from two, and the losses say little about the final model."""


@dataclass(frozen=True)
class Head:
    """A KELM as `solve_kelm` describes it or, with no `gamma`, a linear model.

    prior: its share beside the others', before anything has been held out.
    detune: it also learns from copies of each row that are moved this many columns up, and down.
    least: it is dropped, with any features that only it needs, below this part of the best head's share.
    """

    family: str
    projection: Projection
    c: float
    gamma: float | None = None
    prior: float = 1.0
    detune: int = 0
    least: float = 0.08

    def __str__(self) -> str:
        kind = "linear" if self.gamma is None else "KELM"
        return f"{kind} on detuned {self.family}" if self.detune else f"{kind} on {self.family}"


ALL, ENVELOPE = "all families", "attack-1 and decay-2"
HEADS = (
    # It picks the most telling features of every family, and so is seldom far from the best head.
    Head(ALL, separating, c=5, gamma=1.0, prior=12),
    Head("modes-3", separating, c=3, gamma=1.0, prior=10),
    # No two parts ring at quite the same pitch, which a few specimens cannot show by themselves.
    Head("modes-3", separating, c=1, gamma=1.0, prior=10, detune=VALUES_A_FINE_BAND),
    Head(ALL, even, c=3, prior=4),
    Head(ENVELOPE, even, c=20, gamma=1.0),
    Head("decay-2", even, c=20, gamma=1.0, prior=2),
    Head("bands-1", even, c=20, gamma=1.0),
    Head("bands-1", separating, c=1, prior=2),
    Head("timbre-3", separating, c=1),
    Head("kernels-1", even, c=1),
)


@dataclass(frozen=True, eq=False)
class BlendFit:
    """`model` is fitted to all rows. `scores` (n, classes) are out of fold; NaN where no fold has a row."""

    model: Blend
    shares: Mapping[Head, float]
    scores: Array
    loss: float


def fit_blend(
    features: Array,
    families: Mapping[str, slice],
    labels: Array,
    is_sound: Array,
    folds: Folds,
    groups: Array,
    heads: Sequence[Head] = HEADS,
    seed: int = 0,
) -> BlendFit:
    """families: the columns of each. is_sound: (classes,). groups: (n,), what the folds keep together.

    A fold's scores are blended by the heads' merits on the other folds, so no row weighs its own heads.
    """
    classes = len(is_sound)
    trials = np.full((len(heads), len(labels), classes), np.nan)
    for train, test in folds:
        for trial, head in zip(trials, heads, strict=True):
            own = features[:, families[head.family]]
            trial[test] = _solve(head, own[train], labels[train], classes, seed).scores(own[test])

    def shares_on(rows: Array) -> Array:
        losses = np.array([loss_of(trial[rows], labels[rows], is_sound) for trial in trials])
        merits = merits_of(np.array([head.prior for head in heads]), losses, labels[rows], groups[rows])
        merits[merits < merits.max() * np.array([head.least for head in heads])] = 0
        return np.asarray(merits / merits.sum())

    held = np.flatnonzero(np.isfinite(trials[0, :, 0]))
    scores = np.full((len(labels), classes), np.nan)
    for _, test in folds:
        scores[test] = np.tensordot(shares_on(np.setdiff1d(held, test)), trials[:, test], 1)
    shares = {head: float(share) for head, share in zip(heads, shares_on(held), strict=True) if share}
    model = solve_blend(features, families, labels, classes, shares, seed)
    return BlendFit(model, shares, scores, loss_of(scores[held], labels[held], is_sound))


def solve_blend(
    features: Array,
    families: Mapping[str, slice],
    labels: Array,
    classes: int,
    shares: Mapping[Head, float],
    seed: int = 0,
) -> Blend:
    """Those heads in those shares, fitted to all rows."""
    linear, bias, kelms = np.zeros((features.shape[1], classes)), np.zeros(classes), []
    for head, share in shares.items():
        place = families[head.family]
        part = _solve(head, features[:, place], labels, classes, seed)
        linear[place] += share * part.linear
        bias += share * part.bias
        kelms += [(place.start + at, replace(kelm, weights=share * kelm.weights)) for at, kelm in part.kelms]
    return Blend(linear.astype(np.float32), bias.astype(np.float32), tuple(kelms))


def loss_of(scores: Array, labels: Array, is_sound: Array) -> float:
    """How often a defect outranks a sound tap (1 - AUC), plus a little for each wrong class."""
    if not len(labels):
        return 0.0
    loss = CLASS_WEIGHT * np.average(scores.argmax(1) != labels, weights=row_weights(labels))
    if 0 < (sound := is_sound[labels]).sum() < len(labels):
        margins = scores[:, is_sound].max(1) - scores[:, ~is_sound].max(1)
        loss += np.searchsorted(np.sort(margins[sound]), margins[~sound], "right").mean() / sound.sum()
    return float(loss)


def merits_of(priors: Array, losses: Array, labels: Array, groups: Array) -> Array:
    """How far each of some rivals deserves to be used, given its loss on these held-out rows."""
    count = specimens_per_class(labels, groups).min() if len(labels) else 0
    trust = count**2 / (count**2 + EVEN_GROUPS**2)
    return np.asarray(priors ** (1 - trust) * (losses + LEAST_LOSS) ** (-SHARPNESS * trust))


def _solve(head: Head, features: Array, labels: Array, classes: int, seed: int) -> Blend:
    """One head, as a blend over its own family."""
    moves = (0, head.detune, -head.detune) if head.detune else (0,)
    rows = balanced_sample(labels, MOST_ROWS // len(moves), seed)
    features = np.vstack([np.roll(features[rows], move, 1) for move in moves], dtype=np.float64)
    labels = np.tile(labels[rows], len(moves))
    if head.gamma is None:
        return Blend(*solve_linear(features, labels, head.projection, head.c, classes))
    scales = head.projection(features, labels)
    kept = np.sort(np.argsort(-scales * features.std(0), kind="stable")[:MOST_COLUMNS])
    kelm = solve_kelm(
        features[:, kept], labels, lambda *_: scales[kept], head.gamma, head.c, classes, seed, MOST_CENTRES
    )
    return Blend(np.zeros((len(scales), classes)), np.zeros(classes), ((kept, kelm),))

"""A KELM for taps. Sets of features compete on specimens left out, inside each fold that is reported on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array
from tapedge.graph.card import Card, Head
from tapedge.graph.kelm import Kelm
from tapedge.inspection.judging.outputs import tap_fault
from tapedge.taps.dataset import Data, read_taps
from tapedge.taps.features import tap_features
from tapedge.taps.tap import scale_windows
from tapedge.taps.tapset import TapSet
from tapedge_calibration.card import fit_card
from tapedge_calibration.folds import Folds, specimens_per_class
from tapedge_calibration.kelm import balanced_sample, solve_kelm
from tapedge_calibration.kelm_search import Search, setting_errors
from tapedge_calibration.projections import separating

KINDS = ("decay-1", "decay-1+timbre-2", "modes-2", "decay-1+timbre-2+modes-2")
"""The quickest first, and all families last."""
GAMMA, LEAST_C, MOST_C = 0.5, 3.0, 30.0
"""Not searched, so that every fold scores on the final model's scale and thresholds carry over."""
ENOUGH_GROUPS = 5
"""With fewer specimens of some class, chance would decide among the kinds of tap features."""
NETWORK = "network"
MAX_TAPS = 20_000
"""No more are fitted to, or given a longer window."""
LONGEST_S = 0.25
"""What the log keeps of a tap."""
WHOLE_SHARE = 0.95


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """`values` (n, f) of `taps`. `name` is a kind of tap features, or `network`."""

    name: str
    taps: TapSet
    values: Array

    def __getitem__(self, rows: Array) -> "FeatureSet":
        return FeatureSet(self.name, self.taps[rows], self.values[rows])


@dataclass(frozen=True, eq=False)
class TapKelm:
    """`kelm` is fitted to all taps. `scores` (n, classes) are from folds that each chose for themselves."""

    features: FeatureSet
    kelm: Kelm
    scores: Array

    @property
    def origin(self) -> str:
        return f"KELM on {self.features.name} features, fitted to {len(self.scores):,} taps"

    def card(self, draft: Card, validation: str) -> Card:
        """`draft` with this KELM as its head, in this KELM's window, and with thresholds from `scores`."""
        taps, head = self.features.taps, Head(features=self.features.name, matrices=self.kelm.matrices())
        draft = draft.model_copy(update={"head": head, "outputs": "logits"})
        held = np.asarray(np.isfinite(self.scores).all(1))
        return fit_card(draft, self.scores[held], taps[held], validation, like=None if held.all() else taps)


def network_set(taps: TapSet, pooled: Callable[[Array], Array], card: Card) -> FeatureSet:
    """pooled: a network's features for one input, which `card` says how to scale."""
    values = [pooled(scale_windows(window, card.scaling, card.level)) for window in taps.windows]
    return FeatureSet(NETWORK, taps, np.array(values))


def spectral_sets(taps: TapSet, kinds: Sequence[str] = KINDS) -> list[FeatureSet]:
    families = {name for kind in kinds for name in kind.split("+")}
    values = {name: tap_features(taps.windows, taps.framing.rate_hz, name) for name in families}
    return [FeatureSet(kind, taps, np.hstack([values[name] for name in kind.split("+")])) for kind in kinds]


def candidate_sets(data: Data, taps: TapSet) -> list[FeatureSet]:
    """Every kind of features of `taps`, the labelled taps of `data`; in a longer window too, if it fits."""
    longer = _lengthened(data, taps)
    return spectral_sets(taps) + (spectral_sets(longer, KINDS[1:]) if longer else [])


def fit_tap_kelm(
    sets: Sequence[FeatureSet],
    labels: Array,
    groups: Array,
    folds: Folds,
    seed: int = 0,
) -> TapKelm:
    """sets: the cheapest first and the fullest last. labels: class numbers. groups: what stays together.

    A tap that no fold holds out scores NaN.
    """
    classes = labels.max() + 1
    # Taps of one group are near copies, and so deserve a looser fit than as many taps that stand alone.
    c = max(MOST_C * len(np.unique(groups)) / len(groups), LEAST_C)
    search = Search({"separating": separating}, gammas=[GAMMA], cs=[c])

    def fit(rows: Array) -> tuple[FeatureSet, Kelm]:
        rows = rows[balanced_sample(labels[rows], MAX_TAPS, seed)]
        chosen = _choose(sets, rows, labels[rows], groups[rows], search, seed)
        return chosen, solve_kelm(chosen.values[rows], labels[rows], separating, GAMMA, c, classes, seed)

    scores = np.full((len(labels), classes), np.nan)
    for train, test in folds:
        chosen, kelm = fit(train)
        scores[test] = kelm.scores(chosen.values[test])
    return TapKelm(*fit(np.arange(len(labels))), scores)


def _choose(
    sets: Sequence[FeatureSet], rows: Array, labels: Array, groups: Array, search: Search, seed: int
) -> FeatureSet:
    """The first set within half a standard error of the best, on groups of `rows` left out in turn.

    With few groups only a network's features and the fullest set compete, and the better one wins.
    """
    if few := specimens_per_class(labels, groups).min() < ENOUGH_GROUPS:
        sets = [each for each in sets if each.name == NETWORK or each is sets[-1]]
    if len(sets) == 1:
        return sets[0]
    errors = [min(setting_errors(each.values[rows], labels, groups, search, seed).values()) for each in sets]
    least = min(errors)
    equal = least if few else least + 0.5 * np.sqrt(least * (1 - least) / len(np.unique(groups)))
    return next(each for each, error in zip(sets, errors, strict=True) if error <= equal)


def _lengthened(data: Data, taps: TapSet) -> TapSet | None:
    """The same taps in four times the window, or twice, if nearly all fill it without a second hit."""
    framing = taps.framing
    lengths = [n for n in (4 * framing.length, 2 * framing.length) if n <= framing.samples(LONGEST_S)]
    if not lengths or len(taps) > MAX_TAPS:
        return None
    spare, allowed = lengths[0] - framing.length, (1 - WHOLE_SHARE) * len(taps)
    wide, cut_short = [], 0
    for source, tap in read_taps(data, framing, [], spare):
        if source.label and tap.wide is not None:
            wide.append(tap.wide[spare:].copy())
            if (cut_short := cut_short + (not wide[-1][lengths[-1] - 1 :].any())) > allowed:
                return None
    if len(wide) != len(taps):
        return None
    windows = np.array(wide)
    recorded = lengths[0] - (windows[:, ::-1] != 0).argmax(1)
    for length in lengths:
        missing = (length - recorded).clip(0)
        longer = replace(
            taps, framing=replace(framing, length=length), wide=windows[:, :length], missing=missing
        )
        spoilt = (
            bool(tap.missing or (tap_fault(tap, longer.framing) and not tap_fault(short, framing)))
            for tap, short in zip(longer, taps, strict=True)
        )
        if sum(spoilt) <= allowed:
            return longer
    return None

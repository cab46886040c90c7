"""Fits a reference: a model of sound taps alone, whose score is the distance from them."""

from dataclasses import replace
from functools import partial

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import MISS_RATE, Card, Equipment
from tapedge.card.words import counted
from tapedge.errors import DataError
from tapedge.inspection.judging.reference import DULLNESS, LIKENESS, SPECTRUM, Reference, distance, path_of
from tapedge.taps.copies import found_in
from tapedge.taps.tap import Tap
from tapedge.taps.tapset import TapSet
from tapedge_calibration import probes
from tapedge_calibration.card import fit_card
from tapedge_calibration.checks import heard_in
from tapedge_calibration.folds import split
from tapedge_calibration.vetoes import TWO_HITS, fit_vetoes

LEAST_SPOTS = 3
LEAST_TAPS = 9
LEAST_DEFECT_TAPS = 5
MOST_TAPS, MOST_SAMPLES = 600, 8_000_000
"""Of the good taps, no more are used or kept, so that the file stays within its limit."""
TOLERANCE_DB = 2.0
"""Is added to each band's spread, which a few good spots understate."""
REACH = {SPECTRUM: 2.5, DULLNESS: 0.5}
"""Green ends this far past the median good spot, in deviations between the taps of one spot. A crack or a
loose skin takes sound away, so dullness gets less room."""
LEAST_LIMIT = {SPECTRUM: 0.75, DULLNESS: 0.85}
"""Good taps that are all alike still allow most of the tolerance."""
LIKENESS_LIMIT = 0.25
"""Green ends this far along the way from the good taps to the known defects."""
STRAY = 3.0
"""A tap is left out if its neighbours lie this many times as far away as those of the median tap."""
UNTESTED = "Not tested on known defects, so a match promises nothing of them."


def fit_reference(
    name: str,
    sound: TapSet,
    defects: TapSet | None = None,
    equipment: Equipment | None = None,
    miss_rate: float = MISS_RATE,
) -> Reference:
    """Taps on known `defects` test it: they train its vetoes, and may raise its threshold."""
    path_of(name)
    _require_enough(sound)
    most = min(MOST_TAPS, MOST_SAMPLES // sound.framing.length)
    sound = sound[np.sort(np.random.default_rng(0).permutation(len(sound))[:most])]
    strays = _strays(heard_in(sound)["decay"])
    notes = [f"Left out a tap of {source}, which is unlike the rest." for source in sound.sources[strays]]
    _require_enough(sound := sound[~strays], " ".join(notes))
    parts = [replace(sound, labels=np.full(len(sound), "sound"))]
    if defects is not None:
        _require_fitting(defects, sound)
        parts.append(replace(defects, labels=np.full(len(defects), "deviant")))
    taps = TapSet.join(parts)

    heard, held, good = heard_in(taps), split(taps), taps.labels == "sound"
    found = {
        output: probes.usual_for(partial(fit, features, TOLERANCE_DB), heard[features], good, held.fold_of)
        for output, fit, features in (
            (SPECTRUM, probes.distance, "shape"),
            (DULLNESS, probes.shortfall, "decay"),
        )
    }
    limits = {name: _limit(name, each.held_out[good], held.groups[good]) for name, each in found.items()}
    if defects is not None:
        found[LIKENESS] = _likeness(fit_vetoes(taps, heard["evidence"], good, held.fold_of))
        limits[LIKENESS] = LIKENESS_LIMIT
    spots = counted(len(set(sound.spots.tolist())), "good spot")
    draft = Card(
        kind="reference",
        classes=("sound", "deviant"),
        sound=("sound",),
        origin=f"reference {name}: {len(sound)} taps on {spots}",
        simulated=sound.simulated,
        equipment=equipment or Equipment(),
        miss_rate=miss_rate,
        probes={name: x.probe.changed(weights=x.probe.weights / limits[name]) for name, x in found.items()},
        notes=(*notes, *[UNTESTED] * (defects is None)),
    )
    scores = distance({name: each.held_out / limits[name] for name, each in found.items()})
    card = fit_card(draft, scores[:, None], taps, held.words.replace("runs of neighbouring files", "spots"))
    if defects is not None:
        card = _covering(card, defects)
    order = scores[good].argsort()
    return Reference(
        name=name,
        card=card,
        windows=sound.windows[order],
        noise=np.nan_to_num(sound.noise[order]).tolist(),
        specimens=sound.specimens[order].tolist(),
        spots=sound.spots[order].tolist(),
    )


def tested(reference: Reference, defects: TapSet, miss_rate: float | None = None) -> Reference:
    """The reference fitted again with these known defects, which replace any earlier ones."""
    card = reference.card
    order = np.argsort(reference.spots, kind="stable")
    taps = [
        Tap(window, noise=noise or None, simulated=card.simulated)
        for window, noise in zip(reference.windows, reference.noise, strict=True)
    ]
    sound = TapSet.of(taps, card.framing, "sound", specimens=reference.specimens, spots=reference.spots)
    return fit_reference(reference.name, sound[order], defects, card.equipment, miss_rate or card.miss_rate)


def _likeness(vetoes: dict[str, probes.Fitted]) -> probes.Fitted:
    """The vetoes of defects as one probe. With no trained model before them, they must join the score."""
    parts = [veto for name, veto in vetoes.items() if name != TWO_HITS]
    probe = parts[0].probe.changed(weights=np.hstack([each.probe.weights for each in parts]))
    return probes.Fitted(probe, np.max([each.held_out for each in parts], 0))


def _limit(name: str, distances: Array, groups: Array) -> float:
    """The median of a probe's held-out outputs, and its `REACH` times their deviation within a group."""
    numbers = np.unique(groups, return_inverse=True)[1]
    scatter = distances - (np.bincount(numbers, distances) / np.bincount(numbers))[numbers]
    deviation = np.sqrt(scatter @ scatter / max(len(distances) - numbers.max() - 1, 1))
    return max(float(np.median(distances) + REACH[name] * deviation), LEAST_LIMIT[name])


def _strays(levels: Array) -> Array:
    """(n,) from (features, n). The second neighbour finds a lone stray, and a further one a bad spot."""
    squares = np.square(levels, dtype=np.float64).sum(0)
    apart = np.sqrt((squares[:, None] + squares - 2 * levels.T.astype(float) @ levels).clip(0) / len(levels))
    neighbours = np.sort(apart, 1)[:, [2, len(apart) // 4]]
    return np.asarray((neighbours > STRAY * np.median(neighbours, 0).clip(TOLERANCE_DB / 2)).any(1))


def _covering(card: Card, defects: TapSet) -> Card:
    """The card, naming the defects' own labels as the classes that its promise covers."""
    assert card.held_out and card.promise
    classes = tuple(name for name in defects.classes if name.isprintable()) or ("the known defects",)
    return card.changed(
        held_out=card.held_out.changed(classes=classes), promise=card.promise.changed(classes=classes)
    )


def _require_enough(sound: TapSet, why: str = "") -> None:
    if (spots := len(set(sound.spots.tolist()))) < LEAST_SPOTS or len(sound) < LEAST_TAPS:
        raise DataError(
            f"A reference takes at least {LEAST_TAPS} taps on {LEAST_SPOTS} known good spots, and about 20 "
            f"do better; found {len(sound)} taps on {spots}. {why}".rstrip()
        )


def _require_fitting(defects: TapSet, sound: TapSet) -> None:
    if defects.framing != sound.framing:
        raise DataError(f"The reference was cut as {sound.framing}, but these taps as {defects.framing}.")
    if (same := found_in(defects.windows, sound.windows)).any():
        raise DataError(
            f"{defects.sources[same][0]} holds good taps of this reference; give taps on defects."
        )
    if defects.simulated and not sound.simulated:
        raise DataError("Simulated defects cannot test a reference of real taps.")
    if len(defects) < LEAST_DEFECT_TAPS:
        raise DataError(
            f"A test on known defects takes {LEAST_DEFECT_TAPS} taps or more, not {len(defects)}."
        )

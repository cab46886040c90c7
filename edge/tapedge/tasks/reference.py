"""`tapedge reference`: the taps for a reference, its test or its check, live or from files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.errors import DataError
from tapedge.graph.card import Equipment
from tapedge.inspection.collector import REFERENCE_SPOTS, TAPS_A_SPOT, open_collector
from tapedge.inspection.judges import unused_name
from tapedge.inspection.judging.judge import Check
from tapedge.inspection.judging.reference import (
    LEAST_SPOTS,
    REFERENCE_FRAMING,
    Reference,
    fit_reference,
    list_references,
    load_reference,
    path_of,
)
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.table import AUDIO_SUFFIXES
from tapedge.taps.tapset import sound_classes

DEFECT_SPOTS = 2


@dataclass(frozen=True)
class TapsFrom:
    """Files if there are `inputs`, else the rig."""

    inputs: Sequence[Path] = ()
    rig: str | None = None
    settings: Path | None = None
    spots: int | None = None


def make_reference(name: str | None, origin: TapsFrom, sound: str | None = None) -> Reference:
    """Labelled recordings that are not of the `sound` class test it, as known defects."""
    name = unused_name() if name is None else name
    if path_of(name).exists():
        raise DataError(
            f"There is a reference named {name!r} already. Choose another name, or delete {path_of(name)}."
        )
    if origin.inputs:
        recordings = _recordings(origin.inputs)
        taps = load_taps(recordings, choose_framing(recordings))
        classes = sound_classes(taps.classes, sound) if len(taps.classes) > 1 else taps.classes or ("",)
        if not classes:
            raise DataError(f"Say which of {', '.join(taps.classes)} are the good taps, with --sound.")
        good = np.isin(taps.labels, classes)
        bad = ~good & (taps.labels != "")
        reference = fit_reference(
            name, taps[good], taps[bad] if bad.any() else None, equipment_of(origin.inputs[0])
        )
    elif origin.spots and origin.spots < LEAST_SPOTS:
        raise DataError(f"A reference takes at least {LEAST_SPOTS} good spots, not {origin.spots}.")
    else:
        with open_collector(REFERENCE_FRAMING, origin.rig, origin.settings) as collector:
            taps = collector.collect_spots("good", origin.spots or REFERENCE_SPOTS, TAPS_A_SPOT)
            reference = fit_reference(name, taps, equipment=collector.equipment)
    reference.save()
    return reference


def try_on_defects(name: str | None, origin: TapsFrom) -> Reference:
    reference = load_reference(name)
    framing = reference.card.framing
    if origin.inputs:
        _require_same(reference, equipment_of(origin.inputs[0]))
        taps = load_taps(_recordings(origin.inputs), framing)
    else:
        with open_collector(framing, origin.rig, origin.settings) as collector:
            _require_same(reference, collector.equipment)
            taps = collector.collect_spots("defective", origin.spots or DEFECT_SPOTS, TAPS_A_SPOT)
    reference = reference.with_defects(taps)
    reference.save()
    return reference


def check_reference(name: str | None, origin: TapsFrom) -> Check:
    judge = load_reference(name).judge()
    if origin.inputs:
        return judge.check(list(load_taps(_recordings(origin.inputs), judge.framing)))
    with open_collector(judge.framing, origin.rig, origin.settings) as collector:
        return collector.check(judge)


def describe_references() -> list[str]:
    cards = [load_reference(name).card for name in list_references()]
    tested = [bool(card.thresholds and card.thresholds.tested) for card in cards]
    return [
        f"{card.origin}, {'' if done else 'not '}tested on known defects{', SIMULATED' * card.simulated}"
        for card, done in zip(cards, tested, strict=True)
    ]


def _require_same(reference: Reference, equipment: Equipment) -> None:
    """With other equipment any tap would differ, and the test would flatter."""
    if changes := reference.card.equipment.differences(equipment):
        raise DataError(f"A reference is tested with the equipment that made it, but: {'; '.join(changes)}.")


def _recordings(inputs: Sequence[Path]) -> list[Recording]:
    """Tables and folders are DATA; a plain recording is one unlabelled spot."""
    return [
        recording
        for path in inputs
        for recording in (
            [Recording(str(path), "", samples=path)]
            if path.suffix.lower() in AUDIO_SUFFIXES
            else recordings_of(path)
        )
    ]

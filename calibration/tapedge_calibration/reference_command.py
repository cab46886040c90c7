"""`tapedge reference`: the taps for a reference, its test or its check, live or from files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import MISS_RATE, Card, Equipment
from tapedge.card.words import counted
from tapedge.errors import DataError, ModelError
from tapedge.inspection.collector import REFERENCE_SPOTS, TAPS_A_SPOT, open_collector
from tapedge.inspection.judges import unused_name
from tapedge.inspection.judging.judge import SpotCheck
from tapedge.inspection.judging.reference import Reference, list_references, load_reference, path_of
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge.terminal import say
from tapedge_calibration.promise import with_miss_rate
from tapedge_calibration.reference import LEAST_SPOTS, fit_reference, tested

DEFECT_SPOTS = 2


@dataclass(frozen=True)
class TapsFrom:
    """Files if there are `inputs`, else the rig. sound: the good taps' label, unless its name says so."""

    inputs: Sequence[Path] = ()
    rig: str | None = None
    settings: Path | None = None
    spots: int | None = None
    sound: str | None = None
    rate_hz: int | None = None


def make_reference(
    name: str | None,
    origin: TapsFrom,
    miss_rate: float | None = None,
    length: int | None = None,
) -> Reference:
    """Recordings that are labelled as defects test it."""
    name = unused_name() if name is None else name
    if path_of(name).exists():
        raise DataError(
            f"There is a reference named {name!r} already. Choose another name, or delete {path_of(name)}."
        )
    recordings, defects = _recordings(origin), None
    framing = choose_framing(recordings, origin.rate_hz, length)
    if origin.inputs:
        taps, equipment = load_taps(recordings, framing), equipment_of(origin.inputs[0])
        good, bad = _sides(taps, origin.sound)
        defects = taps[bad] if bad.any() else None
        taps = _wanted(taps[~bad], good[~bad], "good", taps.classes)
    elif origin.spots and origin.spots < LEAST_SPOTS:
        raise DataError(f"A reference takes at least {LEAST_SPOTS} good spots, not {origin.spots}.")
    else:
        with open_collector(framing, origin.rig, origin.settings) as collector:
            taps = collector.collect_spots("good", origin.spots or REFERENCE_SPOTS, TAPS_A_SPOT)
            equipment = collector.equipment
    reference = fit_reference(name, taps, defects, equipment, miss_rate or MISS_RATE)
    reference.save()
    return reference


def try_on_defects(name: str | None, origin: TapsFrom, miss_rate: float | None = None) -> Reference:
    reference = load_reference(name)
    framing = reference.card.framing
    if origin.inputs:
        _require_same(reference, equipment_of(origin.inputs[0]))
        taps = load_taps(_recordings(origin), framing)
        taps = _wanted(taps, _sides(taps, origin.sound)[1], "defective", taps.classes)
    else:
        with open_collector(framing, origin.rig, origin.settings) as collector:
            _require_same(reference, collector.equipment)
            taps = collector.collect_spots("defective", origin.spots or DEFECT_SPOTS, TAPS_A_SPOT)
    reference = tested(reference, taps, miss_rate)
    reference.save()
    return reference


def move_miss_rate(name: str, miss_rate: float) -> Reference:
    reference = load_reference(name)
    try:
        reference = reference.changed(card=with_miss_rate(reference.card, miss_rate))
    except ModelError:
        raise DataError(f"The reference {name!r} keeps no held-out scores; test it with --defects.") from None
    reference.save()
    return reference


def check_reference(name: str | None, origin: TapsFrom) -> SpotCheck:
    judge = load_reference(name).judge()
    if origin.inputs:
        taps = load_taps(_recordings(origin), judge.framing)
        return judge.check(list(_wanted(taps, _sides(taps, origin.sound)[0], "good", taps.classes)))
    with open_collector(judge.framing, origin.rig, origin.settings) as collector:
        return collector.check(judge)


def describe_references() -> list[str]:
    return [_summary(load_reference(name).card) for name in list_references()]


def _summary(card: Card) -> str:
    untested = "made by release 0.1.0" if card.measures == 1 else "not tested on known defects"
    test = f"tested on {counted(card.promise.flaws, 'known flaw')}" if card.promise else untested
    return f"{card.origin}, {test}{', SIMULATED' * card.simulated}"


def _sides(taps: TapSet, sound: str | None) -> tuple[Array, Array]:
    """Which taps are labelled as good, and which as anything else."""
    good = np.isin(taps.labels, sound_classes(taps.classes, sound))
    return good, ~good & (taps.labels != "")


def _wanted(taps: TapSet, labelled: Array, what: str, labels: Sequence[str]) -> TapSet:
    """The taps that are `labelled` as `what`; if none is, those without a label."""
    wanted = labelled if labelled.any() else taps.labels == ""
    if not wanted.any():
        raise DataError(
            f"Taps on {what} spots are needed, but these are labelled {', '.join(labels)}. "
            "Check the labels, or name that of the good taps with --sound."
        )
    if not wanted.all():
        others = taps.sources[~wanted]
        say(f"Left out {counted(len(others), 'tap')} not labelled as {what}, such as in {others[0]}.")
    return taps[wanted]


def _require_same(reference: Reference, equipment: Equipment) -> None:
    """With other equipment any tap would differ, and the test would flatter."""
    if changes := reference.card.equipment.differences(equipment):
        raise DataError(f"A reference is tested with the equipment that made it, but: {'; '.join(changes)}.")


def _recordings(origin: TapsFrom) -> list[Recording]:
    return [each for path in origin.inputs for each in recordings_of(path, rate_hz=origin.rate_hz)]

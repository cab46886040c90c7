"""A reference: about 20 taps on known good spots, against which later taps are compared with no training."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from platformdirs import user_data_path
from pydantic import Field, model_validator

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError, ModelError
from tapedge.files import write_atomically
from tapedge.graph.card import Card, Equipment, Gate, Guard, Matrix, Stored, Thresholds
from tapedge.inspection.judging.deviation import deviation_of, fit_views
from tapedge.inspection.judging.evidence import views_of
from tapedge.inspection.judging.gates import FOLDS, fit_limits, folds_of
from tapedge.inspection.judging.guards import MOST_TAPS, with_guards
from tapedge.inspection.judging.judge import Judge, conclude
from tapedge.inspection.judging.tally import Tally
from tapedge.inspection.judging.verdict import GREEN, Judgement
from tapedge.taps.quality import measure, measure_all
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet

REFERENCE_FRAMING = Framing()
LEAST_SPOTS = 3
LEAST_TAPS = 9
LEAST_DEFECT_TAPS = 5
GOOD_KEPT = 0.8
"""The share of good taps that stay under the threshold, unless a known defect slips past the guards there."""
UNTESTED = Thresholds(pass_margin=-1, defect_margin=-1, tested=False)
MAX_BYTES = 16 << 20


class Reference(Stored):
    """windows: good taps. folds: each one's fold of spots. good: its deviation, with that fold left out."""

    name: str
    card: Card
    views: Annotated[tuple[Gate, ...], Field(min_length=2, max_length=2)]
    windows: Matrix
    folds: tuple[Annotated[int, Field(ge=0, lt=FOLDS)], ...]
    good: Matrix

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        count = len(self.folds)
        if not count or (self.good.shape, self.windows.shape) != (
            (count,),
            (count, self.card.framing.length),
        ):
            raise ValueError("expected a window, a fold and a deviation for each good tap")
        return self

    @property
    def example(self) -> Array:
        """The most typical good window."""
        return np.asarray(self.windows[self.good.argmin()])

    @property
    def path(self) -> Path:
        return path_of(self.name)

    def save(self) -> None:
        """It becomes the newest, even where the clock has stepped back, as a Pi's does after a power cut."""
        times = [path.stat().st_mtime + 2 for path in _folder().glob("*.json")]  # FAT keeps even seconds.
        write_atomically(self.path, self.to_json())
        os.utime(self.path, (newest := max([time.time(), *times]), newest))

    def deviations(self, windows: Floats) -> Array:
        """(...,) for (..., length); 1 is the limit for good taps."""
        return deviation_of(self.views, views_of(windows, self.card.framing))

    def judge(self, equipment: Equipment | None = None) -> Judge:
        return Judge(self.card, lambda window: _scores(self.deviations(window)), "reference", equipment)

    def with_defects(self, taps: TapSet) -> "Reference":
        """Taps on known defects set the threshold and measure the miss rate. Only then can a tap `pass`."""
        if taps.framing != self.card.framing:
            raise DataError(
                f"The reference was cut as {self.card.framing}, but these taps as {taps.framing}."
            )
        if taps.simulated and not self.card.simulated:
            raise DataError("Simulated defects cannot test a reference of real taps.")
        if len(taps) < LEAST_DEFECT_TAPS:
            raise DataError(
                f"A test on known defects takes {LEAST_DEFECT_TAPS} taps or more, not {len(taps)}."
            )
        measure_all(taps)
        defects, folds = self.deviations(taps.windows), folds_of(taps.spots)
        is_good = np.arange(len(self.good) + len(taps)) < len(self.good)
        windows = np.concatenate([self.windows, taps.windows])
        card = self.card.model_copy(update={"thresholds": UNTESTED})
        card, guards = with_guards(card, windows, is_good, ~is_good, np.r_[self.folds, folds], strict=True)
        held_out = [(guards[fold], *rest) for fold, *rest in zip(folds, taps.windows, defects, strict=True)]
        slipped = np.array([_judged(card, *each).verdict in GREEN for each in held_out])
        card = self._tested_on(card, defects, slipped)
        tally = self._tally(card, guards)
        for fold, each in zip(folds, held_out, strict=True):
            rest = folds != fold
            tally.add(1, _judged(self._tested_on(card, defects[rest], slipped[rest]), *each))
        spots = len(set(taps.spots.tolist()))
        validation = "leaving spots out" + ("" if spots > 1 else "; a single defect spot flatters")
        return self.model_copy(update={"card": tally.recorded_in(card, validation)})

    def _tally(self, card: Card, guards: Sequence[tuple[Guard, ...]]) -> Tally:
        """Of the good taps, each before the guards that its fold had no part in."""
        tally = Tally(card)
        for window, fold, deviation in zip(self.windows, self.folds, self.good, strict=True):
            tally.add(0, _judged(card, guards[fold], window, deviation))
        return tally

    def _tested_on(self, card: Card, defects: Array, slipped: Array) -> Card:
        """Below every defect that slipped past the guards, and lower yet while most good taps still pass."""
        logs = np.log(defects + 1e-9)
        likely_lowest = np.exp(np.median(logs) - 2.33 * logs.std() * (1 + 4 / len(logs)))
        below = (0.98 * defects[slipped]).min(initial=1)
        limit = min(below, max(likely_lowest, np.quantile(self.good, GOOD_KEPT)))
        thresholds = Thresholds(pass_margin=-float(limit), defect_margin=-1, tested=True)
        return card.model_copy(update={"thresholds": thresholds, "notes": ()})


def fit_reference(
    name: str, sound: TapSet, defects: TapSet | None = None, equipment: Equipment | None = None
) -> Reference:
    """The false-call rate comes from fitting it all again without each spot, and judging that spot."""
    path_of(name)
    spots, framing = len(set(sound.spots.tolist())), sound.framing
    if spots < LEAST_SPOTS or len(sound) < LEAST_TAPS:
        raise DataError(
            f"A reference takes at least {LEAST_TAPS} taps on {LEAST_SPOTS} known good spots, and about 20 "
            f"do better; found {len(sound)} taps on {spots}."
        )
    folds, every = folds_of(sound.spots), np.ones(len(sound), bool)
    card = Card(
        kind="reference",
        classes=("sound", "deviant"),
        sound=("sound",),
        framing=framing,
        origin=f"reference {name}: {len(sound)} taps on {spots} good spots",
        simulated=sound.simulated,
        equipment=equipment or Equipment(),
        thresholds=UNTESTED,
        sound_limits=fit_limits(measure_all(sound), for_green=True),
    )
    card, guards = with_guards(card, sound.windows, every, ~every, folds)
    views = views_of(sound.windows, framing)
    good = np.zeros(len(sound))
    for fold in np.unique(folds):
        out = folds == fold
        gates = fit_views([view[~out] for view in views], folds[~out])
        good[out] = deviation_of(gates, [view[out] for view in views])
    kept = np.random.default_rng(0).permutation(len(sound))[:MOST_TAPS]
    reference = Reference(
        name=name,
        card=card,
        views=fit_views(views, folds),
        windows=sound.windows[kept],
        folds=folds[kept].tolist(),
        good=good[kept],
    )
    card = reference._tally(card, guards).recorded_in(card, "leaving spots out")
    reference = reference.model_copy(update={"card": card})
    return reference if defects is None else reference.with_defects(defects)


def list_references() -> list[str]:
    """The names of those kept, newest first."""
    files = sorted(_folder().glob("*.json"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return [path.stem for path in files if not path.name.startswith(".")]


def load_reference(name: str | None = None) -> Reference:
    """The newest, if no name is given."""
    names = list_references()
    if not names:
        raise DataError("There is no reference yet. Make one with `tapedge reference`, or give --model.")
    if name is not None and name not in names:
        raise DataError(f"There is no reference named {name!r}; there are {', '.join(names)}.")
    path = path_of(name or names[0])
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ModelError(f"it is over {MAX_BYTES >> 20} MB")
        reference = Reference.from_json(path.read_bytes())
        if reference.card.kind != "reference":
            raise ModelError("its card is not a reference's")
    except ModelError as error:
        raise DataError(f"Cannot use {path}: {error}. Make it again with `tapedge reference`.") from error
    return reference.model_copy(update={"name": path.stem})


def _folder() -> Path:
    return user_data_path("tapedge") / "references"


def path_of(name: str) -> Path:
    """Refuses a name that no file could have."""
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise DataError(f"A reference's name is up to 60 letters, digits, spaces and . + - _, not {name!r}.")
    return _folder() / f"{name}.json"


def _scores(deviation: Array) -> Array:
    """As logits, so that the margin of sound over deviant is the deviation, negated."""
    return np.array([0.0, deviation])


def _judged(card: Card, guards: tuple[Guard, ...], window: Floats, deviation: Array) -> Judgement:
    tap, guarded = Tap(window, simulated=card.simulated), card.model_copy(update={"guards": guards})
    return conclude(guarded, tap, measure(tap, card.framing), _scores(deviation))

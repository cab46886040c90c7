"""What a job has found so far: its spots, with the inspector's overrules applied, and their map."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import compress, islice

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, Job
from tapedge.inspection.scan import Lattice
from tapedge.report.indications import Indication, find_indications

STATES = ("untapped", "pass", "match", "unsure", "defect")
"""What a cell can show, from the least cause for concern to the most."""
UNTAPPED, PASS, MATCH, UNSURE, DEFECT = range(len(STATES))

_FARTHEST_MM = 1e12
_CODES = {"pass": PASS, "match": MATCH, "defect": DEFECT}
_SPOT = np.dtype(
    [("tap", "i8"), ("x_mm", "f8"), ("y_mm", "f8"), ("state", "u1"), ("label", "i4"), ("odds", "f4")]
)


def state_of(verdict: str | None) -> int:
    return _CODES.get(verdict or "", UNSURE)


@dataclass(frozen=True)
class Chart:
    """A map. `states`, `taps` (which settled a cell, or 0), `odds` and `labels` are (rows, columns)."""

    lattice: Lattice
    states: Array
    taps: Array
    odds: Array
    labels: Array
    names: list[str]
    skipped: int
    cleared: Array  # taps that found a defect in a cell which a later tap settled otherwise

    @cached_property
    def counts(self) -> dict[str, int]:
        return count_states(self.states)

    @property
    def coverage(self) -> float:
        """The share of the area that has a verdict."""
        return 1 - self._area(self.states == UNTAPPED) / self._area(self.states >= UNTAPPED)

    @property
    def defective(self) -> float:
        """The share of the tapped area."""
        return self._area(self.states == DEFECT) / (self._area(self.states != UNTAPPED) or 1)

    def _area(self, cells: Array) -> float:
        return float(self.lattice.areas_mm2[cells].sum())

    @cached_property
    def indications(self) -> list[Indication]:
        undecided = np.isin(self.states, (UNTAPPED, UNSURE))
        return find_indications(
            self.lattice, self.states == DEFECT, undecided, self.odds, self.labels, self.names
        )


def count_states(states: Array) -> dict[str, int]:
    return dict(zip(STATES, np.bincount(states.ravel(), minlength=len(STATES)).tolist(), strict=True))


def _sound_classes(log: Log, judge: int) -> list[bool]:
    card = log.judges()[judge].card
    return [name in card.get("sound", ()) for name in card.get("classes", ())]


def _odds(entry: Entry, sound_classes: Callable[[int], Iterable[bool]]) -> float:
    """The log-odds of a defect at a spot that is not green, if its last tap has scores and speaks for it."""
    if not entry.scores or entry.verdict != entry.spot_verdict or state_of(entry.verdict) < UNSURE:
        return math.nan
    sound = min(max(sum(compress(entry.scores, sound_classes(entry.judge))), 1e-6), 1 - 1e-6)
    return math.log((1 - sound) / sound)


class Survey:
    """One job, a few bytes a spot. `update` reads only what the log has gained."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.events: list[Event] = []
        self.overrules: dict[int, Event] = {}  # the latest for each tap
        self.verdicts: Counter[str] = Counter()  # of all taps, as the instrument gave them
        self.judges: Counter[int] = Counter()
        self.last: Entry | None = None
        self._unsettled: dict[object, int] = {}  # by file or position; 0 once it has a verdict
        self._judged = 0
        self._loose_reds: list[tuple[int, int]] = []  # (`_judged` then, tap) of those that no spot counted
        self._spots: Array = np.zeros(0, _SPOT)
        self._labels: dict[str, int] = {}

    @classmethod
    def read(cls, log: Log, job: int | None = None) -> "Survey":
        survey = cls(log.job(job))
        survey.update(log)
        return survey

    @property
    def revision(self) -> tuple[int, int]:
        """The last tap and the last event."""
        return self.last.seq if self.last else 0, self.events[-1].seq if self.events else 0

    def update(self, log: Log) -> None:
        tap, event = self.revision
        self.job = log.job(self.job.id)
        events = log.events(self.job.id, event)
        self.add(log.each_entry(self.job.id, tap), cache(partial(_sound_classes, log)))
        self.events += events
        self.overrules |= {event.tap: event for event in events if event.kind == "overrule" and event.tap}

    def add(self, entries: Iterable[Entry], sound_classes: Callable[[int], Iterable[bool]]) -> None:
        """`sound_classes` says, for a judge's number, which of its scores are those of sound classes."""
        stream = iter(entries)
        while batch := list(islice(stream, 5000)):
            self.verdicts.update(entry.verdict for entry in batch)
            self.judges.update(entry.judge for entry in batch)
            rows = [
                (
                    e.seq,
                    e.x_mm,
                    e.y_mm,
                    state_of(e.spot_verdict),
                    self._number(e.spot_label),
                    _odds(e, sound_classes),
                )
                for e in batch
                if e.spot_verdict not in (None, "retap")
            ]
            self._spots = np.concatenate([self._spots, np.array(rows, _SPOT)])
            # A guided scan needs no following: a spot that is given up leaves its cell untapped.
            for entry in batch if self.job.from_files or not self.job.grid else ():
                self._follow(entry)
            self.last = batch[-1]

    def _follow(self, entry: Entry) -> None:
        self._judged += entry.verdict != "retap"
        if entry.spot_verdict:
            while self._loose_reds and self._loose_reds[-1][0] > self._judged - entry.spot_taps:
                self._loose_reds.pop()
        elif entry.verdict == "defect":
            self._loose_reds.append((self._judged, entry.seq))
        if entry.verdict == "retap" and entry.latency_ms is None and self.job.from_files:
            self._unsettled[entry.seq] = entry.seq  # Its first taps say nothing of the rest of a bad file.
        elif self.job.from_files:
            place = entry.source if entry.x_mm is None else (entry.x_mm, entry.y_mm)
            if self._unsettled.get(place) != 0:
                self._unsettled[place] = 0 if entry.spot_verdict else entry.seq

    @property
    def unsettled(self) -> list[int]:
        """Red taps of unfinished spots. In a job from files, where nobody taps again, also each file that
        could not be judged to its end, and the last tap of each place that got no verdict."""
        return sorted({*self._unsettled.values(), *(tap for _, tap in self._loose_reds)} - {0})

    def _number(self, label: str | None) -> int:
        return self._labels.setdefault(label or "defect", len(self._labels))

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def spots(self, overruled: bool = True) -> Array:
        """Records of `tap`, `x_mm`, `y_mm` (NaN if unknown), `state`, `label` and `odds`, in tap order."""
        spots, stands = self._spots, np.ones(len(self._spots), bool)
        if self.job.from_files:
            stands[:-1] = (np.diff(spots["x_mm"]) != 0) | (np.diff(spots["y_mm"]) != 0)
        spots = spots[stands]
        for tap, event in self.overrules.items() if overruled else ():
            row = slice(*np.searchsorted(spots["tap"], [tap, tap + 1]))
            spots["state"][row], spots["label"][row] = state_of(event.verdict), self._number(event.label)
            spots["odds"][row] = np.nan
        return spots

    def chart(self) -> Chart | None:
        """None for a job without positions.

        In a guided scan the inspector goes back on purpose, so a cell shows its latest spot. Where the
        positions came from a table, it shows the worst.
        """
        spots = self.spots()
        spots = spots[(np.abs(spots["x_mm"]) < _FARTHEST_MM) & (np.abs(spots["y_mm"]) < _FARTHEST_MM)]
        grid = self.job.grid
        lattice = Lattice.of(grid) if grid else Lattice.fit(spots["x_mm"].round(3), spots["y_mm"].round(3))
        if lattice is None:
            return None
        if not grid:
            spots = spots[np.argsort(spots["state"], kind="stable")]
        cells = lattice.cells(spots["x_mm"], spots["y_mm"])
        winners = np.full(lattice.rows * lattice.columns + 1, -1)  # the spare cell takes those outside
        np.maximum.at(winners, cells, np.arange(len(spots)))
        shown = np.append(spots, np.zeros(1, _SPOT))[winners]
        cleared = spots["tap"][(spots["state"] == DEFECT) & (shown["state"][cells] != DEFECT)]

        skips = np.array([(event.x_mm, event.y_mm) for event in self.of_kind("skip")], float)
        skipped = np.setdiff1d(lattice.cells(*skips.reshape(-1, 2).T), np.append(cells, -1))
        shown = shown[:-1].reshape(lattice.rows, lattice.columns)
        return Chart(
            lattice,
            shown["state"],
            shown["tap"],
            shown["odds"],
            shown["label"],
            list(self._labels),
            len(skipped),
            cleared,
        )

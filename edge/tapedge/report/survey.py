"""What a job has found so far: its spots, with the inspector's overrules applied, and their map."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, Job
from tapedge.inspection.scan import Lattice
from tapedge.report.indications import Indication, find_indications

STATES = ("untapped", "pass", "match", "skipped", "unsure", "defect")
"""What a cell can show, from the least cause for concern to the most."""
VERDICTS = (*STATES, "retap", "aside")
"""What an item can be. The last two have no verdict: the inspector has yet to see it, or set it aside."""
UNTAPPED, PASS, MATCH, SKIPPED, UNSURE, DEFECT, RETAP, ASIDE = range(len(VERDICTS))

_FARTHEST_MM = 1e12
_MOST_AVERAGED = 99
_CODES = {"pass": PASS, "match": MATCH, "defect": DEFECT, "aside": ASIDE}
_ITEM = np.dtype(
    [
        ("tap", "i8"),
        ("x_mm", "f8"),
        ("y_mm", "f8"),
        ("state", "u1"),
        ("label", "i4"),
        ("source", "i4"),
        ("score", "f4"),
        ("calibrated", "?"),  # the score is a model's log-odds, and not a distance from a reference
        ("reviewed", "?"),
    ]
)


def state_of(verdict: str | None) -> int:
    return _CODES.get(verdict or "", UNSURE)


@dataclass(frozen=True)
class Chart:
    """A map. `cells` are (rows, columns) records as `Survey.items` gives them; an empty one has tap 0."""

    lattice: Lattice
    cells: Array
    names: list[str]
    cleared: Array  # taps that found a defect in a cell which a later tap settled otherwise

    @property
    def states(self) -> Array:
        return self.cells["state"]

    @property
    def taps(self) -> Array:
        return self.cells["tap"]

    @cached_property
    def scores(self) -> Array:
        """The instrument's log-odds of sound, whatever the inspector said; NaN where there are none."""
        return np.where(self.taps > 0, self.cells["score"], np.nan)

    @property
    def has_scores(self) -> bool:
        return bool(np.isfinite(self.scores).any())

    @cached_property
    def counts(self) -> dict[str, int]:
        return count_states(self.states)

    @property
    def coverage(self) -> float:
        """The share of the area that has a verdict."""
        return self._area(self.taps > 0) / self._area(self.taps >= 0)

    @property
    def defective(self) -> float:
        """The share of the tapped area."""
        return self._area(self.states == DEFECT) / (self._area(self.taps > 0) or 1)

    @property
    def undecided(self) -> float:
        """The share of the tapped area."""
        return self._area(self.states == UNSURE) / (self._area(self.taps > 0) or 1)

    def _area(self, cells: Array) -> float:
        return float(self.lattice.areas_mm2[cells].sum())

    @cached_property
    def indications(self) -> list[Indication]:
        undecided = np.isin(self.states, (UNTAPPED, SKIPPED, UNSURE))
        odds = np.where(self.cells["calibrated"] & ~self.cells["reviewed"], -self.scores, np.nan)
        names = [name or "defect" for name in self.names]
        return find_indications(
            self.lattice, self.states == DEFECT, undecided, odds, self.cells["label"], names
        )


def count_states(states: Array) -> dict[str, int]:
    return dict(zip(STATES, np.bincount(states.ravel(), minlength=len(STATES)).tolist(), strict=True))


class Survey:
    """One job, a few bytes a spot. `update` reads only what the log has gained."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.events: list[Event] = []
        self.overrules: dict[int, Event] = {}  # the latest for each tap
        self.verdicts: Counter[str] = Counter()  # of all taps, as the instrument gave them
        self.judges: Counter[int] = Counter()
        self.first_tap = 0
        self.last: Entry | None = None
        self.labels: dict[str, int] = {"": 0}  # the numbers that items have for them
        self.sources: dict[str, int] = {}
        self._unsettled: dict[object, Entry | None] = {}  # by file or position; None once it has a verdict
        self._judged = 0
        self._loose_reds: list[tuple[int, Entry]] = []  # with `_judged` then: those that no spot counted
        self._scores: deque[float] = deque(maxlen=_MOST_AVERAGED)
        self._spots: Array = np.zeros(0, _ITEM)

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
        self.add(log.each_entry(self.job.id, tap))
        self.events += events
        self.overrules |= {event.tap: event for event in events if event.kind == "overrule" and event.tap}

    def add(self, entries: Iterable[Entry]) -> None:
        stream = iter(entries)
        while batch := list(islice(stream, 5000)):
            self.verdicts.update(entry.verdict for entry in batch)
            self.judges.update(entry.judge for entry in batch)
            rows = []
            for entry in batch:
                if entry.verdict != "retap":
                    self._scores.append(math.nan if entry.score is None else entry.score)
                if entry.spot_verdict not in (None, "retap"):
                    score = self._spot_score(entry.spot_taps) if entry.verdict != "retap" else math.nan
                    rows.append(self._row(entry, state_of(entry.spot_verdict), score))
            self._spots = np.concatenate([self._spots, np.array(rows, _ITEM)])
            # A guided scan needs no following: a spot that is given up leaves its cell untapped.
            for entry in batch if self.job.from_files or not self.job.grid else ():
                self._follow(entry)
            self.first_tap, self.last = self.first_tap or batch[0].seq, batch[-1]

    def _spot_score(self, taps: int) -> float:
        """The mean over the spot's taps."""
        if taps <= 1:
            return self._scores[-1]
        scores = list(self._scores)[-taps:]
        return sum(scores) / len(scores)

    def _row(self, entry: Entry, state: int, score: float = math.nan) -> tuple[Any, ...]:
        label, source = (
            self._number(entry.spot_label),
            self.sources.setdefault(entry.source, len(self.sources)),
        )
        return entry.seq, entry.x_mm, entry.y_mm, state, label, source, score, bool(entry.scores), False

    def _follow(self, entry: Entry) -> None:
        self._judged += entry.verdict != "retap"
        if entry.spot_verdict:
            while self._loose_reds and self._loose_reds[-1][0] > self._judged - entry.spot_taps:
                self._loose_reds.pop()
        elif entry.verdict == "defect":
            self._loose_reds.append((self._judged, entry))
        if entry.verdict == "retap" and entry.latency_ms is None and self.job.from_files:
            self._unsettled[entry.seq] = entry  # Its first taps say nothing of the rest of a bad file.
        elif self.job.from_files:
            place = entry.position or entry.source
            if self._unsettled.get(place, entry):
                self._unsettled[place] = None if entry.spot_verdict else entry

    def _number(self, label: str | None) -> int:
        return self.labels.setdefault(label or "", len(self.labels))

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def items(self, overruled: bool = True) -> Array:
        """All that an inspector can review, as `_ITEM` records in tap order. An unknown position is NaN.

        They are the settled spots and, as `RETAP`, the red taps of unfinished ones. In a job from files,
        where nobody taps again, so is each file that could not be judged to its end, and the last tap of each
        place that got no verdict.
        """
        spots, stands = self._spots, np.ones(len(self._spots), bool)
        if self.job.from_files:
            stands[:-1] = (np.diff(spots["x_mm"]) != 0) | (np.diff(spots["y_mm"]) != 0)
        items = spots[stands]
        loose = (*self._unsettled.values(), *(entry for _, entry in self._loose_reds))
        if rows := {entry.seq: self._row(entry, RETAP) for entry in loose if entry}:
            items = np.concatenate([items, np.array([*rows.values()], _ITEM)])
            items = items[items["tap"].argsort()]
        taps = items["tap"].copy()
        for tap, event in self.overrules.items() if overruled else ():
            item = items[slice(*taps.searchsorted([tap, tap + 1]))]
            item["state"], item["label"] = state_of(event.verdict), self._number(event.label)
            item["reviewed"] = True
        return items

    def spots(self, overruled: bool = True) -> Array:
        """The items that have a verdict."""
        items = self.items(overruled)
        return items[items["state"] <= DEFECT]

    def chart(self) -> Chart | None:
        """None for a job without positions.

        In a guided scan the inspector goes back on purpose, so a cell shows its latest spot, and skipping it
        withdraws any verdict but a defect. Where the positions came from a table, it shows the worst.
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
        shown = np.append(spots, np.zeros(1, _ITEM))[winners]
        cleared = spots["tap"][(spots["state"] == DEFECT) & (cells >= 0) & (shown["state"][cells] != DEFECT)]

        skips = [(event.x_mm, event.y_mm, event.after_tap) for event in self.of_kind("skip")]
        x_mm, y_mm, after_tap = np.array(skips, float).reshape(-1, 3).T
        skipped = lattice.cells(x_mm, y_mm)
        skipped = skipped[(shown["tap"][skipped] <= after_tap) & (shown["state"][skipped] != DEFECT)]
        shown[skipped] = np.zeros(1, _ITEM)
        shown["state"][skipped] = SKIPPED
        return Chart(lattice, shown[:-1].reshape(lattice.rows, lattice.columns), list(self.labels), cleared)

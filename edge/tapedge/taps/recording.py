"""Labelled sound, wherever it is kept, and the taps in it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import AudioError, DataError
from tapedge.taps.audio import checked, read_blocks, resampled, sample_rate
from tapedge.taps.detector import find_taps
from tapedge.taps.framing import Opening
from tapedge.taps.npy import is_array, read_rows
from tapedge.taps.problems import Problem
from tapedge.taps.table import Row
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.window import cut

UNKNOWN_RATE = 0
LOG_SPOT = "log spot "
"""Begins the name of a spot that a log numbered. Nobody has said that it lies on a flaw of its own."""
EARLY_S, LATE_S = 0.051, 1.0
"""A tap may lie this much before the `start_s` that names it, which is often rounded, or this much after."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Labelled sound: a file, or samples at `rate_hz`. With an `onset` it is one tap, struck there.

    start_s: only the tap that starts there belongs to it; with `end_s`, those between the two.
    name: of samples that are a row of an array.
    """

    where: str
    label: str
    specimen: str = ""
    position: tuple[float, float] | None = None
    spot: str = ""
    simulated: bool = False
    samples: Array | Path | Callable[[], Array] = Path()
    rate_hz: int = 48_000
    onset: int | None = None
    start_s: float | None = None
    end_s: float | None = None
    name: str = ""

    @property
    def source(self) -> str:
        return str(self.samples) if isinstance(self.samples, Path) else self.name or self.where

    @property
    def place(self) -> str:
        """Names the spot that was tapped."""
        spot = self.spot or (f"{self.position[0]:g}, {self.position[1]:g}" if self.position else "")
        return f"{self.specimen} {self.label} {spot}".strip() if spot else self.source

    def problem(self, sentence: str, *other_names: str) -> Problem:
        """A sentence about the source, after the row that lists it, if one does."""
        listed = self.where != self.source
        name = self.source if self.start_s is None else self.where
        return Problem.of(f"{self.where}: " * listed + sentence, name, self.source, self.where, *other_names)

    def no_tap(self, more: str = "") -> Problem:
        at = "" if self.start_s is None else f" at {self.start_s:g} s"
        return self.problem(f"{self.source} holds no tap{at}{more}.")

    def blocks(self, rate_hz: int) -> Iterator[Floats]:
        if isinstance(self.samples, Path):
            return read_blocks(self.samples, rate_hz)
        samples = self.samples() if callable(self.samples) else self.samples
        with np.errstate(over="ignore"):
            floats = np.ascontiguousarray(samples, np.float32)
        return resampled(checked([floats], self.source), self._known_rate_hz(), rate_hz)

    def opening(self) -> Opening:
        own_hz = sample_rate(self.samples) if isinstance(self.samples, Path) else self._known_rate_hz()
        return Opening.of(self.blocks(own_hz), own_hz, self.onset)

    def taps(
        self, framing: Framing, spare: int = 0, through: Callable[[Iterable[Floats]], Iterable[Floats]] = iter
    ) -> Iterator[Tap]:
        """All that its source holds, whatever `start_s` says. The sound passes `through` on its way."""
        if self.rate_hz == UNKNOWN_RATE and np.shape(self.samples) == (framing.length,):  # type: ignore[arg-type]
            return replace(self, rate_hz=framing.rate_hz).taps(framing, spare, through)
        blocks = through(self.blocks(framing.rate_hz))
        if self.onset is None:
            return find_taps(blocks, framing, simulated=self.simulated, spare=spare)
        samples, onset = np.concatenate(list(blocks)), framing.samples(self.onset / self.rate_hz)
        return iter([replace(cut(samples, onset, framing, spare), simulated=self.simulated)])

    def _known_rate_hz(self) -> int:
        if self.rate_hz == UNKNOWN_RATE:
            raise DataError(
                f"{self.source} has no sample rate; give it with --rate, or in a table's rate_hz column."
            )
        return self.rate_hz


def recordings_in(rows: Iterable[Row], problems: list[str], rate_hz: int | None = None) -> list[Recording]:
    """One for each file, and for each row of an array. rate_hz: of arrays whose table gives none."""
    arrays: dict[Path, Array] = {}
    found: list[Recording] = []
    for row in rows:
        whole = Recording(row.where, row.label, row.specimen, row.position, row.spot, row.simulated, row.file)
        whole = whole if row.start_s is None else replace(whole, start_s=row.start_s, end_s=row.end_s)
        if not is_array(row.file):
            found.append(whole)
            continue
        try:
            if row.file not in arrays:
                arrays[row.file] = read_rows(row.file)
            if (row.index or 0) >= (count := len(arrays[row.file])):
                raise AudioError(f"{row.file} has the rows 0 to {count - 1:,}, but no row {row.index:,}.")
        except AudioError as error:
            problems.append(whole.problem(str(error)))
            continue
        for index in range(count) if row.index is None else [row.index]:
            name, own_hz = f"{row.file}[{index}]", row.rate_hz or rate_hz or UNKNOWN_RATE
            where = name if row.where == str(row.file) else row.where
            found.append(
                replace(whole, where=where, samples=arrays[row.file][index], rate_hz=own_hz, name=name)
            )
    return found


def by_source(recordings: Iterable[Recording]) -> list[list[Recording]]:
    """The rows that name one file go together, so that it is read once."""
    groups: dict[object, list[Recording]] = {}
    for number, each in enumerate(recordings):
        listed = isinstance(each.samples, Path) or each.name
        groups.setdefault(each.source if listed else number, []).append(each)
    return list(groups.values())


def owners_of(times_s: Sequence[float], rows: Iterable[Recording]) -> list[list[Recording]]:
    """For each tap of one source, the rows whose `start_s` names it."""
    owners: list[list[Recording]] = [[] for _ in times_s]
    claims: dict[int, list[tuple[float, Recording]]] = {}
    for row in rows:
        assert row.start_s is not None
        first = bisect_left(times_s, row.start_s - EARLY_S)
        while first + 1 < len(times_s) and times_s[first] + times_s[first + 1] < 2 * row.start_s:
            first += 1
        if row.end_s is not None:
            for number in range(
                first, bisect_left(times_s, row.end_s - min(EARLY_S, (row.end_s - row.start_s) / 2))
            ):
                owners[number].append(row)
        elif first < len(times_s) and times_s[first] <= row.start_s + LATE_S:
            claims.setdefault(first, []).append((abs(times_s[first] - row.start_s), row))
    for number, rivals in claims.items():  # A row whose own tap was not found must not take the next one's.
        nearest_s = min(away_s for away_s, _ in rivals)
        owners[number] += [row for away_s, row in rivals if away_s <= nearest_s + EARLY_S]
    return owners

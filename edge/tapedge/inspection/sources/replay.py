"""The replayed rig: recordings in the microphone's place."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

from tapedge.errors import AudioError
from tapedge.inspection.sources.source import Heard
from tapedge.inspection.sources.tape import Tape
from tapedge.taps.problems import Problem
from tapedge.taps.recording import Recording, by_source, owners_of
from tapedge.taps.table import Row
from tapedge.taps.tap import Framing, Tap


def part_of(row: Row | Recording) -> str:
    """Each specimen with positions gets a job, and so a map, of its own."""
    return row.specimen if row.position else ""


class Replay:
    """`pass_over` hears of each recording that gave no tap or broke off, and of whether it is damaged."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        framing: Framing,
        pass_over: Callable[[Recording, Problem, bool], None],
    ) -> None:
        self.tape = Tape(framing.rate_hz)
        self.ended = False
        self._framing, self._pass_over = framing, pass_over
        timed = by_source(each for each in recordings if each.start_s is not None)
        self._timed = {rows[0].source: rows for rows in timed}
        self._owners: dict[str, list[list[Recording]]] = {}
        self._runs = deque(_runs(recordings))
        self._heard = self._play()

    def step(self) -> Heard | None:
        heard = next(self._heard, None)
        self.ended = heard is None
        return heard

    def rest(self) -> list[Recording]:
        """Those that still hold taps, or were not opened, when the job is ended early."""
        return [row for rows in self._runs for row in rows] if self.step() else []

    def objection(self) -> None:
        """A recording has no faults to come in between."""

    def show(self, verdict: str) -> None:
        """Nor has it lights."""

    def _play(self) -> Iterator[Heard]:
        while self._runs:
            yield from self._hear(self._runs[0])
            self._runs.popleft()

    def _hear(self, rows: list[Recording]) -> Iterator[Heard]:
        self.tape, silent = Tape(self._framing.rate_hz), dict.fromkeys(rows)
        try:
            for row, tap in self._taps(rows):
                silent.pop(row, None)
                now = time.perf_counter()
                yield Heard(tap, row.source, tap.time_s, tap.onset, now, None, row.position, part_of(row))
        except AudioError as error:
            self.tape.cut_short()
            for row in silent or rows[-1:]:
                self._pass_over(row, row.problem(str(error)), True)
            return
        self.tape.cut_short()
        for row in silent:
            self._pass_over(row, row.no_tap(), False)

    def _taps(self, rows: list[Recording]) -> Iterator[tuple[Recording, Tap]]:
        first, wanted = rows[0], set(rows)
        if first.start_s is None:
            yield from zip(repeat(first), first.taps(self._framing, through=self.tape.recording))
            return
        if first.source not in self._owners:
            times_s = [tap.time_s for tap in first.taps(self._framing)]
            self._owners[first.source] = owners_of(times_s, self._timed[first.source])
        taps = first.taps(self._framing, through=self.tape.recording)
        for tap, owners in zip(taps, chain(self._owners[first.source], repeat([])), strict=False):
            yield from ((row, replace(tap, simulated=row.simulated)) for row in owners if row in wanted)


def _runs(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Neighbouring rows that name ever later taps of one file are played in one pass over it."""
    runs: list[list[Recording]] = []
    for each in recordings:
        last = runs[-1][-1] if runs else None
        if (
            last
            and last.source == each.source
            and last.start_s is not None
            and last.start_s < (each.start_s or 0)
        ):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs

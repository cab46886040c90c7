"""The last seconds of raw audio, from which each tap's clip is cut once its tail has been heard."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tapedge.arrays import Floats
from tapedge.inspection.log.records import Clip
from tapedge.taps.detector import FAINT_S
from tapedge.taps.window import ATTACK_S, BACKGROUND_S

BEFORE_S = ATTACK_S + BACKGROUND_S  # All that the verdict heard, so that a clip is judged as its tap was.
AFTER_S = 0.25
KEPT_S = FAINT_S + 2  # The detector may hold a recording's tap back that long.


class Tape:
    def __init__(self, rate_hz: int) -> None:
        self.rate_hz = rate_hz
        self.position = 0
        self._blocks: deque[tuple[int, Floats]] = deque()
        self._marks: deque[tuple[int, int, int, Callable[[Clip], None]]] = deque()

    @property
    def busy(self) -> bool:
        """A clip is still being recorded."""
        return bool(self._marks)

    def append(self, block: Floats) -> None:
        self._blocks.append((self.position, block))
        while len(self._blocks) > 1 and self._blocks[1][0] < self.position - KEPT_S * self.rate_hz:
            self._blocks.popleft()
        self.position += len(block)
        while self._marks and self._marks[0][2] <= self.position:
            self._cut(self.position)

    def recording(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        for block in blocks:
            self.append(block)
            yield block

    def mark(self, onset: int, done: Callable[[Clip], None], before_s: float = 0, after_s: float = 0) -> None:
        """Have `done` called with the clip round `onset`, at least as long as asked. Earlier ones end."""
        self.cut_short(onset)
        start = onset - round(max(before_s, BEFORE_S) * self.rate_hz)
        self._marks.append((start, onset, onset + round(max(after_s, AFTER_S) * self.rate_hz), done))

    def cut_short(self, end: int | None = None) -> None:
        while self._marks:
            self._cut(self.position if end is None else end)

    def latest(self, seconds: float) -> Floats:
        return self._span(self.position - round(seconds * self.rate_hz), self.position)

    def _cut(self, end: int) -> None:
        start, onset, stop, done = self._marks.popleft()
        done(Clip(self._span(start, min(stop, end)), self.rate_hz, onset - max(start, self._blocks[0][0])))

    def _span(self, start: int, stop: int) -> Floats:
        parts = [np.zeros(0, np.float32)]
        for first, block in reversed(self._blocks):
            parts.append(block[max(start - first, 0) : max(stop - first, 0)])
            if first <= start:
                break
        return np.concatenate(parts[::-1])

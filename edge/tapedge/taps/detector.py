"""The one onset detector: causal, streaming, and blind to block size, level and DC offset.

The stream is measured in hops of 2 ms. A strike is a hop far louder than every hop of the 30 ms before it,
so ringing, however long, never triggers again.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.taps.audio import read_blocks
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.window import (
    ATTACK_S,
    BACKGROUND_S,
    cut,
    finite,
    is_one_window,
    mean_and_variance,
    onset_of,
)

REBOUND_S = 0.25
"""In hand tapping, a hit this soon after a strike belongs to it."""

HOP_S = 0.002
ATTACK_HOPS = round(ATTACK_S / HOP_S)
BACKGROUND_HOPS = round(BACKGROUND_S / HOP_S)
PEAK_S = (0.01, 0.024)  # The peak is sought for as long as the window lasts, within these bounds.
RISE = 12.0  # The power of a strike over its background's loudest hop.
QUIETEST = 1e-11  # Power below -110 dB of full scale is digital silence.
LOUDER = 3.0  # A hit with this many times a strike's peak is no rebound of it.
FASTEST_S = 0.05  # Hits closer than this are always one.
FAINT = 10 ** (-21 / 10)  # A sound with this share of the power of the strikes round it is handling noise,
FAINT_S = 4.0  # if they are this near.


@dataclass(eq=False)
class _Hit:
    onset: int
    peak: float
    rebound: bool = False


class Detector:
    """Cuts a `Tap` for each strike in the blocks that it is fed.

    A tap comes back from the very `feed` that brings its last sample. A `patient` detector, for recordings,
    listens on first. That lets it drop a scrape or a click that a real strike follows, and a sound that does
    not die away, and keep the evenly spaced hits of a machine, which no bouncing hammer makes.
    """

    def __init__(
        self,
        framing: Framing,
        holdoff_s: float = REBOUND_S,
        *,
        patient: bool = False,
        simulated: bool = False,
        spare: int = 0,
    ) -> None:
        self.framing = framing
        self.position = 0
        self._patient, self._simulated, self._spare = patient, simulated, spare
        self._hop = max(framing.samples(HOP_S), 8)
        self._holdoff = framing.samples(holdoff_s)
        shortest, longest = map(framing.samples, PEAK_S)
        self._look = min(max(framing.length - framing.lead - 3 * self._hop, shortest), longest)
        self._wait = framing.length - framing.lead + spare
        if patient:
            self._wait = max(self._wait, self._holdoff + self._look + 3 * self._hop)
        self._history = framing.lead + spare + (BACKGROUND_HOPS + 2 * ATTACK_HOPS + 1) * self._hop
        self._samples: Floats = np.zeros(0, np.float32)
        self._powers = np.zeros((2, BACKGROUND_HOPS + ATTACK_HOPS))
        self._measured = 0
        self._rises: list[int] = []
        self._gaps: list[int] = []
        self._hits: list[_Hit] = []  # The last two, rebounds too.
        self._strike: _Hit | None = None
        self._open: list[_Hit] = []
        self._heard: list[tuple[float, float]] = []  # Time and power of the last two taps.
        self._held: list[tuple[Tap, float]] = []

    @property
    def pending(self) -> int | None:
        """The onset of a strike whose window is still being recorded."""
        return self._open[0].onset if self._open else next(iter(self._rises), None)

    def gap(self) -> None:
        """Samples were lost between the last block and the next."""
        self._gaps.append(self.position)

    def feed(self, block: Array) -> list[Tap]:
        """block: mono samples at the framing's rate."""
        oldest = min([self._measured, *self._rises, *(hit.onset for hit in self._open)]) - self._history
        self._gaps = [gap for gap in self._gaps if gap >= oldest]
        self._samples = np.concatenate([self._span(oldest, self.position), block], dtype=np.float32)
        self.position += len(block)
        self._find_rises()
        taps = self._advance(self.position)
        return taps + self._release((self.position - self._wait) / self.framing.rate_hz - FAINT_S)

    def flush(self) -> list[Tap]:
        """The taps that are still owed where the stream ends."""
        return self._advance(self.position + self._wait + self._look) + self._release(math.inf)

    def _span(self, start: int, stop: int) -> Floats:
        first = self.position - len(self._samples)
        return self._samples[max(start - first, 0) : max(stop - first, 0)]

    def _find_rises(self) -> None:
        count = (self.position - self._measured) // self._hop
        if not count:
            return
        start, self._measured = self._measured, self._measured + count * self._hop
        new = _powers(self._span(start, self._measured), self._hop)
        if start == 0 and not self._patient:  # A recording may open on a strike; a microphone opens on noise.
            self._powers += new[:, :1]
        powers = np.concatenate([self._powers, new], 1)
        self._powers = powers[:, count:]
        background = powers[:, np.arange(BACKGROUND_HOPS)[:, None] + np.arange(count)].max(1)
        rising = (new > RISE * background + QUIETEST).any(0)
        self._rises += (start + self._hop * rising.nonzero()[0]).tolist()

    def _advance(self, now: int) -> list[Tap]:
        """Settles rises and finishes taps in the order of the stream, so that blocks make no difference."""
        taps: list[Tap] = []
        while self._rises and (settled := self._rises[0] + self._look) <= now:
            taps += self._finish(settled - 1)
            self._settle(self._rises.pop(0))
        return taps + self._finish(now)

    def _settle(self, rise: int) -> None:
        """Makes a rise a strike, a rebound, or nothing."""
        start = max(rise - ATTACK_HOPS * self._hop, 0)
        background = self._span(start - BACKGROUND_HOPS * self._hop, start)
        onset, peak = onset_of(self._span(start, rise + self._look), background)
        hit = _Hit(start + onset, peak)

        if len(self._hits) == 2 and self._keeps_time(self._hits[0], self._hits[1], hit):
            self._hits[1].rebound = False
        elif self._strike and hit.onset - self._strike.onset < self._holdoff:
            # What opens a recording has no background to stand out from, and is often just noise.
            opening = self._strike.onset < BACKGROUND_HOPS * self._hop < hit.onset - self._strike.onset
            if peak > (1.2 if opening else LOUDER) * self._strike.peak:
                self._open = [other for other in self._open if other is not self._strike]
                self._hits = []
            elif self._patient and hit.onset - self._hits[-1].onset >= self.framing.samples(FASTEST_S):
                hit.rebound = True
            else:
                return
        self._hits = [*self._hits[-1:], hit]
        self._open.append(hit)
        if not hit.rebound:
            self._strike = hit

    def _keeps_time(self, first: _Hit, second: _Hit, third: _Hit) -> bool:
        interval = second.onset - first.onset
        alike = not second.rebound or LOUDER * min(second.peak, third.peak) > first.peak
        return alike and abs(third.onset - second.onset - interval) < 0.04 * interval

    def _finish(self, now: int) -> list[Tap]:
        taps: list[Tap] = []
        while self._open and self._open[0].onset + self._wait <= now:
            hit = self._open.pop(0)
            if hit.rebound or (self._patient and not self._dies_away(hit)):
                continue
            tap = self._cut(hit)
            power = mean_and_variance(finite(tap.window))[1]
            recent = [earlier for time_s, earlier in self._heard if tap.time_s - time_s < FAINT_S]
            if power < FAINT * min(recent, default=0):
                continue
            taps += self._release(tap.time_s - FAINT_S)
            self._heard = [*self._heard[-1:], (tap.time_s, power)]
            self._held = [*(held for held in self._held if held[1] >= FAINT * power), (tap, power)]
            if not self._patient or len(recent) == 2:  # The strikes before it have vouched for this one.
                taps += self._release(math.inf)
        return taps

    def _release(self, until_s: float) -> list[Tap]:
        taps = [tap for tap, _ in self._held if tap.time_s < until_s]
        del self._held[: len(taps)]
        return taps

    def _cut(self, hit: _Hit) -> Tap:
        start = hit.onset - self.framing.lead
        return replace(
            cut(self._samples, hit.onset - self.position + len(self._samples), self.framing, self._spare),
            onset=hit.onset,
            time_s=hit.onset / self.framing.rate_hz,
            lost=any(start - self._hop <= gap < start + self.framing.length for gap in self._gaps),
            simulated=self._simulated,
        )

    def _dies_away(self, hit: _Hit) -> bool:
        """Tells a strike from a steady sound that switches on, as noise does where a recording starts."""
        sound = self._span(hit.onset, hit.onset + self._holdoff)
        if (eighth := len(sound) // 8) < 2:
            return False
        powers = _powers(sound[: 8 * eighth], eighth)
        fall = 4 if len(sound) == self._holdoff else 1.25  # A short clip may end before much has died.
        return bool((powers[:, :3].max(1) > fall * powers[:, 1:].min(1)).any())


def _powers(samples: Floats, hop: int) -> Array:
    """(2, hops): the power of the sound, and of its slope, which shows a click through a rumble."""
    hops = samples.reshape(-1, hop).astype(np.float64)
    with np.errstate(invalid="ignore"):
        hops -= hops.sum(1, keepdims=True) / hop
        slopes = hops[:, 1:] - hops[:, :-1]
    powers = np.array([np.vecdot(hops, hops), np.vecdot(slopes, slopes)]) / hop
    return np.where(np.isfinite(powers), powers, 0)


def find_taps(
    blocks: Iterable[Floats], framing: Framing, *, simulated: bool = False, spare: int = 0
) -> Iterator[Tap]:
    """The taps of one recording. One that holds exactly one window is taken whole."""
    blocks = iter(blocks)
    head: Floats = np.zeros(0, np.float32)
    for block in blocks:
        head = np.concatenate([head, block], dtype=np.float32)
        if len(head) > 2 * framing.length:
            break
    if is_one_window(len(head), framing):
        yield replace(cut(head, framing.lead, framing, spare), missing=0, simulated=simulated)
        return
    detector = Detector(framing, patient=True, simulated=simulated, spare=spare)
    for block in chain([head], blocks):
        yield from detector.feed(block)
    yield from detector.flush()


def taps_in_file(path: Path, framing: Framing) -> Iterator[Tap]:
    return find_taps(read_blocks(path, framing.rate_hz), framing)

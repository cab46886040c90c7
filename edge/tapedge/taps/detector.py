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
    excerpt,
    finite,
    is_one_window,
    offset_and_noise,
    onset_of,
    powers_of,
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


@dataclass(eq=False, slots=True)
class _Hit:
    onset: int
    peak: float
    offset: float = 0.0
    noise: float | None = None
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
        self._powers = np.zeros((2, BACKGROUND_HOPS + ATTACK_HOPS), np.float32)
        self._first = self._measured = 0  # Where `_samples` begin in the stream, and where the powers end.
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

    @property
    def searched(self) -> int:
        """No strike that rose before this sample is yet to be found."""
        return min(self.position, self._measured + self._hop)

    def gap(self) -> None:
        """Samples were lost between the last block and the next."""
        self._gaps.append(self.position)

    def feed(self, block: Array) -> list[Tap]:
        """block: mono samples at the framing's rate."""
        oldest = self._rises[0] if self._rises else self._measured
        if self._open:
            oldest = min(oldest, self._open[0].onset)
        first = max(oldest - self._history, self._first)
        if self._gaps:
            self._gaps = [gap for gap in self._gaps if gap >= first]
        self._samples = np.concatenate((self._samples[first - self._first :], block), dtype=np.float32)
        self._first = first
        now = self.position = self.position + len(block)
        # A finished tap does not wait for the search, unless what that finds could be settled already.
        finished = self._open and self._open[0].onset + self._wait <= now
        if not finished or self._measured + self._look <= now:
            self._find_rises()
        taps = self._advance(now)
        return taps + self._release((now - self._wait) / self.framing.rate_hz - FAINT_S)

    def flush(self) -> list[Tap]:
        """The taps that are still owed where the stream ends."""
        self._find_rises()
        return self._advance(self.position + self._wait + self._look) + self._release(math.inf)

    def _span(self, start: int, stop: int) -> Floats:
        return self._samples[max(start - self._first, 0) : max(stop - self._first, 0)]

    def _find_rises(self) -> None:
        count = (self.position - self._measured) // self._hop
        if not count:
            return
        start, self._measured = self._measured, self._measured + count * self._hop
        new = powers_of(self._span(start, self._measured), self._hop)
        if start == 0 and not self._patient:  # A recording may open on a strike; a microphone opens on noise.
            self._powers += new[:, :1]
        powers = np.concatenate((self._powers, new), 1)
        self._powers = powers[:, count:]
        # A view of the hops before each new one. `sliding_window_view` takes longer than all the rest.
        shape, strides = (BACKGROUND_HOPS, 2, count), (powers.itemsize, *powers.strides)
        background = np.maximum.reduce(np.ndarray(shape, powers.dtype, powers, 0, strides))
        loud, sharp = (new - QUIETEST) / RISE > background
        self._rises += [start + self._hop * index for index in (loud | sharp).nonzero()[0].tolist()]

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
        sound = self._span(start, rise + self._look)
        if self._is_last_strike(sound, rise + self._look):
            return
        background = self._span(start - BACKGROUND_HOPS * self._hop, start)
        onset, peak = onset_of(sound, background)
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
        hit.offset, hit.noise = offset_and_noise(self._samples, hit.onset - self._first, self.framing)
        self._hits = [*self._hits[-1:], hit]
        self._open.append(hit)
        if not hit.rebound:
            self._strike = hit

    def _is_last_strike(self, sound: Floats, end: int) -> bool:
        """A strike rises in up to three hops running. This spares the later ones the search for an onset."""
        strike = self._strike
        soon = min(BACKGROUND_HOPS * self._hop, self._holdoff)
        if not strike or strike.noise is None or end - strike.onset > soon:
            return False
        high, low = float(sound[sound.argmax()]) - strike.offset, float(sound[sound.argmin()]) - strike.offset
        return max(high, -low) < LOUDER / 2 * strike.peak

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
            power = _power(tap.window)
            recent = [earlier for time_s, earlier in self._heard if tap.time_s - time_s < FAINT_S]
            if power < FAINT * min(recent, default=0):
                continue
            taps += self._release(tap.time_s - FAINT_S)
            for faint in [held for held in self._held if held[1] < FAINT * power]:
                self._held.remove(faint)  # It was handling noise, so it is no measure for what follows.
                self._heard = [heard for heard in self._heard if heard[0] != faint[0].time_s]
            self._heard = [*self._heard[-1:], (tap.time_s, power)]
            self._held.append((tap, power))
            if not self._patient or len(recent) == 2:  # The strikes before it have vouched for this one.
                taps += self._release(math.inf)
        return taps

    def _release(self, until_s: float) -> list[Tap]:
        if not self._held:
            return []
        taps = [tap for tap, _ in self._held if tap.time_s < until_s]
        del self._held[: len(taps)]
        return taps

    def _cut(self, hit: _Hit) -> Tap:
        start, length, spare = hit.onset - self.framing.lead, self.framing.length, self._spare
        if hit.noise is None:  # With no background, the offset comes from the tail, which has now been heard.
            hit.offset, _ = offset_and_noise(self._samples, hit.onset - self._first, self.framing)
        wide = excerpt(self._samples, start - spare - self._first, length + 2 * spare, hit.offset)
        return Tap(
            wide[spare : spare + length],
            hit.onset,
            hit.onset / self.framing.rate_hz,
            hit.noise,
            missing=min(max(start + length - self.position, 0), length),
            lost=bool(self._gaps) and any(start - self._hop <= gap < start + length for gap in self._gaps),
            simulated=self._simulated,
            wide=wide,
        )

    def _dies_away(self, hit: _Hit) -> bool:
        """Tells a strike from a steady sound that switches on, as noise does where a recording starts."""
        sound = self._span(hit.onset, hit.onset + self._holdoff)
        if (eighth := len(sound) // 8) < 2:
            return False
        fall = 4 if len(sound) == self._holdoff else 1.25  # A short clip may end before much has died.
        return any(  # Most have died by the second eighth, and the rest need not be measured.
            max(powers[:3]) > fall * min(powers[1:])
            for count in (2, 8)
            for powers in powers_of(sound[: count * eighth], eighth).tolist()
        )


def _power(window: Floats) -> float:
    energy = float(np.vdot(window, window))
    return (energy if math.isfinite(energy) else float(np.square(finite(window)).sum())) / len(window)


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

"""Choosing a new model's sample rate, window and alignment from some of its recordings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Floats
from tapedge.taps.audio import resampled
from tapedge.taps.tap import LENGTHS, Framing
from tapedge.taps.window import finite, is_one_window, onset_of

USUAL = Framing()
LONGEST = 8192
OPENING_S = 3.0
KEPT_POWER = 0.99
PASSBAND = 0.45
"""The share of a sample rate that resampling leaves untouched."""


@dataclass(frozen=True, eq=False)
class Opening:
    """The first seconds of a recording, at its own rate. onset: where it was struck, if that is known."""

    samples: Floats
    rate_hz: int
    onset: int | None = None

    @staticmethod
    def of(blocks: Iterable[Floats], rate_hz: int, onset: int | None = None) -> "Opening":
        samples: Floats = np.zeros(0, np.float32)
        most = min(max(round(OPENING_S * rate_hz), 4 * LONGEST), 2 * LENGTHS[-1])
        for block in blocks:
            if len(samples := np.concatenate([samples, block])) > most:
                break
        return Opening(samples[:most].copy(), rate_hz, onset)

    def at(self, rate_hz: int) -> Floats:
        return np.concatenate(list(resampled([self.samples], self.rate_hz, rate_hz)))

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate_hz

    @property
    def strike(self) -> int:
        return onset_of(self.samples, self.samples[:0])[0] if self.onset is None else self.onset

    @property
    def band_hz(self) -> float:
        """The frequency below which nearly all of a strike's power lies."""
        sound = finite(self.samples[self.strike :][: self.rate_hz * USUAL.length // USUAL.rate_hz])
        power = np.cumsum(np.abs(np.fft.rfft(sound - sound.mean())) ** 2)
        return float(np.searchsorted(power, KEPT_POWER * power[-1]) * self.rate_hz / len(sound))


def framing_for(
    openings: Sequence[Opening], rate_hz: int | None = None, length: int | None = None
) -> Framing:
    """Taps that come cut keep their rate, their length and their alignment, which later taps must share.

    Others get 48 kHz and 43 ms, with a higher rate where their sound needs it and a shorter window where
    they end sooner.
    """
    if cut := _cut_alike(openings, rate_hz, length):
        rate_hz, length = cut
    chosen_hz = _rate_for(openings) if rate_hz is None else rate_hz
    if length is None:
        usual = USUAL.length if rate_hz else min(USUAL.length * chosen_hz // USUAL.rate_hz, LONGEST)
        length = _length_for(openings, chosen_hz, usual)
    framing = Framing(chosen_hz, length, _lead(chosen_hz, length))
    whole = [
        each.at(chosen_hz)
        for each in openings
        if each.onset is None and is_one_window(framing.samples(each.seconds), framing)
    ]
    leads = [onset_of(window, window[:0])[0] for window in whole]
    return replace(framing, lead=min(int(np.median(leads)), length - 1)) if leads else framing


def _lead(rate_hz: int, length: int) -> int:
    return min(round(rate_hz / 750), length // 8)


def _cut_alike(
    openings: Sequence[Opening], rate_hz: int | None, length: int | None
) -> tuple[int, int] | None:
    """The rate and the length that most of them share, if that makes a window and agrees with those given."""
    shapes = [(each.rate_hz, len(each.samples)) for each in openings if each.onset is None]
    if not shapes or shapes.count(shape := max(shapes, key=shapes.count)) <= len(openings) / 2:
        return None
    fits = LENGTHS[0] <= shape[1] <= USUAL.length if length is None else shape[1] == length
    return shape if fits and rate_hz in (None, shape[0]) else None


def _rate_for(openings: Sequence[Opening]) -> int:
    """48 kHz, doubled until three taps in four keep their band.

    It stops at the lowest rate among them: above that, a model could tell recordings apart by their recorder.
    """
    rate_hz, lowest = USUAL.rate_hz, min((each.rate_hz for each in openings), default=0)
    if lowest <= rate_hz:
        return rate_hz
    band_hz = np.quantile([each.band_hz for each in openings], 0.75)
    while PASSBAND * rate_hz < band_hz:
        rate_hz *= 2
    return min(rate_hz, lowest)


def _length_for(openings: Sequence[Opening], rate_hz: int, usual: int) -> int:
    """The longest multiple of 64, up to `usual`, that nine records in ten fill."""
    left_s = [each.seconds - each.strike / each.rate_hz * (each.seconds < 1) for each in openings]
    recorded = rate_hz * np.quantile(left_s or [np.inf], 0.1, method="lower")
    lengths = range(usual, LENGTHS[0], -64)
    return next((length for length in lengths if length - _lead(rate_hz, length) <= recorded), LENGTHS[0])

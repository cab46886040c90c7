"""From a live microphone's blocks to taps. Time is in samples: PortAudio's timestamps can stay at zero."""

import soxr

from tapedge.inspection.sources.tape import Tape
from tapedge.rig.microphone import Block
from tapedge.taps.detector import PEAK_S, Detector
from tapedge.taps.tap import Framing, Tap

SETTLE_S = 0.05  # the detector reads the start of a stream as a rise
RESAMPLER_SAMPLES = 1300  # the most that soxr holds back, at the lower of its two rates


class Ear:
    """One unbroken stream. Its times are seconds from its first sample."""

    def __init__(self, framing: Framing, rate_hz: int, holdoff_s: float, *, simulated: bool) -> None:
        self.tape = Tape(rate_hz)
        self._rate_hz = framing.rate_hz
        self._detector = Detector(framing, holdoff_s, simulated=simulated)
        self._resampler = (
            None if rate_hz == framing.rate_hz else soxr.ResampleStream(rate_hz, framing.rate_hz, 1)
        )
        self._sounded_s = 0.0
        self.lag_s = max((framing.length - framing.lead) / framing.rate_hz, max(PEAK_S))
        """From an onset's arrival to its tap."""
        if self._resampler:
            self.lag_s += RESAMPLER_SAMPLES / min(rate_hz, framing.rate_hz)

    @property
    def recorded_s(self) -> float:
        return self.tape.position / self.tape.rate_hz

    @property
    def searched_s(self) -> float:
        """How far the detector has got."""
        return self._detector.position / self._rate_hz

    @property
    def pending_s(self) -> float | None:
        """The onset of a tap whose window is still being recorded."""
        onset = self._detector.pending
        return None if onset is None else onset / self._rate_hz

    @property
    def silent_s(self) -> float:
        """How long the samples have all been equal, or not numbers. No working microphone is that quiet."""
        return self.recorded_s - self._sounded_s

    @property
    def ready(self) -> bool:
        """It has heard the room, and would hear a strike."""
        return self.searched_s >= 2 * SETTLE_S and self._sounded_s > 0

    def feed(self, block: Block) -> list[Tap]:
        samples = block.samples
        self.tape.append(samples)
        if samples.min() < samples.max():
            self._sounded_s = self.recorded_s
        if block.after_gap:
            self._detector.gap()
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        return [tap for tap in self._detector.feed(samples) if tap.time_s >= SETTLE_S]

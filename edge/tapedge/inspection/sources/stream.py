"""From a live microphone's blocks to taps. Time is in samples: PortAudio's timestamps can stay at zero."""

from collections import deque

import soxr

from tapedge.inspection.sources.tape import Tape
from tapedge.rig.microphone import Block
from tapedge.taps.detector import HOP_S, PEAK_S, Detector
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.window import BACKGROUND_S

SETTLE_S = 0.05  # the detector reads the start of a stream, or the return of sound, as a rise
DROPOUT_S = BACKGROUND_S / 2  # a shorter silence leaves sound in the background, so its end is no rise
RESAMPLER_SAMPLES = 1300  # the most that soxr holds back, at the lower of its two rates


class StreamDetector:
    """One unbroken stream. Its times are seconds from its first sample."""

    def __init__(self, framing: Framing, rate_hz: int, holdoff_s: float, *, simulated: bool) -> None:
        self.tape = Tape(rate_hz)
        self._rate_hz = framing.rate_hz
        self._detector = Detector(framing, holdoff_s, simulated=simulated)
        self._resampler = (
            None if rate_hz == framing.rate_hz else soxr.ResampleStream(rate_hz, framing.rate_hz, 1)
        )
        self._sounded_s = 0.0
        self._starts_s = deque([0.0], maxlen=16)  # when the stream began, and when sound last came back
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
        return self._detector.searched / self._rate_hz

    @property
    def pending_s(self) -> float | None:
        """The onset of a tap whose window is still being recorded."""
        onset = self._detector.pending
        return None if onset is None or self._is_start(onset / self._rate_hz) else onset / self._rate_hz

    @property
    def silent_s(self) -> float:
        """How long the samples have all been equal, or not numbers. No working microphone is that quiet."""
        return self.recorded_s - self._sounded_s

    @property
    def ready(self) -> bool:
        """It has heard the room, and would hear a strike."""
        return self.searched_s >= self._starts_s[-1] + 2 * SETTLE_S and self._sounded_s > 0

    def feed(self, block: Block) -> list[Tap]:
        samples, start_s = block.samples, self.recorded_s
        self.tape.append(samples)
        if samples[samples.argmin()] < samples[samples.argmax()]:
            if start_s - self._sounded_s >= DROPOUT_S:
                self._starts_s.append(start_s)
            self._sounded_s = self.recorded_s
        if block.after_gap:
            self._detector.gap()
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        return [tap for tap in self._detector.feed(samples) if not self._is_start(tap.time_s)]

    def _is_start(self, onset_s: float) -> bool:
        return any(-HOP_S <= onset_s - start_s < SETTLE_S for start_s in self._starts_s)

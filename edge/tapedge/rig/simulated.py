"""The simulated rig's microphone, striker and clock. It knows nothing of pins."""

import time
from itertools import count

import numpy as np

from tapedge.arrays import Floats, Position
from tapedge.rig.microphone import Block
from tapedge.rig.mixer import Mixer
from tapedge.rig.simulator import SAMPLE_RATE
from tapedge.rig.simulator_demo import DemoPanel

BLOCK = SAMPLE_RATE // 20
FLIGHT = SAMPLE_RATE // 200
STEPS = 32768  # a 16-bit converter


class SimulatedBench:
    """Time passes only as blocks are read: as fast as they are, or with `paced` at the speed of life."""

    name = "simulated"
    trouble = ""
    mixer: Mixer | None = None

    def __init__(self, *, paced: bool = False, seed: int = 0) -> None:
        self._panel, self._paced = DemoPanel(seed=seed), paced
        self.inputs = [self.name]
        self._position: Position | None = None
        self._samples, self._flaws_found = 0, count()
        self._ringing: Floats = np.zeros(0, np.float32)

    def clock(self) -> float:
        return self._samples / SAMPLE_RATE

    def aim(self, position: Position | None) -> None:
        self._position = position

    def find_flaw(self, label: str) -> Position:
        """The middle of each defect in turn that has `label` in its own, or else of each large one."""
        outlines = self._panel.panel.outlines
        word = label if any(label in each.label for each in outlines) else "large"
        fitting = [each for each in outlines if word in each.label]
        flaw = fitting[next(self._flaws_found) % len(fitting)]
        return flaw.x_mm, flaw.y_mm

    def pulse(self, _microseconds: int) -> None:
        self._ringing = np.concatenate([np.zeros(FLIGHT, np.float32), self._panel.strike(self._position)])

    def read(self) -> Block:
        if self._paced:
            time.sleep(BLOCK / SAMPLE_RATE)
        samples = self._panel.ambient(BLOCK)
        sound, self._ringing = self._ringing[:BLOCK], self._ringing[BLOCK:]
        samples[: len(sound)] += sound
        self._samples += BLOCK
        samples = (samples * STEPS).round().clip(-STEPS, STEPS - 1) / STEPS
        return Block(samples, SAMPLE_RATE, time.perf_counter())

    def behind(self) -> bool:
        return False

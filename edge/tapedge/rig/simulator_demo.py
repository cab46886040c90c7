"""The panel that the simulated rig taps. The bundled model was not trained on it."""

import numpy as np
import soxr

from tapedge.arrays import Floats, Position
from tapedge.rig.simulator import PANEL_MM, SAMPLE_RATE, SOUND, Panel


class DemoPanel:
    """A simulated panel as a microphone at `rate_hz` hears it. `seed` varies the taps, not the panel."""

    def __init__(self, rate_hz: int = SAMPLE_RATE, seed: int = 0) -> None:
        self.panel = Panel("gfrp", seed=0)
        self._rate_hz = rate_hz
        self._rng = np.random.default_rng(seed)

    def strike(self, position: Position | None) -> Floats:
        """The sound of a tap from the moment of contact; without a position, on a good spot."""
        while position is None:
            x_mm, y_mm = self._rng.uniform(0, PANEL_MM, 2)
            if self.panel.label_at(x_mm, y_mm, margin_mm=3) == SOUND:
                position = x_mm, y_mm
        sound = self.panel.tap(*position, self._rng)
        return sound if self._rate_hz == SAMPLE_RATE else soxr.resample(sound, SAMPLE_RATE, self._rate_hz)

    def ambient(self, count: int) -> Floats:
        return self.panel.noise(count, self._rng)

"""Families of features that describe a tap, as graph builders. None depends on its level or polarity.

A model names the families that it was fitted to, as in `decay-2+modes-3`. A family that changes gets a new
number, so that no model is ever fed features other than its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import ModelError
from tapedge.graph import spectral
from tapedge.graph.builder import Expression, build, column, concat
from tapedge.graph.form import MAX_SPECTRUM_SIZE, Graph
from tapedge.graph.interpreter import run
from tapedge.graph.spectral import BandHz, banded, decibels, hann
from tapedge.migrations.tap_features import FAMILIES as RELEASED_FAMILIES

FRAME_S = 0.0053
"""About as long as a hammer's contact and the first swings after it."""
RUMBLE_HZ = 700.0
"""Wind and handling lie below, and would swamp a decay."""
FLOOR = 1e-3
"""Of the tap's mean power. What is 30 dB down is mostly the room and the recorder."""
MODE_FLOOR = 1e-5
"""Deeper, since pre-emphasis leaves the lowest modes faint."""
FINE_BANDS = 256
VALUES_A_FINE_BAND = 3
"""The modes come band after band, so moving them by this many columns detunes a tap by about 1 %."""
DILATIONS = (1, 2, 3, 5, 8, 13, 21, 34)
KERNEL_WIDTH, KERNELS_A_DILATION, KERNEL_PLACES = 9, 8, 512


@dataclass(frozen=True)
class _Sound:
    """A window after pre-emphasis and at unit power, and how to listen to it."""

    samples: Expression
    rate_hz: int
    band_hz: BandHz

    @property
    def frame(self) -> int:
        """The power of two nearest to `FRAME_S`, or to an eighth of a shorter window."""
        return int(2 ** round(np.log2(max(min(FRAME_S * self.rate_hz, self.samples.size / 8), 16))))

    def weights(self, spectrum: Expression, bands: int, width: float = 1.0) -> Array:
        return spectral.band_weights(spectrum.shape[0], self.rate_hz, bands, self.band_hz, width)

    def over_time(
        self, samples: Expression, frame: int, bands: int, stages: int, low_hz: float
    ) -> Expression:
        """Levels (stages, bands) beside their mean."""
        hz = np.fft.rfftfreq(frame, 1 / self.rate_hz)
        start = min(int(np.searchsorted(hz, low_hz)), len(hz) - 1)
        heard = slice(start, max(int(np.searchsorted(hz, self.band_hz[1], "right")), start + 1))
        spectra = samples.spectrum(hann(frame), frame // 2)[heard]
        powers = spectral.triangles(np.log(hz[heard] + spectral.KNEE_HZ), bands) @ spectra
        staged = spectral.stage_weights(powers.shape[1], stages) @ powers.T
        return decibels(staged / (staged.mean() + 1e-12), FLOOR)


def _attack(sound: _Sound) -> Expression:
    """The blow and its first echoes, in frames a quarter as long."""
    return sound.over_time(sound.samples[:, : 4 * sound.frame], sound.frame // 4, 8, 10, sound.band_hz[0])


def _decay(sound: _Sound) -> Expression:
    """How the sound dies away: a few wide bands, at stages that lengthen with time."""
    (low_hz, high_hz), frame = sound.band_hz, sound.frame
    low_hz = max(low_hz, min(RUMBLE_HZ, high_hz / 4))
    return sound.over_time(sound.samples.pad(frame // 2, 0), frame, 8, 8, low_hz)


def _bands(sound: _Sound) -> Expression:
    """The same in finer bands, and from lower down: a spectrogram with both axes logarithmic."""
    return sound.over_time(sound.samples.pad(sound.frame // 2, 0), sound.frame, 24, 8, sound.band_hz[0])


def _timbre(sound: _Sound) -> Expression:
    """The spectrum's outline, over the window and over the contact, which is longer on a soft spot."""
    outlines = []
    for length, bands in ((sound.samples.size, 64), (sound.frame, 32)):
        fading = spectral.taper(length, min(48 / length, 0.25), 1.0)
        powers = spectral.band_powers(
            sound.samples[:, :length], sound.rate_hz, bands, fading, 1, sound.band_hz
        )
        outlines.append(decibels(powers / (powers.mean() + 1e-12), FLOOR))
    return column([outline - outline.mean() for outline in outlines])


def _modes(sound: _Sound) -> Expression:
    """Where the part rings, with no regard to how strongly each mode was struck.

    The fine spectrum's slope, early and late, places the peaks; a band's mean power over its mean level says
    how sharp they are. A microphone's colour or another point of impact changes neither much.
    """
    half = sound.samples.size // 2
    whole = sound.samples.spectrum(hann(sound.samples.size))
    halves = sound.samples.spectrum(hann(half), hop=half)
    bands = min(FINE_BANDS, half // 2)
    levels = decibels(banded(sound.weights(halves, bands, 2), halves), MODE_FLOOR)
    means = banded(sound.weights(whole, bands, 2), concat([whole, decibels(whole, FLOOR)], 1))
    return concat([levels[1:] - levels[:-1], decibels(means[1:, 0], FLOOR) - means[1:, 1]], 1)


def _kernels(sound: _Sound) -> Expression:
    """The mean size of the sound under random dilated convolutions, as in ROCKET (Dempster et al., 2020)."""
    # NumPy promises that this generator's numbers never change.
    shape = (len(DILATIONS), KERNELS_A_DILATION, 1, KERNEL_WIDTH)
    weights = np.random.RandomState(0).standard_normal(shape)
    length = sound.samples.size
    step = max(int(sound.rate_hz / 2 / sound.band_hz[1]), 1)
    sizes = []
    for kernels, dilation in zip(weights - weights.mean(-1, keepdims=True), DILATIONS, strict=True):
        spread = min(dilation * step, length // KERNEL_WIDTH)
        responses = sound.samples.conv(kernels, stride=max(length // KERNEL_PLACES, 1), dilation=spread)
        sizes.append(abs(responses).mean(1))
    return decibels(column(sizes), FLOOR)


FAMILIES: dict[str, Callable[[_Sound], Expression]] = {
    "attack-1": _attack,
    "decay-2": _decay,
    "bands-1": _bands,
    "timbre-3": _timbre,
    "modes-3": _modes,
    "kernels-1": _kernels,
}


def families_of(
    window: Expression, rate_hz: int, kind: str, band_hz: BandHz | None = None
) -> dict[str, Expression]:
    """The features of each family that `kind` names, from (1, samples) that begin at about the strike."""
    names = kind.split("+")
    if len(set(names) & {*FAMILIES, *RELEASED_FAMILIES}) < len(names):
        known = ", ".join(FAMILIES)
        raise ModelError(f"it needs the features {kind!r}, but this tapedge has {known}; update it")
    emphasised, _ = spectral.unit_power(spectral.pre_emphasis(window[:, :MAX_SPECTRUM_SIZE]))
    sound = _Sound(emphasised, rate_hz, band_hz or spectral.usual_band(rate_hz))
    return {
        name: FAMILIES[name](sound)
        if name in FAMILIES
        else RELEASED_FAMILIES[name](spectral.unit_power(window)[0], rate_hz)
        for name in names
    }


def features_of(window: Expression, rate_hz: int, kind: str, band_hz: BandHz | None = None) -> Expression:
    """Those families end to end, as (features, 1)."""
    return column(list(families_of(window, rate_hz, kind, band_hz).values()))


@lru_cache(16)
def feature_graph(length: int, rate_hz: int, kind: str, band_hz: BandHz | None = None) -> Graph:
    """With an output for each family, so that its `places` are their columns."""
    return build(families_of(Expression.input(1, length), rate_hz, kind, band_hz))


def tap_features(windows: Array, rate_hz: int, kind: str, band_hz: BandHz | None = None) -> Floats:
    """(n, features) from (n, samples), computed by NumPy.

    >>> tap_features(np.zeros((3, 2048)), 48_000, "decay-2+bands-1").shape
    (3, 256)
    """
    band = None if band_hz is None else (band_hz[0], band_hz[1])  # A card holds it as a list.
    return run(feature_graph(windows.shape[1], rate_hz, kind, band), windows)

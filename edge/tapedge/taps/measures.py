"""What the checks hear of a tap, as one graph: how it was struck and recorded, and what it sounds like.

Levels are in dB. Sound and defect taps are often recorded on different days, so a hum can tell them apart
better than the defect does. All but the level, the clipping and the boom are therefore measured after
pre-emphasis, above the mains' frequencies, and over a floor that hides faint noise.

Stored cards are fitted to these definitions. A change to one needs a new value of `Card.measures`.
"""

import math

import numpy as np

from tapedge.graph.builder import Expression, column, concat
from tapedge.graph.spectral import (
    band_powers,
    band_weights,
    banded,
    decibels,
    hann,
    pre_emphasis,
    unit_power,
    usual_band,
)
from tapedge.taps.tap import Framing, Tap

FLOOR = 1e-3
"""A share of a tap's power below which nothing matters: -30 dB."""
BANDS_FLOOR = 3e-3
"""A little over the noise that a green tap may have."""
MODES_FLOOR = 1e-4
"""Deeper, for faint modes. Only vetoes listen there, and they are fitted in noise."""
BOOM_FLOOR = 1e-2
"""A mains hum lies below, and a drummy spot above."""
MISSING_FLOOR = 0.1
BOOM_S = 0.002
"""The mean over this time keeps what lies below about 250 Hz."""
FRAMES = 32
DECAY_BANDS, MODE_BANDS = 16, 160
NEIGHBOURS = 10
STAGE_STARTS = (0, 2, 4, 8, 16)
"""In frames. A sound changes fastest at its start."""
DROPOUT_SAMPLES, CLICK_SAMPLES, CLICK_ORDER = 8, 32, 12

SCALARS = ("power", "level", "clipping", "boom", "dropout", "click", "second hit")
"""The measures that are one number. The others are vectors, for probes."""


def measures(window: Expression, framing: Framing) -> dict[str, Expression]:
    """Columns, by name, from a window (1, length).

    power: the mean square, which is not finite if any sample is not. level: the same in dB of full scale.
    clipping: the share of samples near the peak. boom: the share of the power below about 250 Hz.
    dropout: the deepest sudden fall to a constant. click: the sharpest spike after the strike.
    second hit: the largest of the `bursts` after the first third, in which a limiter can smear a strike.
    shape: how broad bands die away, against the tap's level. decay: the same against full scale.
    evidence: all that a veto weighs.
    """
    sound, power = unit_power(window)
    emphasised, brightness = unit_power(pre_emphasis(sound))
    level, size = decibels(power), abs(sound)
    peak = size.max() + FLOOR
    near_peak = (size / peak).affine(10, -8.5, 0, 1)  # Rises from 0 to 1 between 85 and 95 % of the peak.
    clipping = decibels(near_peak.mean(), BANDS_FLOOR)
    slow = sound.mean_pool(min(max(framing.samples(BOOM_S), 1), framing.length))

    spectrogram = _spectrogram(emphasised, framing)
    rises, tails = _bursts(spectrogram)
    bands = _stages(spectrogram, framing)
    shape = bands + decibels(brightness)
    envelope = decibels(emphasised.square().mean_pool(framing.length // FRAMES), FLOOR)
    peakiness = decibels(concat([peak.square(), emphasised.square().square().mean(), brightness]))
    return {
        "power": power,
        "level": level,
        "clipping": clipping,
        "boom": decibels(slow.square().mean(), BOOM_FLOOR),
        "dropout": _dropout(emphasised[:, framing.sound], near_peak[:, framing.sound]),
        "click": _click(emphasised[:, framing.sound]),
        "second hit": rises[:, rises.size // 4 :].max(),
        "bursts": column([rises, tails]),
        "shape": shape,
        "decay": shape + level,
        "evidence": column([level, clipping, peakiness, envelope, tails, bands, _modes(emphasised, framing)]),
    }


def facts(tap: Tap, power: float) -> dict[str, float]:
    """The measures that come from how a tap was recorded, and not from its window.

    noise: what came before the strike, against the window. missing: the share past the recording's end.
    """
    noise = (tap.noise or 0.0) ** 2 / (power + 1e-20)
    return {
        "noise": 10 * math.log10(noise + FLOOR),
        "missing": 10 * math.log10(tap.missing / len(tap.window) + MISSING_FLOOR),
        "lost": tap.lost,
        "real": not tap.simulated,
    }


def _spectrogram(sound: Expression, framing: Framing) -> Expression:
    """Powers (bins, frames). The first frame is centred on the onset."""
    onset = framing.sound.start
    hop = min(framing.length // FRAMES, (framing.length - onset) // (FRAMES - 3))
    early = 2 * hop - onset
    return (sound.pad(early, 0) if early > 0 else sound[:, -early:]).spectrum(hann(4 * hop), hop)


def _bursts(spectrogram: Expression) -> tuple[Expression, Expression]:
    """Each later moment's power against all before it, and against the strike.

    Ringing modes beat, which hides a second hit. So each bin first counts against its own mean, and the bins
    between the modes, which only a hit fills, count as much as the modes do.
    """
    whitened = (spectrogram / (spectrogram.mean(1) + FLOOR)).mean(0) + FLOOR**2
    now, frames = np.arange(3, whitened.size), np.arange(whitened.size)[:, None]
    burst = whitened.mean_pool(2, 1)[:, 2:]
    before, strike = whitened @ ((frames < now - 1) / (now - 1)), whitened[:, :3].mean()
    return decibels(burst / before, FLOOR), decibels(burst / strike, FLOOR)


def _stages(spectrogram: Expression, framing: Framing) -> Expression:
    """The levels of broad bands at each stage, as a column."""
    bins, frames = spectrogram.shape
    stages = np.digitize(np.arange(frames), STAGE_STARTS)[:, None] == np.arange(len(STAGE_STARTS)) + 1
    weights = band_weights(bins, framing.rate_hz, DECAY_BANDS, usual_band(framing.rate_hz))
    return column([decibels(banded(weights, spectrogram) @ (stages / stages.sum(0)), BANDS_FLOOR)])


def _modes(sound: Expression, framing: Framing) -> Expression:
    """Early and late, the steps between fine bands, which place the modes, and how far those stand out."""
    half, start = framing.length // 2, framing.length // 16
    powers = band_powers(sound[:, start:], framing.rate_hz, MODE_BANDS, hann(half), half - start)
    levels = decibels(powers, MODES_FLOOR)
    means = np.repeat(np.eye(MODE_BANDS // NEIGHBOURS), NEIGHBOURS, 1) / NEIGHBOURS
    return concat([levels[1:] - levels[:-1], decibels(means @ powers, MODES_FLOOR) - means @ levels])


def _dropout(emphasised: Expression, near_peak: Expression) -> Expression:
    """A clipped crest is flat too, but is no dropout; nor is a faint tail that rounds to a constant."""
    motion = abs(emphasised).max_pool(DROPOUT_SAMPLES)
    motion = motion / (motion.max() + FLOOR)
    now = motion + near_peak.max_pool(DROPOUT_SAMPLES) + FLOOR
    return decibels((motion[:, :-2] / now[:, 2:]).max().square(), 1)


def _click(emphasised: Expression) -> Expression:
    """Samples that vanish leave a step, which stands out of a high-order difference when ringing does not."""
    difference = np.poly(np.ones(CLICK_ORDER)) / 2**CLICK_ORDER
    spikes = emphasised.conv(difference[None, None], pad=(CLICK_ORDER, 0)).square()
    block = min(CLICK_SAMPLES, spikes.size // 8)
    around = spikes.mean_pool(block).conv(np.array([[[0.5, 0.1, 0.5]]]), FLOOR**4)
    return decibels((spikes.max_pool(block)[:, 3:-1] / around[:, 2:]).max(), 1)

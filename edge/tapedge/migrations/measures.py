"""The tap measures of release 0.1.0, which the checks of its cards and references were fitted to.

They hold a linear prediction, run lengths and a sort, so they stay in NumPy. Change no number here.
"""

import math
from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.taps.tap import Framing, Tap

_SPARES_ATTACK, _HANN = (1 / 64, 1 / 4), (1 / 2, 1 / 2)
_FLOOR = 10**-2.5
_ORDER, _HOPS = 32, 32
_LAGS = np.abs(np.arange(_ORDER)[:, None] - np.arange(_ORDER))
_STAGES = np.repeat(np.eye(5, dtype=np.float32), [1, 1, 2, 4, 8], 1)
_BROAD = np.repeat(np.eye(20, dtype=np.float32) / 10, 10, 0)


def first_measures(
    tap: Tap, framing: Framing, wanted: Collection[str]
) -> tuple[dict[str, float], dict[str, Array]]:
    """The measures that are one number, and the `wanted` vectors as columns."""
    samples, rate_hz, length = tap.window, framing.rate_hz, framing.length
    with np.errstate(all="ignore"):
        power = float(_power(samples))
    if not 1e-16 <= power <= 1e14:  # The first checks refuse it, whatever the other measures are.
        samples = np.ones(length, np.float32)
    size, rms = np.abs(samples), math.sqrt(_power(samples))
    window, peak = samples / rms, float(size.max())
    differences = np.diff(samples, prepend=samples[:1])
    slope_power = _power(differences)[None] + 1e-20
    slope: Array = differences / np.sqrt(slope_power)
    level = _db(slope_power)
    bursts, click = _excitation(slope, framing)
    dropout, cut_off = _flat_runs(samples[framing.sound], peak)
    near_peak = np.count_nonzero(size > 0.9 * peak) / length
    slow = _split(window, max(round(length / (0.002 * rate_hz)), 1)).mean(1)
    scalars = {
        "power": power,
        "lost": tap.lost,
        "real": not tap.simulated,
        "level_db": 20 * math.log10(rms),
        "noise_db": 20 * math.log10((tap.noise or 0) / rms + 1e-9),
        "boom_db": 10 * math.log10(_power(slow) + 1e-9),
        "clipping": near_peak,
        "click_db": click,
        "dropout_ms": 1000 * dropout / rate_hz,
        "missing": max(tap.missing, cut_off) / length,
    }
    decay = _db(_STAGES @ _bands(_split(slope[framing.sound], 16), rate_hz, 16, 250, hiss=_FLOOR)).ravel()
    vectors: dict[str, Callable[[], Array]] = {
        "bursts": lambda: bursts,
        "descriptor": lambda: _db(
            np.r_[_bands(window, rate_hz, 24, 100) + 3e-4, _power(_split(window, 8)) + 1e-3]
        ),
        "spectrum": lambda: _db(_bands(slope, rate_hz, 200, 250, hiss=_FLOOR)) + level,
        "decay": lambda: decay + level,
        "evidence": lambda: np.concatenate(
            [level, _outline(slope, near_peak), decay, _ringing(slope, framing), bursts[len(bursts) // 2 :]]
        ),
    }
    return scalars, {name: vector()[:, None] for name, vector in vectors.items() if name in wanted}


def _excitation(slope: Floats, framing: Framing) -> tuple[Array, float]:
    """The power over time, and the sharpest spike, of what a linear predictor cannot foresee."""
    lags = np.correlate(np.concatenate([slope, np.zeros(_ORDER, np.float32)]), slope)
    lags[0] = 1.03 * len(slope)
    predictor = np.linalg.solve(lags[_LAGS], lags[1:])
    unforeseen = np.convolve(slope, np.concatenate([[np.float32(-1)], predictor]))
    hops = _split(unforeseen[: len(slope)][framing.sound], _HOPS)
    powers = np.vecdot(hops, hops) + 1e-9
    bursts, so_far = (powers[2:-1] + powers[3:]) / 2, powers.cumsum()
    spikes = np.abs(hops[2:-1]).max(1) ** 2 * (3 * hops.shape[1]) / (powers[1:-2] + 2 * bursts + 1e-3)
    ratios = np.concatenate([bursts * np.arange(2, _HOPS - 1) / so_far[1:-2], bursts * 3 / so_far[2]])
    return _db(ratios + 1e-3), 10 * math.log10(spikes.max() + 1)


def _flat_runs(window: Floats, peak: float) -> tuple[int, int]:
    """The lengths of the longest run of equal samples inside the live sound, and of one that ends it."""
    same = window[1:] == window[:-1]
    if np.count_nonzero(same[2:] & same[1:-1] & same[:-2]) == 0:
        return 0, 0
    runs = np.diff(same, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
    before = window[np.maximum(runs[:, :1] - np.arange(16), 0)]
    runs = runs[np.ptp(before, axis=1) > 0.02 * peak]
    lengths, last = runs[:, 1] - runs[:, 0] + 1, runs[:, 1] == len(same)
    return int(lengths[~last].max(initial=0)), int(lengths[last].max(initial=0))


def _outline(slope: Floats, near_peak: float) -> Floats:
    peaks = np.sort(_split(slope**2, 64).max(-1))
    ranks = peaks[[62, 60, 56, 48, 40, 32, 16]] / (peaks[-1] + 1e-9)
    return _db(np.r_[_power(_split(slope, 32)), ranks, near_peak, _power(slope**2)] + 1e-3)


def _ringing(slope: Floats, framing: Framing) -> Array:
    step = framing.length // 16
    spans = np.stack([slope[start * step : (start + 9) * step] for start in (1, 7)])
    powers = _bands(spans, framing.rate_hz, 200, 250, _HANN, 1e-4)
    levels = _db(powers)
    return np.hstack([np.diff(levels), _db(powers @ _BROAD) - levels @ _BROAD]).ravel()


def _bands(
    samples: Array,
    rate_hz: int,
    count: int,
    low_hz: int,
    ramps: tuple[float, float] = _SPARES_ATTACK,
    hiss: float = 0,
) -> Array:
    taper, weights = _filters(samples.shape[-1], rate_hz, count, low_hz, ramps)
    powers: Array = (np.abs(np.fft.rfft(samples * taper)[..., : len(weights)]) ** 2 + hiss) @ weights
    return powers


@lru_cache(16)
def _filters(
    length: int, rate_hz: int, count: int, low_hz: int, ramps: tuple[float, float]
) -> tuple[Floats, Floats]:
    time = (np.arange(length) + 0.5) / length
    taper = np.sin(np.pi / 2 * np.minimum(time / ramps[0], (1 - time) / ramps[1]).clip(0, 1)) ** 2
    edges = np.geomspace(low_hz + 700, min(15_000, 0.45 * rate_hz) + 700, count + 2) - 700
    widths = np.maximum((edges[2:] - edges[:-2]) / 2, rate_hz / length)
    distance = np.abs(np.fft.rfftfreq(length, 1 / rate_hz)[:, None] - edges[1:-1])
    weights = np.maximum(1 - distance / widths, 0) * 2 / length
    used = np.flatnonzero(weights.any(1))[-1] + 1
    return (taper / np.linalg.norm(taper)).astype(np.float32), weights[:used].astype(np.float32)


def _db(power: Array) -> Floats:
    return np.asarray(10 * np.log10(power + 1e-14), np.float32)


def _split(samples: Array, parts: int) -> Array:
    return samples[: len(samples) // parts * parts].reshape(parts, -1)


def _power(samples: Array) -> Array:
    power: Array = np.vecdot(samples, samples) / samples.shape[-1]
    return power

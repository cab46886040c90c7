"""A tap's waveform and spectrum beside those of a reference, as lines for the page to draw."""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.log.records import Clip

_BEFORE_S, _WAVEFORM_S, _SPECTRUM_S = 0.001, 0.02, 0.04
_MOST_HZ, _BAND_HZ = 20_000, 125


@dataclass(frozen=True)
class Plot:
    """Each axis is (start, length). A line is SVG points in percent of the plot; the tap's comes first."""

    title: str
    x_axis: tuple[float, float]
    y_axis: tuple[float, float]
    lines: list[str]


def plots_of(clips: list[Clip]) -> list[Plot]:
    waveforms, spectra = [_waveform(clip) for clip in clips], [_spectrum(clip) for clip in clips]
    peak = 1.05 * max(float(np.abs(values).max(initial=1e-6)) for _, values in waveforms)
    top_db = 5 + max(float(levels.max()) for _, levels in spectra)
    return [
        _plot("Waveform, ms", waveforms, (-1e3 * _BEFORE_S, 1e3 * _WAVEFORM_S), (-peak, 2 * peak)),
        _plot("Spectrum, dB against kHz", spectra, (0, _MOST_HZ / 1e3), (top_db - 70, 70)),
    ]


def _plot(
    title: str, lines: list[tuple[Array, Array]], x_axis: tuple[float, float], y_axis: tuple[float, float]
) -> Plot:
    points = []
    for x, y in lines:
        across, up = 100 * (x - x_axis[0]) / x_axis[1], (100 * (y - y_axis[0]) / y_axis[1]).clip(0, 100)
        points.append(" ".join(f"{a:.2f},{100 - b:.1f}" for a, b in zip(across, up, strict=True)))
    return Plot(title, x_axis, y_axis, points)


def _cut(clip: Clip, seconds: float) -> tuple[Array, Array]:
    """Milliseconds from the onset, and the samples there without their offset."""
    start = max(clip.onset - round(_BEFORE_S * clip.sample_rate), 0)
    samples = np.nan_to_num(
        clip.samples[start : start + round(seconds * clip.sample_rate)], posinf=0, neginf=0
    )
    times_ms = 1e3 * (np.arange(len(samples)) + start - clip.onset) / clip.sample_rate
    return times_ms, samples - samples.sum() / max(len(samples), 1)


def _waveform(clip: Clip) -> tuple[Array, Array]:
    return _cut(clip, _WAVEFORM_S)


def _spectrum(clip: Clip) -> tuple[Array, Array]:
    length = round(_SPECTRUM_S * clip.sample_rate)
    power = np.abs(np.fft.rfft(_cut(clip, _SPECTRUM_S)[1], length) / length) ** 2
    bins = round(_BAND_HZ * _SPECTRUM_S)
    bands = min(len(power) // bins, _MOST_HZ // _BAND_HZ)
    return (np.arange(bands) + 0.5) * _BAND_HZ / 1e3, 10 * np.log10(
        power[: bands * bins].reshape(-1, bins).sum(1) + 1e-14
    )

"""The colours, geometry and wording that the terminal, the page and the report share."""

import base64
import io
import math
from collections.abc import Sequence
from heapq import nlargest

import numpy as np
from PIL import Image

from tapedge.arrays import Array
from tapedge.report.indications import Indication
from tapedge.report.survey import MATCH, PASS, UNTAPPED, Chart

# They differ in lightness as well as hue, so they stay apart for the colour-blind.
COLOURS = {
    "untapped": "#ffffff",
    "pass": "#35a383",
    "match": "#a3ccff",
    "skipped": "#4b5563",
    "unsure": "#ffc20a",
    "defect": "#8f0a1e",
}
MEANINGS = {
    "untapped": "No verdict",
    "pass": "Pass",
    "match": "Like sound, not passed",
    "skipped": "Skipped",
    "unsure": "Unsure",
    "defect": "Defect",
}
_SUREST = 50.0
_GREYS = (215, 125)
PALETTE = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS.values()], np.uint8)
HEAT = ("#67001f", "#e0603a", "#f6e8b1", "#74add1", "#23307f")
"""From defect to sound. It has no green, since a score passes nothing."""
HEAT_MEANS = "The instrument's score: above 0 it leans to sound. Grey cells do, but are no pass or match."
HEADINGS = ("No.", "Class", "x, y (mm)", "Size (mm)", "Area (mm²)", "Defect cells (mm²)", "Peak probability")


def shrink(states: Array, step: int) -> Array:
    """Merge squares of `step` cells. Each shows its worst, and never a pass over an untapped cell."""
    worst, least = states, states
    for axis, length in enumerate(states.shape):
        starts = np.arange(0, length, step)
        worst, least = np.maximum.reduceat(worst, starts, axis), np.minimum.reduceat(least, starts, axis)
    return np.where((worst == PASS) & (least == UNTAPPED), UNTAPPED, worst)


def picture_uri(states: Array) -> str:
    """A PNG of one pixel a cell, as a data address."""
    image = Image.fromarray(np.ascontiguousarray(states))
    image.putpalette(PALETTE.tobytes())
    return png_uri(image)


def heat_range(scores: Array) -> tuple[float, float]:
    """The scores that get the two end colours: what a tenth of each side's cells pass, and at least 1."""
    low, high = (
        float(np.quantile(side, 0.9)) if len(side) else 0
        for side in (-scores[scores < 0], scores[scores > 0])
    )
    return -round(min(max(low, 1), _SUREST), 1), round(min(max(high, 1), _SUREST), 1)


def heat_colours(chart: Chart, step: int = 1) -> Array:
    """(rows, columns, 3) bytes. A score of 0 has the middle colour, and NaN is white.

    A model may rate a tap sound that it cannot judge at all, so only a pass or a match is blue, and the rest
    grey. Squares of `step` cells are merged, and show their lowest score.
    """
    scores, (low, high) = chart.scores, heat_range(chart.scores)
    for axis, length in enumerate(chart.states.shape):
        scores = np.fmin.reduceat(scores, np.arange(0, length, step), axis)
    stops, shades = (low, low / 2, 0, high / 2, high), np.array([[*bytes.fromhex(each[1:])] for each in HEAT])
    colours = np.stack([np.interp(scores, stops, channel) for channel in shades.T], -1)
    doubted = (scores > 0) & ~np.isin(shrink(chart.states, step), (PASS, MATCH))
    colours[doubted] = np.interp(scores[doubted], (0, high), _GREYS)[:, None]
    return np.nan_to_num(colours, nan=255).astype(np.uint8)


def heat_uri(chart: Chart) -> str:
    return png_uri(Image.fromarray(heat_colours(chart)).quantize(128))


def png_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def largest(chart: Chart, count: int = 60) -> Sequence[Indication]:
    """As many indications as a map has room to number, in order."""
    return sorted(
        nlargest(count, chart.indications, lambda each: each.area_mm2), key=lambda each: each.number
    )


def ticks(start: float, length: float, most: int = 6) -> list[tuple[float, float]]:
    """Round values along an axis, each with its place as a percentage."""
    decade = 10 ** math.floor(math.log10(length / most))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= length / most)
    values = np.arange(math.ceil(start / step), math.floor((start + length) / step + 1e-9) + 1) * step
    return [(value, round(100 * (value - start) / length, 3)) for value in values.tolist()]


def number(value: float | None) -> str:
    """To a hundredth at most, with thousands marked."""
    return "" if value is None else f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{min(100 * share, 99.9) if share < 1 else 100:.1f}%"


def mark(each: Indication) -> str:
    """Its number, with a star if it is weak."""
    return f"{each.number}{'*' * each.weak}"


def table_row(each: Indication) -> tuple[str, ...]:
    """What stands under `HEADINGS`."""
    return (
        mark(each),
        each.label,
        f"{number(each.x_mm)}, {number(each.y_mm)}",
        f"{number(each.width_mm)} x {number(each.height_mm)}",
        number(each.area_mm2),
        number(each.called_mm2),
        "" if each.peak is None else percent(each.peak),
    )


def figures(chart: Chart) -> dict[str, str]:
    """What sums a map up."""
    weak = sum(each.weak for each in chart.indications)
    return {
        "Indications": f"{len(chart.indications):,}" + f" ({weak:,} weak*)" * bool(weak),
        "Coverage": percent(chart.coverage),
        "Defective, of tapped": percent(chart.defective),
        "Undecided, of tapped": percent(chart.undecided),
        **({"Skipped cells": f"{chart.counts['skipped']:,}"} if chart.counts["skipped"] else {}),
        "Smallest flaw findable": f"{number(chart.lattice.smallest_flaw_mm)} mm",
    }


def summary(chart: Chart) -> str:
    return " ".join(f"{name}: {text}." for name, text in figures(chart).items())

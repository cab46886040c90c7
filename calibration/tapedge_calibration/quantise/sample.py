"""Which taps to calibrate on: as many as bounded time and memory allow, and always the loudest."""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.errors import DataError
from tapedge.graph.form import Conv, Graph, Spectrum

LEAST_TAPS = 8
MOST_TAPS = 400
MOST_VALUES = 3e8
MOST_MULTIPLIES = 2e10
"""What all the chosen taps together may take in one pass through the network."""
BATCH_VALUES = 1 << 18
QUIET = 0.01
LOUDER = 10 ** (2 / 20)


@dataclass(frozen=True)
class Sample:
    """Batches of (taps, channels, length). `louder` only widens the ranges; no weight is fitted to it.

    quiet: most samples are within about a step of zero.
    """

    batches: list[Floats]
    louder: list[Floats]
    quiet: bool


def in_batches(graph: Graph, inputs: Array) -> list[Array]:
    """Slices small enough for a layer's values to stay in the cache."""
    largest = max(tensor.size for tensor in graph.readers())
    size = max(BATCH_VALUES // largest, 1)
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def choose_sample(graph: Graph, inputs: Array, trimmed: float) -> Sample:
    """`trimmed` is the share of the taps, the loudest ones, to leave out."""
    peaks, levels = _loudness(graph, inputs)
    by_peak = np.argsort(peaks, kind="stable")
    by_peak = by_peak[: max(int(len(by_peak) * (1 - trimmed)), LEAST_TAPS)]
    count = _affordable(graph)
    loudest, others = np.split(by_peak[::-1], [count // 16 + 1])
    drawn = np.random.default_rng(0).permutation(others)[: count - len(loudest)]
    chosen = np.sort(np.concatenate([loudest, drawn]))
    taps = np.asarray(inputs[chosen], np.float32).reshape(-1, *graph.input.shape)
    if len(np.unique(taps.reshape(len(taps), -1)[:, :: graph.input.size // 512 + 1], axis=0)) < 2:
        raise DataError("The calibration taps are all the same; give taps like those the model will judge.")

    # Taps that were scaled to one peak or one level cannot come any louder, nor can pixels.
    levelled = any(np.ptp(size[size > 0]) < 1e-3 * size.max() for size in (peaks, levels) if size.any())
    batches = in_batches(graph, taps)
    louder = [] if levelled or _takes_images(graph) else [batch * np.float32(LOUDER) for batch in batches]
    return Sample(batches, louder, bool(np.median(np.abs(taps)) < QUIET * np.abs(taps).max()))


def _takes_images(graph: Graph) -> bool:
    windows = (node.op.window for node in graph.nodes if isinstance(node.op, Conv | Spectrum))
    return next((window.down is not None for window in windows), False)


def _loudness(graph: Graph, inputs: Array) -> Array:
    """(2, taps): the peak and the standard deviation."""
    if len(inputs) < LEAST_TAPS:
        raise DataError(f"Calibration needs at least {LEAST_TAPS} taps, and was given {len(inputs)}.")
    if inputs[0].size != graph.input.size:
        raise DataError(f"The model takes {graph.input.size} values a tap, and was given {inputs[0].size}.")
    found = []
    for batch in in_batches(graph, inputs):
        flat = np.asarray(batch, np.float64).reshape(len(batch), -1)
        if not (np.abs(flat) < 1e20).all():
            raise DataError("A calibration tap holds a value that is not finite; leave it out.")
        found.append([np.abs(flat).max(axis=1), flat.std(axis=1)])
    return np.concatenate(found, axis=1)


def _affordable(graph: Graph) -> int:
    sizes = [tensor.size for tensor in graph.readers()]
    convolutions = [(node.op, node.output) for node in graph.nodes if isinstance(node.op, Conv)]
    multiplies = sum(op.weights.size * output.length for op, output in convolutions) + 1
    count = min(MOST_VALUES / max(sum(sizes), 16 * max(sizes)), MOST_MULTIPLIES / multiplies)
    return int(np.clip(count, 4 * LEAST_TAPS, MOST_TAPS))

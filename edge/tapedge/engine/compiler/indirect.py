"""Plans convolutions and pools over tensors that lie channels last, as all images do.

The lanes run along the output channels, and a table gives the place of each output sample's window. So
strides, dilation and the second axis are only numbers in tables, and one kernel serves many layers. The work
goes band by band. Where the input needs padding or another number type, each band is packed first.
"""

from dataclasses import replace
from functools import partial
from math import gcd, prod

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import I32
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.layer import MAX_STEPS, Layer
from tapedge.engine.compiler.layout import channels_last
from tapedge.engine.compiler.multiply import Multiply, Tile, Turns
from tapedge.engine.compiler.pack import Packer, filled
from tapedge.engine.compiler.plan import Plan, View, largest_factor, pad_to

_MAX_TAPS = 8


def plan_indirect(plan: Plan, view: View, layer: Layer) -> View:
    view, tile, pool = channels_last(plan, view), layer.schedule[0], prod(layer.pool)
    view = replace(view, step=len(view.rows) * view.element.itemsize) if view.length == 1 else view
    feed, outputs, (height, width) = _Feed(plan, view, layer), len(layer.biases), layer.shape
    turns, runs, taps = _turns(layer, tile, feed)
    biases, element = pad_to(layer.biases, tile.outputs), layer.epilogue.op.result(layer.dot.sum)
    length = height * width // pool
    result = plan.channels_last(outputs, length, element, len(biases), length + tile.rows)
    sliding, apart = layer.slides(tile), feed.column_step * (tile.rows > 1) if layer.evenly(tile) else None
    tap_bytes = feed.sample_bytes if sliding else layer.dot.word_bytes * (taps > 1)
    kernel = Multiply(layer.dot, tile, runs, taps, tap_bytes, layer.epilogue.op, pool, indirect=True)
    kernel = replace(kernel, sample_bytes=apart, depthwise=layer.depthwise, sliding=sliding)
    operands = *turns, biases, layer.epilogue.table(tile.outputs)
    # A run may read a whole vector of words, or a depthwise tile its channels, past the last that it needs.
    reach = int(turns.offsets.max()) + taps * tap_bytes + (tile.outputs + 8) * layer.dot.word_bytes
    reach += tile.rows * (apart or 0)
    tables: dict[tuple[int, int], Array] = {}
    for rows, columns in layer.bands():
        shape = len(rows), len(columns)
        if shape not in tables:
            places = np.add.outer(np.arange(shape[0]) * feed.row_step, np.arange(shape[1]) * feed.column_step)
            pooled = places.reshape(-1, layer.pool[0], shape[1] // layer.pool[1], layer.pool[1])
            tables[shape] = pad_to(pooled.swapaxes(1, 2).ravel(), tile.rows).astype(I32)
        source = plan.address(feed.band(rows, columns), int(tables[shape].max()) + reach)
        # A band's last tile may write past it, where the next band writes afterwards.
        done = rows[0] * width // pool + columns[0] // layer.pool[1]
        counts = len(tables[shape]) // tile.rows, len(turns.starts)
        plan.call(kernel, source, tables[shape], *operands, result.address(done), result.step, *counts)
    return result


def image_rows(plan: Plan, view: View, layer: Layer) -> Array:
    """The address of each row of the layer's input, those of the padding above and below included."""
    columns, (above, below) = layer.image.columns, layer.image.axes[0].pad
    rows = view.rows[0] + np.arange(view.length // columns) * (columns * view.step)
    if above or below:
        padding = filled(plan, view, columns * view.step // view.element.itemsize, layer.fill).rows
        return np.concatenate([padding.repeat(above), rows, padding.repeat(below)])
    return np.asarray(rows)


class _Feed:
    """Gives each band of the input in the form that the multiply step takes: as it lies, or packed in strips.

    A strip is a padded row of the image, or `stacked` rows interleaved. Steps and offsets are in bytes.
    """

    def __init__(self, plan: Plan, view: View, layer: Layer) -> None:
        self.plan, self.view, self.layer = plan, view, layer
        dot, (down, across), columns = layer.dot, layer.image.axes, layer.image.columns
        self.pitch = view.step // view.element.itemsize
        self.sample_bytes = self.pitch * layer.stacked * dot.element.itemsize
        self.packed = layer.image.padded or dot.unsigned or dot.element != view.element or layer.stacked > 1
        self.rows = image_rows(plan, view, layer)
        self.hop = layer.stacked * down.dilation * (down.width > layer.stacked)
        self.gap, self.strip_bytes = 1, columns * view.step
        if self.packed:
            self.gap = gcd(down.stride * (layer.band[0] > 1), self.hop) or 1
            samples = (layer.band[1] - 1) * across.stride + across.span
            lead, packer = min(across.pad[0], samples) * self.pitch, self._packer(range(layer.band[0]))
            self.scratch, self.strip_bytes = packer.allocate(lead, samples * self.pitch)
        self.row_step = down.stride // self.gap * self.strip_bytes
        self.column_step = across.stride * self.sample_bytes

    def offsets(self) -> Array:
        """(strips, columns): from a window's first tap to each of the others that begins a word."""
        down, across = self.layer.image.axes
        strips = np.arange(-(-down.width // self.layer.stacked)) * (self.hop // self.gap * self.strip_bytes)
        return np.add.outer(strips, np.arange(across.width) * (across.dilation * self.sample_bytes))

    def band(self, rows: range, columns: range) -> int:
        """Makes these outputs' windows ready, and gives the address of the first."""
        across = self.layer.image.axes[1]
        if not self.packed:
            return int(self.view.rows[0]) + rows[0] * self.row_step + columns[0] * self.column_step
        start = (columns[0] * across.stride - across.pad[0]) * self.pitch
        count = ((len(columns) - 1) * across.stride + across.span) * self.pitch
        return self._packer(rows).window(self.scratch, self.strip_bytes, start, count)

    def _packer(self, rows: range) -> Packer:
        layer, down, view = self.layer, self.layer.image.axes[0], self.view
        last = rows[-1] * down.stride + (down.width - 1) // layer.stacked * self.hop
        firsts = np.arange(rows[0] * down.stride, last + 1, self.gap)
        # Rows past the window's last have weights of zero, so any will do.
        stacks = np.add.outer(firsts, np.arange(layer.stacked) * down.dilation)
        lines = self.rows.take(stacks.ravel(), mode="clip")
        source = View(lines, layer.image.columns * self.pitch, view.element, view.element.itemsize)
        plain, dot = Constants.of(None, len(lines)), layer.dot
        return Packer.of(self.plan, source, plain, layer.fill, dot.element, layer.stacked, dot.unsigned)


def _turns(layer: Layer, tile: Tile, feed: _Feed) -> tuple[Turns, int, int]:
    """The inner loop's data, the runs in a turn, and the taps in a run."""
    firsts = range(0, len(layer.biases), tile.outputs)
    tiles = [(_depthwise if layer.depthwise else _dense)(layer, tile, feed, first) for first in firsts]
    count, taps = tiles[0][1].shape[:2]
    runs = largest_factor(count, max(MAX_STEPS // taps, 1))
    turns = [(at.reshape(-1, runs), weights.reshape(count // runs, -1)) for at, weights in tiles]
    return Turns.of(turns), runs, taps


def _depthwise(layer: Layer, tile: Tile, feed: _Feed, first: int) -> tuple[Array, Array]:
    """The offsets, (runs,), and weights, (runs, taps, outputs, group), of the tile from output `first` on."""
    offsets = feed.offsets()
    weights: Array = np.zeros((offsets.size, 1, 0))
    if layer.weights is not None:
        own = pad_to(layer.weights[first : first + tile.outputs], tile.outputs)
        taps = own.T.reshape(-1, offsets.shape[1], tile.outputs)
        words = pad_to(taps, layer.stacked).reshape(len(offsets), layer.stacked, -1, tile.outputs)
        weights = np.moveaxis(words, 1, -1).reshape(offsets.size, 1, tile.outputs, layer.stacked)
    runs = offsets[:, 0] if layer.slides(tile) else offsets.ravel()
    shape = len(runs), offsets.size // len(runs), *weights.shape[2:]
    return runs + first * layer.dot.word_bytes, weights.reshape(shape).astype(layer.dot.element)


def _dense(layer: Layer, tile: Tile, feed: _Feed, first: int) -> tuple[Array, Array]:
    """The same for a layer that mixes channels."""
    assert layer.weights is not None
    dot, offsets, span = layer.dot, feed.offsets(), layer.span(tile.outputs)
    own, inputs = layer.weights[first : first + tile.outputs], layer.weights.shape[1]
    groups = (first + np.arange(len(own))) // (len(layer.weights) // layer.groups)
    channel = min(groups[0] * inputs, layer.channels - span)
    weights = np.zeros((tile.outputs, span, offsets.size), dot.element)
    weights[np.arange(len(own))[:, None], (groups * inputs - channel)[:, None] + np.arange(inputs)] = own
    if layer.slides(tile):
        words = pad_to(weights.swapaxes(0, 1), dot.group).reshape(-1, dot.group, tile.outputs, *offsets.shape)
        places = np.add.outer(offsets[:, 0], np.arange(len(words)) * dot.word_bytes)
        runs = words.transpose(3, 0, 4, 2, 1).reshape(places.size, -1, tile.outputs, dot.group)
        return places.ravel() + channel * dot.element.itemsize, runs
    # Where a row of taps has no gaps it is one stretch of memory, which fills words better.
    stretches = offsets[:, 0] if span == feed.pitch and layer.image.dilation == 1 else offsets.ravel()
    values = pad_to(weights.T.reshape(len(stretches), -1, tile.outputs).swapaxes(0, 1), dot.group)
    words = values.reshape(-1, dot.group, len(stretches), tile.outputs).transpose(2, 0, 3, 1)
    count = words.shape[1]
    taps = min(range(1, min(count, _MAX_TAPS) + 1), key=partial(_stretch_cost, layer, tile, count))
    # The last run ends with its stretch, so that a float never meets stale memory, and skips what is done.
    starts = np.minimum(np.arange(0, count, taps), count - taps)
    runs = words[:, np.add.outer(starts, np.arange(taps))]
    runs[:, -1, : -count % taps] = 0
    places = np.add.outer(stretches, starts * dot.word_bytes) + channel * dot.element.itemsize
    return places.ravel(), runs.reshape(-1, *runs.shape[2:])


def _stretch_cost(layer: Layer, tile: Tile, words: int, taps: int) -> float:
    """In steps, for runs of so many taps. Short ones wait on their sums, and on NEON waste their loads."""
    together = layer.dot.words_together(layer.target)
    loads = -(-taps // together) if together > 1 else 0
    return -(-words // taps) * (max(taps, tile.sets / 2) + 0.4 + 0.3 * loads)

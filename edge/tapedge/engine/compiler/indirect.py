"""Plans convolutions and pools over tensors that lie channels last, as all images do.

The lanes run along the output channels, and a table gives the place of each output sample's window. So
strides, dilation and the second axis are only numbers in tables, and one kernel serves many layers. The work
goes band by band. Where the input needs padding or another number type, each band is packed first.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import I32
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.layout import channels_last
from tapedge.engine.compiler.multiply import Multiply, Tile, Turns
from tapedge.engine.compiler.pack import Packer, filled
from tapedge.engine.compiler.plan import Plan, View, largest_factor, pad_to, round_up
from tapedge.engine.compiler.schedule import BLOCK_BYTES, indirect_cycles, indirect_tiles
from tapedge.engine.compiler.target import Target
from tapedge.graph.form import Window

MAX_BAND_BYTES = 200_000
"""Every band reads all the weights, so a layer with many has bands up to this size, for the second cache."""

_FETCH_CYCLES = 0.2
"""For a byte of weights that are too many to stay in the caches."""
_MIN_BAND_SAMPLES = 48
_MAX_ADDRESSES = 8
"""The rows of a tile that can each keep an address in a register."""
_MAX_TAPS = 8
_MAX_STEPS = 9


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution of (outputs, inputs / groups, taps) `weights`, or with none a pool, on `length` samples.

    `fill` is the padding's value, and `biases` start the sums. A max-pool of `pool` (rows, columns) follows.
    """

    target: Target
    dot: Dot
    window: Window
    length: int
    weights: Array | None
    groups: int
    biases: Array
    fill: float
    epilogue: Constants
    pool: tuple[int, int] = (1, 1)

    @property
    def depthwise(self) -> bool:
        return self.weights is None or (self.groups == len(self.weights) > 1 and self.weights.shape[1] == 1)

    @property
    def channels(self) -> int:
        return self.groups * (1 if self.weights is None else self.weights.shape[1])

    @property
    def weight_bytes(self) -> int:
        return 0 if self.weights is None else self.weights.size * self.dot.element.itemsize

    @property
    def stacked(self) -> int:
        """A depthwise layer fills each word with taps from this many rows; others fill it with channels."""
        return self.dot.group if self.depthwise else 1

    @cached_property
    def image(self) -> Window:
        """The window with two axes. A signal is an image of one row, as is any image to a 1 x 1 window."""
        if self.window.down and (self.window.axes != (Window(1), Window(1)) or self.pool != (1, 1)):
            return self.window
        return Window.over_image(Window(1), self.window.axes[-1], self.length)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The output's rows and columns that the pool reads."""
        rows, columns = self.image.sizes_after(self.length)
        return rows - rows % self.pool[0], columns - columns % self.pool[1]

    @cached_property
    def band(self) -> tuple[int, int]:
        """The output's rows and columns in one band: whole rows, or a piece of as few as the pool allows."""
        (rows, columns), (down, across) = self.shape, self.image.axes
        sample_bytes = self.channels * self.stacked * self.dot.element.itemsize * down.stride * across.stride
        budget = min(max(BLOCK_BYTES, self.weight_bytes), MAX_BAND_BYTES)
        samples = max(budget // sample_bytes, _MIN_BAND_SAMPLES, 2 * across.span // across.stride)
        # Neighbouring bands each pack the rows that they share.
        shared = max((down.width - 1) // self.stacked * self.stacked * down.dilation + 1 - down.stride, 0)
        if shared and columns * sample_bytes < MAX_BAND_BYTES // 4:
            samples = max(samples, 2 * min(shared, 2) * columns // down.stride)
        if 2 * samples < columns:
            return self.pool[0], round_up(samples, _MIN_BAND_SAMPLES)
        bands = -(-rows // max(samples // columns, 1))
        return round_up(-(-rows // bands), self.pool[0]), columns

    def bands(self) -> Iterator[tuple[range, range]]:
        for row in range(0, self.shape[0], self.band[0]):
            for column in range(0, self.shape[1], self.band[1]):
                yield (
                    range(self.shape[0])[row:][: self.band[0]],
                    range(self.shape[1])[column:][: self.band[1]],
                )

    def span(self, outputs: int) -> int:
        """The most input channels that a tile of so many outputs reads."""
        each = len(self.biases) // self.groups
        groups = -(-(outputs + each - gcd(outputs, each)) // each)
        return min(groups, self.groups) * (self.channels // self.groups)

    def steps(self, outputs: int) -> float:
        """About how many steps a tile of so many outputs takes."""
        down, across = self.image.axes
        if self.depthwise or self.weights is None:
            return -(-down.width // self.stacked) * across.width
        used = np.logical_or.reduceat(self._used, np.arange(0, len(self._used), outputs)).mean()
        return float(down.width * -(-across.width * self.span(outputs) // self.dot.group) * used)

    @cached_property
    def _used(self) -> Array:
        return np.asarray(np.any(self.weights, axis=2))

    def evenly(self, tile: Tile) -> bool:
        """Whether the samples of a tile always lie in one row, and so evenly."""
        return self.pool[0] == 1 and (self.band[0] == 1 or self.band[1] % tile.rows == 0)

    def slides(self, tile: Tile) -> bool:
        """Whether a run can be a row of the window's taps, so that neighbouring samples share inputs."""
        window, group, span = self.image, self.dot.group, self.span(tile.outputs)
        overlaps = self.evenly(tile) and window.dilation == 1 and window.stride < window.width <= _MAX_STEPS
        fits = (tile.rows + window.width + 1) * tile.vectors + 1 < self.target.registers
        fills_words = -span % group * window.width < group and not self.target.arm and tile.vectors == 1
        return overlaps and fits and (self.depthwise or fills_words)

    @cached_property
    def schedule(self) -> tuple[Tile, float]:
        """The best tile, and the cycles that the layer takes with it."""
        outputs, samples = len(self.biases), prod(self.band)
        tiles = list(indirect_tiles(self.target, self.dot, outputs, prod(self.pool)))
        tiles = [tile for tile in tiles if tile.rows <= _MAX_ADDRESSES or self.evenly(tile)]
        steps = {size: self.steps(size) for size in {tile.outputs for tile in tiles}}

        def cycles(tile: Tile) -> float:
            count = -(-outputs // tile.outputs) * -(-samples // tile.rows) * prod(self.shape) / samples
            loaded = (tile.rows - 1) * self.image.stride + self.image.width
            reuse = tile.rows * self.image.width / loaded if self.slides(tile) else 1
            each = indirect_cycles(self.target, self.dot, tile, steps[tile.outputs], self.depthwise, reuse)
            return count * (each + 2 * tile.rows * (not self.evenly(tile)))

        best = min(tiles, key=cycles)
        return best, cycles(best) + (self.weight_bytes > MAX_BAND_BYTES) * self.weight_bytes * _FETCH_CYCLES


def plan_indirect(plan: Plan, view: View, layer: Layer) -> View:
    view, tile, pool = channels_last(plan, view), layer.schedule[0], prod(layer.pool)
    view = replace(view, step=len(view.rows) * view.element.itemsize) if view.length == 1 else view
    feed, outputs, (height, width) = _Feed(plan, view, layer), len(layer.biases), layer.shape
    turns, runs, taps = _turns(layer, tile, feed)
    biases, element = pad_to(layer.biases, tile.outputs), layer.epilogue.op.result(layer.dot.sum)
    length = height * width // pool
    result = plan.channels_last(outputs, length, element, len(biases), length + tile.rows)
    tap_bytes = feed.sample_bytes if layer.slides(tile) else layer.dot.word_bytes * (taps > 1)
    apart = feed.column_step * (tile.rows > 1) if layer.evenly(tile) else None
    kernel = Multiply(
        layer.dot,
        tile,
        runs,
        taps,
        tap_bytes,
        layer.epilogue.op,
        pool,
        True,
        apart,
        layer.depthwise,
        layer.slides(tile),
    )
    operands = *turns, biases, layer.epilogue.table(tile.outputs)
    # A run may read a whole vector of words, or a depthwise tile its channels, past the last that it needs.
    reach = int(turns.offsets.max()) + taps * tap_bytes + (tile.outputs + 8) * layer.dot.word_bytes
    reach += tile.rows * (apart or 0)
    tables: dict[tuple[int, int], Array] = {}
    for rows, columns in layer.bands():
        shape = len(rows), len(columns)
        if shape not in tables:
            places = np.add.outer(np.arange(shape[0]) * feed.row_step, np.arange(shape[1]) * feed.column_step)
            pooled = places.reshape(-1, layer.pool[0], shape[1] // layer.pool[1], layer.pool[1]).swapaxes(
                1, 2
            )
            tables[shape] = pad_to(pooled.ravel(), tile.rows).astype(I32)
        source = plan.address(feed.band(rows, columns), int(tables[shape].max()) + reach)
        # A band's last tile may write past it, where the next band writes afterwards.
        done = rows[0] * width // pool + columns[0] // layer.pool[1]
        counts = len(tables[shape]) // tile.rows, len(turns.starts)
        plan.call(kernel, source, tables[shape], *operands, result.address(done), result.step, *counts)
    return result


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
        self.rows = view.rows[0] + np.arange(view.length // columns) * (columns * view.step)
        self.hop = layer.stacked * down.dilation * (down.width > layer.stacked)
        self.gap, self.strip_bytes = 1, columns * view.step
        if self.packed:
            self.gap = gcd(down.stride * (layer.band[0] > 1), self.hop) or 1
            if any(down.pad):
                padding = filled(plan, view, columns * self.pitch, layer.fill).rows
                self.rows = np.concatenate(
                    [padding.repeat(down.pad[0]), self.rows, padding.repeat(down.pad[1])]
                )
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
        start, count = (
            columns[0] * across.stride - across.pad[0],
            (len(columns) - 1) * across.stride + across.span,
        )
        return self._packer(rows).window(
            self.scratch, self.strip_bytes, start * self.pitch, count * self.pitch
        )

    def _packer(self, rows: range) -> Packer:
        layer, down, view = self.layer, self.layer.image.axes[0], self.view
        last = rows[-1] * down.stride + (down.width - 1) // layer.stacked * self.hop
        firsts = np.arange(rows[0] * down.stride, last + 1, self.gap)
        # Rows past the window's last have weights of zero, so any will do.
        lines = self.rows.take(
            np.add.outer(firsts, np.arange(layer.stacked) * down.dilation).ravel(), mode="clip"
        )
        source = View(lines, layer.image.columns * self.pitch, view.element, view.element.itemsize)
        plain, dot = Constants.of(None, len(lines)), layer.dot
        return Packer.of(self.plan, source, plain, layer.fill, dot.element, layer.stacked, dot.unsigned)


def _turns(layer: Layer, tile: Tile, feed: _Feed) -> tuple[Turns, int, int]:
    """The inner loop's data, the runs in a turn, and the taps in a run."""
    firsts = range(0, len(layer.biases), tile.outputs)
    tiles = [(_depthwise if layer.depthwise else _dense)(layer, tile, feed, first) for first in firsts]
    count, taps = tiles[0][1].shape[:2]
    runs = largest_factor(count, max(_MAX_STEPS // taps, 1))
    turns = [(at.reshape(-1, runs), weights.reshape(count // runs, -1)) for at, weights in tiles]
    return Turns.of(turns), runs, taps


def _depthwise(layer: Layer, tile: Tile, feed: _Feed, first: int) -> tuple[Array, Array]:
    """The offsets, (runs,), and weights, (runs, taps, outputs, group), of the tile from output `first` on."""
    offsets = feed.offsets()
    weights = np.zeros((offsets.size, 1, 0))
    if layer.weights is not None:
        taps = pad_to(layer.weights[first : first + tile.outputs], tile.outputs).T.reshape(
            -1, offsets.shape[1], tile.outputs
        )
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
        return places.ravel() + channel * dot.element.itemsize, words.transpose(3, 0, 4, 2, 1).reshape(
            places.size, -1, tile.outputs, dot.group
        )
    # Where a row of taps has no gaps it is one stretch of memory, which fills words better.
    stretches = offsets[:, 0] if span == feed.pitch and layer.image.dilation == 1 else offsets.ravel()
    values = pad_to(weights.T.reshape(len(stretches), -1, tile.outputs).swapaxes(0, 1), dot.group)
    words = values.reshape(-1, dot.group, len(stretches), tile.outputs).transpose(2, 0, 3, 1)
    count, together = words.shape[1], dot.words_together(layer.target)
    taps = min(
        range(1, min(count, _MAX_TAPS) + 1),
        key=lambda taps: (
            -(-count // taps) * (max(taps, tile.sets / 2) + 0.4 + 0.3 * (together > 1) * -(-taps // together))
        ),
    )
    # The last run ends with its stretch, so that a float never meets stale memory, and skips what is done.
    starts = np.minimum(np.arange(0, count, taps), count - taps)
    runs = words[:, np.add.outer(starts, np.arange(taps))]
    runs[:, -1, : -count % taps] = 0
    places = np.add.outer(stretches, starts * dot.word_bytes) + channel * dot.element.itemsize
    return places.ravel(), runs.reshape(-1, *runs.shape[2:])

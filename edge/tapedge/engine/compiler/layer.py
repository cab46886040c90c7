"""A convolution or a pool over a tensor that lies channels last, and the choice of its bands and its tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd, prod

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.multiply import Tile
from tapedge.engine.compiler.plan import round_up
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
MAX_STEPS = 9
"""The most in one turn of the inner loop."""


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
        rows, columns = (
            [range(start, min(start + most, size)) for start in range(0, size, most)]
            for size, most in zip(self.shape, self.band, strict=True)
        )
        return product(rows, columns)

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
        overlaps = self.evenly(tile) and window.dilation == 1 and window.stride < window.width <= MAX_STEPS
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

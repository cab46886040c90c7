"""The convolution's loop nest, written once for every CPU and number type."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

from tapedge.engine.compiler.code import I32, Code, Pointer, Value, Variable, join
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.stage import Stage

SUMS_IN_FLIGHT = 8
"""This many independent sums hide a multiply's latency."""


@dataclass(frozen=True)
class Tile:
    """The sums kept in registers: `rows` by `vectors` of `lanes`.

    With lanes `along_time`, a row is an output channel. Otherwise a row is a sample and the lanes are output
    channels, which suits tensors shorter than a vector; the output is then stored sample after sample.
    """

    rows: int
    vectors: int
    lanes: int
    along_time: bool

    @property
    def sets(self) -> int:
        """How many copies of the sums it takes to keep the multipliers busy."""
        return max(SUMS_IN_FLIGHT // (self.rows * self.vectors), 1)

    @property
    def outputs(self) -> int:
        return self.rows if self.along_time else self.vectors * self.lanes

    @property
    def samples(self) -> int:
        return self.vectors * self.lanes if self.along_time else self.rows


@dataclass(frozen=True)
class Multiply:
    """Sums packed inputs times weights, tile by tile, then applies `stage` and stores the outputs.

    A table lists the offsets into the packed input at which a run of `taps` steps, `tap_bytes` apart, begins;
    the inner loop holds `runs` of them. With `planes`, a second table gives each output tile's own start.
    With `pool` 2 only the larger of each two samples is kept, which saves half of the stage's work.
    """

    dot: Dot
    tile: Tile
    runs: int
    taps: int
    tap_bytes: int
    stage: Stage
    pool: int
    planes: bool

    def emit(self, code: Code, *arguments: Any) -> None:
        packed, starts, offsets, turns, weights, biases, table, out, pitch, time_tiles, output_tiles = (
            arguments
        )
        tile, word_bytes = self.tile, self.dot.word_bytes
        step_bytes = tile.outputs * word_bytes
        with code.loop(time_tiles) as time, code.loop(output_tiles) as output:
            inputs = packed + time * (tile.samples * word_bytes)
            if self.planes:
                inputs += (starts + output * 4).load(I32)
            # A tile with few sums would wait on each multiply, so its steps take turns among several sets.
            sets = [self._start(biases + output * (tile.outputs * 4))]
            for _ in range(1, min(tile.sets, self.runs * self.taps)):
                sets.append([[Variable(total.get().match(0)) for total in row] for row in sets[0]])
            with code.loop(turns) as turn:
                at = weights + (output * turns + turn) * (self.runs * self.taps * step_bytes)
                firsts = [
                    inputs + (offsets + (turn * self.runs + run) * 4).load(I32) for run in range(self.runs)
                ]
                for step, (first, tap) in enumerate(product(firsts, range(self.taps))):
                    self._step(sets[step % len(sets)], first + tap * self.tap_bytes, at + step * step_bytes)
            rows = [
                reduce(Value.__add__, (join([total.get() for total in row]) for row in alike))
                for alike in zip(*sets, strict=True)
            ]
            store = self._store_channels if tile.along_time else self._store_samples
            store(rows, table, out, pitch, time, output)

    def _start(self, biases: Pointer) -> list[list[Variable]]:
        tile, element = self.tile, self.dot.sum

        def bias(row: int, vector: int) -> Value:
            if tile.along_time:
                return (biases + row * 4).load(element).tile(tile.lanes)
            return (biases + vector * tile.lanes * 4).load(element, tile.lanes)

        return [[Variable(bias(row, vector)) for vector in range(tile.vectors)] for row in range(tile.rows)]

    def _step(self, sums: list[list[Variable]], inputs: Pointer, weights: Pointer) -> None:
        tile, dot = self.tile, self.dot
        spread, whole = (weights, inputs) if tile.along_time else (inputs, weights)
        vectors = whole.load(dot.word, tile.lanes * tile.vectors).split(tile.lanes)
        # NEON multiplies by one lane of a register, so there one load serves several rows.
        together = 16 // dot.word_bytes if inputs.code.target.arm else 1
        for row, row_sums in enumerate(sums):
            if row % together == 0:
                words = (spread + row * dot.word_bytes).load(dot.word, together)
            word = words.pick([row % together] * tile.lanes)
            for total, vector in zip(row_sums, vectors, strict=True):
                total.set(dot.step(total.get(), *((vector, word) if tile.along_time else (word, vector))))

    def _store_channels(
        self, rows: list[Value], table: Pointer, out: Pointer, pitch: Value, time: Value, output: Value
    ) -> None:
        for index, row in enumerate(rows):
            channel = output * len(rows) + index
            if self.pool == 2:
                row = row.pick(range(0, len(row), 2)).maximum(row.pick(range(1, len(row), 2)))
            result = self.stage.apply(row, self.stage.load(table, channel))
            (out + channel * pitch + time * (len(result) * result.element.itemsize)).store(result)

    def _store_samples(
        self, rows: list[Value], table: Pointer, out: Pointer, pitch: Value, time: Value, output: Value
    ) -> None:
        if self.pool == 2:
            rows = [even.maximum(odd) for even, odd in zip(rows[::2], rows[1::2], strict=True)]
        constants = self.stage.load(table, output, self.tile.outputs)
        for index, row in enumerate(rows):
            result = self.stage.apply(row, constants)
            (
                out + (time * len(rows) + index) * pitch + output * (len(result) * result.element.itemsize)
            ).store(result)

"""The loop nest of convolutions and pools, written once for 1-D and 2-D and every CPU and number type."""

from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import I32, I64, Code, Pointer, Value, Variable, join
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.elementwise import Elementwise

Sums = list[list[Variable]]

SUMS_IN_FLIGHT = 8
"""This many independent sums hide a multiply's latency."""


@dataclass(frozen=True)
class Tile:
    """The sums kept in registers: `rows` by `vectors` of `lanes`.

    With lanes `along_time`, a row is an output channel. Otherwise a row is a sample and the lanes are output
    channels, so the output is stored channels last.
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


class Turns(NamedTuple):
    """The inner loop's data. For each output tile, `starts` says where its `offsets` and its `weights` begin,
    in bytes, and how many turns it takes."""

    starts: Array
    offsets: Array
    weights: Array

    @staticmethod
    def of(tiles: list[tuple[Array, Array]]) -> "Turns":
        """From each tile's offsets, (turns, runs), and weights, (turns, values).

        Turns whose weights are all zero are left out, so a filterbank costs only its bands.
        """
        index, lists, blocks, listed, size = [], dict[bytes, int](), [], 0, 0
        for offsets, weights in tiles:
            used = np.asarray(weights.any(axis=1) | (weights.size == 0))
            used[used.argmax()] = True
            if (own := offsets[used].astype(I32).tobytes()) not in lists:
                lists[own], listed = listed, listed + len(own)
            index.append((lists[own], size, used.sum()))
            blocks.append(weights[used].ravel())
            size += blocks[-1].nbytes
        return Turns(np.array(index, I32), np.frombuffer(b"".join(lists), I32), np.concatenate(blocks))


@dataclass(frozen=True)
class Multiply:
    """Sums inputs times weights, tile by tile, then applies `epilogue` and stores the outputs.

    Each offset into the input begins a run of `taps` steps, `tap_bytes` apart, and a turn of the inner loop
    holds `runs` of them. The samples of a tile lie side by side, or if `indirect` where a table says; where
    they are always `sample_bytes` apart, only the first is looked up. Each input word is spread over the
    lanes, unless `depthwise`, where every lane has an input of its own. If `sliding`, the windows of a tile
    overlap, and a run goes input by input so that each is loaded once. Only the largest of each `pool`
    samples is kept, which saves most of the epilogue's work.
    """

    dot: Dot
    tile: Tile
    runs: int
    taps: int
    tap_bytes: int
    epilogue: Elementwise
    pool: int
    indirect: bool = False
    sample_bytes: int | None = None
    depthwise: bool = False
    sliding: bool = False

    def emit(self, code: Code, *arguments: Any) -> None:
        source, samples, index, offsets, weights, biases, table, out, pitch, time_tiles, output_tiles = (
            arguments
        )
        tile, step_bytes = self.tile, self.tile.outputs * self.dot.word_bytes
        # The tile's larger operand stays in the cache while the inner of these two loops runs.
        counts = (output_tiles, time_tiles) if self.indirect else (time_tiles, output_tiles)
        with code.loop(counts[0]) as outer, code.loop(counts[1]) as inner:
            output, time = (outer, inner) if self.indirect else (inner, outer)
            first_offset, first_weight, turns = ((index + output * 12 + at).load(I32) for at in (0, 4, 8))
            inputs, places = self._samples(source, samples, time)
            # A tile with few sums would wait on each multiply, so its steps take turns among several sets.
            sets = [self._start(biases + output * (tile.outputs * 4))]
            nothing = code.constant(self.dot.neutral, self.dot.sum, tile.lanes)
            for _ in range(1, min(tile.sets, self.runs * self.taps)):
                sets.append([[Variable(nothing) for _ in row] for row in sets[0]])
            with code.loop(turns.to(I64)) as turn:
                at = weights + first_weight + turn * (self.runs * self.taps * step_bytes)
                listed = offsets + first_offset + turn * (self.runs * 4)
                firsts = [inputs + (listed + run * 4).load(I32) for run in range(self.runs)]
                for run, first in enumerate(firsts):
                    self._run(sets, run * self.taps, first, places, at + run * self.taps * step_bytes)
            rows = [
                reduce(self.dot.merge, (join([total.get() for total in row]) for row in alike))
                for alike in zip(*sets, strict=True)
            ]
            store = self._store_channels if tile.along_time else self._store_samples
            store(rows, table, out, pitch, time, output)

    def _samples(self, source: Pointer, table: Pointer, time: Value) -> tuple[Pointer, list[Value | int]]:
        """Where a tile's input lies, and each row's offset from there."""
        rows, word_bytes = range(self.tile.rows), self.dot.word_bytes
        if not self.indirect:
            apart = 0 if self.tile.along_time else word_bytes
            return source + time * (self.tile.samples * word_bytes), [row * apart for row in rows]
        listed = [(table + (time * len(rows) + row) * 4).load(I32) for row in rows]
        if self.sample_bytes is None:
            return source, [*listed]
        return source + listed[0], [row * self.sample_bytes for row in rows]

    def _start(self, biases: Pointer) -> Sums:
        tile, element = self.tile, self.dot.sum

        def bias(row: int, vector: int) -> Value:
            if tile.along_time:
                return (biases + row * 4).load(element).tile(tile.lanes)
            return (biases + vector * tile.lanes * 4).load(element, tile.lanes)

        return [[Variable(bias(row, vector)) for vector in range(tile.vectors)] for row in range(tile.rows)]

    def _run(
        self, sets: list[Sums], step: int, inputs: Pointer, places: list[Value | int], weights: Pointer
    ) -> None:
        """One run, whose first tap is this `step` of the turn."""
        tile, dot, step_bytes = self.tile, self.dot, self.tile.outputs * self.dot.word_bytes
        together = dot.words_together(inputs.code.target)

        @cache
        def load(first: Pointer, offset: int, lanes: int) -> Value:
            words = (first + offset).load(dot.word, lanes)
            return words.pinned(in_place=False) if dot.word_bytes == 2 and lanes == 8 else words

        def whole(first: Pointer, offset: int) -> list[Value]:
            # Where two vectors of words fit in a register, one load brings both.
            size = tile.lanes * (2 if dot.word_bytes == 2 and tile.vectors > 1 else 1)
            loaded = (
                load(first, offset + at * dot.word_bytes, size)
                for at in range(0, tile.vectors * tile.lanes, size)
            )
            return [part for vector in loaded for part in vector.split(tile.lanes)][: tile.vectors]

        def spread(first: Pointer, offset: int, word: int) -> list[Value]:
            words = load(first, offset - word % together * dot.word_bytes, together)
            return [words.pick([word % together] * tile.lanes)] * tile.vectors

        starts = [(inputs, at) if isinstance(at, int) else (inputs + at, 0) for at in places]
        order = list(product(range(self.taps), range(tile.rows)))
        if self.sliding:
            order.sort(key=lambda pair: pair[0] * self.tap_bytes + starts[pair[1]][1])
        for tap, row in order:
            first, offset = starts[row][0], starts[row][1] + tap * self.tap_bytes
            if tile.along_time:
                x, w = whole(first, offset), spread(weights, tap * step_bytes + row * dot.word_bytes, row)
            elif self.depthwise:
                x, w = whole(first, offset), whole(weights, tap * step_bytes)
            else:
                w, x = whole(weights, tap * step_bytes), spread(first, offset, tap if self.indirect else row)
                # NEON takes one lane only of its second operand.
                x, w = (w, x) if together > 1 else (x, w)
            for total, *operands in zip(sets[(step + tap) % len(sets)][row], x, w, strict=True):
                total.set(dot.step(total.get(), *operands))

    def _store_channels(
        self, rows: list[Value], table: Pointer, out: Pointer, pitch: Value, time: Value, output: Value
    ) -> None:
        for index, row in enumerate(rows):
            channel = output * len(rows) + index
            row = reduce(Value.maximum, row.unzip(self.pool))
            result = self.epilogue.apply(row, self.epilogue.load(table, channel))
            (out + channel * pitch + time * (len(result) * result.element.itemsize)).store(result)

    def _store_samples(
        self, rows: list[Value], table: Pointer, out: Pointer, pitch: Value, time: Value, output: Value
    ) -> None:
        rows = [reduce(Value.maximum, rows[at : at + self.pool]) for at in range(0, len(rows), self.pool)]
        constants = self.epilogue.load(table, output, self.tile.outputs)
        first = out + time * len(rows) * pitch
        # Narrow rows go through the epilogue together, since four vectors of sums make one of bytes.
        together = max(out.code.target.vector_bytes // self.tile.outputs, 1) if "rounder" in constants else 1
        for start in range(0, len(rows), together):
            results = self.epilogue.apply(join(rows[start : start + together]), constants)
            for index, result in enumerate(results.split(self.tile.outputs), start):
                (first + pitch * index + output * (len(result) * result.element.itemsize)).store(result)

"""Chooses how a convolution is packed, tiled and blocked, from a rough count of cycles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd

from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.multiply import SUMS_IN_FLIGHT, Tile
from tapedge.engine.compiler.pack import SMALL_STRIDE, lanes_for
from tapedge.engine.compiler.plan import round_up
from tapedge.engine.compiler.target import Target
from tapedge.graph.form import Window

BLOCK_BYTES = 20_000
"""Packed input of this size stays in every target's first-level cache, beside the weights."""

_MAX_ROWS = 12
_MAX_INDIRECT_ROWS = 16
_MAX_VECTORS = 8


@dataclass(frozen=True)
class Schedule:
    """Each channel is packed `fold` times, from each of its first `fold` taps on, at the window's stride.

    Tap `round * fold + j` is then copy j, `round * hop` samples on. So a stride costs the multiply kernel
    nothing, and a layer with few channels fills its words with taps. `block` outputs are packed at a time.
    """

    fold: int
    rounds: int
    hop: int
    tile: Tile
    block: int
    cycles: float

    @property
    def halo(self) -> int:
        return (self.rounds - 1) * self.hop


def tiles_for(samples: int, tile: Tile, pool: int) -> list[tuple[Tile, int]]:
    """The whole tiles in `samples` and a smaller one for the rest, each with its count."""
    whole, rest = divmod(samples, tile.samples)
    last = (
        replace(tile, vectors=-(-rest // tile.lanes))
        if tile.along_time
        else replace(tile, rows=round_up(rest, pool))
    )
    runs = [(tile, whole + 1)] if last == tile else [(tile, whole), (last, int(rest > 0))]
    return [(each, count) for each, count in runs if count]


def choose_schedule(
    target: Target, dot: Dot, window: Window, inputs: int, outputs: int, length: int, pool: int
) -> Schedule:
    """For `inputs` channels in and `outputs` channels of `length` out, before any pooling."""
    period = window.stride // gcd(window.stride, window.dilation)
    folds = {min(period * times, window.width) for times in (1, 2, 4, window.width)}
    options = []
    for fold in sorted(folds):
        rounds = -(-window.width // fold)
        strips = -(-inputs * fold // dot.group)
        steps = strips * (rounds - 1) + -(-inputs * (window.width - fold * (rounds - 1)) // dot.group)
        tile, cycles = _best_tile(target, dot, min(steps, 32), outputs, length, pool)
        hop = fold * window.dilation // window.stride
        block = _block(strips * dot.word_bytes, (rounds - 1) * hop, tile)
        packed = length + -(-length // block) * (rounds - 1) * hop
        vector_cycles = dot.cycles * (
            8 if window.stride == 1 else 14 if window.stride <= SMALL_STRIDE else 80
        )
        # Copies that begin at different taps cannot share their padding, so it takes a pass of its own.
        extra = inputs / dot.group / 2 if fold > 1 else 0
        packing = (strips + extra) * (-(-packed // tile.lanes) * vector_cycles + 4)
        options.append(Schedule(fold, rounds, hop, tile, block, cycles * steps + packing))
    return min(options, key=lambda option: option.cycles)


def schedule_planes(
    target: Target, dot: Dot, planes: int, width: int, inputs: int, outputs: int, length: int
) -> Schedule:
    """For several plain convolutions of one shape, packed together. The cycles leave the packing out."""
    strips = -(-inputs // dot.group)
    tile, cycles = _best_tile(target, dot, None, outputs, length, 1)
    block = _block(planes * strips * dot.word_bytes, width - 1, tile)
    return Schedule(1, width, 1, tile, block, cycles * planes * (strips * width + 2))


def _block(sample_bytes: int, halo: int, tile: Tile) -> int:
    fits = BLOCK_BYTES // sample_bytes - halo
    return round_up(max(fits - tile.samples + 1, 8 * halo, 1), tile.samples)


@lru_cache(maxsize=1024)
def _best_tile(
    target: Target, dot: Dot, steps: int | None, outputs: int, length: int, pool: int
) -> tuple[Tile, float]:
    """The tile, and the cycles that it takes to do one step for the whole output.

    With the number of `steps`, lanes may also run along channels.
    """

    def cycles(tile: Tile) -> float:
        over_time = sum(
            _step_cycles(target, dot, each) * count for each, count in tiles_for(length, tile, pool)
        )
        # The next layer must gather a tensor that is stored sample after sample.
        gathering = outputs * length / pool / steps if steps and not tile.along_time else 0
        return over_time * -(-outputs // tile.outputs) + gathering

    best = min((tile for tile in _tiles(target, dot, pool) if steps or tile.along_time), key=cycles)
    return best, cycles(best)


def _tiles(target: Target, dot: Dot, pool: int) -> Iterator[Tile]:
    for vectors in range(1, _MAX_VECTORS + 1):
        for rows in range(1, _MAX_ROWS + 1):
            for along_time in (True, False) if rows % pool == 0 else (True,):
                if rows * vectors + dot.spare_registers(target, rows, vectors) <= target.registers:
                    yield Tile(rows, vectors, target.vector_bytes // 4, along_time)


def indirect_tiles(target: Target, dot: Dot, outputs: int, pool: int) -> Iterator[Tile]:
    """The tiles for a layer that lies channels last."""
    lanes = max(lanes_for(outputs, target.vector_bytes // 4), 4)
    for vectors in range(1, min(-(-outputs // lanes), _MAX_VECTORS) + 1):
        for rows in range(pool, _MAX_INDIRECT_ROWS + 1, pool):
            spare = dot.spare_registers(target, rows * dot.words_together(target), vectors)
            if rows * vectors + spare <= target.registers:
                yield Tile(rows, vectors, lanes, along_time=False)


def indirect_cycles(
    target: Target, dot: Dot, tile: Tile, steps: float, depthwise: bool, reuse: float
) -> float:
    """For one such tile, with its start and its epilogue. Each input that is loaded serves `reuse` steps."""
    sums = tile.rows * tile.vectors
    inputs = 1.5 * (sums if depthwise else tile.rows / dot.words_together(target)) / reuse
    # Weights that outgrow the first-level cache come several times as slowly.
    loads = (inputs + tile.vectors * (4 if steps * tile.outputs * dot.word_bytes > BLOCK_BYTES else 1)) / 2
    # Short tiles overlap, but a long one needs a sum to spare if it is never to wait.
    multiplies = max(sums, (SUMS_IN_FLIGHT + (steps > 16)) / tile.sets) * dot.cycles
    return steps * (max(multiplies, loads) + 0.2 * loads + 0.1) + 3 * sums + 10


def _step_cycles(target: Target, dot: Dot, tile: Tile) -> float:
    """Bound by the multipliers, their latency, or loads; a load along time often spans two cache lines."""
    multiplies = max(tile.rows * tile.vectors, SUMS_IN_FLIGHT) * dot.cycles
    loads = (tile.rows / 4 + tile.vectors if target.arm else tile.rows + 2 * tile.vectors) / 2
    return max(multiplies, loads) + 0.2 * loads + 0.5

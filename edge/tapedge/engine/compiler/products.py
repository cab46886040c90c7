"""Plans a convolution's sums of products: block after block along time, pack the input and multiply it."""

from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import I32
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.multiply import Multiply, Turns
from tapedge.engine.compiler.pack import Packer
from tapedge.engine.compiler.plan import Address, Plan, View, largest_factor, pad_to, round_up
from tapedge.engine.compiler.schedule import Schedule, tiles_for
from tapedge.graph.form import Window

MAX_UNROLLED_TAPS = 5
IN_ORDER_STEPS = 9


@dataclass(frozen=True, eq=False)
class Convolution:
    """A `Conv`, with the element-wise operations on either side of it. `zero` is the input's zero point.

    A max-pool over `pool` samples follows, and in an image over `pool_rows` rows.
    """

    weights: Array
    bias: Array
    window: Window
    zero: int
    prologue: Constants
    epilogue: Constants
    pool: int
    pool_rows: int = 1
    groups: int = 1
    feeds_depthwise: bool = False

    def group(self, index: int) -> "Convolution":
        inputs, each = self.weights.shape[1], len(self.weights) // self.groups
        reads, writes = slice(index * inputs, (index + 1) * inputs), slice(index * each, (index + 1) * each)
        own = replace(self, weights=self.weights[writes], bias=self.bias[writes], groups=1)
        return replace(own, prologue=self.prologue.take(reads), epilogue=self.epilogue.take(writes))

    def length_after(self, length: int) -> int:
        """The samples of a signal's output that the pool reads."""
        return self.window.sizes_after(length)[0] // self.pool * self.pool


@dataclass(frozen=True)
class Feed:
    """What packs the input, and the padding to put in front of it."""

    packer: Packer
    lead: int


def plan_products(
    plan: Plan, feed: Feed, conv: Convolution, dot: Dot, schedule: Schedule, result: View, pitch: int
) -> None:
    """Fills `result`, which has room for whole tiles. The planes of the feed share the outputs equally."""
    tile, length, planes = schedule.tile, result.length * conv.pool, feed.packer.kernel.planes
    packer, lead = feed.packer, feed.lead
    longest = round_up(min(schedule.block, length), tile.samples) + schedule.halo
    scratch, strip_bytes = packer.allocate(lead, longest)

    weights, offsets, taps = _pack_weights(conv.weights, dot, schedule, planes * strip_bytes)
    starts = np.arange(planes).repeat(len(weights) // planes) * strip_bytes
    biases = pad_to(dot.biases(conv.bias, conv.weights, conv.zero), tile.outputs)
    channels = np.arange(len(biases)) % len(conv.weights)
    table = conv.epilogue.take(channels).table(1 if tile.along_time else tile.outputs)
    # A core that runs in order waits at the top of each turn of the loop, so it gets longer turns.
    most = max((IN_ORDER_STEPS if plan.target.in_order else tile.sets) // taps, 1)
    runs = min(range(1, most + 1), key=lambda runs: -(-len(offsets) // runs) * (runs * taps + 0.4))
    offsets = pad_to(offsets, runs, "edge")
    weights = pad_to(weights.swapaxes(0, 1), runs * taps).swapaxes(0, 1)
    tap_bytes = schedule.hop * dot.word_bytes * (taps > 1)
    kernel = Multiply(dot, tile, runs, taps, tap_bytes, conv.epilogue.op, conv.pool)
    turns = Turns.of(
        [
            (start + offsets.reshape(-1, runs), own.reshape(len(offsets) // runs, -1))
            for start, own in zip(starts, weights, strict=True)
        ]
    )

    for start in range(0, length, schedule.block):
        count = min(schedule.block, length - start)
        first = packer.window(scratch, strip_bytes, start - lead, count + schedule.halo)
        done = 0
        for each, times in tiles_for(count, tile, conv.pool):
            out = result.address((start + done) // conv.pool)
            operands = Address(first + done * dot.word_bytes), turns.starts, *turns, biases, table
            plan.call(replace(kernel, tile=each), *operands, out, pitch, times, len(biases) // tile.outputs)
            done += each.samples * times


def _pack_weights(weights: Array, dot: Dot, schedule: Schedule, strip_bytes: int) -> tuple[Array, Array, int]:
    """Weights as (output tiles, steps, tile outputs, group), each run's offset, and a run's length."""

    def by_step(values: Array) -> Array:
        """(outputs, inputs, width) to (strips, rounds, outputs, group)"""
        rounds = pad_to(values.T, schedule.fold).reshape(schedule.rounds, -1, len(values))
        strips = pad_to(rounds.swapaxes(0, 1), dot.group).reshape(-1, dot.group, schedule.rounds, len(values))
        return strips.transpose(0, 2, 3, 1)

    # The last round may have no tap for some strips. They are left out, so a float never meets stale memory.
    used = by_step(np.ones_like(weights[:1])).any(axis=(2, 3))
    strip, round_ = np.nonzero(used)
    offsets = strip * strip_bytes + round_ * (schedule.hop * dot.word_bytes)
    taps = largest_factor(schedule.rounds, MAX_UNROLLED_TAPS) if used.all() else 1
    steps = by_step(pad_to(weights, schedule.tile.outputs))[used]
    tiled = steps.reshape(len(steps), -1, schedule.tile.outputs, dot.group).swapaxes(0, 1)
    return tiled.astype(dot.element), offsets[::taps].astype(I32), taps

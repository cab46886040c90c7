"""LLVM kernels for training a dense block on a CPU, where PyTorch's spend their time moving memory.

A block lives in two arrays of one row a channel: `rows` holds normalised values and `slopes` the loss's
gradient. A row is the batch's taps end to end, with gaps around them. In `rows` a gap is NaN, which the ReLU
here turns into the zero padding that a convolution wants; in `slopes` it is zero. So no kernel knows where a
tap ends, and batch norm and ReLU are applied in registers and never stored.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from llvmlite import ir

from tapedge.engine.compiler import jit
from tapedge.engine.compiler.code import F32, Code, Pointer, Value, Variable
from tapedge.engine.compiler.loader import cached, load_function
from tapedge.engine.compiler.target import host

GROWTH = 6
"""The channels that a layer adds."""
WIDTH = 3
EPSILON = 1e-5
CHUNK = 64
"""A row's length is a multiple of this."""
MAX_LANES = 16
SIZES = 6


@dataclass(frozen=True)
class _Block:
    """Every kernel's sizes. `pitch` and `length` are a row's; `span` is a tap's with its gap."""

    code: Code
    channels: Value
    pitch: Value
    length: Value
    taps: Value
    span: Value
    pool: Value

    @property
    def lanes(self) -> int:
        return self.code.target.vector_bytes // 4

    def at(self, rows: Pointer, channel: Value | int, sample: Value) -> Pointer:
        return rows + (self.pitch * channel + sample) * 4

    def zero(self, lanes: int | None) -> Variable:
        return Variable(self.code.constant(0, F32, lanes))

    @contextmanager
    def along(self, lanes: int) -> Iterator[Value]:
        with self.code.loop(self.length / lanes) as chunk:
            yield chunk * lanes

    def mean(self, term: Callable[[Value], Value]) -> Value:
        """Over a row, leaving out its gaps."""
        total = self.zero(CHUNK)
        with self.along(CHUNK) as sample:
            total.set(total.get() + _without_gaps(term(sample)))
        return _sum(total.get()) / (self.taps * (self.span - 1)).to(F32)

    @contextmanager
    def pools(self, channel: Value) -> Iterator[tuple[Value, Value]]:
        """Each pool's first sample, and its place in a (taps, pools, channels) array."""
        count = (self.span - 1) / self.pool
        with self.code.loop(self.taps) as tap, self.code.loop(count) as pool:
            yield tap * self.span + pool * self.pool, (tap * count + pool) * self.channels + channel


def _item(values: Pointer, index: Value | int) -> Value:
    return (values + index * 4).load(F32)


def _add_product(total: Variable, a: Value, b: Value) -> None:
    total.set(a.intrinsic("fmuladd", b, total.get()))


def _sum(vector: Value) -> Value:
    while len(vector) > 1:
        low, high = vector.split(len(vector) // 2)
        vector = low + high
    return vector.lane(0)


def _without_gaps(x: Value) -> Value:
    return x.where(x.compare("==", x), 0)


def _activate(x: Value, scale: Value, shift: Value) -> Value:
    y = x.intrinsic("fmuladd", scale, shift)
    return y.where(y.compare(">", 0), 0)


def _weight(weights: Pointer, channel: Value, output: int, k: int) -> Pointer:
    """Weights and their slopes are (channels, GROWTH, WIDTH)."""
    return weights + channel * (GROWTH * WIDTH * 4) + (output * WIDTH + k) * 4


def normalise(block: _Block, rows: Pointer, means: Pointer, variances: Pointer) -> None:
    """In place, to a mean of 0 and a variance of 1. Every later layer shares the result."""
    with block.code.loop(block.channels) as channel:

        def x(sample: Value) -> Value:
            return block.at(rows, channel, sample).load(F32, CHUNK)

        mean = block.mean(x)
        variance = block.mean(lambda sample: (x(sample) - mean) * (x(sample) - mean))
        gain = variance.match(1) / (variance + EPSILON).intrinsic("sqrt")
        with block.along(CHUNK) as sample:
            block.at(rows, channel, sample).store((x(sample) - mean) * gain)
        (means + channel * 4).store(mean)
        (variances + channel * 4).store(variance)


def normalise_back(block: _Block, rows: Pointer, slopes: Pointer, variances: Pointer) -> None:
    with block.code.loop(block.channels) as channel:

        def x(sample: Value) -> Value:
            return block.at(rows, channel, sample).load(F32, CHUNK)

        def slope(sample: Value) -> Value:
            return block.at(slopes, channel, sample).load(F32, CHUNK)

        mean, along = block.mean(slope), block.mean(lambda sample: slope(sample) * x(sample))
        gain = mean.match(1) / (_item(variances, channel) + EPSILON).intrinsic("sqrt")
        with block.along(CHUNK) as sample:
            passed = (slope(sample) - mean - x(sample) * along) * gain
            block.at(slopes, channel, sample).store(_without_gaps(passed))


def grow(
    block: _Block,
    rows: Pointer,
    scales: Pointer,
    shifts: Pointer,
    weights: Pointer,
    gaps: Pointer,
    out: Pointer,
) -> None:
    """Scale, shift, ReLU and convolution. `gaps` is a row of zeros with NaN in the gaps."""
    lanes = block.lanes * block.code.target.registers // 16
    with block.along(lanes) as sample:
        totals = [Variable((gaps + sample * 4).load(F32, lanes)) for _ in range(GROWTH)]
        with block.code.loop(block.channels) as channel:
            for k in range(WIDTH):
                x = block.at(rows, channel, sample + (k - 1)).load(F32, lanes)
                active = _activate(x, _item(scales, channel), _item(shifts, channel))
                for output, total in enumerate(totals):
                    _add_product(total, active, _weight(weights, channel, output, k).load(F32))
        for output, total in enumerate(totals):
            block.at(out, output, sample).store(total.get())


def weigh_back(
    block: _Block, rows: Pointer, scales: Pointer, shifts: Pointer, grown: Pointer, weight_slopes: Pointer
) -> None:
    """The slopes of `grow`'s weights from `grown`, the slopes of its output."""
    together = GROWTH * block.code.target.registers // 32
    with block.code.loop(block.channels) as channel:
        scale, shift = _item(scales, channel), _item(shifts, channel)
        for first in range(0, GROWTH, together):
            outputs = range(first, first + together)
            totals = {place: block.zero(block.lanes) for place in product(outputs, range(WIDTH))}
            with block.along(block.lanes) as sample:
                x = [block.at(rows, channel, sample + (k - 1)).load(F32, block.lanes) for k in range(WIDTH)]
                for (output, k), total in totals.items():
                    slope = block.at(grown, output, sample).load(F32, block.lanes)
                    _add_product(total, _activate(x[k], scale, shift), slope)
            for (output, k), total in totals.items():
                _weight(weight_slopes, channel, output, k).store(_sum(total.get()))


def grow_back(
    block: _Block,
    rows: Pointer,
    scales: Pointer,
    shifts: Pointer,
    weights: Pointer,
    grown: Pointer,
    slopes: Pointer,
    sums: Pointer,
) -> None:
    """Adds to `slopes`, and lane by lane to `sums` (channels, 2, MAX_LANES), for the scales and shifts."""
    lanes = block.lanes
    with block.along(lanes) as sample:
        above = {
            (output, k): block.at(grown, output, sample + (1 - k)).load(F32, lanes)
            for output, k in product(range(GROWTH), range(WIDTH))
        }
        with block.code.loop(block.channels) as channel:
            parts = [block.zero(lanes) for _ in range(WIDTH)]
            for (output, k), slope in above.items():
                _add_product(parts[k], slope, _weight(weights, channel, output, k).load(F32))
            x, scale = block.at(rows, channel, sample).load(F32, lanes), _item(scales, channel)
            live = x.intrinsic("fmuladd", scale, _item(shifts, channel)).compare(">", 0)
            slope = (parts[0].get() + parts[1].get() + parts[2].get()).where(live, 0)
            for place, term in (
                (block.at(slopes, channel, sample), slope * scale),
                (sums + channel * (2 * MAX_LANES * 4), (slope * x).where(live, 0)),
                (sums + channel * (2 * MAX_LANES * 4) + MAX_LANES * 4, slope),
            ):
                place.store(place.load(F32, lanes) + term)


def pool(block: _Block, rows: Pointer, scales: Pointer, shifts: Pointer, out: Pointer) -> None:
    """Scale, shift, ReLU and the sum over each pool."""
    with block.code.loop(block.channels) as channel:
        scale, shift = _item(scales, channel), _item(shifts, channel)
        with block.pools(channel) as (first, place):
            total = block.zero(None)
            with block.code.loop(block.pool) as offset:
                total.set(
                    total.get() + _activate(block.at(rows, channel, first + offset).load(F32), scale, shift)
                )
            (out + place * 4).store(total.get())


def pool_back(
    block: _Block,
    rows: Pointer,
    scales: Pointer,
    shifts: Pointer,
    pooled: Pointer,
    slopes: Pointer,
    sums: Pointer,
) -> None:
    """Fills zeroed `slopes` from `pooled`, the slopes of `pool`'s output. `sums` is as in `grow_back`."""
    with block.code.loop(block.channels) as channel:
        with block.pools(channel) as (first, place), block.code.loop(block.pool) as offset:
            block.at(slopes, channel, first + offset).store(_item(pooled, place))
        scale, shift = _item(scales, channel), _item(shifts, channel)
        totals = block.zero(MAX_LANES), block.zero(MAX_LANES)
        with block.along(MAX_LANES) as sample:
            x = block.at(rows, channel, sample).load(F32, MAX_LANES)
            live = _activate(x, scale, shift).compare(">", 0)
            slope = block.at(slopes, channel, sample).load(F32, MAX_LANES).where(live, 0)
            block.at(slopes, channel, sample).store(slope * scale)
            _add_product(totals[0], slope, x.where(live, 0))
            totals[1].set(totals[1].get() + slope)
        for index, total in enumerate(totals):
            (sums + (channel * 2 + index) * (MAX_LANES * 4)).store(total.get())


@cache
def compiled(kernel: Any) -> Callable[..., None]:
    """One of the kernels above. It takes its addresses, then the sizes of `_Block`."""
    pointers = kernel.__code__.co_argcount - 1

    def build() -> bytes:
        module = ir.Module()
        code = Code(module, host(), kernel.__name__, pointers, SIZES)
        kernel(_Block(code, *code.arguments[pointers:]), *code.arguments[:pointers])
        code.finish()
        return jit.machine_code(module, host())

    key = kernel.__name__.encode() + Path(__file__).read_bytes()
    return load_function(cached(key, build), pointers, SIZES)

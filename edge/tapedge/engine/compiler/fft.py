"""The power spectra of frames, by a real FFT.

A frame's even and odd samples are taken as the real and imaginary parts of half as many points. Stockham's
algorithm transforms those in passes of radix 4, each from one buffer to the other, with no reordering at the
end. A last pass parts the two spectra again and squares them. A buffer holds a vector of real parts, then
their imaginary parts, and so on.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import F32, Code, Pointer, Value, transpose
from tapedge.engine.compiler.layout import channels_first
from tapedge.engine.compiler.pack import copy
from tapedge.engine.compiler.plan import LINE_BYTES, Address, Plan, View, pad_to, round_up
from tapedge.engine.compiler.schedule import BLOCK_BYTES
from tapedge.graph.form import Spectrum


@dataclass(frozen=True)
class _Complex:
    real: Value
    imag: Value

    @staticmethod
    def load(at: Pointer, lanes: int) -> "_Complex":
        return _Complex(at.load(F32, lanes), (at + lanes * 4).load(F32, lanes))

    def store(self, at: Pointer) -> None:
        at.store(self.real)
        (at + len(self.real) * 4).store(self.imag)

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "_Complex") -> "_Complex":
        return _Complex(
            self.real.intrinsic("fmuladd", other.real, self.imag * other.imag * -1),
            self.real.intrinsic("fmuladd", other.imag, self.imag * other.real),
        )

    @property
    def times_minus_i(self) -> "_Complex":
        return _Complex(self.imag, self.real * -1)

    @property
    def power(self) -> Value:
        return self.real.intrinsic("fmuladd", self.real, self.imag * self.imag)

    def pick(self, lanes: Array) -> "_Complex":
        return _Complex(self.real.pick(lanes), self.imag.pick(lanes))


def _butterfly(points: list[_Complex]) -> list[_Complex]:
    """The discrete Fourier transform of one, two or four points."""
    if len(points) == 1:
        return points
    even, odd = _butterfly(points[::2]), _butterfly(points[1::2])
    pairs = list(zip(even, [odd[0], *(point.times_minus_i for point in odd[1:])], strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


@dataclass(frozen=True)
class Butterflies:
    """One pass. Its results go out in runs, a run of each in turn; `block` lanes belong to one run.

    The `first` pass reads samples and tapers them. The last needs no twiddle factors.
    """

    radix: int
    lanes: int
    block: int
    first: bool
    twiddled: bool

    def emit(self, code: Code, *arguments: Any) -> None:
        source, hop_bytes, taper, twiddles, out, frames, groups, chunks = arguments
        chunk_bytes, runs = 8 * self.lanes, self.lanes // self.block
        part_bytes = groups * chunks * chunk_bytes
        with code.loop(frames) as frame, code.loop(groups) as group:
            table = twiddles + group * ((self.radix - 1) * runs * 8)
            factors = [
                _Complex.load(table + k * runs * 8, runs).pick(np.arange(self.lanes) // self.block)
                for k in range((self.radix - 1) * self.twiddled)
            ]
            with code.loop(chunks if runs == 1 else 1) as chunk:
                places = [(group * chunks + chunk) * chunk_bytes + part_bytes * k for k in range(self.radix)]
                results = _butterfly(
                    [self._load(source + frame * hop_bytes + at, taper + at) for at in places]
                )
                for k, factor in enumerate(factors, 1):
                    results[k] *= factor
                if runs > 1:
                    reals = transpose([result.real for result in results], self.block)
                    imags = transpose([result.imag for result in results], self.block)
                    results = list(map(_Complex, reals, imags))
                first = out + frame * part_bytes * self.radix + chunk * chunk_bytes
                for k, result in enumerate(results):
                    result.store(first + (group * self.radix + k) * chunks * chunk_bytes)

    def _load(self, at: Pointer, taper: Pointer) -> _Complex:
        if not self.first:
            return _Complex.load(at, self.lanes)
        samples = at.load(F32, 2 * self.lanes) * taper.load(F32, 2 * self.lanes)
        return _Complex(*samples.unzip(2))


@dataclass(frozen=True)
class Power:
    """Points k and n - k of the half-length transform give bins k and n - k of the frame's."""

    lanes: int

    def emit(self, code: Code, *arguments: Any) -> None:
        source, twiddles, out, pitch, frames, points, chunks = arguments
        lanes, backwards = self.lanes, np.arange(self.lanes)[::-1]
        with code.loop(frames) as frame:
            first, bins = source + frame * points * 8, out + frame * pitch
            middle = _Complex.load(first + (points >> 1) * 8, lanes)
            (bins + (points >> 1) * 4).store(middle.power.lane(0) * 4)
            with code.loop(chunks) as chunk:
                k = chunk * lanes
                low = _Complex.load(first + k * 8, lanes)
                before, at = (
                    _Complex.load(first + (points - k - n & points - 1) * 8, lanes) for n in (lanes, 0)
                )
                order = backwards + 1
                high = _Complex(before.real.pick(order, at.real), before.imag.pick(order, at.imag) * -1)
                even, odd = low + high, (low - high) * _Complex.load(twiddles + k * 8, lanes)
                (bins + k * 4).store((even + odd).power)
                (bins + (points - k - (lanes - 1)) * 4).store((even - odd).power.pick(backwards))


def plan_spectrum(plan: Plan, view: View, op: Spectrum) -> View:
    """(bins, frames), channels last."""
    size, points, hop, view = op.size, op.size // 2, op.hop, channels_first(plan, view)
    frames, lanes = (
        op.window.sizes_after(view.length)[0],
        min(max(points // 4, 1), plan.target.vector_bytes // 4),
    )
    if (missing := (frames - 1) * hop + size - view.length) > 0:
        view = copy(plan, view, pad=(0, missing))
    together = min(max(BLOCK_BYTES // (8 * size), 1), frames)
    buffers = [Address(plan.buffer(together * size * 4)) for _ in range(2)]
    result = plan.channels_last(points + 1, frames, F32, round_up(points + 1, LINE_BYTES // 4), frames)
    # Parting the two spectra doubles them.
    halved, passes = pad_to(op.taper / 2, size).astype(F32), _passes(points, lanes)
    parting = _in_vectors(-1j * np.exp(-1j * np.pi * np.arange(max(points // 2, 1)) / points), lanes)
    for start in range(0, frames, together):
        source, step, count = view.address(start * hop), hop * 4, min(together, frames - start)
        for index, (kernel, twiddles, groups, chunks) in enumerate(passes):
            plan.call(kernel, source, step, halved, twiddles, buffers[index % 2], count, groups, chunks)
            source, step = buffers[index % 2], size * 4
        out = result.address(start)
        plan.call(Power(lanes), source, parting, out, result.step, count, points, len(parting))
    return result


def _passes(points: int, lanes: int) -> list[tuple[Butterflies, Array, int, int]]:
    """Each with its twiddle factors, its groups of chunks that share them, and the chunks in a group."""
    passes: list[tuple[Butterflies, Array, int, int]] = []
    run = 1
    while run < points or not passes:
        left = points // run
        radix, block = min(left, 4), min(run, lanes)
        turns = np.arange(left // radix).reshape(-1, 1, lanes // block) * np.arange(1, radix)[:, None]
        twiddles = _in_vectors(np.exp(-2j * np.pi * turns / left), lanes // block)
        passes.append(
            (Butterflies(radix, lanes, block, run == 1, left > radix), twiddles, len(turns), run // block)
        )
        run *= radix
    return passes


def _in_vectors(numbers: Array, lanes: int) -> Array:
    vectors = numbers.reshape(-1, lanes)
    return np.stack([vectors.real, vectors.imag], 1).astype(F32)

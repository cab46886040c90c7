"""The element-wise steps of `tapedge.graph.arithmetic` on vectors, as a kernel's prologue or epilogue."""

from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import F32, I8, I16, I32, Element, Pointer, Value, join
from tapedge.engine.compiler.plan import pad_to, round_up
from tapedge.graph.arithmetic import FixedPoint, Rescale

ROUNDER = 1.5 * 2**23
"""Adding this to a small float32 rounds it half to even, and leaves the integer in the low bits."""
_ROUNDER_BITS = int(np.float32(ROUNDER).view(I32))


@dataclass(frozen=True)
class Elementwise:
    """Which `parts` of a step do anything. With a `shift` it is a `FixedPoint`; with no parts, nothing."""

    parts: tuple[str, ...] = ()
    shift: int | None = None

    @property
    def _element(self) -> Element:
        return F32 if self.shift is None else I16

    def result(self, source: Element) -> Element:
        """The type that it makes of `source`."""
        return I8 if self.shift is not None or "rounder" in self.parts else F32 if self.parts else source

    def load(self, table: Pointer, index: Value, group: int = 1) -> dict[str, Value]:
        """The constants of the `index`th `group` of channels in a table from `Constants.table`."""
        size = group * self._element.itemsize
        first = table + index * (len(self.parts) * size)
        return {part: (first + at * size).load(self._element, group) for at, part in enumerate(self.parts)}

    def apply(self, x: Value, constants: dict[str, Value]) -> Value:
        """Lane i takes the constants of channel i % group."""
        if self.shift is not None:
            return _fixed_point(x, constants, self.shift)
        return _rescale(x.to(F32), constants) if self.parts else x

    @property
    def widens(self) -> bool:
        return self.shift is not None or not self.parts

    def widen(self, high_bytes: Value, constants: dict[str, Value]) -> Value:
        """`apply` from int8 values in the high bytes of int16 to int16, if it `widens`."""
        if self.shift is None:
            return high_bytes >> 8
        code = high_bytes.code
        vectors = high_bytes.split(min(len(high_bytes), code.target.vector_bytes // 2))
        if code.target.arm or self.shift == 7:
            # A saturating shift up and a plain one down do the work of a shift and two bounds.
            up = [_saturating_shift(_scale(vector, constants, 0), 8 - self.shift) for vector in vectors]
            return _clip(join(up) >> 8, constants)
        whole = join([_scale(vector, constants, self.shift) for vector in vectors])
        return whole.maximum(constants.get("low", -128)).minimum(constants.get("high", 127))


@dataclass(frozen=True, eq=False)
class Constants:
    """An operation and its values, (channels, parts), or the one table that all its channels share."""

    op: Elementwise
    values: Array
    shared: Array | None = None

    @staticmethod
    def of(
        step: Rescale | FixedPoint | None, channels: int, reach: Array | float | None = None
    ) -> "Constants":
        """`reach` bounds the size of the input. Within it, saturation can stand for the clip to int8."""
        if step is None:
            return Constants(Elementwise(), np.zeros((channels, 0)))
        parts = {"gain": step.gain, "offset": step.offset, "low": step.low, "high": step.high}
        idle: dict[str, float]
        if isinstance(step, FixedPoint):
            idle = {"low": -128, "high": 127}
        elif step.zero_point is None:
            idle = {"gain": 1, "offset": 0, "low": -np.inf, "high": np.inf}
        else:
            idle = {"offset": 0, "high": 127 - step.zero_point}
            if (
                reach is not None
                and (np.abs(step.gain) * np.float64(reach) + np.abs(step.offset) < ROUNDER / 2).all()
            ):
                idle["low"] = -128 - step.zero_point
            parts["rounder"] = np.full(channels, ROUNDER + step.zero_point, np.float32)
        # Multiplying by 1 is left in when nothing else is, since it may still have to make floats.
        used = [name for name, part in parts.items() if (part != idle.get(name, np.nan)).any()] or ["gain"]
        shift = step.shift if isinstance(step, FixedPoint) else None
        return Constants(Elementwise(tuple(used), shift), np.stack([parts[name] for name in used], axis=1))

    @property
    def uniform(self) -> bool:
        return bool((self.values == self.values[0]).all())

    def take(self, channels: Array | slice) -> "Constants":
        return replace(self, values=self.values[channels])

    def table(self, group: int = 1) -> Array:
        """(groups of channels, parts, group)"""
        if self.shared is not None:
            return self.shared
        values = pad_to(self.values, group)
        return values.reshape(len(values) // group, group, -1).swapaxes(1, 2) if values.size else values


def _rescale(x: Value, constants: dict[str, Value]) -> Value:
    if "gain" in constants:
        x = x * constants["gain"]
    if "offset" in constants:
        x = x + constants["offset"]
    if "rounder" not in constants:
        return _clip(x, constants)
    if (low := constants.get("low")) is not None:
        x = x.intrinsic("maxnum", low) if x.code.target.arm else x.where(x.compare(">", low), low)
    if "high" in constants:
        x = x.minimum(constants["high"])
    return _narrow((x + constants["rounder"]).view(I32) - _ROUNDER_BITS)


def _narrow(x: Value) -> Value:
    """From int32 to int8, with saturation."""
    lanes = x.code.target.vector_bytes // 4
    while lanes > 4 and lanes >= len(x):
        lanes //= 2
    vectors = x.tile(round_up(len(x), 4 * lanes)).split(lanes)
    halves = list(map(_saturate, vectors[::2], vectors[1::2]))
    order = np.arange(lanes).reshape(-1, 4).T.ravel()
    narrow = [vector.view(I32).pick(order) for vector in map(_saturate, halves[::2], halves[1::2])]
    return join(narrow).view(I8).pick(range(len(x)))


def _clip(x: Value, constants: dict[str, Value]) -> Value:
    if "low" in constants:
        x = x.maximum(constants["low"])
    return x.minimum(constants["high"]) if "high" in constants else x


def _fixed_point(x: Value, constants: dict[str, Value], shift: int) -> Value:
    def scaled(lanes: Array) -> Value:
        vector, within = vectors[lanes[0] // size], lanes % size
        high_bytes = vector.pick(np.stack([within + size, within], 1).ravel(), vector.match(0)).view(I16)
        return _scale(high_bytes, {name: of.pick(lanes % len(of)) for name, of in constants.items()}, shift)

    size = min(x.code.target.vector_bytes, max(len(x), 16))
    # Vector units widen and narrow within 16-byte blocks, so take the halves of each block.
    halves = np.arange(size).reshape(-1, 2, 8).swapaxes(0, 1).reshape(2, -1)
    vectors = x.tile(max(len(x), size)).split(size)
    narrow = join([_saturate(*map(scaled, halves + at * size)) for at in range(len(vectors))])
    return _clip(narrow.pick(range(len(x))), {name: bound.to(I8) for name, bound in constants.items()})


def _scale(high_bytes: Value, constants: dict[str, Value], shift: int) -> Value:
    product = _rounding_high_multiply(high_bytes, high_bytes.match(constants["gain"]))
    return product.intrinsic("sadd.sat", constants["offset"]) >> shift


def _saturating_shift(x: Value, bits: int) -> Value:
    """Of one vector of int16. x86 can do it only for one bit, by adding the vector to itself."""
    if x.code.target.arm:
        return x.code.call("llvm.aarch64.neon.sqshl.v8i16", x, x, x.match(bits))
    assert bits == 1
    return x.intrinsic("sadd.sat", x)


def _rounding_high_multiply(a: Value, b: Value) -> Value:
    """(a * b + 2**14) >> 15 in one vector of int16, where b is never -32768."""
    code = a.code
    if code.target.arm:
        return code.call("llvm.aarch64.neon.sqrdmulh.v8i16", a, a, b)
    name = {8: "ssse3.pmul.hr.sw.128", 16: "avx2.pmul.hr.sw", 32: "avx512.pmul.hr.sw.512"}[len(a)]
    return code.call(f"llvm.x86.{name}", a, a, b)


def _saturate(a: Value, b: Value) -> Value:
    """Two vectors to one of half as wide integers: 16 bytes' worth of `a`, then of `b`, and so on."""
    half, letters = (I8, "wb") if a.element == I16 else (I16, "dw")
    if a.code.target.arm:
        return join([a, b]).maximum(np.iinfo(half).min).minimum(np.iinfo(half).max).to(half)
    name = {16: "sse2.packss{}.128", 32: "avx2.packss{}", 64: "avx512.packss{}.512"}[
        len(a) * a.element.itemsize
    ]
    return a.code.call(f"llvm.x86.{name.format(letters)}", (half, 2 * len(a)), a, b)

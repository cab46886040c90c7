"""The multiply step: the one part of a convolution that differs by CPU.

Inputs and weights are packed into words of `group` elements. A step multiplies two vectors of words lane by
lane, and adds each lane's products to its 32-bit sum. Every integer step is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import F32, I8, I16, I32, Element, Value
from tapedge.engine.compiler.target import Target


@dataclass(frozen=True)
class Dot:
    """`cycles` is the least that a step takes; `unsigned` inputs are stored with 128 added.

    `merge` joins two partial sums, and `neutral` is the sum of nothing.
    """

    step: Callable[[Value, Value, Value], Value]
    element: Element
    group: int
    cycles: float
    unsigned: bool = False
    merge: Callable[[Value, Value], Value] = Value.__add__
    neutral: float = 0

    @property
    def word_bytes(self) -> int:
        return self.group * self.element.itemsize

    @property
    def word(self) -> Element:
        return self.element if self.group == 1 else I32

    @property
    def sum(self) -> Element:
        return F32 if self.element == F32 else I32

    def biases(self, bias: Array | int, weights: Array, zero: int) -> Array:
        """A step multiplies stored values, so what the `zero` point adds to a sum comes off its bias."""
        if self.element != F32:
            bias = bias - (zero + 128 * self.unsigned) * weights.reshape(len(weights), -1).sum(
                1, dtype=np.int64
            )
        return np.broadcast_to(bias, len(weights)).astype(self.sum)

    def words_together(self, target: Target) -> int:
        """NEON multiplies by one lane of a register, so there one load gives words for several steps."""
        return 16 // self.word_bytes if target.arm else 1

    def spare_registers(self, target: Target, rows: int, vectors: int) -> int:
        """The registers that a tile needs beside its sums, for operands and for products not yet added."""
        if not target.arm:
            fused = target.has("fma") and self.step in (_float, _vpdpbusd)
            return vectors + 1 + (not fused) + (self.step is _vpmaddubsw)
        spread = -(-rows * self.word_bytes // 16)
        return 2 * vectors + max(spread + 6, 8) if self.step is _smlal_int8 else vectors + spread + 1


def choose_dot(target: Target, weights: Array) -> Dot:
    """The fastest step that is exact for these weights."""
    if weights.dtype == F32:
        return Dot(_float, F32, 1, 1 if target.arm and not target.has("dotprod") else 0.5)
    least, fits_int8 = weights.min(), weights.min() >= -128 and weights.max() <= 127
    if not target.arm:
        if fits_int8 and _has_vnni(target):
            return Dot(_vpdpbusd, I8, 4, 0.5, unsigned=True)
        if least >= -64 and weights.max() <= 64:
            return Dot(_vpmaddubsw, I8, 4, 1, unsigned=True)
        return Dot(_vpmaddwd, I16, 2, 0.5)
    if fits_int8 and target.has("dotprod"):
        return Dot(_sdot, I8, 4, 0.5)
    # The A53 has no second pipe for the widening add, so there the narrow multiply gains nothing.
    if fits_int8 and least > -128 and not target.in_order:
        return Dot(_smlal_int8, I8, 4, 2)
    return Dot(_smlal_int16, I16, 1, 1)


def pool_dot(element: Element, largest: bool) -> Dot:
    """A step that takes no weights: the sum of its inputs, or the largest."""
    if largest:
        return Dot(
            _largest, element, 1, 0.5, merge=Value.maximum, neutral=-np.inf if element == F32 else -128
        )
    return Dot(_plus, element, 1, 0.5)


def _largest(total: Value, inputs: Value, _: Value) -> Value:
    return inputs.to(total.element).maximum(total)


def _plus(total: Value, inputs: Value, _: Value) -> Value:
    return total + inputs.to(total.element)


def _has_vnni(target: Target) -> bool:
    return target.has("avx512vnni" if target.vector_bytes == 64 else "avxvnni")


def _float(total: Value, inputs: Value, weights: Value) -> Value:
    return inputs.intrinsic("fmuladd", weights, total)


def _vpdpbusd(total: Value, inputs: Value, weights: Value) -> Value:
    name = f"llvm.x86.avx512.vpdpbusd.{len(total) * 32}"
    return total.code.call(name, total, total, inputs.view(I8), weights.view(I8))


def _vpmaddwd(total: Value, inputs: Value, weights: Value) -> Value:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[len(total)]
    # Left alone, LLVM adds products to each other before the sum, and runs out of registers.
    return (total + total.code.call(f"llvm.x86.{name}", total, inputs.view(I16), weights.view(I16))).pinned()


def _vpmaddubsw(total: Value, inputs: Value, weights: Value) -> Value:
    """Two products fit in int16 as long as the weights are within ±64, as a pool's are."""
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[len(total)]
    pairs = total.code.call(f"llvm.x86.{name}", (I16, 2 * len(total)), inputs.view(I8), weights.view(I8))
    return _vpmaddwd(total, pairs, pairs.match(1))


def _sdot(total: Value, inputs: Value, weights: Value) -> Value:
    return total.code.call(
        "llvm.aarch64.neon.sdot.v4i32.v16i8", total, total, inputs.view(I8), weights.view(I8)
    )


def _smlal_int16(total: Value, inputs: Value, weights: Value) -> Value:
    return total + total.code.call("llvm.aarch64.neon.smull.v4i32", total, inputs, weights)


def _smlal_int8(total: Value, inputs: Value, weights: Value) -> Value:
    """Two int8 products fit in int16 as long as no weight is -128."""
    code = total.code
    halves = [[(x >> bits).to(I16).view(I8) for x in (inputs, weights)] for bits in (0, 16)]
    first, second = (code.call("llvm.aarch64.neon.smull.v8i16", (I16, 8), *half) for half in halves)
    return (total + code.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", total, first + second)).pinned()

"""Activations on vectors: formulas for float, which call no library, and table look-up for int8."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import factorial, log, sqrt

import numpy as np

from tapedge.engine.compiler.code import F32, I8, I32, Element, Pointer, Value, join
from tapedge.engine.compiler.stage import ROUNDER, Constants, Stage
from tapedge.graph.arithmetic import curve_table
from tapedge.graph.curves import GELU_CUBIC, GELU_GAIN
from tapedge.graph.form import Curve, Quant

_LEAST_EXPONENT = -87.0
_SIGN_BIT = -(2**31)
_ERF_KNEE, _ERF_TERMS = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""


def curve_constants(op: Curve, channels: int, source: Quant | None, target: Quant | None) -> Constants:
    none = np.zeros((channels, 0))
    if source and target:
        return Constants(Lookup(("table",)), none, curve_table(op, source, target))
    return Constants(Formula(("curve",), curve=op), none)


@dataclass(frozen=True, kw_only=True)
class Formula(Stage):
    curve: Curve

    def load(self, table: Pointer, index: Value, group: int = 1) -> dict[str, Value]:
        return {}

    def apply(self, x: Value, constants: dict[str, Value]) -> Value:
        match self.curve.kind:
            case "leaky":
                return (x * self.curve.slope).where(x.compare("<", 0), x)
            case "elu":
                return ((exp(x.minimum(0)) - 1) * self.curve.slope).where(x.compare("<", 0), x)
            case "sigmoid":
                return _sigmoid(x)
            case "tanh":
                return _tanh(x)
            case "erf":
                return _erf(x)
            case "gelu":
                return (_erf(x * sqrt(0.5)) + 1) * (x * 0.5)
            case "gelu_tanh":
                return x * _sigmoid(x * _polynomial(x * x, [2 * GELU_GAIN, 2 * GELU_GAIN * GELU_CUBIC]))
            case "silu":
                return x * _sigmoid(x)
            case "hard_swish":
                return x * _polynomial(x, [0.5, 1 / 6]).maximum(0).minimum(1)


@dataclass(frozen=True)
class Lookup(Stage):
    """All channels share one table of 256 bytes."""

    def result(self, source: Element) -> Element:
        return I8

    def load(self, table: Pointer, index: Value, group: int = 1) -> dict[str, Value]:
        return {"table": table.load(I8, 256)}

    def apply(self, x: Value, constants: dict[str, Value]) -> Value:
        size = x.code.target.vector_bytes
        vectors = x.tile(max(len(x), size)).split(size)
        return join([_look_up(constants["table"], vector) for vector in vectors]).pick(range(len(x)))


def _look_up(table: Value, x: Value) -> Value:
    """A shuffle reaches only a piece of the table, and can give zero elsewhere, so the pieces are merged."""
    code, size = x.code, len(x)
    if code.target.has("avx512vbmi") and size == 64:
        low, high = (
            code.call("llvm.x86.avx512.vpermi2var.qi.512", x, first, x, second)
            for first, second in (half.split(64) for half in table.split(128))
        )
        return high.where(x.compare("<", 0), low)

    def shuffled(piece: Value, index: Value) -> Value:
        if code.target.arm:
            return code.call("llvm.aarch64.neon.tbl4.v16i8", x, *piece.split(16), index)
        name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[size]
        return code.call(f"llvm.x86.{name}", x, piece.tile(size), index.intrinsic("uadd.sat", 0x70))

    entries = 64 if code.target.arm else 16
    starts = np.arange(0, 256, entries).astype(I8).tolist()
    return reduce(Value.__or__, map(shuffled, table.split(entries), (x ^ start for start in starts)))


def exp(x: Value) -> Value:
    """For x <= 0: 2**n times the Taylor series of what is left, x - n ln 2."""
    x = x.maximum(_LEAST_EXPONENT)
    rounded = x.intrinsic("fmuladd", 1 / log(2), ROUNDER)
    rest = (rounded - ROUNDER).intrinsic("fmuladd", -log(2), x)
    series = _polynomial(rest, [1 / factorial(power) for power in range(7)])
    return series * (rounded.view(I32) + 127 << 23).view(F32)


def logarithm(x: Value) -> Value:
    """For x >= 1: a float's bits give it to within 0.06, and Newton's method does the rest."""
    y = (x.view(I32) - (127 << 23)).to(F32) * (log(2) / 2**23)
    for _ in range(3):
        y = y + (x * exp(_below_zero(y)) - 1)
    return y


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """`terms` begin with the constant one."""
    return reduce(lambda total, term: total.intrinsic("fmuladd", x, term), terms[-2::-1], x.match(terms[-1]))


def _below_zero(x: Value) -> Value:
    """-|x|"""
    return (x.view(I32) | _SIGN_BIT).view(F32)


def _sigmoid(x: Value) -> Value:
    small = exp(_below_zero(x))
    return small.where(x.compare("<", 0), 1) / (small + 1)


def _tanh(x: Value) -> Value:
    small = exp(_below_zero(x) * 2)
    return ((small - 1) / (small + 1)).intrinsic("copysign", x)


def _erf(x: Value) -> Value:
    negative = _below_zero(x)
    t = x.match(1) / _polynomial(negative, [1, -_ERF_KNEE])
    tail = t * _polynomial(t, _ERF_TERMS) * exp(_below_zero(x * x))
    return (tail - 1).intrinsic("copysign", x)

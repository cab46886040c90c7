"""Activations on vectors: formulas for float, which call no library, and table look-up for int8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import factorial, log, sqrt

import numpy as np

from tapedge.engine.compiler.code import F32, I8, I32, Element, Pointer, Value, join
from tapedge.engine.compiler.elementwise import ROUNDER, Constants, Elementwise
from tapedge.graph.arithmetic import activation_table
from tapedge.graph.form import Activation, Function, Quant
from tapedge.graph.functions import GELU_CUBIC, GELU_GAIN

_LEAST_EXPONENT, _MOST_EXPONENT = -87.0, 89.0
"""`exp` gives zero at the first, and infinity at the second."""
_ROOT_HALF_BITS = 0x3F3504F3
_SIGN_BIT = -(2**31)
_ERF_KNEE, _ERF_TERMS = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
"""Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""


def activation_constants(
    op: Activation | Function, channels: int, source: Quant | None, target: Quant | None
) -> Constants:
    none = np.zeros((channels, 0))
    if source and target and isinstance(op, Activation):
        return Constants(Lookup(("table",)), none, activation_table(op, source, target))
    return Constants(Formula(("activation",), activation=op), none)


@dataclass(frozen=True, kw_only=True)
class Formula(Elementwise):
    activation: Activation | Function

    def load(self, table: Pointer, index: Value, group: int = 1) -> dict[str, Value]:
        return {}

    def apply(self, x: Value, constants: dict[str, Value]) -> Value:
        if isinstance(self.activation, Function):
            return _FUNCTIONS[self.activation.kind](x)
        match self.activation.kind:
            case "leaky":
                return (x * self.activation.slope).where(x.compare("<", 0), x)
            case "elu":
                return ((exp(x.minimum(0)) - 1) * self.activation.slope).where(x.compare("<", 0), x)
            case "sigmoid":
                return sigmoid(x)
            case "tanh":
                return tanh(x)
            case "erf":
                return _erf(x)
            case "gelu":
                return (_erf(x * sqrt(0.5)) + 1) * (x * 0.5)
            case "gelu_tanh":
                return x * sigmoid(x * _polynomial(x * x, [2 * GELU_GAIN, 2 * GELU_GAIN * GELU_CUBIC]))
            case "silu":
                return x * sigmoid(x)
            case "hard_swish":
                return x * _polynomial(x, [0.5, 1 / 6]).maximum(0).minimum(1)


@dataclass(frozen=True)
class Lookup(Elementwise):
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
    """Up to `_MOST_EXPONENT`: 2**n times the Taylor series of what is left, x - n ln 2."""
    x = x.maximum(_LEAST_EXPONENT)
    rounded = x.intrinsic("fmuladd", 1 / log(2), ROUNDER)
    rest = (rounded - ROUNDER).intrinsic("fmuladd", -log(2), x)
    twice = _polynomial(rest, [2 / factorial(power) for power in range(7)])
    return twice * (rounded.view(I32) + 126 << 23).view(F32)


def logarithm(x: Value) -> Value:
    """With x = 2**n m and m near 1: n ln 2 plus the series of 2 artanh((m - 1) / (m + 1))."""
    tiny = x.compare("<", 2.0**-126)
    bits = (x * 2.0**23).where(tiny, x).view(I32)
    n = bits - _ROOT_HALF_BITS >> 23
    m = (bits - (n << 23)).view(F32)
    ratio = (m - 1) / (m + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / power for power in range(1, 10, 2)])
    y = (n - 23).where(tiny, n).to(F32).intrinsic("fmuladd", log(2), series)
    outside = x.match(-np.inf).where(x.compare("==", 0), np.nan)
    return y.where(x.compare("<", np.inf), x).where(x.compare(">", 0), outside)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "log": logarithm,
    "exp": lambda x: exp(x.minimum(_MOST_EXPONENT)),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: x.match(1) / x.intrinsic("sqrt"),
    "reciprocal": lambda x: x.match(1) / x,
    "abs": lambda x: x.intrinsic("fabs"),
}


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """`terms` begin with the constant one."""
    return reduce(lambda total, term: total.intrinsic("fmuladd", x, term), terms[-2::-1], x.match(terms[-1]))


def _below_zero(x: Value) -> Value:
    """-|x|"""
    return (x.view(I32) | _SIGN_BIT).view(F32)


def sigmoid(x: Value) -> Value:
    small = exp(_below_zero(x))
    return small.where(x.compare("<", 0), 1) / (small + 1)


def tanh(x: Value) -> Value:
    small = exp(_below_zero(x) * 2)
    return ((small - 1) / (small + 1)).intrinsic("copysign", x)


def _erf(x: Value) -> Value:
    negative = _below_zero(x)
    t = x.match(1) / _polynomial(negative, [1, -_ERF_KNEE])
    tail = t * _polynomial(t, _ERF_TERMS) * exp(_below_zero(x * x))
    return (tail - 1).intrinsic("copysign", x)

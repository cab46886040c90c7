"""A thin layer over llvmlite's builder, so that a kernel reads as a loop nest over values with operators.

    code = Code(module, target, "double", pointers=1, integers=1)
    data, count = code.arguments
    with code.loop(count) as i:
        (data + i * 32).store((data + i * 32).load(F32, 8) * 2)
    code.finish()

Element types are NumPy's. Integers are signed, pointers step in bytes, and a Python number or a scalar value
spreads over the lanes of the other operand.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from tapedge.arrays import Array
from tapedge.engine.compiler.target import Target

Element = np.dtype[Any]
I8, I16, I32, I64, F32, F64 = (np.dtype(name) for name in ("i1", "i2", "i4", "i8", "f4", "f8"))
_HALVES = [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]
"""Of two vectors of 8 lanes: both lower halves, and both upper ones."""


def _type(element: Element, lanes: int | None) -> Any:
    floats = {F32: ir.FloatType(), F64: ir.DoubleType()}
    scalar = floats.get(element) or ir.IntType(1 if element.kind == "b" else element.itemsize * 8)
    return scalar if lanes is None else ir.VectorType(scalar, lanes)


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar (`lanes` is None) or a vector."""

    code: "Code"
    ir: Any
    element: Element
    lanes: int | None = None

    @property
    def is_float(self) -> bool:
        return self.element.kind == "f"

    @property
    def suffix(self) -> str:
        """The type as LLVM spells it in an intrinsic's name."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{self.element.kind}{self.element.itemsize * 8}"

    def __len__(self) -> int:
        return self.lanes or 1

    def _like(self, value: Any) -> "Value":
        return Value(self.code, value, self.element, self.lanes)

    def match(self, other: "Value | float") -> "Value":
        """`other` with this value's lanes; a number takes its element type too."""
        if not isinstance(other, Value):
            return self.code.constant(other, self.element, self.lanes)
        return other if other.lanes == self.lanes else other.tile(len(self))

    def _binary(self, other: "Value | float", on_integers: str, on_floats: str = "") -> "Value":
        build = getattr(self.code.builder, on_floats if self.is_float else on_integers)
        return self._like(build(self.ir, self.match(other).ir))

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary(other, "sub", "fsub")

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary(other, "mul", "fmul")

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary(other, "sdiv", "fdiv")

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._binary(other, "shl")

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._binary(other, "ashr")

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary(other, "and_")

    def __or__(self, other: "Value | int") -> "Value":
        return self._binary(other, "or_")

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary(other, "xor")

    def compare(self, relation: str, other: "Value | float") -> "Value":
        """`relation` is one of < <= == != >= >. It is false where either side is NaN."""
        builder = self.code.builder
        build = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Value(self.code, build(relation, self.ir, self.match(other).ir), np.dtype(bool), self.lanes)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return self._like(self.code.builder.select(condition.ir, self.ir, self.match(otherwise).ir))

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        """An overloaded LLVM intrinsic whose operands and result are all of this type."""
        return self.code.call(f"llvm.{name}.{self.suffix}", self, self, *map(self.match, others))

    def maximum(self, other: "Value | float") -> "Value":
        """A NaN in `self` stays."""
        return self._extreme(other, "smax", "maximum", "<")

    def minimum(self, other: "Value | float") -> "Value":
        """A NaN in `self` stays."""
        return self._extreme(other, "smin", "minimum", ">")

    def _extreme(self, other: "Value | float", on_integers: str, on_arm: str, loses: str) -> "Value":
        if self.is_float and not self.code.target.arm:
            return self.match(other).where(self.compare(loses, other), self)
        return self.intrinsic(on_arm if self.is_float else on_integers, other)

    def to(self, element: Element, unsigned: bool = False) -> "Value":
        """The same numbers in another type. Narrowing an integer keeps its low bits."""
        if element == self.element:
            return self
        wider = element.itemsize > self.element.itemsize
        if self.is_float:
            how = ("fpext" if wider else "fptrunc") if element.kind == "f" else "fptosi"
        elif element.kind == "f":
            how = "uitofp" if unsigned else "sitofp"
        else:
            how = "zext" if self.element.kind == "b" or (wider and unsigned) else "sext" if wider else "trunc"
        converted = getattr(self.code.builder, how)(self.ir, _type(element, self.lanes))
        return Value(self.code, converted, element, self.lanes)

    def view(self, element: Element) -> "Value":
        """The same bits as a vector of another type."""
        lanes = len(self) * self.element.itemsize // element.itemsize
        return Value(self.code, self.code.builder.bitcast(self.ir, _type(element, lanes)), element, lanes)

    def pick(self, lanes: Sequence[int] | Array, second: "Value | None" = None) -> "Value":
        """A vector of the given lanes; those of `second` are numbered on from this one's."""
        first = self if self.lanes else self.view(self.element)
        order = ir.Constant(_type(I32, len(lanes)), [int(lane) for lane in lanes])
        picked = self.code.builder.shuffle_vector(first.ir, (first if second is None else second).ir, order)
        return Value(self.code, picked, self.element, len(lanes))

    def tile(self, lanes: int) -> "Value":
        """This value over and over."""
        return self.pick([lane % len(self) for lane in range(lanes)])

    def split(self, lanes: int) -> list["Value"]:
        return [self.pick(range(start, start + lanes)) for start in range(0, len(self), lanes)]

    def unzip(self, parts: int) -> list["Value"]:
        """The opposite of `interleave`."""
        if _four_avx2_vectors(self, parts):
            a, b, c, d = self.split(8)
            return _transpose_halves([x.pick(half, y) for x, y in ((a, c), (b, d)) for half in _HALVES])
        return [self.pick(range(start, len(self), parts)) for start in range(parts)]

    def reduce(self, merge: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All the lanes, a power of two, merged into one."""
        return self if len(self) == 1 else merge(*self.split(len(self) // 2)).reduce(merge)

    def pinned(self, in_place: bool = True) -> "Value":
        """One vector register, which LLVM may not regroup with what follows, nor move if `in_place`."""
        signature, register = (
            ir.FunctionType(self.ir.type, [self.ir.type]),
            "w" if self.code.target.arm else "v",
        )
        pin = self.code.builder.asm(signature, "", f"={register},0", [self.ir], side_effect=in_place)
        return self._like(pin)

    def lane(self, index: int) -> "Value":
        return Value(
            self.code, self.code.builder.extract_element(self.ir, _type(I32, None)(index)), self.element
        )

    def address(self) -> "Pointer":
        return Pointer(self.code, self.code.builder.inttoptr(self.ir, ir.PointerType()))


def join(parts: Sequence[Value]) -> Value:
    """Vectors end to end."""
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    left, right = join(parts[:half]), join(parts[half:])
    return left.pick(range(len(left) + len(right)), left.match(right))


def interleave(parts: Sequence[Value]) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    whole, element = join(parts), parts[0].element
    if _four_avx2_vectors(whole, len(parts)):
        a, b, c, d = _transpose_halves(parts)
        return join([x.pick(half, y) for half in _HALVES for x, y in ((a, b), (c, d))])
    if len(parts) == 4 and whole.code.target.arm and len(whole) * element.itemsize > 16:
        # In two rounds of pairs, NEON has an instruction for each.
        pairs = [interleave(parts[at : at + 2]).view(np.dtype(f"i{2 * element.itemsize}")) for at in (0, 2)]
        return interleave(pairs).view(element)
    return whole.pick(np.arange(len(whole)).reshape(len(parts), -1).T.ravel())


def _four_avx2_vectors(whole: Value, parts: int) -> bool:
    """AVX2 shuffles cheaply only within each half of a vector, and LLVM does not find the way by itself."""
    return (whole.code.target.vector_bytes, whole.element.itemsize, len(whole), parts) == (32, 4, 32, 4)


def _transpose_halves(rows: Sequence[Value]) -> list[Value]:
    """The 4 x 4 lanes of the lower halves, and those of the upper ones."""
    singles, pairs = np.array([0, 8, 1, 9, 4, 12, 5, 13]), np.array([0, 1, 8, 9, 4, 5, 12, 13])
    a, b, c, d = (x.pick(singles + at, y).pinned(False) for x, y in (rows[:2], rows[2:]) for at in (0, 2))
    return [x.pick(pairs + at, y).pinned(False) for x, y in ((a, c), (b, d)) for at in (0, 2)]


def transpose(vectors: Sequence[Value], block: int = 1) -> list[Value]:
    """`interleave` of a power of two of vectors, `block` lanes at a time, in shuffles of two vectors each."""
    lanes, half = len(vectors[0]), len(vectors) // 2
    halves = np.arange(2 * lanes).reshape(2, -1, block).swapaxes(0, 1).reshape(2, lanes)
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [first.pick(order, second) for first, second in pairs for order in halves]
    return list(vectors)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address. It promises no alignment."""

    code: "Code"
    ir: Any

    def __add__(self, offset: Value | int) -> "Pointer":
        step = offset.to(I64) if isinstance(offset, Value) else self.code.constant(offset)
        return Pointer(self.code, self.code.builder.gep(self.ir, [step.ir], source_etype=_type(I8, None)))

    def load(self, element: Element, lanes: int | None = None) -> Value:
        return Value(
            self.code, self.code.builder.load(self.ir, align=1, typ=_type(element, lanes)), element, lanes
        )

    def store(self, value: Value) -> None:
        self.code.builder.store(value.ir, self.ir, align=1)

    def call(self, *words: "Value | Pointer") -> Value:
        """Calls the C function here. It takes pointers or int64s, and may return one."""
        builder, word = self.code.builder, _type(I64, None)
        signature = ir.FunctionType(word, [each.ir.type for each in words])
        function = builder.inttoptr(builder.ptrtoint(self.ir, word), signature.as_pointer())
        return Value(self.code, builder.call(function, [each.ir for each in words]), I64)


class Variable:
    """A value that changes in a loop. It ends up in a register."""

    def __init__(self, first: Value) -> None:
        self._first = first
        with first.code.builder.goto_entry_block():
            self._slot = first.code.builder.alloca(first.ir.type)
        self.set(first)

    def get(self) -> Value:
        first = self._first
        return Value(
            first.code, first.code.builder.load(self._slot, typ=first.ir.type), first.element, first.lanes
        )

    def set(self, value: Value) -> None:
        self._first.code.builder.store(value.ir, self._slot)


class Code:
    """One function being written. It takes `pointers` addresses, then `integers` int64s."""

    def __init__(
        self,
        module: Any,
        target: Target,
        name: str,
        pointers: int,
        integers: int = 0,
        result: Element | None = None,
    ) -> None:
        self.target = target
        returned = ir.VoidType() if result is None else _type(result, None)
        signature = ir.FunctionType(returned, [ir.PointerType()] * pointers + [_type(I64, None)] * integers)
        self.function = ir.Function(module, signature, name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.arguments: list[Any] = [
            Pointer(self, argument) if index < pointers else Value(self, argument, I64)
            for index, argument in enumerate(self.function.args)
        ]

    def constant(
        self, number: float | Sequence[float], element: Element = I64, lanes: int | None = None
    ) -> Value:
        numbers = np.broadcast_to(np.asarray(number, element), () if lanes is None else (lanes,))
        return Value(self, ir.Constant(_type(element, lanes), numbers.tolist()), element, lanes)

    def call(self, name: str, result: Value | tuple[Element, int | None], *operands: Value) -> Value:
        """An LLVM intrinsic. `result` is a value of the result's type, or its element type and lanes."""
        element, lanes = (result.element, result.lanes) if isinstance(result, Value) else result
        module = self.function.module
        signature = ir.FunctionType(_type(element, lanes), [operand.ir.type for operand in operands])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return Value(self, self.builder.call(function, [operand.ir for operand in operands]), element, lanes)

    @contextmanager
    def loop(self, count: Value | int, may_be_empty: bool = False) -> Iterator[Value]:
        """Counts from 0 to `count` - 1. A count in a `Value` is at least 1 unless it `may_be_empty`."""
        if isinstance(count, int) and count == 1:
            yield self.constant(0)
            return
        builder, index = self.builder, Variable(self.constant(0))
        body, after = builder.append_basic_block(), builder.append_basic_block()
        if may_be_empty or isinstance(count, int):
            builder.cbranch(index.get().compare("<", count).ir, body, after)
        else:
            builder.branch(body)
        builder.position_at_end(body)
        yield index.get()
        index.set(index.get() + 1)
        builder.cbranch(index.get().compare("!=", count).ir, body, after)
        builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.ir):
            yield

    def finish(self, result: Value | None = None) -> None:
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.ir)

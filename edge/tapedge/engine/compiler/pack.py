"""The kernel that moves rows: it gathers, applies a prologue, interleaves and pads, in one pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import F32, I16, I32, Code, Element, Pointer, Value, interleave, join
from tapedge.engine.compiler.elementwise import Constants, Elementwise
from tapedge.engine.compiler.plan import LINE_BYTES, Address, Plan, Rows, View, round_up
from tapedge.engine.compiler.target import Target

SMALL_STRIDE = 4
MAX_SHUFFLED_STEP = 16
"""Samples up to this many bytes apart are picked from whole vectors, and not loaded one by one."""


def lanes_for(length: int, most: int) -> int:
    """The vector length for rows of `length`: a power of two, no longer than they need."""
    return min(most, 1 << max(length - 1, 0).bit_length())


def load_strided(row: Pointer, element: Element, lanes: int, step: int) -> Value:
    """`lanes` samples that lie `step` bytes apart. It may read all of the `lanes * step` bytes."""
    stride = step // element.itemsize
    if not stride:
        return row.load(element, 1).tile(lanes)
    if step <= MAX_SHUFFLED_STEP and lanes > 1:
        return row.load(element, lanes * stride).pick(range(0, lanes * stride, stride))
    return join([(row + lane * step).load(element, 1) for lane in range(lanes)])


@dataclass(frozen=True)
class Pack:
    """Writes strips, each `group` rows interleaved, `lanes` samples at a time.

    `before` and `after` count the vectors of padding on either side of a strip; None leaves it to the call.
    """

    source: Element
    step: int
    prologue: Elementwise
    element: Element
    group: int
    lanes: int
    unsigned: bool
    before: int | None
    after: int | None

    @property
    def planes(self) -> int:
        """How many strips each group of rows becomes."""
        return 1

    def paddings(self, fill: Value) -> list[Value]:
        """A vector of each plane's padding, from one of the rows'."""
        return [fill]

    def words(self, rows: list[Pointer], at: Value, constants: dict[str, Value]) -> list[Value]:
        """A chunk of each plane, from that many bytes into the rows."""
        mixed = interleave([load_strided(row + at, self.source, self.lanes, self.step) for row in rows])
        if self.element == I16 and self.prologue.widens and len(mixed) >= 8:
            return [self.prologue.widen(mixed.to(I16) << 8, constants)]
        words = self.prologue.apply(mixed, constants).to(self.element)
        return [words ^ -128 if self.unsigned else words]

    def emit(self, code: Code, *arguments: Any) -> None:
        rows, start, table, out, pitch, strips, chunks, filled_bytes, fill, before, after = arguments
        before, after = (
            given if own is None else own for given, own in ((before, self.before), (after, self.after))
        )
        vector_bytes, chunk_bytes = code.target.vector_bytes, self.lanes * self.group * self.element.itemsize
        paddings = self.paddings(fill.to(I32).tile(vector_bytes // 4).view(self.element))
        with code.loop(strips) as strip:
            sources = [rows[strip * self.group + row] for row in range(self.group)]
            constants = self.prologue.load(table, strip, self.group)
            firsts = [out + (strip * self.planes + plane) * pitch for plane in range(self.planes)]
            with code.loop(before) as vector:
                for first, padding in zip(firsts, paddings, strict=True):
                    (first + (vector - before) * vector_bytes).store(padding)
            with code.loop(chunks) as chunk:
                planes = self.words(sources, start + chunk * (self.lanes * self.step), constants)
                for first, words in zip(firsts, planes, strict=True):
                    (first + chunk * chunk_bytes).store(words)
            with code.loop(after) as vector:
                for first, padding in zip(firsts, paddings, strict=True):
                    (first + filled_bytes + vector * vector_bytes).store(padding)


@dataclass(frozen=True, eq=False)
class Packer:
    """Plans the `Pack` calls that read one view. `fill` is the padding's value."""

    plan: Plan
    kernel: Pack
    rows: Rows
    table: Array
    fill: int
    length: int

    @staticmethod
    def of(
        plan: Plan,
        view: View,
        constants: Constants,
        fill: float = 0,
        element: Element | None = None,
        group: int = 1,
        unsigned: bool = False,
        lanes: int | None = None,
    ) -> "Packer":
        element = element or constants.op.result(view.element)
        lanes = lanes or lanes_for(
            view.length, most_lanes(plan.target, view.step, view.element, element, group)
        )
        kernel = Pack(view.element, view.step, constants.op, element, group, lanes, unsigned, 0, 0)
        rows = np.resize(view.rows, round_up(len(view.rows), group))
        word = np.full(4 // element.itemsize, int(fill) ^ -128 if unsigned else fill, element)
        table = constants.table(group)
        return Packer(
            plan,
            kernel,
            plan.rows(replace(view, rows=rows), view.length + lanes),
            table,
            int(word.view(I32)[0]),
            view.length,
        )

    @property
    def word_bytes(self) -> int:
        return self.kernel.group * self.kernel.element.itemsize

    def allocate(self, before: int, samples: int) -> tuple[int, int]:
        """A buffer for strips of `samples`, at most `before` of them padding in front: (address, pitch).

        The address is that of the first strip's first real sample, which is aligned.
        """
        lead = round_up(before * self.word_bytes, LINE_BYTES)
        slack = max(self.kernel.lanes * self.word_bytes, self.plan.target.vector_bytes)
        pitch = lead + round_up(samples * self.word_bytes + slack, LINE_BYTES)
        strips = len(self.rows.virtual) // self.kernel.group * self.kernel.planes
        return self.plan.buffer(strips * pitch) + lead, pitch

    def call(self, out: int, pitch: int, start: int, count: int, pad: tuple[int, int] = (0, 0)) -> None:
        """Pack `count` samples from `start` to `out`, with at least `pad` samples of padding round them."""
        before, after = (-(-side * self.word_bytes // self.plan.target.vector_bytes) for side in pad)
        kernel = replace(
            self.kernel, before=None if before > 2 else before, after=None if after > 2 else after
        )
        strips, chunks = len(self.rows.virtual) // kernel.group, max(-(-count // kernel.lanes), 1)
        places = self.rows, start * kernel.step, self.table, Address(out), pitch
        self.plan.call(kernel, *places, strips, chunks, count * self.word_bytes, self.fill, before, after)

    def window(self, out: int, pitch: int, start: int, count: int) -> int:
        """Pack `count` samples from `start`, padding those outside the view. Gives the first's address."""
        before, first = min(max(-start, 0), count), min(max(start, 0), self.length)
        real = min(count - before, self.length - first)
        self.call(out, pitch, first, real, (before, count - before - real))
        return out - before * self.word_bytes


def most_lanes(target: Target, step: int, source: Element, element: Element, group: int) -> int:
    """For samples `step` bytes apart that become `element`s in words of `group`."""
    if step > SMALL_STRIDE * source.itemsize:
        return 16 if step <= MAX_SHUFFLED_STEP else 8
    if group > 1 or element == F32:
        return 16
    # A core that runs in order needs several vectors, to have other work while it waits.
    return 64 if target.in_order else max(target.vector_bytes, 32)


def copy(
    plan: Plan, view: View, constants: Constants | None = None, pad: tuple[int, int] = (0, 0), fill: float = 0
) -> View:
    """The view as a dense tensor of its own, after a prologue and with padding."""
    packer = Packer.of(plan, view, constants or Constants.of(None, len(view.rows)), fill)
    out, pitch = packer.allocate(pad[0], view.length + pad[1])
    packer.call(out, pitch, 0, view.length, pad)
    rows = out - pad[0] * packer.word_bytes + np.arange(len(view.rows)) * pitch
    return View(rows, view.length + sum(pad), packer.kernel.element, packer.word_bytes)


def filled(plan: Plan, like: View, length: int, fill: float) -> View:
    """One row that holds only `fill`."""
    nothing = View(like.rows[:1], 0, like.element, like.element.itemsize)
    return copy(plan, nothing, pad=(0, length), fill=fill)


def copy_into(plan: Plan, view: View, out: int, pitch: int) -> None:
    """Copy rows, in order, to a place with `LINE_BYTES` to spare after each row or after the last."""
    Packer.of(plan, view, Constants.of(None, len(view.rows))).call(out, pitch, 0, view.length)

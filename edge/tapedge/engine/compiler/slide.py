"""Kernels that slide a window along each channel on its own: pools and depthwise convolution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.code import (
    F32,
    I8,
    I32,
    Code,
    Element,
    Pointer,
    Value,
    Variable,
    interleave,
    join,
)
from tapedge.engine.compiler.dots import Dot, choose_dot
from tapedge.engine.compiler.elementwise import Constants, Elementwise
from tapedge.engine.compiler.layout import channels_first
from tapedge.engine.compiler.pack import SMALL_STRIDE, copy, lanes_for, load_strided
from tapedge.engine.compiler.plan import Address, Plan, View, pad_to, round_up
from tapedge.graph.form import Window

MAX_UNROLLED_STEPS = 16


def _fold(code: Code, count: int, first: Value, add: Callable[[Value, Value | int], Value]) -> Value:
    """`add` over 0 to `count` - 1, unrolled if that is short."""
    running = Variable(first)
    if count <= MAX_UNROLLED_STEPS:
        for index in range(count):
            running.set(add(running.get(), index))
    else:
        with code.loop(count) as counter:
            running.set(add(running.get(), counter))
    return running.get()


@dataclass(frozen=True)
class Largest:
    """The maxima of `outputs` windows, one a lane."""

    element: Element
    window: Window
    outputs: int

    def __call__(self, first: Pointer, _: Pointer) -> Value:
        size = self.element.itemsize

        def tap(index: Value | int) -> Value:
            return load_strided(first + index * size, self.element, self.outputs, self.window.stride * size)

        return _fold(first.code, self.window.width - 1, tap(0), lambda best, at: best.maximum(tap(at + 1)))


@dataclass(frozen=True)
class Across:
    """The maximum or the sum of one wide window, with `lanes` running across it."""

    element: Element
    window: Window
    lanes: int
    largest: bool
    outputs: int = 1

    def __call__(self, first: Pointer, _: Pointer) -> Value:
        (whole, rest), size = divmod(self.window.width, self.lanes), self.element.itemsize
        merge = Value.maximum if self.largest else Value.__add__

        def vector(sample: Value | int) -> Value:
            x = (first + sample * size).load(self.element, self.lanes)
            return x.to(I32) if self.element == I8 and not self.largest else x

        total = _fold(
            first.code, whole - 1, vector(0), lambda so_far, at: merge(so_far, vector((at + 1) * self.lanes))
        )
        if rest:
            # The last vector ends with the window. A sum must leave out the lanes that it has had already.
            last, lanes = vector(self.window.width - self.lanes), np.arange(self.lanes)
            new = np.where(lanes >= self.lanes - rest, lanes, self.lanes).tolist()
            total = merge(total, last if self.largest else last.pick(new, last.match(0)))
        return total.reduce(merge)


@dataclass(frozen=True)
class Weighted:
    """The weighted sums of `outputs` windows, one a lane, taking `group` neighbouring taps in each step.

    Int8 taps fill the words of the CPU's multiply step. Float taps are grouped by the stride, so that whole
    vectors are multiplied as they lie, and neighbouring lanes are added only at the end.
    """

    dot: Dot
    window: Window
    outputs: int

    @property
    def group(self) -> int:
        window = self.window
        if self.dot.element != F32:
            return self.dot.group
        return window.stride if window.dilation == 1 and window.stride == 2 <= window.width else 1

    @property
    def steps(self) -> int:
        return -(-self.window.width // self.group)

    def arrange(self, weights: Array) -> Array:
        """(channels, steps x group). The last step ends with the window, so it never meets stale memory."""
        overlap = -self.window.width % self.group if self.steps > 1 else 0
        spaced = np.insert(weights, [(self.steps - 1) * self.group] * overlap, 0, axis=1)
        return np.asarray(pad_to(spaced.T, self.group).T, self.dot.element)

    def __call__(self, first: Pointer, weights: Pointer) -> Value:
        code, dot, window = first.code, self.dot, self.window
        size, lanes = 4 if dot.element == F32 else 1, code.target.vector_bytes // 4

        def add(total: Value, step: Value | int) -> Value:
            tap = (code.constant(step) if isinstance(step, int) else step) * self.group
            factors = (weights + tap * dot.element.itemsize).load(dot.element, self.group)
            at = first + tap.minimum(max(window.width - self.group, 0)) * (window.dilation * size)
            if dot.element == F32:
                x = load_strided(at, F32, len(total), window.stride * size // self.group)
                return dot.step(total, x, total.match(factors))
            word, count = factors.view(dot.word).tile(lanes), max(lanes, 16 // self.group * code.target.arm)
            words = join(
                [self._words(at + start * window.stride, count) for start in range(0, self.outputs, count)]
            )
            return join(
                [dot.step(*parts, word) for parts in zip(total.split(lanes), words.split(lanes), strict=True)]
            )

        spread = self.group // dot.group
        total = _fold(code, self.steps, code.constant(0, dot.sum, self.outputs * spread), add)
        return reduce(Value.__add__, total.unzip(spread))

    def _words(self, first: Pointer, lanes: int) -> Value:
        window, taps = self.window, range(self.group)
        if self.group > 1 and window.dilation == 1 and window.stride <= SMALL_STRIDE:
            order = [lane * window.stride + tap for lane in range(lanes) for tap in taps]
            x = first.load(I8, 1 << max(order).bit_length()).pick(order)
        else:
            x = interleave(
                [load_strided(first + tap * window.dilation, I8, lanes, window.stride) for tap in taps]
            )
        return (x ^ -128 if self.dot.unsigned else x).to(self.dot.element).view(self.dot.word)


@dataclass(frozen=True)
class Slide:
    """Runs `combine` along each row. Sums get the row's bias, and `edge_gains` an output each."""

    combine: Largest | Across | Weighted
    step: int
    biased: bool
    edge_gains: bool
    epilogue: Elementwise

    def emit(self, code: Code, *arguments: Any) -> None:
        rows, weights, weight_bytes, biases, gains, table, out, pitch, channels, chunks = arguments
        outputs = self.combine.outputs
        with code.loop(channels) as channel:
            row, constants = rows[channel], self.epilogue.load(table, channel)
            with code.loop(chunks) as chunk:
                total = self.combine(row + chunk * (outputs * self.step), weights + channel * weight_bytes)
                if self.biased:
                    total = total + (biases + channel * 4).load(total.element)
                if self.edge_gains:
                    total = total.to(F32) * (gains + chunk * (outputs * 4)).load(F32, outputs)
                result = self.epilogue.apply(total, constants)
                (out + channel * pitch + chunk * (outputs * result.element.itemsize)).store(result)


def plan_max_pool(plan: Plan, view: View, window: Window) -> View:
    view, window, length = _padded(plan, view, window, -128 if view.element == I8 else -np.inf)
    lanes = lanes_for(length, plan.target.vector_bytes // view.element.itemsize)
    combine = _across(plan, view, window, length, largest=True) or Largest(view.element, window, lanes)
    return _slide(plan, view, length, combine, Constants.of(None, len(view.rows)))


def plan_sums(
    plan: Plan,
    view: View,
    window: Window,
    zero: int,
    constants: Constants,
    weights: Array | None = None,
    bias: Array | int = 0,
    edge_gains: Array | None = None,
) -> View:
    """Window sums less the input's `zero` point, with (channels, width) `weights` or with none."""
    view, window, length = _padded(plan, view, window, zero)
    plain = _across(plan, view, window, length, largest=False) if weights is None else None
    total = I32 if view.element == I8 else F32
    if plain:
        biases = np.full(len(view.rows), -zero * window.width).astype(total)
        return _slide(plan, view, length, plain, constants, None, biases, edge_gains)
    weights = np.ones((len(view.rows), window.width), view.element) if weights is None else weights
    dot, vector = choose_dot(plan.target, weights), plan.target.vector_bytes // 4
    # A core that runs in order needs more sums at once, to have other work while it waits.
    most = 4 * vector if vector == 16 else 16 * (1 + plan.target.in_order)
    weighted = Weighted(dot, window, max(lanes_for(length, most), 16))
    biases = dot.biases(bias, weights, zero)
    return _slide(plan, view, length, weighted, constants, weighted.arrange(weights), biases, edge_gains)


def _padded(plan: Plan, view: View, window: Window, fill: float) -> tuple[View, Window, int]:
    """A dense view that holds the padding, the window without it, and the number of outputs."""
    view = channels_first(plan, view)
    if window.padded:
        view = copy(plan, view, pad=window.pad, fill=fill)
    return (
        view,
        Window(window.width, window.stride, window.dilation),
        (view.length - window.span) // window.stride + 1,
    )


def _across(plan: Plan, view: View, window: Window, length: int, largest: bool) -> Across | None:
    if window.width <= 4 or (length > 1 and window.stride <= SMALL_STRIDE):
        return None
    lanes = lanes_for(window.width + 1, plan.target.vector_bytes * (2 if largest else 1)) // 2
    return Across(view.element, window, lanes, largest)


def _slide(
    plan: Plan,
    view: View,
    length: int,
    combine: Largest | Across | Weighted,
    constants: Constants,
    weights: Array | None = None,
    biases: Array | None = None,
    gains: Array | None = None,
) -> View:
    channels, window, room = len(view.rows), combine.window, round_up(length, combine.outputs)
    kernel = Slide(combine, window.stride * view.step, biases is not None, gains is not None, constants.op)
    weights, biases, gains = (np.zeros(0) if table is None else table for table in (weights, biases, gains))
    result, pitch = plan.tensor(channels, length, constants.op.result(view.element), room)
    # A step may load a whole vector, and a whole word of taps, past the last sample that it needs.
    rows = plan.rows(
        view, room * window.stride + window.span + 4 * window.dilation + plan.target.vector_bytes
    )
    operands = (
        rows,
        weights,
        weights.nbytes // channels,
        biases,
        pad_to(gains, combine.outputs),
        constants.table(),
    )
    plan.call(kernel, *operands, Address(int(result.rows[0])), pitch, channels, room // combine.outputs)
    return result

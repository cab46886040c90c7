"""Changes how a tensor lies in memory: with each channel in a row, or channels last."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.engine.compiler.code import F32, Code, Element, transpose
from tapedge.engine.compiler.elementwise import Constants
from tapedge.engine.compiler.pack import Packer, copy, copy_into, lanes_for
from tapedge.engine.compiler.plan import LINE_BYTES, Plan, Rows, View, pad_to, round_up

_GATHERED = 8
_MANY_VALUES = 16
_FEW_ROWS = 4
"""So few rows are interleaved, since a square block would be mostly empty."""


@dataclass(frozen=True)
class TransposeBlocks:
    """Transposes dense rows in square blocks of `size`."""

    element: Element
    size: int

    def emit(self, code: Code, *arguments: Any) -> None:
        rows, out, pitch, strips, chunks = arguments
        block_bytes = self.size * self.element.itemsize
        with code.loop(strips) as strip, code.loop(chunks) as chunk:
            sources = (rows[strip * self.size + row] + chunk * block_bytes for row in range(self.size))
            for row, vector in enumerate(transpose([at.load(self.element, self.size) for at in sources])):
                (out + (chunk * self.size + row) * pitch + strip * block_bytes).store(vector)


@dataclass(frozen=True)
class Gather:
    """Puts the one sample of each row side by side."""

    element: Element

    def emit(self, code: Code, *arguments: Any) -> None:
        rows, out, chunks = arguments
        with code.loop(chunks) as chunk:
            for lane in range(_GATHERED):
                row = chunk * _GATHERED + lane
                (out + row * self.element.itemsize).store(rows[row].load(self.element))


def transposed(plan: Plan, view: View) -> View:
    """Channels for samples. It is free unless the rows lie unevenly."""
    if (spacing := view.spacing) is None:
        return transposed(plan, channels_last(plan, view))
    return View(view.rows[0] + np.arange(view.length) * view.step, len(view.rows), view.element, spacing)


def channels_last(plan: Plan, view: View) -> View:
    """The same tensor with the channels of each sample side by side, and samples that do not overlap."""
    count, size = len(view.rows), view.element.itemsize
    if view.channels_last and (view.step >= count * size or view.length == 1):
        return view
    if view.length == 1:
        rows = pad_to(view.rows, _GATHERED, "edge")
        result = plan.channels_last(count, 1, view.element, len(rows), 1)
        plan.call(Gather(view.element), Rows(rows), result.address(), len(rows) // _GATHERED)
        return result
    if count <= _FEW_ROWS:
        packer = Packer.of(plan, view, Constants.of(None, count), group=count)
        out, pitch = packer.allocate(0, view.length)
        packer.call(out, pitch, 0, view.length)
        return View(out + np.arange(count) * size, view.length, view.element, count * size)
    view = channels_first(plan, view)
    most = plan.target.vector_bytes // 4 if view.element == F32 else 16
    block = lanes_for(min(count, view.length), most)
    rows, room = pad_to(view.rows, block, "edge"), round_up(view.length, block)
    result = plan.channels_last(count, view.length, view.element, len(rows), room)
    places = plan.rows(replace(view, rows=rows), room), result.address(), result.step
    plan.call(TransposeBlocks(view.element, block), *places, len(rows) // block, room // block)
    return result


def channels_first(plan: Plan, view: View) -> View:
    """The same tensor with dense rows."""
    if view.dense or view.length == 1:
        return replace(view, step=view.element.itemsize)
    # Channels that lie last are transposed whole, even if only some are wanted, or in another order.
    first, size = view.rows.min(), view.element.itemsize
    if _FEW_ROWS <= np.ptp(view.rows) // size < min(view.step // size, 8 * len(view.rows)):
        every = replace(view, rows=np.arange(first, view.rows.max() + 1, size))
        rows = transposed(plan, channels_last(plan, transposed(plan, every)))
        return replace(rows, rows=rows.rows[(view.rows - first) // size])
    return copy(plan, view)


def flat(plan: Plan, view: View) -> View:
    """All the values in one dense row, channel after channel."""
    size = view.element.itemsize
    if view.length == 1:
        view = transposed(plan, channels_last(plan, view))
    elif view.channels_last and len(view.rows) > _FEW_ROWS:
        view = channels_first(plan, view)
    row_bytes, start = view.length * size, view.rows[:1]
    if not (view.dense and (len(view.rows) == 1 or view.spacing == row_bytes)):
        start = np.array([plan.buffer(len(view.rows) * row_bytes + LINE_BYTES)])
        copy_into(plan, view, int(start[0]), row_bytes)
    return View(start, len(view.rows) * view.length, view.element, size)


def shaped(row: View, channels: int, length: int) -> View:
    return replace(row, rows=row.rows[0] + np.arange(channels) * (length * row.step), length=length)


def reshaped(plan: Plan, view: View, channels: int, length: int) -> View:
    """The same values, channel after channel, in another shape. Cutting rows into pieces is free."""
    if view.length % length == 0:
        pieces = view.rows[:, None] + np.arange(0, view.length, length) * view.step
        return replace(view, rows=pieces.ravel(), length=length)
    return shaped(flat(plan, view), channels, length)


def stack(plan: Plan, parts: list[View]) -> View:
    """Concatenation along channels, which is free between views of one step."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].length == 1:
        # A few values from each part are cheaper to gather later, one by one.
        if sum(len(part.rows) for part in parts) > _MANY_VALUES * len(parts):
            return transposed(plan, _joined(plan, [flat(plan, part) for part in parts]))
    elif all(part.lanes_along_channels for part in parts):
        return transposed(plan, _joined(plan, [transposed(plan, part) for part in parts]))
    if len({part.step for part in parts}) > 1:
        parts = [channels_first(plan, part) for part in parts]
    return replace(parts[0], rows=np.concatenate([part.rows for part in parts]))


def chain(plan: Plan, parts: list[View]) -> View:
    """Concatenation along time."""
    channels, length = len(parts[0].rows), sum(part.length for part in parts)
    if channels <= _FEW_ROWS or not all(part.length == 1 or part.lanes_along_channels for part in parts):
        return _joined(plan, parts)
    samples, pitch = plan.tensor(length, channels, parts[0].element, round_up(channels, LINE_BYTES))
    done = 0
    for part in parts:
        copy_into(plan, transposed(plan, channels_last(plan, part)), int(samples.rows[done]), pitch)
        done += part.length
    return transposed(plan, samples)


def _joined(plan: Plan, parts: list[View]) -> View:
    """Each row of the parts, end to end."""
    length = sum(part.length for part in parts)
    result, pitch = plan.tensor(len(parts[0].rows), length, parts[0].element, length + LINE_BYTES)
    done = 0
    for part in parts:
        copy_into(plan, channels_first(plan, part), int(result.skip(done).rows[0]), pitch)
        done += part.length
    return result

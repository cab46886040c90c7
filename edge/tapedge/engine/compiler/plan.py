"""A compiled network as data: a list of kernel calls over one arena and one block of constants.

While planning, a place in the arena is a virtual address, `buffer number << 32 | byte offset`. `Plan.link`
gives each buffer a real place, reusing the space of those that no later call names.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.compiler.binary import NodeCalls
from tapedge.engine.compiler.code import Code, Element, Pointer, Value
from tapedge.engine.compiler.target import Target
from tapedge.errors import UnsupportedError

LINE_BYTES = 64
MAX_BYTES = 1 << 30
MAX_CALLS = 200_000
RECORD_WORDS = 16
"""A call is stored as this many int32s: the offset of its kernel's code, then its arguments."""

_OFFSET_MASK = (1 << 32) - 1


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def largest_factor(number: int, most: int) -> int:
    return max(factor for factor in range(1, most + 1) if number % factor == 0)


def pad_to(values: Array, multiple: int, mode: Any = "constant") -> Array:
    """`values` with its first axis filled up to a multiple."""
    missing = -len(values) % multiple
    return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1), mode) if missing else values


class Kernel(Hashable, Protocol):
    """What a function is specialised on. Calls with equal kernels share their machine code.

    Its `repr` names that code in the cache, so it must show all that `emit` depends on.
    """

    def emit(self, code: Code, *arguments: Any) -> None:
        """Write the body. `Address` and array arguments arrive as `Pointer`s, integers as `Value`s."""


@dataclass(frozen=True)
class Address:
    """An argument that points into the arena."""

    virtual: int


@dataclass(frozen=True, eq=False)
class Rows:
    """An argument that lists places in the arena. It arrives as a `RowTable`."""

    virtual: Array


@dataclass(frozen=True)
class RowTable:
    arena: Pointer
    offsets: Pointer

    def __getitem__(self, index: Value) -> Pointer:
        return self.arena + (self.offsets + index * 4).load(np.dtype(np.int32))


Argument = int | Address | Rows | Array


@dataclass(frozen=True, eq=False)
class View:
    """A tensor as the virtual address of each channel's first sample, and the bytes between its samples.

    Concatenating, slicing and transposing change only the view. Memory past a row's `length` holds anything.
    """

    rows: Array
    length: int
    element: Element
    step: int

    @property
    def dense(self) -> bool:
        return self.step == self.element.itemsize

    @property
    def spacing(self) -> int | None:
        """The bytes from each row to the next, if they rise evenly in one buffer."""
        gaps = np.diff(self.rows) if len(self.rows) > 1 else [self.element.itemsize]
        even = gaps[0] > 0 and np.ptp(gaps) == 0 and np.ptp(self.rows >> 32) == 0
        return int(gaps[0]) if even else None

    @property
    def channels_last(self) -> bool:
        """Whether the channels of each sample lie side by side."""
        return self.spacing == self.element.itemsize

    @property
    def lanes_along_channels(self) -> bool:
        """Whether vectors can be loaded along its channels, and not along its samples."""
        return len(self.rows) > 1 and not self.dense and self.channels_last

    def address(self, sample: int = 0) -> Address:
        """That of a sample in the first row."""
        return Address(int(self.rows[0]) + sample * self.step)

    def skip(self, samples: int) -> "View":
        return replace(self, rows=self.rows + samples * self.step, length=self.length - samples)


@dataclass(frozen=True)
class Linked:
    """`constants` begins with the calls' records; `places` are arena offsets."""

    constants: bytes
    arena_bytes: int
    places: list[int]


@dataclass
class Plan:
    target: Target
    calls: list[tuple[Kernel, Sequence[Argument]]] = field(default_factory=list)
    nodes: list[NodeCalls] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)

    def buffer(self, size: int) -> int:
        self.sizes.append(size)
        check_size(size)
        return len(self.sizes) - 1 << 32

    def tensor(self, channels: int, length: int, element: Element, room: int = 0) -> tuple[View, int]:
        """A new tensor with `room` samples a row, if that is more than its length, and its bytes a row."""
        row_bytes = max(length, room) * element.itemsize
        pitch = round_up(row_bytes, LINE_BYTES) if row_bytes > LINE_BYTES // 2 else row_bytes
        # Rows a power of two apart would all fall in the same few sets of the cache.
        pitch += LINE_BYTES * (pitch % 1024 == 0)
        rows = self.buffer(channels * pitch) + np.arange(channels) * pitch
        return View(rows, length, element, element.itemsize), pitch

    def channels_last(self, channels: int, length: int, element: Element, pitch: int, room: int) -> View:
        """A new tensor with `room` for that many samples, each of `pitch` values side by side."""
        size = element.itemsize
        return View(
            self.buffer(room * pitch * size) + np.arange(channels) * size, length, element, pitch * size
        )

    def rows(self, view: View, samples: int) -> Rows:
        """The view's rows, with their buffers grown so that reading `samples` of each stays inside them."""
        for number in np.unique(view.rows >> 32).tolist():
            last = int(view.rows[view.rows >> 32 == number].max()) & _OFFSET_MASK
            self.sizes[number] = max(self.sizes[number], last + samples * view.step)
        return Rows(view.rows)

    def address(self, virtual: int, size: int) -> Address:
        """That place, with its buffer grown so that `size` bytes from there lie inside it."""
        number, end = int(virtual) >> 32, (int(virtual) & _OFFSET_MASK) + size
        self.sizes[number] = max(self.sizes[number], check_size(end))
        return Address(int(virtual))

    def call(self, kernel: Kernel, *arguments: Argument) -> None:
        self.calls.append((kernel, arguments))
        if len(self.calls) > MAX_CALLS:
            raise UnsupportedError(f"it needs more than {MAX_CALLS:,} kernel calls")

    def take_back(self, first: int) -> list[tuple[Kernel, Sequence[Argument]]]:
        """Removes the calls from the `first` on and gives them, to be made wherever they are wanted."""
        taken, self.calls = self.calls[first:], self.calls[:first]
        return taken

    def kernels(self) -> dict[Kernel, Sequence[Argument]]:
        """Each distinct kernel, with the arguments of one of its calls."""
        return dict(self.calls)

    def link(self, kept: Sequence[int], entries: Mapping[Kernel, int]) -> Linked:
        """Lay out the arena and the constants. The buffers of the `kept` addresses are never reused."""
        bases = self._place_buffers(kept)

        def place(virtual: Any) -> Any:
            return bases[virtual >> 32] + (virtual & _OFFSET_MASK)

        records = np.zeros((len(self.calls), RECORD_WORDS), np.int32)
        constants, stored, offsets = bytearray(records.nbytes), {}, {}

        def store(table: Array) -> int:
            """Equal tables are kept once, as the weights of an unrolled recurrence are."""
            if (content := table.tobytes()) not in offsets:
                constants.extend(bytes(-len(constants) % LINE_BYTES))
                offsets[content] = check_size(len(constants))
                constants.extend(content)
            return offsets[content]

        for record, (kernel, arguments) in zip(records, self.calls, strict=True):
            record[0] = entries[kernel]
            for index, argument in enumerate(arguments, 1):
                if isinstance(argument, Rows | np.ndarray):
                    if id(argument) not in stored:
                        stored[id(argument)] = store(
                            place(argument.virtual).astype(np.int32)
                            if isinstance(argument, Rows)
                            else argument
                        )
                    record[index] = stored[id(argument)]
                else:
                    record[index] = place(argument.virtual) if isinstance(argument, Address) else argument
        constants[: records.nbytes] = records.tobytes()
        # A vector of constants may be loaded whole when only its first lanes are wanted.
        constants += bytes(LINE_BYTES)
        return Linked(
            bytes(constants), int((bases + self.sizes).max()), [int(place(address)) for address in kept]
        )

    def _place_buffers(self, kept: Sequence[int]) -> Array:
        """Each buffer goes at the lowest offset that is free from its first call to its last."""
        spans = {address >> 32: [0, len(self.calls)] for address in kept}
        for index, (_, arguments) in enumerate(self.calls):
            for argument in arguments:
                if isinstance(argument, Address | Rows):
                    for number in set(np.ravel(argument.virtual >> 32).tolist()):
                        span = spans.setdefault(number, [index, index])
                        span[1] = max(span[1], index)
        bases = np.zeros(len(self.sizes), np.int64)
        live: list[tuple[int, int, int]] = []
        for number, (first, last) in spans.items():
            live = sorted(entry for entry in live if entry[2] >= first)
            base, size = 0, round_up(self.sizes[number], LINE_BYTES)
            for start, end, _ in live:
                if base + size <= start:
                    break
                base = end
            live.append((base, check_size(base + size), last))
            bases[number] = base
        return bases


def check_size(size: int) -> int:
    if size > MAX_BYTES:
        raise UnsupportedError(f"it needs more than {MAX_BYTES >> 20} MiB of working memory")
    return size

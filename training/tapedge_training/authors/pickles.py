"""Reads pickles as data. Nothing that a pickle names is imported or called.

`pickle.Unpickler` with an allow-list stops foreign code, but a few bytes can still make it allocate gigabytes
or hash for ever, and NumPy's own `__setstate__` trusts its input. So `parse` only records what the opcodes
ask for, and `Unpacker` builds plain values from the records, within a budget set by the file's size.
"""

import io
import pickletools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import DataError, TapedgeError

MAX_FILE_BYTES = 4 << 30
MAX_DEPTH = 32
SPARE_STEPS = 500_000
BYTES_PER_STEP = 32
"""A pickle may take `SPARE_STEPS` opcodes, and one more for each so many bytes; a tap takes about 40."""

DATA_NAMES = re.compile(
    r"numpy\.(ndarray|dtype)|numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)"
    r"|_codecs\.encode|collections\.(OrderedDict|defaultdict)|(builtins|__builtin__)\.(bytes|dict|list)"
)
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, slots=True, repr=False)
class Record:
    """An object that a pickle asks for: `name(*arguments)`, given `state`, then filled with `items`.

    A dictionary's items are its keys and values in turn.
    """

    name: str
    arguments: Any = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)


def load_pickle(path: Path) -> Any:
    """The dictionaries, lists, tuples, text, numbers and (read-only) NumPy arrays in a file."""
    with refusing(path, DataError), _SizedFile(path) as file:
        if file.size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 30} GB")
        return Unpacker(file.size).unpack(parse(file, file.size, DATA_NAMES))


@contextmanager
def refusing(path: Path, kind: type[TapedgeError], advice: str = "") -> Iterator[None]:
    """Words whatever a malformed pickle causes as one error."""
    try:
        yield
    except OSError as error:
        raise kind(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = str(error)[:300] if type(error) is ValueError else "it is damaged"
        raise kind(f"{path} is not a pickle that tapedge reads: {cause}.{advice}") from error


def parse(file: IO[bytes], size: int, allowed: re.Pattern[str]) -> Any:
    """The literals, tuples and `Record`s in a pickle of `size` bytes that names only what is `allowed`."""
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    steps = SPARE_STEPS + size // BYTES_PER_STEP
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > steps:
            raise ValueError("it holds too many objects for its size")
        match opcode.name:
            case name if name in _LITERALS:
                stack.append(argument)
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument or 0])
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "MARK":
                below.append(stack)
                stack = []
            case "TUPLE":
                below[-1].append(tuple(stack))
                stack = below.pop()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple([stack.pop() for _ in opcode.stack_before][::-1]))
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append(Record(opcode.name.removeprefix("EMPTY_").lower()))
            case "SETITEMS" | "APPENDS":
                below[-1][-1].items += stack
                stack = below.pop()
            case "SETITEM" | "APPEND":
                items = [stack.pop() for _ in opcode.stack_before[1:]][::-1]
                stack[-1].items += items
            case "REDUCE" | "NEWOBJ":
                arguments = stack.pop()
                stack.append(Record(stack.pop().name, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "GLOBAL":
                stack.append(_named(str(argument).split(" "), allowed))
            case "STACK_GLOBAL":
                stack.append(_named([stack.pop(-2), stack.pop()], allowed))
            case "BINPERSID":
                stack.append(Record("stored", stack.pop()))
            case "PROTO" | "FRAME" | "READONLY_BUFFER" | "STOP":
                pass
            case name:
                raise ValueError(f"it uses the opcode {name}")
    return stack.pop()


def _named(parts: list[str], allowed: re.Pattern[str]) -> Record:
    name = ".".join(part[:100] for part in parts)
    if not allowed.fullmatch(name):
        raise ValueError(f"it asks for {name!r}, which is not on the allow-list")
    return Record(name.rpartition(".")[2])


class Unpacker:
    """Builds plain values. One that is shared is charged each time, so the result stays small when walked."""

    def __init__(self, size: int) -> None:
        self.bytes_left = 2 * size + SPARE_STEPS * BYTES_PER_STEP
        self.builders: dict[str, Callable[[Record, Callable[[Any], Any]], Any]] = {
            "dict": _dictionary,
            "OrderedDict": _dictionary,
            "defaultdict": _dictionary,
            "list": lambda record, unpack: [unpack(item) for item in record.items],
            "bytes": lambda record, unpack: b"",
            "encode": lambda record, unpack: record.arguments[0].encode("latin1"),
            "dtype": _number_type,
            "scalar": lambda record, unpack: _array(*unpack(record.arguments)[::-1]).item(),
            "_frombuffer": lambda record, unpack: _array(*unpack(record.arguments)),
            "_reconstruct": _reconstructed,
        }

    def unpack(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        if isinstance(value, tuple):
            value = tuple(self.unpack(item, depth + 1) for item in value)
        elif isinstance(value, Record):
            value = self.builders[value.name](value, lambda part: self.unpack(part, depth + 1))
        self.bytes_left -= BYTES_PER_STEP + (len(value) if isinstance(value, str | bytes | bytearray) else 0)
        if self.bytes_left < 0:
            raise ValueError("it unfolds to far more than its size")
        return value


def _dictionary(record: Record, unpack: Callable[[Any], Any]) -> dict[str | int, Any]:
    keys = [unpack(key) for key in record.items[::2]]
    if not all(isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 60) for key in keys):
        raise ValueError("a dictionary has a key that is neither text nor a whole number")
    return dict(zip(keys, map(unpack, record.items[1::2]), strict=True))


def _number_type(record: Record, _: Callable[[Any], Any]) -> np.dtype[Any]:
    code = record.state[1][:1] + record.arguments[0][:4]
    if not isinstance(code, str) or not re.fullmatch(r"[<>|=]([iu][1248]|f[248]|b1)", code):
        raise ValueError("it holds an array of something other than numbers")
    return np.dtype(code)


def _reconstructed(record: Record, unpack: Callable[[Any], Any]) -> Array:
    _, shape, kind, by_column, content = unpack(record.state)
    return _array(content, kind, shape, "F" if by_column is True else "C")


def _array(content: Any, kind: Any, shape: Any = (), order: Any = "C") -> Array:
    if not isinstance(kind, np.dtype):
        raise TypeError
    return np.frombuffer(content, kind).reshape(shape, order=order)


class _SizedFile(io.BufferedReader):
    """Never sets aside more than the file holds, whatever length an opcode claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.size = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self.size))

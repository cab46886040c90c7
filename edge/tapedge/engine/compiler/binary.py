"""A compiled network: all that running it needs, and what the cache keeps."""

import io
import json
from dataclasses import dataclass
from typing import NamedTuple

_BLOCKS = "code", "trampoline", "constants"


class NodeCalls(NamedTuple):
    """The calls that one node makes, for profiles."""

    name: str
    first_call: int
    calls: int
    multiplies: int


@dataclass(frozen=True)
class Binary:
    """Machine code and its constants. The offsets are those of float32 values in the arena."""

    code: bytes
    trampoline: bytes
    constants: bytes
    calls: int
    arena_bytes: int
    input_offset: int
    output_offset: int
    input_shape: tuple[int, int]
    output_sizes: dict[str, int]
    ends_in_softmax: bool
    nodes: list[NodeCalls]

    def to_bytes(self) -> bytes:
        """A line of JSON, in which blocks of bytes are given by their length, and then the blocks."""
        header = json.dumps(vars(self), default=len).encode()
        return b"".join([header, b"\n", *(getattr(self, name) for name in _BLOCKS)])

    @staticmethod
    def from_bytes(content: bytes) -> "Binary":
        stream = io.BytesIO(content)
        header = json.loads(stream.readline())
        header |= {"input_shape": tuple(header["input_shape"])}
        header |= {name: stream.read(header[name]) for name in _BLOCKS}
        return Binary(**header | {"nodes": [NodeCalls(*node) for node in header["nodes"]]})

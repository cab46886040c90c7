"""Checked JSON for what users keep: versioned documents, their parts and the arrays in them."""

import base64
import json
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationError

from tapedge.arrays import Array
from tapedge.errors import ModelError, TapedgeError

VERSION = 2
_TYPES = ("<f4", "<f8", "|b1", "|u1", "<u2", "<u4")


def _to_matrix(value: Any) -> Array:
    if isinstance(value, dict):
        kind, shape, data = value.get("type"), value.get("shape"), value.get("base64")
        if kind not in _TYPES or not isinstance(data, str) or not isinstance(shape, list):
            raise ValueError("expected a type, a shape and base64 data")
        if not all(type(size) is int for size in shape):
            raise ValueError("expected whole numbers in its shape")
        value = np.frombuffer(base64.b64decode(data), kind).reshape(shape)
    if not isinstance(value, np.ndarray) or not (np.abs(value) < 1e30).all():
        raise ValueError("expected an array of finite numbers")
    return value


def _from_matrix(matrix: Array) -> dict[str, Any]:
    kind = matrix.dtype.str if matrix.dtype.str in _TYPES else "<f8"
    return {
        "type": kind,
        "shape": matrix.shape,
        "base64": base64.b64encode(matrix.astype(kind).tobytes()).decode(),
    }


Matrix = Annotated[Array, PlainValidator(_to_matrix), PlainSerializer(_from_matrix)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def changed(self, **fields: Any) -> Self:
        """A copy with these fields in place of its own."""
        return self.model_copy(update=fields)


class Stored(Part):
    """A part that is kept as JSON, with a format version."""

    version: int = VERSION

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Reads any version up to today's. Raises a clause, for the caller to put the file's name to."""
        what = f"the {cls.__name__.lower()}"
        try:
            content = json.loads(text)
            found = content.get("version") if isinstance(content, dict) else None
            if found == 1:
                from tapedge.migrations.card import upgraded

                content = upgraded(content)
            if not isinstance(found, int) or found <= VERSION:
                return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ModelError(f"{what} is damaged at {place[:80]!r}: {first['msg']}") from error
        except (ValueError, RecursionError, OverflowError, TapedgeError) as error:
            raise ModelError(f"{what} is damaged: {str(error).rstrip('.')}") from error
        raise ModelError(f"{what} has format version {found}, newer than {VERSION}; update tapedge")

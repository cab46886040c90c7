"""Finding a model file, reading its bytes and telling its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from tapedge.errors import ModelError

MAX_MODEL_BYTES = 256 << 20
BUNDLED = Path(__file__).parents[1] / "models"
_ONNX_TAG = b"\x08"
_ZIP_FIRST_NAME = 30

Format = Literal["tflite", "onnx", "npz"]


def find_model(path: str | Path) -> Path:
    """`path`, or the bundled model of that bare name when there is no such file."""
    path = Path(path)
    if len(path.parts) == 1 and not os.path.lexists(path) and os.path.lexists(BUNDLED / path):
        return BUNDLED / path
    return path


def read_model_bytes(path: str | Path) -> bytes:
    """The model as one self-contained file.

    PyTorch puts the weights of `x.onnx` in `x.onnx.data`. That is the only other file that is ever read,
    and not through a link.
    """
    path = find_model(path)
    content, weights = _read(path), Path(f"{path}.data")
    if content[:1] != _ONNX_TAG or not os.path.lexists(weights) or weights.is_symlink():
        return content
    from tapedge.graph.formats.onnx import with_weights

    stored = _read(weights)
    with naming(path):
        return with_weights(content, weights.name, stored)


def _read(path: Path) -> bytes:
    try:
        if not path.is_file():
            found = "is not a file" if path.exists() else "does not exist"
            raise ModelError(f"The model {path} {found}; give the path of a model file.")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"The model {path} is larger than the limit of {MAX_MODEL_BYTES >> 20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}.") from error


def format_of(content: bytes) -> Format:
    """Goes by the first bytes, whatever the file is called. ONNX has no mark but its first field's tag."""
    if content[4:8] == b"TFL3":
        return "tflite"
    if content[:1] == _ONNX_TAG:
        return "onnx"
    if content[:2] == b"PK" and b"/data.pkl" in content[:300]:
        raise ModelError("it is a PyTorch checkpoint; export it to a model file first")
    if content[1:4] == b"HDF" or content.startswith(b"metadata.json", _ZIP_FIRST_NAME):
        raise ModelError("it is a Keras model; convert it with tf.lite.TFLiteConverter first")
    if content[:2] == b"PK":
        return "npz"
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer, not the model itself; fetch that with git lfs pull")
    if not content:
        raise ModelError("it is empty")
    raise ModelError("it is not a TFLite or ONNX model, nor an .npz one; check the order of the arguments")


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Makes a whole sentence, with the file's name, of the clause that a reader raises."""
    try:
        yield
    except ModelError as error:
        raise type(error)(f"Cannot use {path}: {error}.") from error

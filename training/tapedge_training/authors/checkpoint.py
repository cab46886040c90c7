"""The weights in the coin-tap authors' checkpoints, read without PyTorch and without running the pickle.

A checkpoint is a zip file that holds a pickle of the whole module and a member for each tensor's values.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge_training.authors.pickles import Record, Unpacker, parse, refusing

MAX_UNZIPPED_BYTES = 64 << 20
STORAGES: dict[str, np.dtype[Any]] = {"FloatStorage": np.dtype("<f4"), "LongStorage": np.dtype("<i8")}
LAYERS = (
    *("DenseNet", "Bottleneck", "Transition", "DANNet", "Sequential", "ModuleList"),
    *("Conv1d", "BatchNorm1d", "ReLU", "MaxPool1d", "AdaptiveAvgPool1d", "Linear"),
)
CHECKPOINT_NAMES = re.compile(
    rf"(lib|torch\.nn\.modules)\.\w+\.({'|'.join(LAYERS)})|torch\.({'|'.join(STORAGES)})"
    r"|torch\._utils\._rebuild_(tensor_v2|parameter)|collections\.OrderedDict|__builtin__\.set"
)

Unpack = Callable[[Any], Any]


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in (".pkl", ".pt", ".pth")


def read_checkpoint(path: Path) -> dict[str, Array]:
    """The DenseNet's arrays under the authors' names, in running order.

    An adapted checkpoint keeps the network under `sharedNet` and its real head in `cls_fc`.
    """
    with refusing(path, ModelError, " Save a network of your own with torch.onnx.export."):
        try:
            with zipfile.ZipFile(path) as archive:
                saved = _load(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError("it is not an intact zip file as torch.save writes them") from error
        arrays = {
            name.removeprefix("sharedNet."): array
            for name, array in saved.items()
            if "fine_tune_layers." not in name and isinstance(array, np.ndarray)
        }
    for name in [name for name in arrays if name.startswith("cls_fc.")]:
        arrays[name.replace("cls_fc.", "linear.")] = arrays.pop(name)
    return arrays


def _load(archive: zipfile.ZipFile) -> Any:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNZIPPED_BYTES:
        raise ValueError(f"it unzips to more than {MAX_UNZIPPED_BYTES >> 20} MB")
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "data.pkl" not in members or any(m.compress_type > zipfile.ZIP_DEFLATED for m in members.values()):
        raise ValueError("it is a zip file that torch.save did not write")

    def read(name: str) -> bytes:
        with archive.open(members[name]) as member:
            return member.read(members[name].file_size)

    unpacker, pickle = Unpacker(size), read("data.pkl")
    unpacker.builders |= dict.fromkeys(LAYERS, _state_dict) | {
        "stored": lambda record, _: read("data/" + record.arguments[2]),
        "_rebuild_parameter": lambda record, unpack: unpack(record.arguments[0]),
        "_rebuild_tensor_v2": _tensor,
    }
    return unpacker.unpack(parse(io.BytesIO(pickle), len(pickle), CHECKPOINT_NAMES))


def _state_dict(module: Record, unpack: Unpack) -> dict[str, Array]:
    items = module.state.items
    arrays: dict[str, Array] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if unpack(key) in ("_parameters", "_buffers"):
            arrays |= unpack(value)
        elif key == "_modules":
            for child, inner in unpack(value).items():
                arrays |= {unpack(f"{child}.{name}"): array for name, array in inner.items()}
    return arrays


def _tensor(record: Record, unpack: Unpack) -> Array:
    content, offset, shape, strides = unpack(record.arguments[:4])
    kind = STORAGES[record.arguments[0].arguments[1].name]
    if min((offset, *strides)) < 0:
        raise IndexError
    steps = [int(stride) * kind.itemsize for stride in strides]
    array: Array = np.ndarray(shape, kind, content or b"\0", int(offset) * kind.itemsize, steps)
    if array.nbytes > len(content):
        raise ValueError("a tensor is larger than its values")
    return array

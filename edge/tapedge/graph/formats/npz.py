"""The `.npz` model file: fixed matrices, a format version and the model card. It holds no pickles."""

import io
import warnings
import zipfile
from collections.abc import Mapping

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError

VERSION = 2
CARD = "card.json"
MAX_UNPACKED_BYTES = 128 << 20
MAX_ENTRIES = 64


def npz_bytes(matrices: Mapping[str, Array], card: bytes = b"") -> bytes:
    """The file's content. The same model always gives the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in {"version": np.array(VERSION), **matrices}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as entry:
                np.save(entry, array, allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(CARD), card)
    return content.getvalue()


def read_npz(content: bytes) -> tuple[dict[str, Array], bytes]:
    """The matrices, and the card as JSON, which is empty if there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            members = _unpack(content)
            card = members.pop(CARD, b"")
            arrays: dict[str, Array] = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(member), allow_pickle=False)
                for name, member in members.items()
            }
    except ModelError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser share no error family
        raise ModelError("it is damaged, holds pickles or is no .npz file") from error
    version = arrays.pop("version", None)
    if version is None or version.shape or version.dtype.kind != "i":
        raise ModelError("it holds arrays, but not a model written by tapedge train")
    if version > VERSION:
        raise ModelError(f"it has format version {version}, newer than {VERSION}; update tapedge")
    return arrays, card


def _unpack(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        if len(entries) > MAX_ENTRIES or sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
            raise ModelError(
                f"it unpacks past the limit of {MAX_UNPACKED_BYTES >> 20} MB or {MAX_ENTRIES} arrays"
            )
        # zipfile holds only these two methods to the size asked for while it unpacks.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise ModelError("it is compressed in a way that NumPy does not write")
        return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}

"""Reads a model file. Each format's library is imported only when a file needs it."""

from pathlib import Path

import numpy as np

from tapedge.errors import ModelError
from tapedge.graph.form import Graph
from tapedge.graph.formats.listing import Listing
from tapedge.graph.modelfile import format_of, naming, read_model_bytes


def read_listing(content: bytes) -> Listing:
    if _is_tflite(content):
        from tapedge.graph.formats import tflite

        return tflite.parse(content)
    from tapedge.graph.formats import onnx

    return onnx.parse(content)


def read_graph(source: str | Path | bytes) -> Graph:
    """The model in the graph form, rewritten to its simplest.

    Raises `UnsupportedError` for a model that the form does not cover and `ModelError` for a damaged one.
    Given bytes, the message is a clause for `modelfile.naming` to complete.
    """
    if not isinstance(source, bytes):
        content = read_model_bytes(source)
        with naming(source):
            return read_graph(content)
    from tapedge.graph.kelm_file import holds_matrices, stored_graph

    if holds_matrices(source):
        with np.errstate(over="ignore"):  # The form refuses a constant that float32 cannot hold.
            return stored_graph(source, lambda: _read_operators(source))
    return _read_operators(source)


def _read_operators(content: bytes) -> Graph:
    if _is_tflite(content):
        from tapedge.graph.readers.tflite import TfliteReader

        return TfliteReader(content).graph()
    from tapedge.graph.readers.onnx import OnnxReader

    return OnnxReader(content).graph()


def _is_tflite(content: bytes) -> bool:
    found = format_of(content)
    if found == "npz":
        raise ModelError("it is a KELM or another archive, not a TFLite or ONNX network")
    return found == "tflite"

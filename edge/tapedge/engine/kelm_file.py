"""Reads a KELM from either of its files: an `.npz`, or the ONNX model that holds the same matrices."""

from pathlib import Path

from tapedge.engine.kelm import Kelm
from tapedge.errors import ModelError
from tapedge.graph.formats.npz import read_npz
from tapedge.graph.modelfile import format_of, naming, read_model_bytes


def read_kelm(path: Path) -> Kelm:
    content = read_model_bytes(path)
    with naming(path):
        match format_of(content):
            case "npz":
                return Kelm.of(read_npz(content)[0])
            case "onnx":
                from tapedge.graph.formats.onnx import parse

                return Kelm.of(parse(content).constants)
        raise ModelError("it is a network, not a KELM")

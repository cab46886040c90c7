"""Writes a network as the files that `tapedge_bench.engine.speed` races."""

from pathlib import Path

from tapedge.arrays import Floats
from tapedge.graph.form import Graph
from tapedge_calibration.quantise import quantise
from tapedge_export.network import writer_for


def write_entrants(folder: Path, name: str, graph: Graph, inputs: Floats) -> None:
    """In float, and in int8 calibrated on `inputs`, each as TFLite and ONNX."""
    for kind, written in (("float", graph), ("int8", quantise(graph, inputs))):
        for suffix in (".tflite", ".onnx"):
            path = folder / f"{name}-{kind}{suffix}"
            path.write_bytes(writer_for(path)(written))

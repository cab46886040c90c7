"""Writes a graph as TFLite, with a float32 input and output. This module sees to the order of the values."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.graph import form
from tapedge.graph.form import Graph, Node, Tensor
from tapedge_export.lowering import binding_bounds, renamed, rescales
from tapedge_export.tflite.builder import FileBuilder, Value
from tapedge_export.tflite.operators import Operators


def to_tflite(graph: Graph) -> bytes:
    """One channel goes in as (1, length, 1), several as (1, channels, length); scores come out as (1, n)."""
    return _Writer(graph).content()


class _Writer:
    """A tensor is held time-major or channel-major, as its producer left it, and is turned only on demand."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.operators = graph, Operators(FileBuilder())
        self.held: dict[Tensor, tuple[Value, bool]] = {}

    def content(self) -> bytes:
        operators, (channels, length) = self.operators, self.graph.input.shape
        source = operators.file.value(
            "input", (1, length, 1) if channels == 1 else (1, channels, length), None
        )
        self.held[self.graph.input] = source, False
        for node, name in renamed(self.graph):
            operators.name = name
            self.held[node.output] = self._write(node)
        result = self._as_result(self.graph.output)
        if result is source:
            result = operators.emit("RESHAPE", [result, np.array(result.shape, np.int32)], result.shape, None)
        return operators.file.finish(source, result)

    def _write(self, node: Node) -> tuple[Value, bool]:
        x = node.inputs[0]
        value, time_major = self.held[x]
        match node.op:
            case form.Transpose():
                return value, not time_major
            case form.Reshape():
                return self._turned(x, time_major=False), False
            case form.Affine() if _only_converts(node) and node.output is self.graph.output:
                return self.operators.convert(self._as_result(x), None), False
            case form.Affine() if _only_converts(node):
                return self.operators.convert(value, node.output.quant), time_major
        return self.operators.compute(node, [self._image(x) for x in node.inputs]), True

    def _image(self, tensor: Tensor) -> Value:
        image = self.operators.reshaped(
            self._turned(tensor, time_major=True), (1, 1, tensor.length, tensor.channels)
        )
        self.held[tensor] = image, True
        return image

    def _as_result(self, tensor: Tensor) -> Value:
        shape = (1, tensor.channels) if tensor.length == 1 else (1, *tensor.shape)
        return self.operators.reshaped(self._turned(tensor, time_major=False), shape)

    def _turned(self, tensor: Tensor, time_major: bool) -> Value:
        """The tensor's values in that order, in any shape."""
        x, held_time_major = self.held[tensor]
        if time_major == held_time_major or 1 in tensor.shape:
            return x
        rows, columns = tensor.shape if time_major else tensor.shape[::-1]
        inputs = self.operators.reshaped(x, (1, 1, rows, columns)), np.array([0, 1, 3, 2], np.int32)
        return self.operators.emit(
            "TRANSPOSE", inputs, (1, 1, columns, rows), x.quant, schema.TransposeOptionsT()
        )


def _only_converts(node: Node) -> bool:
    """Whether a node is a plain quantise or dequantise, which works in any shape."""
    op, target = node.op, node.output.quant
    return (
        isinstance(op, form.Affine)
        and not (node.inputs[0].quant and target)
        and not rescales(op)
        and all(bound is None for bound in binding_bounds(op.low, op.high, target))
    )

"""Writes a graph as TFLite, with a float32 input and output. This module sees to the order of the values."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Graph, Node, Tensor
from tapedge.graph.unroll import unrolled
from tapedge_export.lowering import Grid, Step, binding_bounds, rescales, result_shape, steps_of
from tapedge_export.tflite.builder import FileBuilder, LiteTensor
from tapedge_export.tflite.operators import Operators
from tapedge_export.tflite.spectrum import spectrum


def to_tflite(graph: Graph, input_shape: Sequence[int] | None = None) -> bytes:
    """By default one channel goes in as (1, length, 1), several as (1, channels, length)."""
    channels, length = graph.input.shape
    try:  # TFLite has no GRU, and its LSTM keeps its state from one tap to the next.
        graph = unrolled(graph)
    except UnsupportedError as error:
        raise UnsupportedError(
            "Its GRU or LSTM has too many steps for TFLite; export it as .onnx."
        ) from error
    return _Writer(graph).content(input_shape or ((1, length, 1) if channels == 1 else (1, channels, length)))


class _Writer:
    """A tensor is held time-major or channel-major, as its producer left it, and is turned only on demand."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.operators = graph, Operators(FileBuilder())
        self.held: dict[Tensor, tuple[LiteTensor, bool]] = {}

    def content(self, input_shape: Sequence[int]) -> bytes:
        operators = self.operators
        source = operators.file.value("input", input_shape, None)
        self.held[self.graph.input] = source, False
        for step in steps_of(self.graph):
            operators.name = step.name
            self.held[step.node.output] = self._write(step)
        results: dict[str, LiteTensor] = {}
        for name, tensor in self.graph.outputs.items():
            x = self._as_result(tensor)
            if x in (source, *results.values()):  # A tensor has only one name.
                x = operators.emit("RESHAPE", [x, np.array(x.shape, np.int32)], x.shape, None)
            results[name] = x
        return operators.file.finish(source, results)

    def _write(self, step: Step) -> tuple[LiteTensor, bool]:
        node = step.node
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
            case form.Spectrum():
                return spectrum(self.operators, node.op, value), True
        return self.operators.compute(node, list(map(self._image, node.inputs, step.grids))), True

    def _image(self, tensor: Tensor, grid: Grid) -> LiteTensor:
        """(1, rows, columns, channels); a signal is one row."""
        shape = (1, 1, *grid, tensor.channels)[-4:]
        image = self.operators.reshaped(self._turned(tensor, time_major=True), shape)
        self.held[tensor] = image, True
        return image

    def _as_result(self, tensor: Tensor) -> LiteTensor:
        return self.operators.reshaped(self._turned(tensor, time_major=False), result_shape(tensor))

    def _turned(self, tensor: Tensor, time_major: bool) -> LiteTensor:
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

"""Unpacks a TFLite flatbuffer, checking every index and size in it, and packs one."""

import struct
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.formats.listing import (
    MAX_OPERATORS,
    MAX_RANK,
    Ends,
    Listing,
    Operator,
    Port,
    require_counts,
)

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {
    getattr(schema.TensorType, name.upper()): name
    for name in ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
}


@dataclass(frozen=True, eq=False)
class Declared:
    """What the file says of a tensor. `scales` and `zero_points` run along `axis`, or are single or empty."""

    shape: tuple[int, ...]
    dtype: str
    scales: Array
    zero_points: Array
    axis: int

    @property
    def port(self) -> Port:
        if len(self.scales) == 1 and "int" in self.dtype:
            return Port(self.dtype, float(self.scales[0]), int(self.zero_points[0]))
        return Port(self.dtype)


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[str, ...]
    operators: list[Operator]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TfliteListing(Listing):
    """Tensors are named by their subgraph and index. `loops` holds the subgraphs that `WHILE` runs."""

    tensors: dict[str, Declared]
    loops: dict[int, Subgraph]

    def ends(self) -> Ends:
        inner = [operator for loop in self.loops.values() for operator in loop.operators]
        if any(operator.kind == "ASSIGN_VARIABLE" for operator in self.operators + inner):
            raise ModelError(
                "it keeps state in a variable, so each tap's scores would depend on the taps before it; "
                "convert it without stateful or streaming layers"
            )
        return super().ends()


def parse(content: bytes) -> TfliteListing:
    try:
        return _parse(content)
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ModelError("it is a damaged or truncated TFLite file; copy or export it again") from error


def with_metadata(content: bytes, key: str, text: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # It lies after the flatbuffer, at an offset that would go stale.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    model.metadata = model.metadata or []
    entry = next((entry for entry in model.metadata if entry.name == key.encode()), None)
    if entry is None:
        model.metadata.append(entry := schema.MetadataT(key, len(model.buffers)))
        model.buffers.append(schema.BufferT())
    model.buffers[entry.buffer].data = np.frombuffer(text, np.uint8)
    return pack(model)


def pack(model: Any) -> bytes:
    """The file for a `ModelT` of LiteRT's schema."""
    builder = _AlignedBuilder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _AlignedBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """Runtimes read weights in place, and the generated code forgets the schema's alignment of 16."""

    def CreateNumpyVector(self, values: Array) -> int:
        self.Prep(16 if values.dtype == np.uint8 else 4, values.nbytes)
        return int(super().CreateNumpyVector(values))


def _parse(content: bytes) -> TfliteListing:
    model = schema.Model.GetRootAs(content)
    tensors: dict[str, Declared] = {}
    constants: dict[str, Array] = {}
    loops: dict[int, Subgraph] = {}

    def subgraph(number: int) -> Subgraph:
        graph = model.Subgraphs(_within(number, model.SubgraphsLength()))
        count = graph.OperatorsLength() + sum(len(loop.operators) + 1 for loop in loops.values())
        require_counts(1 if number else graph.InputsLength(), count)

        def names(indices: Array | int) -> tuple[str, ...]:
            found = _vector(indices, MAX_OPERATORS).tolist()
            for index in found:
                if index != -1 and (name := f"{number}:{index}") not in tensors:
                    tensor = graph.Tensors(_within(index, graph.TensorsLength()))
                    tensors[name] = declared = _declared(tensor)
                    if (values := _constant(model, tensor, declared, content)) is not None:
                        constants[name] = values
            return tuple("" if index == -1 else f"{number}:{index}" for index in found)

        operators = []
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(_within(operator.OpcodeIndex(), model.OperatorCodesLength()))
            builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
            table = operator.BuiltinOptions()
            options = table and schema.BuiltinOptionsCreator(operator.BuiltinOptionsType(), table)
            inputs, outputs = names(operator.InputsAsNumpy()), names(operator.OutputsAsNumpy())
            kind = _KINDS.get(builtin, f"number {builtin}")
            operators.append(Operator(kind, inputs, outputs, vars(options) if options else {}))
        return Subgraph(names(graph.InputsAsNumpy()), operators, names(graph.OutputsAsNumpy()))

    main = subgraph(0)
    for options in (operator.options for operator in main.operators if operator.kind == "WHILE"):
        for number in {options["condSubgraphIndex"], options["bodySubgraphIndex"]} - {0, *loops}:
            loops[number] = subgraph(number)

    (source,) = main.inputs
    graph = model.Subgraphs(0)
    signature = _vector(graph.Tensors(graph.Inputs(0)).ShapeSignatureAsNumpy(), MAX_RANK)
    # The first of several axes is the batch.
    shape = () if -1 in signature[len(signature) > 1 :] else tensors[source].shape
    ports = [(name, tensors[name].port) for name in main.outputs]
    return TfliteListing(
        main.operators, constants, source, shape, tensors[source].port, ports, tensors, loops
    )


def _within(index: int, count: int) -> int:
    if not 0 <= index < count:
        raise IndexError(index)
    return index


def _vector(found: Array | int, longest: int) -> Array:
    """The schema's classes give 0 for a vector that is left out."""
    vector = np.empty(0, int) if isinstance(found, int) else found
    _within(len(vector), longest + 1)
    return vector


def _declared(tensor: Any) -> Declared:
    shape = tuple(_vector(tensor.ShapeAsNumpy(), MAX_RANK).tolist())
    scales, zero_points, axis = np.empty(0), np.empty(0, int), 0
    if quantisation := tensor.Quantization():
        scales = _vector(quantisation.ScaleAsNumpy(), max(shape, default=1))
        if len(scales):
            zero_points = np.broadcast_to(quantisation.ZeroPointAsNumpy(), scales.shape)
            axis = quantisation.QuantizedDimension() if len(shape) > 1 else 0
    if min(shape, default=0) < 0 or (len(scales) > 1 and len(scales) != shape[_within(axis, len(shape))]):
        raise ValueError(shape)
    dtype = _DTYPES.get(tensor.Type(), "object")
    if "int" in dtype and (zero_points.astype(dtype) != zero_points).any():
        raise ValueError(zero_points)
    return Declared(shape, dtype, scales, zero_points, axis)


def _constant(model: Any, tensor: Any, declared: Declared, content: bytes) -> Array | None:
    """None for a tensor that is computed, or that is stored in a way that only LiteRT unpacks."""
    buffer = model.Buffers(_within(tensor.Buffer(), model.BuffersLength()))
    data = _vector(buffer.DataAsNumpy(), len(content))
    if not len(data) and buffer.Offset() > 1:
        data = np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    if (not len(data) and 0 not in declared.shape) or declared.dtype == "object" or tensor.Sparsity():
        return None
    return np.frombuffer(data, declared.dtype).reshape(declared.shape)

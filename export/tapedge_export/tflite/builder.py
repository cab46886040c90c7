"""Collects tensors and operators into a TFLite flatbuffer, through the schema that LiteRT ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.arrays import Array
from tapedge.graph.form import Quant
from tapedge.graph.formats.tflite import pack

SCHEMA_VERSION = 3
TYPES = {
    "complex64": schema.TensorType.COMPLEX64,
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
}


@dataclass(frozen=True)
class LiteTensor:
    """A tensor that the file computes: int8 when it has a `Quant`, and otherwise float32 or complex64."""

    index: int
    shape: tuple[int, ...]
    quant: Quant | None


class FileBuilder:
    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = {b"": 0}
        """The number of each distinct constant's buffer."""
        self._codes: list[tuple[int, int]] = []

    def value(
        self, name: str, shape: Sequence[int], quant: Quant | None, kind: str = "float32"
    ) -> LiteTensor:
        parameters = _parameters([quant.scale], quant.zero_point) if quant else None
        return LiteTensor(
            self._tensor(name, shape, "int8" if quant else kind, parameters), tuple(shape), quant
        )

    def constant(self, values: Array, scales: Array | None = None, zero_point: int = 0, axis: int = 0) -> int:
        """The index of a new constant; `scales` holds one, or one for each place on `axis`."""
        buffer = self._buffers.setdefault(values.tobytes(), len(self._buffers))
        parameters = None if scales is None else _parameters(scales, zero_point, axis)
        return self._tensor(None, values.shape, values.dtype.name, parameters, buffer)

    def operator(
        self, kind: str, version: int, inputs: Sequence[int], output: LiteTensor, options: Any
    ) -> None:
        code = getattr(schema.BuiltinOperator, kind), version
        if code not in self._codes:
            self._codes.append(code)
        operator = schema.OperatorT(self._codes.index(code), list(inputs), [output.index])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
        self._graph.operators.append(operator)

    def finish(self, source: LiteTensor, results: Mapping[str, LiteTensor]) -> bytes:
        self._graph.inputs, self._graph.outputs = [source.index], [x.index for x in results.values()]
        for name, result in results.items():
            self._graph.tensors[result.index].name = name
        escape = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
        codes = [
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, escape), builtinCode=code, version=version)
            for code, version in self._codes
        ]
        signature = schema.SignatureDefT(
            [schema.TensorMapT("input", source.index)],
            [schema.TensorMapT(name, result.index) for name, result in results.items()],
            "serving_default",
        )
        buffers = [schema.BufferT(np.frombuffer(data, np.uint8) if data else None) for data in self._buffers]
        model = schema.ModelT(
            SCHEMA_VERSION, codes, [self._graph], "tapedge", buffers, signatureDefs=[signature]
        )
        return pack(model)

    def _tensor(
        self, name: str | None, shape: Sequence[int], kind: str, parameters: Any, buffer: int = 0
    ) -> int:
        index = len(self._graph.tensors)
        self._graph.tensors.append(
            schema.TensorT(list(shape), TYPES[kind], buffer, name or f"t{index}", parameters)
        )
        return index


def _parameters(scales: Array | list[float], zero_point: int, axis: int = 0) -> Any:
    return schema.QuantizationParametersT(
        scale=np.asarray(scales, np.float32),
        zeroPoint=np.full(len(scales), zero_point, np.int64),
        quantizedDimension=axis,
    )

"""Unpacks an ONNX protobuf, and adds to one. It never opens another file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.formats.listing import KEEPS_VALUES, MAX_OUTPUTS, Listing, Operator, Port, require_counts

_DAMAGED = "it is a damaged or truncated ONNX file; copy or export it again"

OUTPUT_SCALE_AT = {
    "QuantizeLinear": 1,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean"), 3),
    **dict.fromkeys(("QLinearSoftmax", "QLinearLeakyRelu", "QLinearSigmoid"), 3),
    "QLinearConcat": 0,
    "QGemm": 7,
}
"""Which of an operator's inputs is its output's scale. The zero point comes next."""


@dataclass(frozen=True, eq=False)
class OnnxListing(Listing):
    opset: int


def _load(content: bytes) -> onnx.ModelProto:
    """The whole model, once it is known to hold all its own weights."""
    model = _decode(content)
    for tensor in filter(uses_external_data, _tensors(model)):
        name = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
        raise ModelError(
            f"its weights are in another file, {name[:80]!a}, which is read only if it lies beside the model "
            "and has the model's name plus .data; keep both names as exported, or export it as one file"
        )
    return model


def with_weights(content: bytes, name: str, weights: bytes) -> bytes:
    """The model with those tensors inside it that it keeps in the file `name`, which holds `weights`."""
    model, taken = _decode(content), 0
    for tensor in filter(uses_external_data, _tensors(model)):
        place = {entry.key: entry.value for entry in tensor.external_data}
        if place.get("location") == name:
            try:
                start = int(place.get("offset", 0))
                tensor.raw_data = weights[start : start + int(place.get("length", len(weights)))]
            except ValueError as error:
                raise ModelError(_DAMAGED) from error
            if (taken := taken + len(tensor.raw_data)) > len(weights):
                raise ModelError(f"it asks for more weights than {name} holds")
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return bytes(model.SerializeToString())


def with_metadata(content: bytes, key: str, text: bytes) -> bytes:
    model = _load(content)
    others = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, others | {key: text.decode()})
    return bytes(model.SerializeToString())


def _decode(content: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError(_DAMAGED) from error
    if not model.graph.output or not model.opset_import:
        raise ModelError(_DAMAGED)
    return model


def parse(content: bytes) -> OnnxListing:
    model = _load(content)
    try:
        return _parse(model)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(_DAMAGED) from error


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, also those inside attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _tensors(part)


def _parse(model: onnx.ModelProto) -> OnnxListing:
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    require_counts(len(inputs), len(graph.node))
    operators = []
    for node in graph.node:
        options = {attribute.name: _option(attribute) for attribute in node.attribute}
        known = node.domain in ("", "ai.onnx", "com.microsoft")
        kind = ascii(node.op_type if known else f"{node.domain!s}.{node.op_type!s}")[1:-1][:60]
        if kind == "Constant" and "sparse_value" not in options:
            (constants[node.output[0]],) = map(np.asarray, options.values())
        else:
            operators.append(Operator(kind, tuple(node.input), tuple(node.output), options))

    (source,) = inputs
    sizes = [dim.dim_value for dim in source.type.tensor_type.shape.dim]
    shape = (max(sizes[0], 1), *sizes[1:]) if len(sizes) > 1 else tuple(sizes)
    port = _port(source, _input_scaling(source.name, operators), constants)
    outputs = [
        (out.name, _port(out, _output_scaling(out.name, operators), constants))
        for out in graph.output[:MAX_OUTPUTS]
    ]
    opset = max([entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")])
    return OnnxListing(operators, constants, source.name, shape, port, outputs, opset)


def _option(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _input_scaling(name: str, operators: list[Operator]) -> tuple[str, ...]:
    """The names of the scale and the zero point with which an integer input is first read."""
    for operator in operators:
        if name in operator.inputs:
            if operator.kind == "DequantizeLinear" or operator.kind in OUTPUT_SCALE_AT:
                return operator.inputs[operator.inputs.index(name) + 1 :][:2]
            if operator.kind in KEEPS_VALUES:
                name = operator.outputs[0]
    return ()


def _output_scaling(name: str, operators: list[Operator]) -> tuple[str, ...]:
    for operator in reversed(operators):
        if name in operator.outputs and operator.inputs:
            if operator.kind in OUTPUT_SCALE_AT:
                return operator.inputs[OUTPUT_SCALE_AT[operator.kind] :][:2]
            name = operator.inputs[0]
    return ()


def _port(value: onnx.ValueInfoProto, scaling: tuple[str, ...], constants: dict[str, Array]) -> Port:
    code = value.type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(code) if code else np.dtype(object)
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return Port(dtype.name if dtype.isbuiltin == 1 else "object")
    return Port(dtype.name, *(constants[name].item() for name in scaling if name))

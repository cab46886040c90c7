"""A model file's contents in terms that both formats share, before any operator is understood."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph.form import MAX_TENSOR_VALUES

MAX_OPERATORS = 20_000
MAX_RANK = 8
MAX_OUTPUTS = 8
"""The scores are looked for among so many outputs."""

_WEIGHTED = {"CONV_2D", "FULLY_CONNECTED", "Conv", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul", "QGemm"}
_HEADS = {
    **dict.fromkeys(("SOFTMAX", "Softmax", "QLinearSoftmax"), "softmax"),
    **dict.fromkeys(("LOGISTIC", "Sigmoid", "QLinearSigmoid"), "sigmoid"),
}
_STATEFUL = {
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF"),
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"),
}
KEEPS_VALUES = {
    *("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"),
    *("QuantizeLinear", "DequantizeLinear", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Flatten", "Identity", "Cast"),
}


@dataclass(frozen=True, eq=False)
class Operator:
    """`kind` is the format's own name for it. An input that is left out is ""."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Port:
    """The input or the output: its NumPy type, and for integers real = scale * (stored - zero_point)."""

    dtype: str
    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True)
class Ends:
    """All that it takes to feed a file to a runtime and to understand the answer.

    head: "softmax" or "sigmoid", if that is the last thing computed.
    stateful: it has a recurrent layer, whose state LiteRT carries over from one run to the next.
    """

    input_shape: tuple[int, ...]
    input: Port
    output_index: int
    output: Port
    head: str | None
    stateful: bool


@dataclass(frozen=True, eq=False)
class Listing:
    """Operators in running order. `outputs` holds each output's name and port."""

    operators: list[Operator]
    constants: Mapping[str, Array]
    input_name: str
    input_shape: tuple[int, ...]
    input: Port
    outputs: list[tuple[str, Port]]

    def __post_init__(self) -> None:
        shape = self.input_shape
        if not 1 <= len(shape) <= MAX_RANK or min(shape) < 1:
            raise ModelError("its input needs a fixed shape; only the batch size may be free")
        if prod(shape) > MAX_TENSOR_VALUES:
            raise ModelError(f"its input {shape} is past the limit of {MAX_TENSOR_VALUES:,} values")
        if not self.outputs:
            raise ModelError("it has no output")

    def scores_index(self) -> int:
        """The first output, passing over labels and over features that a later layer makes into scores."""
        layers: dict[str, int] = {}
        for number, operator in enumerate(self.operators if len(self.outputs) > 1 else []):
            behind = (operator.kind in _WEIGHTED) << number
            for name in operator.inputs:
                behind |= layers.get(name, 0)
            layers.update(dict.fromkeys(operator.outputs, behind))
        candidates = {
            index: layers.get(name, 0)
            for index, (name, port) in enumerate(self.outputs[:MAX_OUTPUTS])
            if np.dtype(port.dtype).kind == "f" or port.dtype in ("int8", "uint8", "int16")
        }
        for index, own in candidates.items():
            if not any(own != other and own & other == own for other in candidates.values()):
                return index
        zipped = any(operator.kind.endswith(".ZipMap") for operator in self.operators)
        hint = '; convert it again with options={"zipmap": False}' * zipped
        raise ModelError(f"none of its outputs is an array of scores{hint}")

    def leading_to(self, name: str) -> list[Operator]:
        """The operators that the tensor `name` depends on, in running order."""
        wanted, found = {name}, []
        for operator in reversed(self.operators):
            if wanted.intersection(operator.outputs):
                wanted.update(filter(None, operator.inputs))
                found.append(operator)
        return found[::-1]

    def ends(self) -> Ends:
        index = self.scores_index()
        name, port = self.outputs[index]
        last = ""
        for operator in reversed(self.operators):
            if name in operator.outputs:
                last = operator.kind
                if last not in KEEPS_VALUES or not operator.inputs:
                    break
                name = operator.inputs[0]
        stateful = any(operator.kind in _STATEFUL for operator in self.operators)
        return Ends(self.input_shape, self.input, index, port, _HEADS.get(last), stateful)


def require_counts(inputs: int, operators: int) -> None:
    if inputs != 1:
        raise ModelError(f"it has {inputs} inputs, and a tap is one input")
    if operators > MAX_OPERATORS:
        raise ModelError(f"it has {operators:,} operators, past the limit of {MAX_OPERATORS:,}")

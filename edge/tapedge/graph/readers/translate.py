"""The walk over a file's operators, which both readers share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.form import Graph
from tapedge.graph.formats.listing import MAX_OPERATORS, Listing, Operator
from tapedge.graph.readers.elementwise import quant_of
from tapedge.graph.readers.layers import Layers
from tapedge.graph.readers.layout import VALUES_A_TENSOR
from tapedge.graph.readers.values import Operand, computed


def first(count: int, inputs: Sequence[Operand | None]) -> list[Any]:
    """So many inputs, with None for those left out. `Translator` words what a missing one leads to."""
    return [*inputs, *[None] * count][:count]


class Translator(ABC):
    def __init__(self, listing: Listing, channels_last: bool) -> None:
        port = listing.input
        quant = None if "float" in port.dtype else quant_of(port.scale, port.zero_point, port.dtype)
        self.listing = listing
        self.net = Layers(listing.input_shape, quant, channels_last)
        self.values: dict[str, Operand] = {listing.input_name: self.net.input}
        self._walked = 0

    @abstractmethod
    def translate(self, operator: Operator, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
        """An operator's outputs."""

    def stored(self, name: str) -> Operand:
        """The constant of that name."""
        if name not in self.listing.constants:
            raise UnsupportedError(
                "it reads a side output (such as an LSTM's cell state), a variable, or a tensor out of order"
            )
        if self.listing.constants[name].dtype.kind not in "biuf":
            raise UnsupportedError(f"it reads a constant of type {self.listing.constants[name].dtype.name}")
        return self.listing.constants[name]

    def graph(self) -> Graph:
        output, _ = self.listing.outputs[self.listing.scores_index()]
        with np.errstate(all="ignore"):
            self.walk(self.listing.leading_to(output))
            return self.net.finished(computed(self.value(output)))

    def walk(self, operators: Sequence[Operator]) -> None:
        self._walked += len(operators) or 1
        if self._walked > MAX_OPERATORS:
            raise UnsupportedError(f"its loops run more than {MAX_OPERATORS:,} operators")
        for number, operator in enumerate(operators):
            self.net.name = f"{operator.kind.lower()}_{number}"
            where = f"operator {number}, {operator.kind}"
            self.net.draft.spend(VALUES_A_TENSOR * len(operator.inputs + operator.outputs))
            try:
                inputs = [self.value(name) if name else None for name in operator.inputs]
                outputs = self.translate(operator, inputs)
                self.values.update(zip(operator.outputs, outputs, strict=False))
            except ModelError as error:
                raise type(error)(f"{where}: {error}") from error
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
                # Whether it is damaged or only unusual is for the file's own runtime to say.
                raise UnsupportedError(f"{where}: its inputs or options are not understood") from error

    def value(self, name: str) -> Operand:
        if name not in self.values:
            self.values[name] = self.stored(name)
        return self.values[name]

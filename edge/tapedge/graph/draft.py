"""A graph under construction or repair. The readers add nodes to it and the rewrites replace them."""

from collections.abc import Sequence

import numpy as np

from tapedge.errors import UnsupportedError
from tapedge.graph.form import MAX_NODES, Affine, Graph, Node, Op, Quant, Tensor, apply
from tapedge.graph.scales import is_plain

MAX_CONSTANT_VALUES = 1 << 29
_CONSTANTS_A_CHANNEL = 64


class Draft:
    def __init__(self, source: Tensor) -> None:
        self.input = source
        self.outputs = {"output": source}
        self.nodes: dict[Tensor, Node] = {}
        self.readers: dict[Tensor, list[Tensor]] = {source: []}
        """For each tensor, the outputs of the nodes that read it."""
        self.added: list[Tensor] = []
        self._spent = 0

    @staticmethod
    def of(graph: Graph) -> "Draft":
        draft = Draft(graph.input)
        for node in graph.nodes:
            draft._link(node)
        draft.outputs = dict(graph.outputs)
        return draft

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self.outputs.values()

    def add(self, op: Op, inputs: Sequence[Tensor], name: str, quant: Quant | None = None) -> Tensor:
        node = apply(op, inputs, name, quant)
        self.spend(
            node.output.channels * _CONSTANTS_A_CHANNEL
            + sum(np.size(x) for x in vars(op).values() if isinstance(x, np.ndarray))
        )
        self._link(node)
        self.added.append(node.output)
        return node.output

    def spend(self, values: int) -> None:
        """Counts constants as they are made, since a small file can ask for any number of them."""
        self._spent += values
        if self._spent > MAX_CONSTANT_VALUES:
            raise UnsupportedError("it has too many weights and channels to compile")

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Whatever read `old` reads `new`, and nodes that this leaves unread go."""
        if (old.shape, old.quant) != (new.shape, new.quant):
            raise AssertionError(f"{new} cannot stand for {old}")
        for reader in dict.fromkeys(self.readers[old]):
            node = self.nodes[reader]
            self.nodes[reader] = Node(node.op, tuple(new if x is old else x for x in node.inputs), reader)
        self.readers[new] += self.readers[old]
        self.readers[old] = []
        self.outputs = {name: new if x is old else x for name, x in self.outputs.items()}
        self.drop_unread([old])

    def drop_unread(self, tensors: list[Tensor]) -> None:
        while tensors:
            tensor = tensors.pop()
            if tensor in self.nodes and not self.readers[tensor] and not self.is_output(tensor):
                for source in self.nodes.pop(tensor).inputs:
                    self.readers[source].remove(tensor)
                    tensors.append(source)

    def has_one_reader(self, tensor: Tensor) -> bool:
        return len(self.readers[tensor]) == 1 and not self.is_output(tensor)

    def before(self, node: Node, alone: bool = True) -> tuple[Op | None, tuple[Tensor, ...]]:
        """What makes a node's first input, and from what; with `alone`, only if no other reads it."""
        found = self.nodes.get(node.inputs[0])
        if found is None or (alone and not self.has_one_reader(found.output)):
            return None, ()
        return found.op, found.inputs

    def in_place_of(self, node: Node, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        return self.add(op, inputs, node.output.name, node.output.quant)

    def convert(self, x: Tensor, quant: Quant | None) -> Tensor:
        return self.add(Affine.of(x.channels), [x], x.name, quant)

    def int8_sources(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The int8 tensors that these float ones are dequantised from; empty unless all are."""
        nodes = [self.nodes.get(tensor) for tensor in tensors]
        sources = [
            node.inputs[0]
            for node in nodes
            if node
            and not node.output.quant
            and node.inputs[0].quant
            and is_plain(node.op, node.inputs[0].quant)
        ]
        return sources if len(sources) == len(tensors) else []

    def only_affines_read(self, tensor: Tensor) -> bool:
        readers = self.readers[tensor]
        return not self.is_output(tensor) and all(isinstance(self.nodes[x].op, Affine) for x in readers)

    def running_order(self) -> list[Tensor]:
        """Depth first, so that a branch is finished, and its buffers are free, before the next starts."""
        done: dict[Tensor, None] = {}
        stack = [(tensor, False) for tensor in reversed(self.outputs.values())]
        while stack:
            tensor, ready = stack.pop()
            if ready:
                done[tensor] = None
            elif tensor in self.nodes and tensor not in done:
                stack += [(tensor, True), *((x, False) for x in reversed(self.nodes[tensor].inputs))]
        return list(done)

    def graph(self) -> Graph:
        order = self.running_order()
        if len(order) > MAX_NODES:
            raise UnsupportedError(f"it has more than {MAX_NODES:,} operators to compile")
        return Graph(self.input, tuple(self.nodes[tensor] for tensor in order), self.outputs)

    def _link(self, node: Node) -> None:
        self.nodes[node.output] = node
        self.readers[node.output] = []
        for tensor in node.inputs:
            self.readers[tensor].append(node.output)

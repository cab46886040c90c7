"""Which layers stay in float: those with no int8 form, and those round them that int8 would spoil."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from tapedge.graph import form
from tapedge.graph.form import FLOAT_ONLY, Graph, Node, Tensor


@dataclass(frozen=True)
class Int8Part:
    """The nodes to quantise. Its `inputs` come in float, and its `outputs` are wanted in float.

    in_float: the other parts in words, but for a softmax or a final sigmoid.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    in_float: tuple[str, ...]


def int8_part(graph: Graph, spoiled: Collection[Node] = ()) -> Int8Part:
    """`spoiled` nodes stay in float as well."""
    makers = {node.output: node for node in graph.nodes}
    floats: set[Node] = set()
    described: dict[Node, str] = {}
    # From the end, so that a front end is named once, by its last layer.
    for node in reversed(graph.nodes):
        final_sigmoid = node.op == form.Curve("sigmoid") and node.output in graph.outputs.values()
        if isinstance(node.op, FLOAT_ONLY) or final_sigmoid or node in spoiled:
            before = _feeding(node, makers)
            if node not in floats and (words := _describe(node, before, graph.input, node in spoiled)):
                described[node] = words
            floats |= before | {node}
    # Rounding gains nothing until a layer has weights to multiply by.
    for node in graph.nodes:
        sources = {makers[x] for x in node.inputs if x is not graph.input}
        if sources and sources <= floats and not _is_learnt(node.op):
            floats.add(node)

    nodes = tuple(node for node in graph.nodes if node not in floats)
    made = {node.output for node in nodes}
    wanted = (*graph.outputs.values(), *(x for node in graph.nodes if node in floats for x in node.inputs))
    return Int8Part(
        nodes,
        tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x not in made)),
        tuple(dict.fromkeys(x for x in wanted if x in made)),
        tuple(reversed(described.values())),
    )


def _feeding(node: Node, makers: dict[Tensor, Node]) -> set[Node]:
    """The earlier nodes whose small values matter to this one, and would round to nothing."""

    def back(takes: Callable[[form.Op], bool], passes: Callable[[form.Op], bool]) -> set[Node]:
        found, waiting = set(), list(node.inputs)
        while waiting:
            if (maker := makers.get(waiting.pop())) and maker not in found and takes(maker.op):
                found.add(maker)
                waiting += maker.inputs if passes(maker.op) else ()
        return found

    match node.op:
        case form.Spectrum():
            return back(lambda _: True, lambda _: True)
        case form.Function("log"):
            return back(lambda _: True, lambda op: not _is_activation(op))
        case form.Function("sqrt" | "rsqrt" | "reciprocal"):
            # As in a layer norm: its sums of squares, back to the values whose mean it takes.
            return back(lambda op: not _is_learnt(op), lambda op: not _is_activation(op))
        case form.Recurrent():
            return back(lambda op: isinstance(op, form.Conv), lambda _: False)
    return set()


def _is_learnt(op: form.Op) -> bool:
    """Whether it has weights, other than those of a sum or a mean."""
    return isinstance(op, form.Conv) and bool(np.ptp(op.weights))


def _is_activation(op: form.Op) -> bool:
    """A floor above zero only guards a log."""
    rectifies = isinstance(op, form.Conv | form.Affine | form.Add) and bool(np.all(op.low == 0))
    return (
        rectifies or isinstance(op, form.Curve | form.Softmax | form.Recurrent) or op == form.Function("exp")
    )


def _describe(node: Node, before: set[Node], source: Tensor, spoiled: bool) -> str | None:
    name = repr(node.output.name[:80])
    match node.op:
        case _ if spoiled:
            return f"the layer {name}, which lost too much in int8"
        case form.Spectrum() | form.Function("log") if any(source in x.inputs for x in (node, *before)):
            return f"the front end, up to {name}"
        case form.Recurrent():
            return f"the {node.op.kind.upper()} {name}"
        case form.Function("rsqrt" | "reciprocal"):
            return f"the normalisation at {name}"
        case form.Function():
            return f"the {node.op.kind} at {name}"
    return None

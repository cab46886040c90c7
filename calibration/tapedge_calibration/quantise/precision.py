"""Which layers stay in float: those with no int8 form, and those round them that int8 would spoil."""

from collections import Counter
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
    front_end: set[Node] = set()
    parts: Counter[str] = Counter()
    # From the end, so that a part is counted once, at its last layer.
    for node in reversed(graph.nodes):
        final_sigmoid = node.op == form.Activation("sigmoid") and node.output in graph.outputs.values()
        if isinstance(node.op, FLOAT_ONLY) or final_sigmoid:
            members = {node, *feeding(node, makers)}
            if _compresses(node.op) and any(graph.input in each.inputs for each in members):
                front_end |= members
            elif node not in floats and (name := _name_of(node.op)):
                parts[name] += 1
            floats |= members
    floats |= set(spoiled)
    words = [
        *["the front end"] * bool(front_end),
        *(f"the {name}" if count == 1 else f"{count} {name}s" for name, count in reversed(parts.items())),
        *(
            f"the layer {x.output.name[:80]!r}, which lost too much in int8"
            for x in graph.nodes
            if x in spoiled
        ),
    ]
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
        tuple(words),
    )


def feeding(node: Node, makers: dict[Tensor, Node]) -> set[Node]:
    """The earlier nodes whose small values matter to this one, and would round to nothing."""

    def back(takes: Callable[[form.Op], bool], passes: Callable[[form.Op], bool]) -> set[Node]:
        found, waiting = set(), list(node.inputs)
        while waiting:
            if (maker := makers.get(waiting.pop())) and maker not in found and takes(maker.op):
                found.add(maker)
                waiting += maker.inputs if passes(maker.op) else ()
        return found

    match node.op:
        case op if _compresses(op):
            return back(lambda _: True, lambda op: not _gives_odds(op))
        case form.Function("sqrt" | "rsqrt" | "reciprocal"):
            # As in a layer norm: its sums of squares, back to the values whose mean it takes.
            return back(lambda op: not _is_learnt(op), lambda op: not isinstance(op, form.Activation))
        case form.Recurrent():
            return back(lambda op: isinstance(op, form.Conv), lambda _: False)
    return set()


def _is_learnt(op: form.Op) -> bool:
    """Whether it has weights, other than those of a sum or a mean."""
    return isinstance(op, form.Conv) and bool(np.ptp(op.weights))


def _compresses(op: form.Op) -> bool:
    """Whether it tells quiet values apart as finely as loud ones, so that all before it needs their range."""
    return isinstance(op, form.Spectrum) or op == form.Function("log")


def _gives_odds(op: form.Op) -> bool:
    """A log after it only undoes it, as in a softplus or the log of a softmax."""
    return op in (form.Softmax(), form.Activation("sigmoid"), form.Function("exp"))


def _name_of(op: form.Op) -> str | None:
    match op:
        case form.Recurrent():
            return op.kind.upper()
        case form.Function("rsqrt" | "reciprocal"):
            return "normalisation"
        case form.Function():
            return f"{op.kind} layer"
    return None

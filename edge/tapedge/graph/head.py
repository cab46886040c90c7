"""The end of a classifier: its last dense layer, and what kind of scores it gives."""

from tapedge.errors import ModelError
from tapedge.graph.draft import Draft
from tapedge.graph.form import Affine, Conv, Curve, Graph, Reshape, Softmax, Transpose


def gives_probabilities(graph: Graph) -> bool:
    """Whether it ends in a softmax, or in the sigmoid of one logit, which is a softmax of two classes."""
    ops = [node.op for node in graph.nodes if not isinstance(node.op, Affine | Reshape | Transpose)]
    return ops[-1:] == [Softmax()] or (ops[-1:] == [Curve("sigmoid")] and graph.output.size == 1)


def up_to_features(graph: Graph) -> Graph:
    """The part of a network before its last dense layer, which is its last convolution of length 1."""
    for node in reversed(graph.nodes):
        if isinstance(node.op, Conv) and node.output.length == 1:
            draft, (source,) = Draft.of(graph), node.inputs
            draft.output = draft.convert(source, None) if source.quant else source
            return draft.graph()
    raise ModelError("the network has no dense layer")

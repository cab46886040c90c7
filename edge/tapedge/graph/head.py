"""The end of a classifier: its last dense layer, and what kind of scores it gives."""

from tapedge.errors import ModelError
from tapedge.graph.draft import Draft
from tapedge.graph.form import Activation, Affine, Conv, Graph, Reshape, Softmax, Transpose


def gives_probabilities(graph: Graph) -> bool:
    """Whether it ends in a softmax, or in the sigmoid of one logit, which is a softmax of two classes."""
    makers = {node.output: node for node in graph.nodes}
    last = makers.get(graph.output)
    while last and isinstance(last.op, Affine | Reshape | Transpose):
        last = makers.get(last.inputs[0])
    return bool(
        last and (last.op == Softmax() or (last.op == Activation("sigmoid") and graph.output.size == 1))
    )


def up_to_features(graph: Graph) -> Graph:
    """The part of a network before its last convolution, which must be dense. An earlier one is a gate's."""
    convs = [node for node in graph.nodes if isinstance(node.op, Conv)]
    if not convs or convs[-1].output.length > 1:
        raise ModelError("the network ends in no dense layer")
    draft, (source,) = Draft.of(graph), convs[-1].inputs
    draft.outputs = {"features": draft.convert(source, None) if source.quant else source}
    return draft.graph()

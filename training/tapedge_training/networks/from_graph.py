"""Any graph, float or int8, as a PyTorch network that can go on learning."""

from dataclasses import replace
from math import inf

import numpy as np
import torch
from torch import Tensor, nn

from tapedge.arrays import Array
from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Graph, Node
from tapedge.graph.rewrite import rewrite
from tapedge.graph.rewrite.folding import real_conv
from tapedge.graph.unroll import unrolled
from tapedge_calibration.quantise.precision import feeding
from tapedge_training.networks.architectures import Network
from tapedge_training.networks.operators import Filter, Fixed, Norm, Wired

_AFTER_LOGITS = (form.Softmax, form.LogSoftmax, form.Reshape, form.Transpose)


def from_graph(graph: Graph, inputs: Array) -> Network:
    """The same function, up to its logits. Batch norms get the statistics of `inputs` (taps, n)."""
    graph = rewrite(unrolled(_in_float(graph)))
    nodes = list(graph.nodes)
    while nodes and (isinstance(nodes[-1].op, _AFTER_LOGITS) or nodes[-1].op == form.Activation("sigmoid")):
        nodes.pop()
    last = nodes.pop() if nodes else None
    if not (last and isinstance(last.op, form.Conv) and _is_dense(last.op, last.inputs[0])):
        raise UnsupportedError("Only a network that ends in a dense layer can be trained further.")

    fixed = _under_functions(nodes)
    body = Wired(
        Graph(graph.input, tuple(nodes), last.inputs[0]),
        lambda node: [Fixed(node.op)] if node in fixed else _layers_for(node),
    )
    head = nn.Linear(last.inputs[0].size, last.output.size)
    head.load_state_dict(
        {"weight": torch.tensor(last.op.weights).flatten(1), "bias": torch.tensor(last.op.bias)}
    )
    network = Network(body, head, graph.input.size).eval()

    def centre(norm: nn.Module, given: tuple[Tensor]) -> None:
        assert isinstance(norm, Norm)
        norm.centre(given[0].mean((0, 2, 3)), given[0].var((0, 2, 3), correction=0))

    hooks = [layer.register_forward_pre_hook(centre) for layer in body.layers if isinstance(layer, Norm)]
    with torch.no_grad():
        network(torch.from_numpy(inputs))
    for hook in hooks:
        hook.remove()
    return network


def _under_functions(nodes: list[Node]) -> set[Node]:
    """What feeds a log or a root, as in a front end or a layer norm. If it learnt, it could turn negative."""
    makers = {node.output: node for node in nodes}
    return {each for node in nodes if isinstance(node.op, form.Function) for each in feeding(node, makers)}


def _is_dense(op: form.Conv, x: form.Tensor) -> bool:
    return op.weights.shape[1:] == x.shape and not op.window.padded


def _layers_for(node: Node) -> list[nn.Module]:
    match op := node.op:
        case form.Conv():
            # A clip is where a batch norm was folded in, or where one does no harm.
            clip = form.Affine.of(node.output.channels, low=op.low, high=op.high)
            return [Filter.of(op), *[Norm(clip)] * ((op.low, op.high) != (-inf, inf))]
        case form.Affine():
            return [Norm(op)]
    return [Fixed(op)]


def _in_float(graph: Graph) -> Graph:
    """Real weights and no rounding. An int8 range that starts at zero is how converters write a ReLU."""
    twins, nodes = {graph.input: graph.input}, []
    for node in graph.nodes:
        op, source, target = node.op, node.inputs[0].quant, node.output.quant
        if isinstance(op, form.Conv):
            op = real_conv(op, source)
            op = replace(op, bias=op.bias.astype(np.float32))
        if target and target.zero_point == -128:
            if isinstance(op, form.Affine):
                op = replace(op, low=np.clip(0, op.low, op.high).astype(np.float32))
            elif isinstance(op, form.Conv | form.Add | form.Mul):
                op = replace(op, low=max(op.low, 0))
        nodes.append(form.apply(op, [twins[tensor] for tensor in node.inputs], node.output.name))
        twins[node.output] = nodes[-1].output
    return Graph(graph.input, tuple(nodes), twins[graph.output])

"""Any graph, float or int8, as a PyTorch network that can go on learning."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tapedge.arrays import Array
from tapedge.errors import UnsupportedError
from tapedge.graph import form
from tapedge.graph.form import Graph, Node
from tapedge.graph.rewrite import rewrite
from tapedge.graph.rewrite.folding import real_conv
from tapedge_training.networks.architectures import Network

_AFTER_LOGITS = (form.Softmax, form.LogSoftmax, form.Reshape, form.Transpose)
_CURVES: dict[form.CurveKind, Callable[[Tensor, float], Tensor]] = {
    "leaky": functional.leaky_relu,
    "elu": functional.elu,
    "sigmoid": lambda x, _: x.sigmoid(),
    "tanh": lambda x, _: x.tanh(),
    "erf": lambda x, _: x.erf(),
    "gelu": lambda x, _: functional.gelu(x),
    "gelu_tanh": lambda x, _: functional.gelu(x, approximate="tanh"),
    "silu": lambda x, _: functional.silu(x),
    "hard_swish": lambda x, _: functional.hardswish(x),
}


class Filter(nn.Conv2d):
    """A `form.Conv` without its clip."""

    def __init__(self, op: form.Conv, channels: int) -> None:
        window = self.window = op.window
        stride, dilation = (1, window.stride), (1, window.dilation)
        super().__init__(
            channels, len(op.weights), (1, window.width), stride, (0, min(window.pad)), dilation, op.groups
        )
        self.load_state_dict({"weight": torch.tensor(op.weights[:, :, None]), "bias": torch.tensor(op.bias)})

    def forward(self, x: Tensor) -> Tensor:
        before, after = (side - min(self.window.pad) for side in self.window.pad)
        return super().forward(functional.pad(x, (before, after)) if before or after else x)


class Norm(nn.BatchNorm2d):
    """A `form.Affine` as batch norm and a clip. Until it is `centred` on data it stands for no statistics."""

    def __init__(self, op: form.Affine) -> None:
        super().__init__(len(op.scale))
        self.op = op
        self.is_relu = bool((op.low == 0).all() and (op.high == inf).all())
        self.centre(torch.zeros(len(op.scale)), torch.ones(len(op.scale)))

    def centre(self, mean: Tensor, variance: Tensor) -> None:
        """Takes these as its input's statistics, and still computes `op` in evaluation mode."""
        scale, shift = torch.tensor(self.op.scale), torch.tensor(self.op.shift)
        parts = {"weight": scale * (variance + self.eps).sqrt(), "bias": shift + scale * mean}
        self.load_state_dict(self.state_dict() | parts | {"running_mean": mean, "running_var": variance})

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x)
        if self.is_relu:
            return y.relu_()
        return y.clamp(*(y.new_tensor(bound)[:, None, None] for bound in (self.op.low, self.op.high)))


class Fixed(nn.Module):
    """An operator with nothing to learn."""

    def __init__(self, op: form.Op) -> None:
        super().__init__()
        self.op = op

    def forward(self, *inputs: Tensor) -> Tensor:
        op, x = self.op, inputs[0]
        match op:
            case form.MaxPool(window):
                padded = functional.pad(x, window.pad, value=-inf) if any(window.pad) else x
                return functional.max_pool2d(padded, (1, window.width), (1, window.stride))
            case form.AveragePool(window, count_padding):
                means, filled = (
                    functional.avg_pool2d(
                        functional.pad(part, window.pad), (1, window.width), (1, window.stride)
                    )
                    for part in (x, torch.ones_like(x[:1, :1]))
                )
                return means if count_padding else means / filled
            case form.Add(low, high):
                return (x + inputs[1]).clamp(low, high)
            case form.Mul(low, high):
                return (x * inputs[1]).clamp(low, high)
            case form.Curve(kind, slope):
                return _CURVES[kind](x, slope)
            case form.Concat(axis):
                return torch.cat(inputs, 1 + 2 * axis)
            case form.Pad(channels, time):
                return functional.pad(x, (*time, 0, 0, *channels))
            case form.Slice(channels, time):
                return x[
                    :, channels.start : channels.stop : channels.step, :, time.start : time.stop : time.step
                ]
            case form.Reshape(channels, length):
                return x.reshape(-1, channels, 1, length)
            case form.Transpose():
                return x.transpose(1, 3)
            case form.LogSoftmax():
                return x.log_softmax(1)
        assert isinstance(op, form.Softmax)
        return x.softmax(1)


class Wired(nn.Module):
    """Layers in running order. `sources` numbers their inputs: 0 is the tap, n the nth layer's output."""

    def __init__(self, layers: Sequence[nn.Module], sources: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.layers, self.sources = nn.ModuleList(layers), sources

    def forward(self, x: Tensor) -> Tensor:
        values = [x]
        for layer, sources in zip(self.layers, self.sources, strict=True):
            values.append(layer(*(values[source] for source in sources)))
        return values[-1]


def from_graph(graph: Graph, inputs: Array) -> Network:
    """The same function, up to its logits. Batch norms get the statistics of `inputs` (taps, n)."""
    graph = rewrite(_in_float(graph))
    nodes = list(graph.nodes)
    while nodes and (isinstance(nodes[-1].op, _AFTER_LOGITS) or nodes[-1].op == form.Curve("sigmoid")):
        nodes.pop()
    last = nodes.pop() if nodes else None
    if not (last and isinstance(last.op, form.Conv) and _is_dense(last.op, last.inputs[0])):
        raise UnsupportedError("Only a network that ends in a dense layer can be trained further.")

    layers: list[nn.Module] = [Fixed(form.Reshape(*graph.input.shape))]
    sources, numbers = [[0]], {graph.input: 1}
    for node in nodes:
        for position, layer in enumerate(_layers_for(node)):
            sources.append([len(layers)] if position else [numbers[tensor] for tensor in node.inputs])
            layers.append(layer)
        numbers[node.output] = len(layers)
    head = nn.Linear(last.inputs[0].size, last.output.size)
    head.load_state_dict(
        {"weight": torch.tensor(last.op.weights).flatten(1), "bias": torch.tensor(last.op.bias)}
    )
    network = Network(Wired(layers, sources), head, graph.input.size).eval()

    def centre(norm: nn.Module, given: tuple[Tensor]) -> None:
        assert isinstance(norm, Norm)
        norm.centre(given[0].mean((0, 2, 3)), given[0].var((0, 2, 3), correction=0))

    hooks = [layer.register_forward_pre_hook(centre) for layer in layers if isinstance(layer, Norm)]
    with torch.no_grad():
        network(torch.from_numpy(inputs))
    for hook in hooks:
        hook.remove()
    return network


def _is_dense(op: form.Conv, x: form.Tensor) -> bool:
    return op.weights.shape[1:] == x.shape and not any(op.window.pad)


def _layers_for(node: Node) -> list[nn.Module]:
    match op := node.op:
        case form.Conv():
            # A clip is where a batch norm was folded in, or where one does no harm.
            clip = form.Affine.of(node.output.channels, low=op.low, high=op.high)
            return [Filter(op, node.inputs[0].channels), *[Norm(clip)] * ((op.low, op.high) != (-inf, inf))]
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

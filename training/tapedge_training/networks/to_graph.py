"""A trained PyTorch network as a float graph."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from tapedge.arrays import Floats
from tapedge.graph import form
from tapedge.graph.form import Graph, Node, Tensor, Window
from tapedge_training.networks.architectures import Network, Residual
from tapedge_training.networks.dense_block import DenseBlock
from tapedge_training.networks.operators import Filter, Fixed, Norm, Wired


def to_graph(network: Network) -> Graph:
    """What `network` computes in evaluation mode, from (1, window) to (classes, 1)."""
    tracer, tap = _Tracer(), Tensor("tap", 1, network.window)
    features = tracer.trace(network.body, tap, "body")
    logits = tracer.add(_conv(network.head, Window(features.length)), "logits", features)
    return Graph(tap, tuple(tracer.nodes), logits)


def _floats(values: torch.Tensor) -> Floats:
    return np.array(values.detach().cpu().numpy(), np.float32, order="C")


def _conv(layer: nn.Conv2d | nn.Linear, window: Window) -> form.Conv:
    weights = _floats(layer.weight).reshape(len(layer.weight), -1, window.taps)
    bias = np.zeros(len(weights), np.float32) if layer.bias is None else _floats(layer.bias)
    return form.Conv(weights, bias, window)


class _Tracer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, op: form.Op, name: str, *inputs: Tensor) -> Tensor:
        self.nodes.append(form.apply(op, inputs, name))
        return self.nodes[-1].output

    def trace(self, layer: nn.Module, x: Tensor, name: str) -> Tensor:
        match layer:
            case nn.Sequential():
                for index, child in enumerate(layer):
                    x = self.trace(child, x, f"{name}.{index}")
                return x
            case DenseBlock():
                for index, child in enumerate(layer.layers):
                    grown = self.trace(child, x, f"{name}.{index}")
                    x = self.add(form.Concat(), f"{name}.{index}.joined", grown, x)
                return self.trace(layer.ending, x, f"{name}.ending")
            case Wired():
                values = [x]
                for index, (child, sources) in enumerate(zip(layer.layers, layer.sources, strict=True)):
                    inputs = [values[source] for source in sources]
                    values.append(self.add(_operator(child, inputs[0]), f"{name}.{index}", *inputs))
                return values[-1]
            case Residual():
                y = self.trace(layer.branch, x, name)
                samples = range(0, (y.length - 1) * layer.STRIDE + 1, layer.STRIDE)
                x = self.add(form.Slice(range(x.channels), samples), f"{name}.kept", x)
                if y.channels > x.channels:
                    x = self.add(form.Pad(channels=(0, y.channels - x.channels)), f"{name}.padded", x)
                return self.add(form.Add(), f"{name}.sum", y, x)
        return self.add(_operator(layer, x), name, x)


def _operator(layer: nn.Module, x: Tensor) -> form.Op:
    match layer:
        case Fixed():
            return layer.op
        case Filter():
            return replace(_conv(layer, layer.window), groups=layer.groups)
        case nn.Conv2d(kernel_size=(_, width), stride=(_, stride), padding=(_, int(pad))):
            return _conv(layer, Window(width, stride, pad=(pad, pad)))
        case nn.Linear():
            return _conv(layer, Window(1))
        case nn.BatchNorm2d(running_mean=torch.Tensor() as mean, running_var=torch.Tensor() as variance):
            scale = layer.weight / (variance + layer.eps).sqrt()
            clip = layer.op if isinstance(layer, Norm) else form.Affine.of(x.channels)
            return replace(clip, scale=_floats(scale), shift=_floats(layer.bias - mean * scale))
        case nn.ReLU():
            return form.Affine.of(x.channels, low=0)
        case nn.MaxPool2d(kernel_size=(_, width)):
            return form.MaxPool(Window(width, width))
        case nn.AvgPool2d(kernel_size=(_, width)):
            return form.AveragePool(Window(width, width))
        case nn.AdaptiveAvgPool2d():
            return form.AveragePool(Window(x.length))
        case nn.Flatten():
            return form.Reshape(x.size, 1)
    raise TypeError(f"{layer} has no graph form")

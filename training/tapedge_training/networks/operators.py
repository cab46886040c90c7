"""The graph form's operators as PyTorch layers over (batch, channels, 1, length)."""

from collections.abc import Callable, Sequence
from math import inf

import torch
from torch import Tensor, nn
from torch.nn import functional

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.form import Graph, Node, Window

_ACTIVATIONS: dict[form.ActivationKind, Callable[[Tensor, float], Tensor]] = {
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
    """A convolution that slides as `window` says, along time or over an image."""

    def __init__(self, inputs: int, outputs: int, window: Window, groups: int = 1) -> None:
        down, across = _axes(window)
        super().__init__(
            inputs,
            outputs,
            (down.width, across.width),
            (down.stride, across.stride),
            (min(down.pad), min(across.pad)),
            (down.dilation, across.dilation),
            groups,
        )
        self.window = window

    @staticmethod
    def of(op: form.Conv) -> "Filter":
        """With the weights of `op`, but not its clip."""
        layer = Filter(op.weights.shape[1] * op.groups, len(op.weights), op.window, op.groups)
        weights = torch.tensor(op.weights).reshape(layer.weight.shape)
        layer.load_state_dict({"weight": weights, "bias": torch.tensor(op.bias)})
        return layer

    def forward(self, x: Tensor) -> Tensor:
        uneven = [side - min(axis.pad) for axis in reversed(_axes(self.window)) for side in axis.pad]
        image = _as_image(x, self.window)
        return _as_row(super().forward(functional.pad(image, uneven) if any(uneven) else image))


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
        return y.relu_() if self.is_relu else y.clamp(*_per_channel(y, self.op.low, self.op.high))


class Fixed(nn.Module):
    """An operator that learns nothing."""

    def __init__(self, op: form.Op) -> None:
        super().__init__()
        self.op = op
        self.filter = Filter.of(op).requires_grad_(False) if isinstance(op, form.Conv) else None

    def forward(self, *inputs: Tensor) -> Tensor:
        op, x = self.op, inputs[0]
        match op:
            case form.Conv(low=low, high=high) if self.filter:
                with torch.autocast(x.device.type, enabled=False):
                    return self.filter.forward(x.float()).clamp(low, high)
            case form.Affine():
                scale, shift, lows, highs = _per_channel(x, op.scale, op.shift, op.low, op.high)
                return (x * scale + shift).clamp(lows, highs)
            case form.MaxPool(window):
                return _pooled(functional.max_pool2d, x, window, -inf)
            case form.AveragePool(window, count_padding):
                means, filled = (
                    _pooled(functional.avg_pool2d, part, window, 0)
                    for part in (x, torch.ones_like(x[:1, :1]))
                )
                return means if count_padding else means / filled
            case form.Spectrum(taper, size, hop):
                frames = x[:, 0].float().unfold(2, len(taper), hop) * torch.tensor(taper, device=x.device)
                spectra: Tensor = torch.fft.rfft(frames, size).permute(0, 3, 1, 2)
                return spectra.real.square() + spectra.imag.square()
            case form.Function(kind):
                mapped: Tensor = getattr(torch, kind)(x)
                return mapped
            case form.Take(indices, axis):
                return x.index_select(1 + 2 * axis, torch.tensor(indices.copy(), device=x.device))
            case form.Add(low, high):
                return (x + inputs[1]).clamp(low, high)
            case form.Mul(low, high):
                return (x * inputs[1]).clamp(low, high)
            case form.Activation(kind, slope):
                return _ACTIVATIONS[kind](x, slope)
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
    """The nodes of `graph`, each as the layers that `layers_for` gives. The result is the last node's."""

    def __init__(self, graph: Graph, layers_for: Callable[[Node], Sequence[nn.Module]]) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Fixed(form.Reshape(*graph.input.shape))])
        self.sources = [[0]]
        """The inputs of each layer: 0 is the tap, and n the nth layer's output."""
        numbers = {graph.input: 1}
        for node in graph.nodes:
            for position, layer in enumerate(layers_for(node)):
                self.sources.append([len(self.layers)] if position else [numbers[x] for x in node.inputs])
                self.layers.append(layer)
            numbers[node.output] = len(self.layers)

    def forward(self, x: Tensor) -> Tensor:
        values = [x]
        for layer, sources in zip(self.layers, self.sources, strict=True):
            values.append(layer(*(values[source] for source in sources)))
        return values[-1]


def _axes(window: Window) -> tuple[Window, Window]:
    """(down, across). Time is an image of one row."""
    return window.down or Window(1), window.axes[-1]


def _as_image(x: Tensor, window: Window) -> Tensor:
    return torch.unflatten(x[:, :, 0], 2, (-1, window.columns)) if window.down else x


def _as_row(image: Tensor) -> Tensor:
    return (
        image if image.shape[2] == 1 else image.permute(0, 2, 3, 1).flatten(1, 2)[:, None].permute(0, 3, 1, 2)
    )


def _pooled(pool: Callable[..., Tensor], x: Tensor, window: Window, padding: float) -> Tensor:
    down, across = _axes(window)
    image = _as_image(x, window)
    padded = functional.pad(image, (*across.pad, *down.pad), value=padding) if window.padded else image
    return _as_row(pool(padded, (down.width, across.width), (down.stride, across.stride)))


def _per_channel(x: Tensor, *constants: Array) -> list[Tensor]:
    return [x.new_tensor(values)[:, None, None] for values in constants]

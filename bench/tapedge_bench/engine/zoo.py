"""Writes the zoo through PyTorch and ONNX Runtime's quantiser: `python -m tapedge_bench.engine.zoo DIR`.

`tapedge_bench.engine.zoo_keras` writes the same kinds of network through TensorFlow's converter.
"""

import logging
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch import nn

from tapedge.arrays import Floats
from tapedge_bench.engine import zoo_networks as kinds
from tapedge_bench.engine.zoo_networks import CLASSES, LEAK, NETWORKS, Layer, Network, batch_norm

_ACTIVATIONS = {
    "linear": nn.Identity(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(LEAK),
    "silu": nn.SiLU(),
    "tanh": nn.Tanh(),
}


class _Gate(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.excite = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(self.excite(x.mean(2))).unsqueeze(2)


class _Branches(nn.ModuleList):
    def __init__(self, branches: list[nn.Sequential], summed: bool) -> None:
        super().__init__(branches)
        self.summed = summed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [branch(x) for branch in self]
        return torch.relu(parts[0] + parts[1]) if self.summed else torch.cat(parts, 1)


def _stack(layers: tuple[Layer, ...], channels: int, rng: np.random.Generator) -> tuple[nn.Sequential, int]:
    """The layers as a module, and how many channels it gives."""
    stack = nn.Sequential()
    for layer in layers:
        match layer:
            case kinds.Conv():
                outputs, groups = (layer.outputs, 1) if layer.outputs else (channels, channels)
                reach = (layer.width - 1) * layer.dilation
                if layer.padding == "causal":
                    stack.append(nn.ConstantPad1d((reach, 0), 0.0))
                pad = reach // 2 if layer.padding == "same" else 0
                conv = nn.Conv1d(channels, outputs, layer.width, layer.stride, pad, layer.dilation, groups)
                nn.init.kaiming_normal_(conv.weight)
                norm = nn.BatchNorm1d(outputs)
                constants = torch.from_numpy(batch_norm(outputs, rng))
                norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var = constants
                stack += nn.Sequential(conv, norm, _ACTIVATIONS[layer.activation])
                channels = outputs
            case kinds.Pool():
                stack.append((nn.MaxPool1d if layer.largest else nn.AvgPool1d)(layer.width))
            case kinds.Gate():
                stack.append(_Gate(channels, layer.hidden))
            case kinds.Branches():
                built, widths = zip(
                    *(_stack(branch, channels, rng) for branch in layer.branches), strict=True
                )
                stack.append(_Branches(list(built), layer.summed))
                channels = widths[0] if layer.summed else sum(widths)
    return stack, channels


def build(network: Network) -> nn.Module:
    torch.manual_seed(0)
    model, _ = _stack(network.layers, network.channels, np.random.default_rng(0))
    if network.head != "flatten":
        model.append(nn.AdaptiveAvgPool1d(1) if network.head == "mean" else nn.AdaptiveMaxPool1d(1))
    model.append(nn.Flatten())
    if network.hidden:
        model += nn.Sequential(nn.LazyLinear(network.hidden), _ACTIVATIONS[network.hidden_activation])
    model += nn.Sequential(nn.LazyLinear(CLASSES), nn.Softmax(1) if network.softmax else nn.Identity())
    model.eval()(torch.from_numpy(network.inputs(1)))
    return model


def export_float(model: nn.Module, example: Floats, path: Path, **options: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (torch.from_numpy(example),), path, input_names=["x"], dynamo=False, **options
        )


def export_int8(source: Path, inputs: Floats, path: Path, **options: Any) -> None:
    from onnxruntime import quantization  # After tapedge, which turns its telemetry off.

    feeds = ({"x": x[None]} for x in inputs)
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(source, path, reader, **options)
    finally:
        logging.disable(logging.NOTSET)


def main(folder: Path, only: Annotated[str | None, typer.Option(help="One network's name.")] = None) -> None:
    from onnxruntime.quantization import QuantType

    if only and only not in NETWORKS:
        raise typer.BadParameter(f"--only takes one of {', '.join(NETWORKS)}.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in [only] if only else NETWORKS:
        network = NETWORKS[name]
        inputs, path = network.inputs(16), folder / f"{name}-float.onnx"
        export_float(build(network), inputs[:1], path, opset_version=17)
        export_int8(
            path, inputs, folder / f"{name}-int8.onnx", per_channel=True, activation_type=QuantType.QUInt8
        )


if __name__ == "__main__":
    typer.run(main)

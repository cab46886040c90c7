"""Writes the zoo as TensorFlow's converter writes it. TensorFlow is no dependency, so give it its own place:

python -m venv /tmp/tf && /tmp/tf/bin/pip install tensorflow-cpu
PYTHONPATH=bench /tmp/tf/bin/python -m tapedge_bench.engine.zoo_keras DIR
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]

from tapedge_bench.engine import zoo_networks as kinds
from tapedge_bench.engine.zoo_networks import CLASSES, LEAK, NETWORKS, Layer, Network, batch_norm

layers = tf.keras.layers


def normalised(x: Any, rng: np.random.Generator) -> Any:
    norm = layers.BatchNormalization()
    y = norm(x)
    norm.set_weights(list(batch_norm(x.shape[-1], rng)))
    return y


def _stack(stack: tuple[Layer, ...], x: Any, rng: np.random.Generator) -> Any:
    for layer in stack:
        match layer:
            case kinds.Conv():
                window = {"strides": layer.stride, "padding": layer.padding, "dilation_rate": layer.dilation}
                if layer.outputs:
                    x = layers.Conv1D(layer.outputs, layer.width, kernel_initializer="he_normal", **window)(x)
                else:
                    x = layers.DepthwiseConv1D(layer.width, depthwise_initializer="he_normal", **window)(x)
                leaky = layer.activation == "leaky_relu"
                x = (layers.LeakyReLU(LEAK) if leaky else layers.Activation(layer.activation))(
                    normalised(x, rng)
                )
            case kinds.Pool():
                x = (layers.MaxPooling1D if layer.largest else layers.AveragePooling1D)(layer.width)(x)
            case kinds.Gate():
                squeezed = layers.Dense(layer.hidden, "relu")(layers.GlobalAveragePooling1D()(x))
                x = x * layers.Reshape((1, -1))(layers.Dense(x.shape[-1], "sigmoid")(squeezed))
            case kinds.Branches():
                parts = [_stack(branch, x, rng) for branch in layer.branches]
                x = layers.ReLU()(layers.Add()(parts)) if layer.summed else layers.Concatenate()(parts)
    return x


def build(network: Network) -> Any:
    tf.keras.utils.set_random_seed(0)
    source = tf.keras.Input((network.length, network.channels), batch_size=1)
    head = {
        "mean": layers.GlobalAveragePooling1D,
        "max": layers.GlobalMaxPooling1D,
        "flatten": layers.Flatten,
    }
    x = head[network.head]()(_stack(network.layers, source, np.random.default_rng(0)))
    if network.hidden:
        x = layers.Dense(network.hidden, network.hidden_activation)(x)
    return tf.keras.Model(source, layers.Dense(CLASSES, "softmax" if network.softmax else None)(x))


def convert(model: Any, calibration: Any = None, **settings: Any) -> bytes:
    """In int8 if there are inputs to calibrate on. `settings` are the converter's attributes."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x[None]] for x in calibration)
    for name, value in settings.items():
        setattr(converter, name, value)
    return bytes(converter.convert())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, network in NETWORKS.items():
        model = build(network)
        (folder / f"{name}-float.tflite").write_bytes(convert(model))
        (folder / f"{name}-int8.tflite").write_bytes(convert(model, network.inputs(16).swapaxes(1, 2)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

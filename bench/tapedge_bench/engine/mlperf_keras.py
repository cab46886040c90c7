"""Writes MLPerf Tiny's two image networks as its own were made: in Keras, by TensorFlow's converter.

The weights are random. Run it as `zoo_keras` says.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]

from tapedge_bench.engine.zoo_keras import convert, layers, normalised

MOBILENET = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1))
"""The outputs and the stride of each separable block."""
_RNG = np.random.default_rng(0)


def _conv(x: Any, outputs: int, size: int, stride: int = 1) -> Any:
    return normalised(layers.Conv2D(outputs, size, stride, "same", kernel_initializer="he_normal")(x), _RNG)


def _classifier(image: Any, x: Any, classes: int) -> Any:
    means = layers.Flatten()(layers.AveragePooling2D(x.shape[1])(x))
    return tf.keras.Model(image, layers.Dense(classes, "softmax")(means))


def resnet_8() -> Any:
    x = layers.ReLU()(_conv(image := layers.Input((32, 32, 3), 1), 16, 3))
    for outputs, stride in ((16, 1), (32, 2), (64, 2)):
        branch = _conv(layers.ReLU()(_conv(x, outputs, 3, stride)), outputs, 3)
        x = layers.ReLU()(branch + (layers.Conv2D(outputs, 1, stride)(x) if stride > 1 else x))
    return _classifier(image, x, 10)


def mobilenet_v1() -> Any:
    x = layers.ReLU()(_conv(image := layers.Input((96, 96, 3), 1), 8, 3, 2))
    for outputs, stride in MOBILENET:
        x = layers.ReLU()(normalised(layers.DepthwiseConv2D(3, stride, "same")(x), _RNG))
        x = layers.ReLU()(_conv(x, outputs, 1))
    return _classifier(image, x, 2)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for build in (resnet_8, mobilenet_v1):
        model, name = build(), f"keras_{build.__name__}"
        images = _RNG.random((16, *model.input_shape[1:]), np.float32)
        int8 = convert(model, images, inference_input_type=tf.int8, inference_output_type=tf.int8)
        (folder / f"{name}-float.tflite").write_bytes(convert(model))
        (folder / f"{name}-int8.tflite").write_bytes(int8)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Writes MLPerf Tiny's three convolutional networks for `tapedge_bench.engine.speed`, with random weights.

python -m tapedge_bench.engine.mlperf_tiny FOLDER

The shapes are those of the reference models at github.com/mlcommons/tiny. Each network becomes a float and an
int8 file, in TFLite and in ONNX.
"""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.graph import form
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Graph, Window
from tapedge_bench.engine.entrants import write_entrants


@dataclass(frozen=True)
class Image:
    """A tensor of a network that is being built, with its (rows, columns)."""

    x: Expression
    shape: tuple[int, ...]
    rng: np.random.Generator

    @staticmethod
    def input(rows: int, columns: int, channels: int) -> "Image":
        return Image(Expression.input(rows * columns, channels).T, (rows, columns), np.random.default_rng(0))

    def conv(self, outputs: int | None, size: tuple[int, int], stride: int = 1, low: float = 0) -> "Image":
        """Padded as Keras's "same" is. No `outputs` makes it depthwise."""
        channels, axes = self.x.shape[0], []
        for length, width in zip(self.shape, size, strict=True):
            pad = max(width - 1 - (length - 1) % stride, 0)
            axes.append(Window(width, stride, pad=(pad // 2, pad - pad // 2)))
        window = Window.over_image(axes[0], axes[1], self.shape[1])
        shape = outputs or channels, channels if outputs else 1, window.taps
        weights = self.rng.normal(0, (2 / shape[1] / shape[2]) ** 0.5, shape).astype(np.float32)
        bias = self.rng.normal(0, 0.1, len(weights)).astype(np.float32)
        conv = form.Conv(weights, bias, window, 1 if outputs else channels, low=low)
        return Image(self.x.then(conv), window.sizes_after(self.x.shape[1]), self.rng)

    def separable(self, outputs: int, stride: int = 1) -> "Image":
        return self.conv(None, (3, 3), stride).conv(outputs, (1, 1))

    def residual(self, outputs: int, stride: int = 1) -> "Image":
        branch = self.conv(outputs, (3, 3), stride).conv(outputs, (3, 3), low=-inf)
        shortcut = self.conv(outputs, (1, 1), stride, low=-inf) if stride > 1 else self
        return Image(branch.x.then(form.Add(low=0), shortcut.x), branch.shape, self.rng)

    def classify(self, classes: int) -> Graph:
        whole = Window.over_image(Window(self.shape[0]), Window(self.shape[1]), self.shape[1])
        means = self.x.then(form.AveragePool(whole))
        return build(means.dense(self.rng.normal(0, means.size**-0.5, (classes, means.size))).softmax())


def ds_cnn() -> Graph:
    image = Image.input(49, 10, 1).conv(64, (10, 4), 2)
    for _ in range(4):
        image = image.separable(64)
    return image.classify(12)


def resnet_8() -> Graph:
    return Image.input(32, 32, 3).conv(16, (3, 3)).residual(16).residual(32, 2).residual(64, 2).classify(10)


def mobilenet_v1() -> Graph:
    """At 96 x 96 and width 0.25."""
    image = Image.input(96, 96, 3).conv(8, (3, 3), 2).separable(16)
    for outputs, repeats in ((32, 1), (64, 1), (128, 5), (256, 1)):
        image = image.separable(outputs, 2)
        for _ in range(repeats):
            image = image.separable(outputs)
    return image.classify(2)


NETWORKS = {"ds_cnn": ds_cnn, "resnet_8": resnet_8, "mobilenet_v1": mobilenet_v1}


def main(folder: Path, only: Annotated[str | None, typer.Option(help="One network's name.")] = None) -> None:
    if only and only not in NETWORKS:
        raise typer.BadParameter(f"--only takes one of {', '.join(NETWORKS)}.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in [only] if only else NETWORKS:
        graph = NETWORKS[name]()
        inputs = np.random.default_rng(0).normal(0, 0.1, (16, graph.input.size)).astype(np.float32)
        write_entrants(folder, name, graph, inputs)


if __name__ == "__main__":
    typer.run(main)

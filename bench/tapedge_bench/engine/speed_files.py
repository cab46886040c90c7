"""Writes the paper's four networks for `tapedge_bench.engine.speed`, each as float and int8 TFLite and ONNX.

python -m tapedge_bench.engine.speed_files FOLDER [--densenet FILE --calibration TAPS.npy]
"""

from pathlib import Path

import numpy as np
import torch
import typer

from tapedge.graph.read import read_graph
from tapedge.graph.rewrite import rewrite
from tapedge_bench.engine.entrants import write_entrants
from tapedge_training.networks.architectures import ARCHITECTURES, build_network
from tapedge_training.networks.to_graph import to_graph


def main(
    folder: Path, densenet: Path | None = None, calibration: Path | None = None, only: str | None = None
) -> None:
    """The networks have random weights, and are calibrated on noise, unless a DenseNet and taps are given."""
    folder.mkdir(parents=True, exist_ok=True)
    taps = np.load(calibration) if calibration else np.random.default_rng(0).normal(0, 0.2, (64, 2048))
    inputs = taps.astype(np.float32).reshape(len(taps), -1)
    torch.manual_seed(0)
    for name in [only] if only else ARCHITECTURES:
        if name == "densenet" and densenet:
            graph = read_graph(densenet)
        else:
            graph = rewrite(to_graph(build_network(name, 7).eval()))
        write_entrants(folder, name, graph, inputs)


if __name__ == "__main__":
    typer.run(main)

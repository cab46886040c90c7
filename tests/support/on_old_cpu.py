"""Runs the stock back ends on an emulated CPU without VNNI. As a program, it is the emulated side."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tapedge.engine.stock import OPENERS
from tapedge.graph.read import read_listing


def answers_without_vnni(qemu, folder, cases):
    """(inputs, outputs) for each of the `cases`, which are (a model's path, its inputs)."""
    np.savez(folder / "inputs.npz", *(inputs for _, inputs in cases))
    paths = [path for path, _ in cases]
    subprocess.run([qemu, "-cpu", "Haswell", sys.executable, "-P", __file__, folder, *paths], check=True)
    return list(np.load(folder / "answers.npz").values())


def _answers(path, inputs):
    content = path.read_bytes()
    run = OPENERS["onnxruntime" if path.suffix == ".onnx" else "litert"](
        content, read_listing(content).ends()
    )
    return list(map(run, inputs))


if __name__ == "__main__":
    folder, *paths = map(Path, sys.argv[1:])
    np.savez(folder / "answers.npz", *map(_answers, paths, np.load(folder / "inputs.npz").values()))

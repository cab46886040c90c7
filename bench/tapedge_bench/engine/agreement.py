"""How near each runtime comes to float: `python -m tapedge_bench.engine.agreement FOLDER`.

The folder is the zoo, or holds one network's files and `probes.npz` with its `taps` and float `logits`.
"""

import sys
from pathlib import Path

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge_bench.engine.zoo_networks import NETWORKS
from tapedge_export.fidelity import sqnr_db

ZOO_INPUTS = 400


def _answers(path: Path, backend: str, inputs: Array) -> Array:
    return np.array(list(map(load_model(path, backend).logits, inputs)))


def main(folder: Path) -> None:
    print(f"{'':28}{'native':>10}{'own runtime':>14}")
    for path in sorted([*folder.glob("*.tflite"), *folder.glob("*.onnx")]):
        own, name = OWN_RUNTIME[path.suffix[1:]], path.stem.split("-")[0]
        if name in NETWORKS:
            inputs = NETWORKS[name].inputs(ZOO_INPUTS, seed=1)
            inputs = inputs.swapaxes(1, 2) if own == "litert" else inputs
            exact = _answers(path.with_stem(f"{name}-float"), own, inputs)
        else:
            inputs, exact = (np.load(folder / "probes.npz")[key] for key in ("taps", "logits"))
        found = [_answers(path, backend, inputs) for backend in ("native", own)]
        if "int8" in path.stem:
            print("{:28}{:7.1f} dB{:11.1f} dB".format(path.name, *(sqnr_db(exact, y) for y in found)))
        else:
            print("{:28}{:10.1e}{:14.1e}".format(path.name, *(np.abs(y - exact).max() for y in found)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

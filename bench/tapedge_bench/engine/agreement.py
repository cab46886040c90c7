"""How near each runtime comes to float: `python -m tapedge_bench.engine.agreement FOLDER`.

The folder is one that `tapedge_bench.engine.fidelity` takes.
"""

import sys
from pathlib import Path

import numpy as np

from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge_bench.engine.fidelity import trial_of
from tapedge_export.fidelity import sqnr_db


def main(folder: Path) -> None:
    print(f"{'':28}{'native':>10}{'own runtime':>14}")
    for path in sorted([*folder.glob("*.tflite"), *folder.glob("*.onnx")]):
        *_, probes, exact = trial_of(path)
        models = (load_model(path, backend) for backend in ("native", OWN_RUNTIME[path.suffix[1:]]))
        found = [np.array(list(map(model.logits, probes))) for model in models]
        if "int8" in path.stem:
            print("{:28}{:7.1f} dB{:11.1f} dB".format(path.name, *(sqnr_db(exact, y) for y in found)))
        else:
            print("{:28}{:10.1e}{:14.1e}".format(path.name, *(np.abs(y - exact).max() for y in found)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

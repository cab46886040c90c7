"""Our int8 files beside the stock converters': `python -m tapedge_bench.engine.fidelity FOLDER ...`.

A folder is the zoo, or holds one network as `float.onnx` and `stock-int8.*`, with `calibration.npy` and the
`taps` and float `logits` of `probes.npz`. Every file runs in its format's stock runtime, on one thread.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge.graph.read import read_graph
from tapedge_bench.engine.zoo_networks import NETWORKS
from tapedge_bench.timing import back_to_back, medians
from tapedge_export.fidelity import agreement, sqnr_db
from tapedge_export.network import WRITERS, export_network, stock_outputs

ZOO_CALIBRATION, ZOO_PROBES = 16, 400
"""The same few taps that the zoo's stock files were calibrated on."""
TIMED_S = 0.3
COLUMNS = ("kB", "SQNR dB", "agree %", "µs")


def trial_of(path: Path) -> tuple[Path, Array, Array, Array]:
    """For a network's file: its float original, inputs to calibrate on, probes, and their float outputs."""
    name, folder = path.stem.split("-")[0], path.parent
    if name not in NETWORKS:
        probes = np.load(folder / "probes.npz")
        return folder / "float.onnx", np.load(folder / "calibration.npy"), probes["taps"], probes["logits"]
    source = path.with_stem(f"{name}-float")
    sets = NETWORKS[name].inputs(ZOO_CALIBRATION), NETWORKS[name].inputs(ZOO_PROBES, seed=1)
    calibration, probes = (x.swapaxes(1, 2) if path.suffix == ".tflite" else x for x in sets)
    return source, calibration, probes, stock_outputs(source.read_bytes(), probes)


def _report(stock: Path) -> None:
    source, calibration, probes, exact = trial_of(stock)
    with TemporaryDirectory() as folder:
        ours, start = Path(folder, stock.name), time.process_time()
        export_network(read_graph(source), ours, calibration)
        export_s = time.process_time() - start
        runs = {path: load_model(path, OWN_RUNTIME[path.suffix[1:]]).logits for path in (ours, stock)}
        times = medians(back_to_back({path: partial(run, probes[0]) for path, run in runs.items()}, TIMED_S))
        cells = []
        for path, run in runs.items():
            found = np.array(list(map(run, probes)))
            cells += [
                path.stat().st_size / 1000,
                sqnr_db(exact, found),
                100 * agreement(exact, found),
                times[path],
            ]
    print(f"{stock.name:26}{export_s:9.1f}" + "".join(f"{cell:9.1f}" for cell in cells), flush=True)


def main(folders: list[Path]) -> None:
    print(
        f"{'':35}{'ours':>36}{'stock':>36}\n{'':26}{'export s':>9}" + "".join(f"{c:>9}" for c in COLUMNS * 2)
    )
    for folder in folders:
        for stock in sorted(path for suffix in WRITERS for path in folder.glob(f"*-int8{suffix}")):
            _report(stock)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

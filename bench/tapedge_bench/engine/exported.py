"""Float networks beside their exported files: `python -m tapedge_bench.engine.exported DATA MODEL...`.

Taps are scaled to their peak. Every second one calibrates, and the others are the test.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge.graph.read import read_graph
from tapedge.taps.dataset import choose_framing, load_taps
from tapedge.taps.tap import scale_windows
from tapedge_bench.timing import back_to_back, medians
from tapedge_export.fidelity import sqnr_db
from tapedge_export.network import WRITERS, export_network

TIMED_S = 0.3


def _report(source: Path, data: Path, folder: Path) -> None:
    graph = read_graph(source)
    taps = scale_windows(load_taps(data, choose_framing(data, length=graph.input.size)).windows, "peak")
    paths = {"float": source, **{suffix: folder / f"int8{suffix}" for suffix in WRITERS}}
    for suffix in WRITERS:
        paths[suffix].unlink(missing_ok=True)
        fidelity = export_network(graph, paths[suffix], taps[::2])
    print(f"{source.name}; kept in float: {'; '.join(fidelity.in_float) or 'nothing'}")
    runs = {
        (name, backend): load_model(path, backend).logits
        for name, path in paths.items()
        for backend in (OWN_RUNTIME[path.suffix[1:]], "native")
    }
    times = medians(back_to_back({key: partial(run, taps[1]) for key, run in runs.items()}, TIMED_S))
    found = {key: np.array(list(map(run, taps[1::2]))) for key, run in runs.items()}
    original, *_ = runs
    for key in runs:
        near = "" if key == original else f"{sqnr_db(found[original], found[key]):7.1f} dB"
        print(
            f"  {key[0]:8}{key[1]:12}{times[key]:8.1f} µs{times[original] / times[key]:6.1f}x{near}",
            flush=True,
        )


def main(data: Path, models: list[Path]) -> None:
    with TemporaryDirectory() as folder:
        for model in models:
            _report(model, data, Path(folder))


if __name__ == "__main__":
    typer.run(main)

"""Pretrained 2-D networks, our int8 beside `quantize_static`: `python -m tapedge_bench.engine.pretrained`.

Both are calibrated on the same crops of half of the images, and tried on crops of the other half.
"""

import time
from functools import partial
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from tapedge.arrays import Floats
from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge.engine.native import compile_graph
from tapedge.graph.read import read_graph
from tapedge_bench.engine.pretrained_networks import NETWORKS
from tapedge_bench.engine.zoo import export_float, export_int8
from tapedge_bench.timing import back_to_back, medians
from tapedge_calibration.quantise import quantise
from tapedge_export.fidelity import agreement, sqnr_db
from tapedge_export.network import WRITERS, stock_outputs

SIDE, CROPS, TIMED_S = 224, 64, 2.0
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255
SKIMAGE_PHOTOGRAPHS = (
    *("astronaut.png", "chelsea.png", "brick.png", "gravel.png", "camera.png", "coins.png"),
    *("coffee.png", "motorcycle_left.png", "grass.png", "ihc.png", "rocket.jpg", "hubble_deep_field.jpg"),
    *("moon.png", "retina.jpg"),
)


def photographs() -> list[Path]:
    """Those that come with scikit-image and scikit-learn."""
    first, second = (Path(str(resources.files(name))) for name in ("skimage.data", "sklearn.datasets.images"))
    return [*(first / name for name in SKIMAGE_PHOTOGRAPHS), *sorted(second.glob("*.jpg"))]


def crops_of(files: list[Path]) -> Floats:
    """(CROPS, 3, SIDE, SIDE): squares of half an image's side or more, scaled as for ImageNet."""
    rng, crops = np.random.default_rng(0), []
    for number in np.resize(rng.permutation(len(files)), CROPS):
        with Image.open(files[number]) as image:
            side = min(image.size) * rng.uniform(0.5, 1)
            left, top = rng.uniform(0, np.array(image.size) - side)
            box = left, top, left + side, top + side
            crops.append(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC, box))
    return np.ascontiguousarray(((np.array(crops, np.float32) - MEAN) / DEVIATION).transpose(0, 3, 1, 2))


def _write_stock(source: Path, calibration: Floats) -> list[Path]:
    """With a scale for each channel and unsigned activations, which are its more faithful settings."""
    from onnxruntime.quantization import QuantType

    path = source.with_name("quantize_static.onnx")
    export_int8(source, calibration, path, per_channel=True, activation_type=QuantType.QUInt8)
    return [path]


def _write_ours(source: Path, calibration: Floats) -> list[Path]:
    start = time.process_time()
    graph = quantise(read_graph(source), calibration)
    print(f"Quantised in {time.process_time() - start:.0f} s of processor time.")
    paths = [source.with_name(f"tapedge{suffix}") for suffix in WRITERS]
    for path in paths:
        path.write_bytes(WRITERS[path.suffix](graph))
    return paths


def _report(source: Path, calibration: Floats, probes: Floats) -> None:
    paths = [*_write_ours(source, calibration), *_write_stock(source, calibration), source]
    exact, graph = stock_outputs(source.read_bytes(), probes), read_graph(paths[0])
    start = time.process_time()
    compile_graph(graph)
    print(f"Compiled in {time.process_time() - start:.1f} s, with an empty cache.")
    runs = {
        (path.name, backend): load_model(path, backend).logits
        for path in paths
        for backend in ("native", OWN_RUNTIME[path.suffix[1:]])
    }
    times = medians(back_to_back({name: partial(run, probes[0]) for name, run in runs.items()}, TIMED_S))
    print(f"{'':36}{'SQNR dB':>9}{'agree %':>9}{'ms':>9}")
    for name, run in runs.items():
        found = np.array(list(map(run, probes)))
        figures = sqnr_db(exact, found), 100 * agreement(exact, found), times[name] / 1000
        print(f"{name[0]:22}{name[1]:14}" + "".join(f"{figure:9.1f}" for figure in figures), flush=True)


def main(
    images: Annotated[Path | None, typer.Option(help="A folder of images to use instead.")] = None,
    only: Annotated[str, typer.Option(help="A part of one network's name.")] = "",
) -> None:
    found = sorted(images.rglob("*")) if images else photographs()
    files = [path for path in found if path.suffix.lower() in Image.registered_extensions()]
    calibration, probes = crops_of(files[::2]), crops_of(files[1::2])
    for name in (name for name in NETWORKS if only in name):
        print(name)
        with TemporaryDirectory() as folder:
            source = Path(folder, "float.onnx")
            export_float(NETWORKS[name](name), probes[:1], source, opset_version=17)
            _report(source, calibration, probes)


if __name__ == "__main__":
    typer.run(main)

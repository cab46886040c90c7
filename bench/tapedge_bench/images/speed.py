"""How fast images are judged and fitted: `OMP_NUM_THREADS=1 python -m tapedge_bench.images.speed DATA`."""

import ctypes
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Annotated, TypeVar

import cv2
import numpy as np
import typer

from tapedge.graph.formats.npz import npz_bytes
from tapedge.images.dataset import COPY_EVERY, ImageSet, choose_recipe, load_images
from tapedge.images.judge import ImageJudge
from tapedge.images.recipe import ImageRecipe
from tapedge.taps.table import read_table
from tapedge_bench.images.peer import peer_features
from tapedge_bench.images.subset import as_loaded_for
from tapedge_bench.timing import Work, back_to_back, medians, peak_resident_mb
from tapedge_calibration.image_model import fit_image_model

TIMED_IMAGES = 100
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Input = TypeVar("Input")


def fit(images: ImageSet, arch: str) -> ImageJudge:
    """Everything that `train` does once it has the features, nested cross-validation included."""
    start = time.process_time()
    kelm, card = fit_image_model(as_loaded_for(arch, images), arch)
    seconds, size = time.process_time() - start, len(npz_bytes(kelm.matrices(), card.to_json()))
    print(
        f"Fit {len(images.labels):,} images, {arch}: {seconds:.1f} CPU s, file {size / 1e6:.2f} MB, "
        f"peak memory so far {peak_resident_mb():,.0f} MB",
        flush=True,
    )
    return ImageJudge(card, ImageRecipe.model_validate(card.recipe), kelm)


def enlarged(images: ImageSet, count: int) -> ImageSet:
    """Rows drawn again with a little noise: a stand-in for a larger set, good for timing only."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(images.labels), size=count)
    features = rng.normal(images.features[rows], 0.1 * images.features.std(axis=0))
    copied = np.arange(0, count, COPY_EVERY)
    copies = rng.normal(features[copied], 0.1 * features.std(axis=0))
    files, specimens = [Path(str(row)) for row in range(count)], images.specimens[rows]
    return ImageSet(images.recipe, features, images.labels[rows], specimens, files, copies, copied)


def race(images: ImageSet) -> None:
    cv2.setNumThreads(1)
    paper, auto = fit(images, "rsae-kelm"), fit(images, "auto")
    views = [paper.recipe.read(file) for file in images.files[:: len(images.files) // TIMED_IMAGES + 1]]

    def in_turn(call: Callable[[Input], object], inputs: list[Input]) -> Work:
        endless = cycle(inputs)
        return lambda: call(next(endless))

    contestants = {
        "peer": in_turn(peer_features, [np.rint(view.pixels).astype(np.uint8) for view in views]),
        "paper": in_turn(paper.judge, views),
        "auto": in_turn(auto.judge, views),
    }
    # Have glibc keep freed memory. Else page faults triple the peer's time.
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(threshold, 30 << 20)
    peer_us, paper_us, auto_us = medians(back_to_back(contestants, 3)).values()
    print(f"35 features from scikit-image, OpenCV and NumPy: {peer_us:,.0f} µs")
    print(f"35 features and the verdict: {paper_us:,.0f} µs, {peer_us / paper_us:.1f}x as fast")
    print(f"All {auto.recipe.feature_count} features and the verdict: {auto_us:,.0f} µs")


def main(
    data: Path,
    count: Annotated[int, typer.Option(help="Time fitting this many images, in place of judging.")] = 0,
) -> None:
    """Print median times for one image, or the time and memory of fitting many."""
    rows = [row for row in read_table(data) if row.label]
    images = load_images(rows, choose_recipe(rows, "all"))
    if count:
        for arch in ("rsae-kelm", "auto"):
            fit(enlarged(images, count), arch)
    else:
        race(images)


if __name__ == "__main__":
    typer.run(main)

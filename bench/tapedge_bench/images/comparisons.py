"""The weld paper's comparisons on any image set: `python -m tapedge_bench.images.comparisons DATA`.

Every method is tested on random 60/40 splits, as in the paper, and on specimens left out. Each split chooses
the kernel's width and C from its own training rows.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.svm import SVC

from tapedge.arrays import Array
from tapedge.graph.kelm import project
from tapedge.images.dataset import ImageSet, choose_recipe, load_images
from tapedge.images.texture import COUNT
from tapedge.taps.table import read_table
from tapedge.taps.tapset import classes_of, targets_of
from tapedge_bench.images.encoders import direct_weights, random_weights, sparse_codes
from tapedge_bench.images.subset import as_loaded_for
from tapedge_calibration.card import Described
from tapedge_calibration.folds import specimen_folds, split
from tapedge_calibration.image_model import CS, GAMMAS, RSAE, SEARCHES
from tapedge_calibration.kelm_search import Search, fit_kelm
from tapedge_calibration.projections import Projection, standardise
from tapedge_calibration.rsae import unit_scales

HIDDEN_RATIOS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5, 2, 10)

Method = Callable[[Array, Array, Array, Array, int], Array]
"""(training rows, their labels, their groups, test rows, seed) -> the test rows' classes."""


def searched(search: Search, x: Array, labels: Array, groups: Array, unseen: Array, seed: int) -> Array:
    return np.asarray(fit_kelm(x, labels, groups, search, seed)[0].scores(unseen).argmax(axis=1))


def as_trained(
    images: ImageSet, arch: str, known: Array, labels: Array, groups: Array, unseen: Array, seed: int
) -> Array:
    """What `tapedge train` fits, resampled copies included. Its rows are image numbers."""
    features, image_of = as_loaded_for(arch, images).with_copies()
    place = np.full(len(images.labels), -1)
    place[known] = np.arange(len(known))
    used = place[image_of] >= 0
    rows = place[image_of[used]]
    return searched(SEARCHES[arch], features[used], labels[rows], groups[rows], features[unseen], seed)


def kelm(projection: Projection) -> Method:
    return partial(searched, Search({"": projection}, GAMMAS, CS))


def rsae_kelm(**changes: object) -> Method:
    """Each split draws its own input weights, so that the spread includes their effect."""

    def predict(x: Array, labels: Array, groups: Array, unseen: Array, seed: int) -> Array:
        return kelm(replace(RSAE, seed=seed, **changes))(x, labels, groups, unseen, seed)  # type: ignore[arg-type]

    return predict


def svm(projection: Projection) -> Method:
    def predict(x: Array, labels: Array, groups: Array, unseen: Array, seed: int) -> Array:
        codes, others = (project(rows, matrix) for matrix in [projection(x, labels)] for rows in (x, unseen))
        grid = {"gamma": np.array(GAMMAS) / (2 * codes.var(axis=0).sum()), "C": CS}
        folds = specimen_folds(labels, groups, seed=seed)
        machine = GridSearchCV(SVC(class_weight="balanced"), grid, cv=folds)
        return np.asarray(machine.fit(codes, labels).predict(others))

    return predict


def unscaled(x: Array, labels: Array) -> Array:
    return np.ones(x.shape[1])


def min_max(x: Array, labels: Array) -> Array:
    return unit_scales(x)


def sparse_kelm(x: Array, labels: Array, groups: Array, unseen: Array, seed: int) -> Array:
    codes, others = sparse_codes(x, unseen, seed)
    return kelm(standardise)(codes, labels, groups, others, seed)


def comparisons(plain: ImageSet, cleaned: Array) -> Iterator[tuple[str, Array, Method]]:
    """Each method's name and the rows that it takes."""
    texture = plain.features[:, :COUNT]
    for arch in SEARCHES:
        yield f"`--arch {arch}`", np.arange(len(texture)), partial(as_trained, plain, arch)
    yield "Unscaled features, KELM", texture, kelm(unscaled)
    for rows, suffix in ((texture, ""), (cleaned, ", preprocessed")):
        yield f"Scaled features, KELM{suffix}", rows, kelm(min_max)
        yield f"Scaled features, SVM{suffix}", rows, svm(min_max)
        yield f"RSAE, KELM{suffix}", rows, rsae_kelm()
        yield f"RSAE, SVM{suffix}", rows, svm(RSAE)
    yield "Plain sparse autoencoder, KELM", texture, sparse_kelm
    yield "RSAE with Relief-F ratings as weights, KELM", texture, rsae_kelm(input_weights=direct_weights)
    yield "RSAE with random weights, KELM", texture, rsae_kelm(input_weights=random_weights)
    for hidden in (round(ratio * texture.shape[1]) for ratio in HIDDEN_RATIOS):
        yield f"RSAE with {hidden} hidden units, KELM", texture, rsae_kelm(hidden=hidden)


def main(
    data: Path,
    repeats: Annotated[int, typer.Option(min=1, help="Random splits; the paper took 20.")] = 10,
    resnet_steps: Annotated[int, typer.Option(min=0, help="0 leaves ResNet-34 out.")] = 300,
    resnet_side: Annotated[int, typer.Option(min=32, help="Its images' side in pixels.")] = 64,
    only: Annotated[str, typer.Option(help="Only methods with this text in their name.")] = "",
) -> None:
    """Print a Markdown table of accuracy and CPU time."""
    rows = [row for row in read_table(data) if row.label]
    plain = load_images(rows, choose_recipe(rows, "all"))
    classes = classes_of(plain.labels.tolist())
    labels = targets_of(plain.labels, classes)
    held = split(Described(plain.labels, plain.specimens, np.array(plain.files, str), plain.features))
    groups, validation = held.groups, held.words
    random = list(StratifiedShuffleSplit(repeats, test_size=0.4, random_state=0).split(labels, labels))
    grouped = specimen_folds(labels, groups)

    def show(name: str, x: Array, method: Method, most: int | None = None) -> None:
        def right(seed: int, train: Array, test: Array) -> Array:
            return np.asarray(method(x[train], labels[train], groups[train], x[test], seed) == labels[test])

        start = time.process_time()
        shares = [100 * right(seed, *split).mean() for seed, split in enumerate(random[:most])]
        seconds = (time.process_time() - start) / len(shares)
        left_out = np.concatenate([right(seed, *split) for seed, split in enumerate(grouped[:most])]).mean()
        spread = f" ± {np.std(shares):.1f}" if len(shares) > 1 else ""
        print(
            f"| {name} | {np.mean(shares):.2f}{spread} | {100 * left_out:.2f} | {seconds:.2f} |", flush=True
        )

    print(f"{len(labels):,} images; {repeats} random splits; {len(grouped)} folds of {validation}\n")
    print("| Method | Random 60/40, % | Left out, % | CPU s a split |\n|---|---|---|---|")
    cleaning = plain.recipe.model_copy(update={"features": "texture", "preprocess": True, "coloured": False})
    cleaned = np.array([cleaning.describe(cleaning.read(file)) for file in plain.files])
    for name, x, method in comparisons(plain, cleaned):
        if only in name:
            show(name, x, method)
    name = f"ResNet-34, {resnet_side} pixels, {resnet_steps} steps, first split and first fold only"
    if resnet_steps and only in name:
        from tapedge_bench.images.resnet import predict_with_resnet

        small = plain.recipe.model_copy(update={"size": (resnet_side, resnet_side)})
        show(
            name,
            np.array([small.read(file).pixels for file in plain.files]),
            lambda x, y, _, unseen, seed: predict_with_resnet(x, y, unseen, resnet_steps, seed),
            most=1,
        )


if __name__ == "__main__":
    typer.run(main)

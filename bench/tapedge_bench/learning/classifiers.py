"""The coin-tap paper's Table II on any data set: the four networks against the classical methods.

    python -m tapedge_bench.learning.classifiers DATA [DATA ...]

Several DATA are pooled. Folds keep specimens together where the data names them, which the paper's did not.
"""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import typer
from threadpoolctl import threadpool_limits

from tapedge.engine.native import compile_graph
from tapedge.taps.dataset import choose_framing, load_taps, recordings_of
from tapedge.taps.tapset import sound_classes
from tapedge_bench.learning.classical import CLASSIFIERS
from tapedge_bench.timing import Work, back_to_back, medians
from tapedge_calibration.folds import split
from tapedge_calibration.quantise import quantise
from tapedge_training.networks.architectures import ARCHITECTURES
from tapedge_training.networks.to_graph import to_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.recipes import choose_recipe
from tapedge_training.optimise.trainer import Examples, Run, predict, train_network

FOLDS = 3
TIMED_S = 2.0
CALIBRATION_TAPS = 32


def main(
    data: list[Path],
    steps: Annotated[int | None, typer.Option(min=1, help="A network. Default: the recipe's.")] = None,
    recipe: Literal["default", "paper"] = "default",
    seed: int = 0,
    cache: Annotated[Path | None, typer.Option(help="Keep the networks here, and reuse them.")] = None,
) -> None:
    recordings = [each for path in data for each in recordings_of(path) if each.label]
    taps = load_taps(recordings, choose_framing(recordings))
    taps.require_classes()
    classes, validation = taps.classes, split(taps, FOLDS, seed)
    examples, chosen = (
        Examples.of(taps.windows, taps.targets(classes)),
        choose_recipe(recipe, len(taps), steps),
    )
    sound = [classes.index(name) for name in sound_classes(classes)]
    accuracies: dict[str, list[float]] = {name: [] for name in [*CLASSIFIERS, *ARCHITECTURES]}
    timed: dict[tuple[str, str], Work] = {}

    for name, build in CLASSIFIERS.items():
        for train, test in validation.folds:
            classifier = build().fit(taps.windows[train], examples.labels[train])
            accuracies[name].append(np.mean(classifier.predict(taps.windows[test]) == examples.labels[test]))
        timed[name, "stock"] = partial(classifier.predict, taps.windows[:1])
    inputs = examples.sample(CALIBRATION_TAPS).inputs()
    for arch in ARCHITECTURES:
        with showing(arch, chosen.steps * len(validation.folds)) as advance:
            for train, test in validation.folds:
                network, _ = train_network(
                    arch, examples[train], len(classes), chosen, Run(seed, cache, advance), sound
                )
                accuracies[arch].append(
                    np.mean(predict(network, examples[test]).argmax(1) == examples.labels[test])
                )
        timed[arch, "stock"] = partial(network.cpu(), torch.from_numpy(inputs[:1]))
        timed[arch, "native"] = partial(compile_graph(quantise(to_graph(network), inputs)).run, inputs[0])

    torch.set_num_threads(1)
    with threadpool_limits(1), torch.no_grad():
        times = medians(back_to_back(timed, TIMED_S))
    print(
        f"{len(taps):,} taps, {validation.words}; {chosen.steps:,} steps of the {recipe} recipe.",
        *validation.notes,
    )
    print("\n| Method | Accuracy, % | scikit-learn or PyTorch, µs | tapedge int8, µs |\n|---|--:|--:|--:|")
    for name, folds in accuracies.items():
        stock, native = (
            f"{times[name, kind]:,.0f}" if (name, kind) in times else "" for kind in ("stock", "native")
        )
        print(f"| {name} | {100 * np.mean(folds):.2f} ± {100 * np.std(folds):.2f} | {stock} | {native} |")


if __name__ == "__main__":
    typer.run(main)

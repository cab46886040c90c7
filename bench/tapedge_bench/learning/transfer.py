"""The coin-tap paper's Table IV: accuracy on a new material, by method and by share of labelled target taps.

    python -m tapedge_bench.learning.transfer [DATA ...] [--seeds 3] [--shares 0] [--only DenseNet]

With no DATA it uses the simulator. No method sees the tested taps, labelled or not. Networks run in float.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge_bench.learning.classical_transfer import TRANSFERS
from tapedge_bench.learning.domains import Task, some_labels, source_model, tasks
from tapedge_training.adapt.paper import STEPS, examples_of, load_network
from tapedge_training.adapt.start import AdaptOptions, load_start
from tapedge_training.adapt.weights import Transfer, transfer_network
from tapedge_training.job import TrainOptions
from tapedge_training.optimise.trainer import Run, predict

SHARES = (0, 0.02, 0.05, 0.1)


class Contest:
    """One target. A method takes its labels, a mask of tested taps and a seed, and classifies those taps."""

    def __init__(self, task: Task, model: Path, steps: int) -> None:
        self.steps = steps
        self.start = start = load_start(model, model.name, task.source, task.target, AdaptOptions())
        self.source, self.target = (examples_of(taps, start.draft) for taps in (start.source, start.target))
        self.given = load_network(model, self.source)

    def methods(self) -> dict[str, Callable[[Array, Array, int], Array]]:
        return {
            **{name: partial(self.classical, name) for name in TRANSFERS},
            "DenseNet, no transfer": partial(self.network, Transfer(self.steps, False, False, False)),
            "DenseNet + stretch": partial(self.network, Transfer(self.steps, False, False)),
            "DenseNet + MMD": partial(self.network, Transfer(self.steps, True, False, False)),
            "DenseNet + MMD + pseudo-labels": partial(self.network, Transfer(self.steps, stretch=False)),
            "DenseNet + all three": partial(self.network, Transfer(self.steps)),
        }

    def classical(self, name: str, labels: Array, tested: Array, _: int) -> Array:
        windows = self.target.windows
        return TRANSFERS[name](
            self.source.windows, self.source.targets, windows[~tested], labels[~tested], windows[tested]
        )

    def network(self, method: Transfer, labels: Array, tested: Array, seed: int) -> Array:
        network, target = self.given, self.target.relabelled(labels)[~tested]
        if method.mmd or method.stretch or labels.max() >= 0:
            is_sound = self.start.draft.is_sound
            network = transfer_network(network, self.source, target, is_sound, method, Run(seed))
        return np.asarray(predict(network, self.target[tested]).argmax(axis=1))


def print_table(title: str, results: dict[str, dict[float, Array]]) -> None:
    """results: for each method and share, the accuracies of the seeds."""
    shares = list(next(iter(results.values())))
    print(f"\n| {title} | {' | '.join(f'{share:.0%} labels' for share in shares)} |")
    print(f"|---{'|--:' * len(shares)}|")
    for method, row in results.items():
        cells = (f"{row[s].mean():.1f} ± {row[s].std():.1f}" for s in shares)
        print(f"| {method} | {' | '.join(cells)} |")


def main(
    data: Annotated[
        list[Path] | None, typer.Argument(help="A DATA a material, or one whose specimens take turns.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="With DATA, each tests another specimen or area.")] = 3,
    shares: Annotated[list[float] | None, typer.Option(help="Of labelled target taps; repeat it.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Of each transfer.")] = STEPS,
    source_steps: Annotated[int, typer.Option(min=1)] = 800,
    window: Annotated[int | None, typer.Option(help="In samples. A short one is quicker.")] = None,
    cache: Annotated[Path, typer.Option(help="For the source networks, which are reused.")] = Path("build"),
    only: Annotated[str, typer.Option(help="A regular expression for the methods to run.")] = "",
) -> None:
    names: list[str] = []
    found: dict[str, dict[float, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks(data or []):
        options = TrainOptions("densenet", folds=1, steps=source_steps, window=window)
        contest = Contest(task, source_model(task, options, cache), steps)
        truth = contest.target.targets
        names.append(task.name)
        for name, method in contest.methods().items():
            for share in shares or SHARES if re.search(only, name) else ():
                accuracies = []
                for seed in range(seeds):
                    tested = task.tested_rows(contest.start.target, seed)
                    said = method(some_labels(truth, tested, share, seed), tested, seed)
                    accuracies.append(100 * float(np.mean(said == truth[tested])))
                found[name][share].append(accuracies)
                print(f"{task.name}, {name}, {share:.0%}: {np.mean(accuracies):.1f}", file=sys.stderr)
    for title, rows in [
        ("Mean of the targets", slice(None)),
        *((n, slice(i, i + 1)) for i, n in enumerate(names)),
    ]:
        means = {name: {s: np.mean(row[s][rows], axis=0) for s in row} for name, row in found.items()}
        print_table(title, means)


if __name__ == "__main__":
    typer.run(main)

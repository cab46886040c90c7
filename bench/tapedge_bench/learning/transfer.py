"""The coin-tap paper's Table IV: accuracy on a new material, by method and by share of labelled target taps.

    python -m tapedge_bench.learning.transfer [DATA ...] [--seeds 3] [--steps 50] [--cache FOLDER]

With no DATA it uses the simulator. No method sees the tested taps, labelled or not. Networks run in float.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge.taps.dataset import load_taps
from tapedge_bench.learning.classical_transfer import TRANSFERS
from tapedge_bench.learning.domains import Task, tasks, tested_rows, train_source
from tapedge_calibration.folds import FOLDS, turns_of
from tapedge_calibration.tap_kelm import NETWORK, FeatureSet, fit_tap_kelm
from tapedge_training.adapt.command import spectral_candidates
from tapedge_training.adapt.head import in_common, matching, source_heads, transfer_head
from tapedge_training.adapt.weights import Transfer, transfer_network
from tapedge_training.optimise.trainer import Run, pooled_features, predict
from tapedge_training.validation import plan_validation

SHARES = (0, 0.02, 0.05, 0.1)


class Contest:
    """One target. A method takes its labels, a mask of tested taps and a seed, and classifies those taps."""

    def __init__(self, task: Task, source_steps: int, steps: int, cache: Path | None) -> None:
        self.steps, self.cache = steps, cache
        self.start = start = train_source(task, source_steps, cache)[0]
        self.target = load_taps(task.target, start.draft.framing)
        self.source, self.examples = start.examples(start.source), start.examples(self.target)
        old, self.sets = in_common(
            *(
                [
                    FeatureSet(NETWORK, taps, pooled_features(start.network, start.examples(taps))),
                    *spectral_candidates(data, taps),
                ]
                for data, taps in ((task.source, start.source), (task.target, self.target))
            )
        )
        self.heads = source_heads(
            old, self.source.targets, plan_validation(start.source, FOLDS, 0), start.error
        )

    def methods(self) -> dict[str, Callable[[Array, Array, int], Array | None]]:
        return {
            **{name: partial(self.classical, name) for name in TRANSFERS},
            "DenseNet, no transfer": partial(self.network, Transfer(self.steps, False, False)),
            "DenseNet + MMD": partial(self.network, Transfer(self.steps, pseudo_labels=False)),
            "DenseNet + MMD + pseudo-labels": partial(self.network, Transfer(self.steps)),
            "`teach`": self.teach,
            "KELM head, no transfer": self.unmoved_head,
            "KELM head (`adapt`)": self.moved_head,
        }

    def classical(self, name: str, labels: Array, tested: Array, _: int) -> Array:
        windows = self.target.windows
        return TRANSFERS[name](
            self.source.windows, self.source.targets, windows[~tested], labels[~tested], windows[tested]
        )

    def network(self, method: Transfer, labels: Array, tested: Array, seed: int) -> Array:
        network, given = self.start.network, replace(self.examples, labels=labels)[~tested]
        if method.mmd or labels.max() >= 0:
            network = transfer_network(
                network, self.source, given, self.start.draft.sound_numbers, method, Run(seed, self.cache)
            )
        return np.asarray(predict(network, self.examples[tested]).argmax(axis=1))

    def teach(self, labels: Array, tested: Array, _: int) -> Array | None:
        """The fit inside `tapedge teach`, without its demand for three spots a class."""
        if not (known := labels >= 0).any():
            return None
        sets = [s for s in self.sets if s.taps.framing == self.target.framing]
        few = [each[known] for each in sets]
        fit = fit_tap_kelm(few, labels[known], turns_of(labels[known], self.target.spots[known]), [])
        return np.asarray(fit.kelm.scores(self._like(fit.features)[tested]).argmax(axis=1))

    def unmoved_head(self, labels: Array, tested: Array, _: int) -> Array | None:
        scores = self.heads[0].kelm.scores(self._like(self.heads[0].features)[tested])
        return None if labels.max() >= 0 else np.asarray(scores.argmax(axis=1))

    def moved_head(self, labels: Array, tested: Array, _: int) -> Array:
        sets = [each[~tested] for each in self.sets]
        head = transfer_head(self.heads, sets, labels[~tested], self.start.draft.sound_numbers)
        return np.asarray(head.kelm.scores(self._like(head.features)[tested]).argmax(axis=1))

    def _like(self, features: FeatureSet) -> Array:
        return matching(self.sets, features).values


def some_labels(truth: Array, tested: Array, share: float, seed: int) -> Array:
    """`truth` for that share of each class's untested taps, and for one at least; -1 for all others."""
    labels, rng = np.full(len(truth), -1), np.random.default_rng(seed)
    for label in np.unique(truth) if share else ():
        rows = rng.permutation(np.flatnonzero((truth == label) & ~tested))
        labels[rows[: max(1, round(share * len(rows)))]] = label
    return labels


def print_table(title: str, results: dict[str, dict[float, Array]]) -> None:
    """results: for each method and share, the accuracies of the seeds."""
    print(f"\n| {title} | {' | '.join(f'{share:.0%} labels' for share in SHARES)} |")
    print(f"|---{'|--:' * len(SHARES)}|")
    for method, row in results.items():
        cells = (f"{row[s].mean():.1f} ± {row[s].std():.1f}" if s in row else "" for s in SHARES)
        print(f"| {method} | {' | '.join(cells)} |")


def main(
    data: Annotated[
        list[Path] | None, typer.Argument(help="A DATA a material, or one whose specimens take turns.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Each tests another specimen or area of the target.")] = 3,
    steps: Annotated[int, typer.Option(min=1, help="Of each transfer.")] = 50,
    source_steps: Annotated[int, typer.Option(min=1)] = 800,
    cache: Annotated[Path | None, typer.Option(help="Keep the networks here, and reuse them.")] = None,
    only: Annotated[str, typer.Option(help="A regular expression for the methods to run.")] = "",
) -> None:
    names: list[str] = []
    found: dict[str, dict[float, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks(data or []):
        contest = Contest(task, source_steps, steps, cache)
        truth = contest.examples.targets
        names.append(task.name)
        for name, method in contest.methods().items():
            for share in SHARES if re.search(only, name) else ():
                accuracies = []
                for seed in range(seeds):
                    tested = tested_rows(contest.target, seed)
                    if (said := method(some_labels(truth, tested, share, seed), tested, seed)) is not None:
                        accuracies.append(100 * float(np.mean(said == truth[tested])))
                if accuracies:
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

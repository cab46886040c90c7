"""What `tapedge adapt` gains or loses: accuracy and lights of the written files, on taps that they never saw.

    python -m tapedge_bench.learning.adaptation [DATA ...] [--arch densenet] [--only paper]

With no DATA it uses the simulator. Each domain is the target in turn, less some specimens to test on.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.verdict import GREEN, Verdict
from tapedge.taps.dataset import Recording, load_taps
from tapedge.taps.tapset import TapSet
from tapedge_bench.learning.domains import some_labels, source_model, tasks
from tapedge_training.adapt.command import adapt_model
from tapedge_training.adapt.start import AdaptOptions
from tapedge_training.job import TrainOptions

SPARE = 8192
"""Samples kept on each side of a window, so that `adapt` may choose a longer one."""
BEFORE = 400
CASES = {
    "default, no labels": ("head", 0.0, False),
    "default, 5 % labels": ("head", 0.05, False),
    "default, 20 % labels": ("head", 0.2, False),
    "paper, no labels": ("paper", 0.0, False),
    "paper, no labels, 90 % sound": ("paper", 0.0, True),
}
"""The method, the share of labelled taps, and whether the target keeps one defect for nine sound taps."""


def one_a_recording(taps: TapSet, labels: Array, rows: Array) -> list[Recording]:
    return [
        Recording(
            f"tap {row}",
            labels[row],
            specimen=taps.specimens[row],
            spot=taps.spots[row],
            simulated=taps.simulated,
            samples=taps.wide[row, SPARE - BEFORE :],
            rate_hz=taps.framing.rate_hz,
            onset=taps.framing.lead + BEFORE,
        )
        for row in rows
    ]


def shares_of(model: Path, recordings: list[Recording]) -> list[float]:
    """Accuracy; then red and green among the defects, and among the sound taps."""
    judge = load_judge(model)
    taps = load_taps(recordings, judge.framing)
    judgements, sound = [judge.judge(tap) for tap in taps], np.isin(taps.labels, judge.card.sound)
    said = np.array([each.verdict for each in judgements])
    lights = (np.isin(said[side], light) for side in (~sound, sound) for light in (Verdict.DEFECT, GREEN))
    return [float(np.mean(flags)) for flags in (taps.labels == [each.label for each in judgements], *lights)]


def main(
    data: Annotated[list[Path] | None, typer.Argument(help="As for tapedge_bench.learning.transfer.")] = None,
    arch: Annotated[str, typer.Option(help="Of the source model. paper needs a network.")] = "densenet",
    source_steps: Annotated[int, typer.Option(min=1)] = 800,
    steps: Annotated[int | None, typer.Option(min=1, help="Of the paper's method.")] = None,
    cache: Annotated[Path, typer.Option(help="For the source models, which are reused.")] = Path("build"),
    only: Annotated[str, typer.Option(help="A regular expression for the cases to run.")] = "",
) -> None:
    found: dict[str, list[list[float]]] = defaultdict(list)
    options = TrainOptions(arch) if arch == "kelm" else TrainOptions(arch, folds=1, steps=source_steps)
    for seed, task in enumerate(tasks(data or [])):
        old = source_model(task, options, cache)
        card = load_judge(old).card
        taps = load_taps(task.target, card.framing, SPARE)
        truth, tested = taps.targets(card.classes), task.tested_rows(taps, seed)
        unseen = one_a_recording(taps, taps.labels, np.flatnonzero(tested))
        sound, defects = (np.flatnonzero(~tested & (card.is_sound[truth] == side)) for side in (True, False))
        few = np.random.default_rng(seed).permutation(defects)[: round(len(sound) / 9)]
        found["not adapted"].append(shares_of(old, unseen))
        for name, (method, share, mostly_sound) in CASES.items():
            if not re.search(only, name):
                continue
            labels = np.where(some_labels(truth, tested, share, seed) < 0, "", taps.labels)
            target = one_a_recording(taps, labels, np.sort(np.r_[sound, few if mostly_sound else defects]))
            with TemporaryDirectory() as folder:
                new, how = (
                    Path(folder, "new.tflite"),
                    AdaptOptions(method, steps if method == "paper" else None),
                )
                outcome = adapt_model(old, task.source, target, new, how)
                found[name].append(shares_of(new, unseen))
            before, after = (np.round(found[each][-1], 3) for each in ("not adapted", name))
            print(f"{task.name}, {name}: {before} to {after}.", *outcome.findings[-2], file=sys.stderr)
    print("| Mean of the targets | Accuracy | Defects red | Defects green | Sound red | Sound green |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, rows in found.items():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in np.mean(rows, axis=0))} |")


if __name__ == "__main__":
    typer.run(main)

"""Whether defects survive `tapedge adapt` with no labels, as the target goes from mixed to wholly sound.

    python -m tapedge_bench.learning.adaptation [DATA ...] [--method head] [--cache FOLDER]

With no DATA it uses the simulator. The written int8 files judge a specimen or area that they never saw.
"""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.verdict import GREEN, Verdict
from tapedge.taps.dataset import Recording, load_taps, read_taps
from tapedge.taps.tapset import TapSet
from tapedge_bench.learning.domains import tasks, tested_rows, train_source
from tapedge_training.adapt.command import adapt_model
from tapedge_training.job import AdaptOptions
from tapedge_training.train.network import CHECKED_TAPS, write_network

SPARE = 8192
"""Samples kept on each side of a window, so that `adapt` may choose a longer one."""
BEFORE = 400


def one_a_recording(taps: TapSet) -> list[Recording]:
    """Without their labels."""
    onset, rate_hz = taps.framing.lead + BEFORE, taps.framing.rate_hz
    return [
        Recording(
            f"tap {row}",
            "",
            spot=spot,
            simulated=taps.simulated,
            samples=samples,
            rate_hz=rate_hz,
            onset=onset,
        )
        for row, (spot, samples) in enumerate(zip(taps.spots, taps.wide[:, SPARE - BEFORE :], strict=True))
    ]


def verdicts_of(model: Path, recordings: list[Recording]) -> Array:
    judge = load_judge(model)
    return np.array([judge.judge(tap).verdict for _, tap in read_taps(recordings, judge.framing, [])])


def main(
    data: Annotated[list[Path] | None, typer.Argument(help="As for tapedge_bench.learning.transfer.")] = None,
    method: Literal["head", "paper"] = "head",
    source_steps: Annotated[int, typer.Option(min=1)] = 800,
    cache: Annotated[Path | None, typer.Option(help="Keep the source networks here, and reuse them.")] = None,
) -> None:
    judged: dict[str, list[Array]] = defaultdict(list)
    truths = []
    for seed, task in enumerate(tasks(data or [])):
        start, card = train_source(task, source_steps, cache)
        taps = load_taps(task.target, card.framing, SPARE)
        singles, tested = one_a_recording(taps), tested_rows(taps, seed)
        is_sound = card.is_sound[taps.targets(card.classes)]
        truths.append(is_sound[tested])
        unseen = [singles[row] for row in np.flatnonzero(tested)]
        sound, defects = (np.flatnonzero(~tested & kind) for kind in (is_sound, ~is_sound))
        few = np.random.default_rng(seed).permutation(defects)[: round(len(sound) / 19)]
        with TemporaryDirectory() as folder:
            old, new = Path(folder, "old.tflite"), Path(folder, "new.tflite")
            write_network(
                start.network, card, start.examples(start.source).sample(CHECKED_TAPS).inputs(), None, old
            )
            judged["not adapted"].append(verdicts_of(old, unseen))
            for name, rows in (
                ("every class", [*sound, *defects]),
                ("95 % sound", [*sound, *few]),
                ("wholly sound", sound),
            ):
                outcome = adapt_model(
                    old, task.source, [singles[row] for row in rows], new, AdaptOptions(method)
                )
                judged[name].append(verdicts_of(new, unseen))
                print(f"{task.name}, {name}:", *outcome.findings[0], file=sys.stderr)
    truth = np.concatenate(truths)
    print(f"| Target | {(~truth).sum():,} defects: red | green | {truth.sum():,} sound taps: red | green |")
    print("|---|--:|--:|--:|--:|")
    for name, parts in judged.items():
        said = np.concatenate(parts)
        shares = (
            np.isin(said[kind], light).mean() for kind in (~truth, truth) for light in (Verdict.DEFECT, GREEN)
        )
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    typer.run(main)

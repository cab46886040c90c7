"""How well `tapedge train` does on specimens that it never saw, measured on the files that it writes.

    python -m tapedge_bench.learning.accuracy DATA [--test DATA] [--folds K] [--suffix .tflite]

Each fold trains from scratch, so features, window and thresholds are all chosen without the taps judged.
MFCCs with an SVM are fitted to the same taps, in the same window, as a baseline.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from scipy.signal import butter, sosfiltfilt

from tapedge.card.form import Card
from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge.graph.spectral import HUM_HZ
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.tally import Tally
from tapedge.inspection.judging.verdict import Judgement
from tapedge.taps.dataset import Recording, load_taps, read_taps, recordings_of
from tapedge.taps.problems import report_problems
from tapedge.taps.tap import Tap, scale_windows
from tapedge.taps.tapset import classes_of, targets_of
from tapedge_bench.learning.classical import mfccs, svm_on
from tapedge_calibration.folds import specimen_folds
from tapedge_training.job import TrainOptions
from tapedge_training.train.command import train_model

SPOT_TAPS = 3
COLUMNS = {
    "accuracy": "Accuracy",
    "false_pass_rate": "Defects passed",
    "sound_pass_rate": "Sound passed",
    "false_call_rate": "False calls",
    "undecided_rate": "Undecided",
}

Split = tuple[Sequence[Recording], Sequence[Recording]]
Judged = list[tuple[Recording, Judgement]]
Taps = Sequence[tuple[Recording, Tap]]


def splits_by_specimen(recordings: Sequence[Recording], folds: int | None) -> Iterator[Split]:
    labels = [each.label for each in recordings]
    specimens = [each.specimen for each in recordings]
    for train, test in specimen_folds(
        targets_of(labels, classes_of(labels)), specimens, folds or len(labels)
    ):
        yield [recordings[row] for row in train], [recordings[row] for row in test]


def judge_all(model: Path, recordings: Sequence[Recording], rows: dict[str, Judged]) -> Taps:
    """Adds the verdicts to `rows`, and returns the taps."""
    judge, problems = load_judge(model), list[str]()
    taps = list(read_taps(recordings, judge.framing, problems))
    report_problems(problems)
    judged = [(source, judge.judge(tap)) for source, tap in taps]
    high_pass = butter(4, 0.8 * HUM_HZ, "highpass", fs=judge.framing.rate_hz, output="sos")
    rows["a tap"] += judged
    rows[f"a spot from {SPOT_TAPS} taps"] += by_spot(judge, judged)
    rows["a tap, hum filtered out"] += [
        (source, judge.judge(replace(tap, window=sosfiltfilt(high_pass, tap.window).astype(np.float32))))
        for source, tap in taps
    ]
    return taps


def by_spot(judge: Judge, judged: Judged) -> Judged:
    """Runs of `SPOT_TAPS` taps of one spot. A spot with a single tap joins the others of its specimen."""
    taps_at = Counter(source.place for source, _ in judged)
    places: dict[tuple[str, str], Judged] = defaultdict(list)
    for source, judgement in judged:
        place = source.place if taps_at[source.place] > 1 else source.specimen or source.place
        places[place, source.label].append((source, judgement))
    return [
        (taps[0][0], judge.judge_spot([judgement for _, judgement in taps[end - SPOT_TAPS : end]]))
        for taps in places.values()
        for end in range(SPOT_TAPS, len(taps) + 1, SPOT_TAPS)
    ]


def print_rates(card: Card, rows: dict[str, Judged], chosen: Counter[str]) -> None:
    """A Markdown table with those rows, and how often each model was chosen."""
    print(f"| Judged | Count | {' | '.join(COLUMNS.values())} | Accuracy, 95 % interval |")
    print("|---" + "|--:" * (len(COLUMNS) + 2) + "|")
    for name, some in rows.items():
        tally = Tally(card)
        for (source, judgement), truth in zip(
            some, targets_of([s.label for s, _ in some], card.classes), strict=True
        ):
            tally.add(truth, judgement, source.specimen or source.source)
        if some and (interval := (rates := tally.rates())["accuracy"].interval):
            cells = ["-" if rates[key].value is None else f"{rates[key].value:.1%}" for key in COLUMNS]
            print(
                f"| {name} | {tally.count:,} | {' | '.join(cells)} | {interval[0]:.1%} to {interval[1]:.1%} |"
            )
    print("\nChosen:", "; ".join(f"{count} x {name}" for name, count in chosen.most_common()))


def name_of(card: Card) -> str:
    heads = card.recipe.get("heads", {"a network": 1})
    return f"{max(heads, key=heads.get)} first, {card.framing.length} samples"


def baseline_is_right(card: Card, known: Sequence[Recording], taps: Taps) -> list[bool]:
    learnt = load_taps(known, card.framing)
    svm = svm_on(partial(mfccs, rate_hz=card.framing.rate_hz)).fit(learnt.windows, learnt.labels)
    said = svm.predict(np.array([tap.window for _, tap in taps]))
    return [label == source.label for label, (source, _) in zip(said, taps, strict=True)]


def stock_agrees(model: Path, card: Card, taps: Taps) -> list[bool]:
    """Whether the file's own runtime gives each tap the top class that ours does."""
    ours, theirs = (load_model(model, name).logits for name in ("native", OWN_RUNTIME[model.suffix[1:]]))
    windows = [scale_windows(tap.window, card.scaling, card.level) for _, tap in taps]
    return [ours(window).argmax() == theirs(window).argmax() for window in windows]


def main(
    data: Annotated[Path, typer.Argument(help="Labelled taps; without --test they must name specimens.")],
    test: Annotated[Path | None, typer.Option(help="Train once on all of DATA and judge these.")] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds, if not one a specimen.")] = None,
    arch: str = "auto",
    suffix: Annotated[str, typer.Option(help="The model file's: .npz, .tflite or .onnx.")] = ".tflite",
    seed: int = 0,
) -> None:
    recordings = [each for each in recordings_of(data) if each.label]
    if not test and len({each.specimen for each in recordings}) < 3:
        raise typer.BadParameter("DATA names fewer than three specimens, so give --test.")
    splits = [(recordings, recordings_of(test))] if test else splits_by_specimen(recordings, folds)
    rows, chosen = defaultdict[str, Judged](list), Counter[str]()
    baseline, agreed = list[bool](), list[bool]()
    with TemporaryDirectory() as folder:
        for number, (known, unseen) in enumerate(splits):
            model = Path(folder, f"model-{number}{suffix}")
            card = train_model(known, model, TrainOptions(arch=arch, seed=seed)).card
            chosen[name_of(card)] += 1
            taps = judge_all(model, unseen, rows)
            baseline += baseline_is_right(card, known, taps)
            agreed += [] if suffix == ".npz" else stock_agrees(model, card, taps)
    print_rates(card, rows, chosen)
    print(f"MFCCs with an SVM: {np.mean(baseline):.1%} right")
    if agreed:
        print(f"The stock runtime gives the same top class for {sum(agreed):,} of {len(agreed):,} taps")


if __name__ == "__main__":
    typer.run(main)

"""How well `tapedge train` does on specimens that it never saw, measured on the files that it writes.

    python -m tapedge_bench.learning.accuracy DATA [--test DATA] [--folds K] [--suffix .npz]

Each fold trains from scratch, so features, window and thresholds are all chosen without the taps judged.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from tapedge.graph.card import Card
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.tally import Tally
from tapedge.inspection.judging.verdict import Judgement, decide_spot
from tapedge.taps.dataset import Recording, read_taps, recordings_of
from tapedge.taps.table import report_problems
from tapedge.taps.tapset import classes_of, targets_of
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


def splits_by_specimen(recordings: Sequence[Recording], folds: int | None) -> Iterator[Split]:
    labels = [each.label for each in recordings]
    specimens = [each.specimen for each in recordings]
    for train, test in specimen_folds(
        targets_of(labels, classes_of(labels)), specimens, folds or len(labels)
    ):
        yield [recordings[row] for row in train], [recordings[row] for row in test]


def judge_all(model: Path, recordings: Sequence[Recording]) -> Judged:
    judge, problems = load_judge(model), list[str]()
    judged = [(source, judge.judge(tap)) for source, tap in read_taps(recordings, judge.framing, problems)]
    report_problems(problems)
    return judged


def by_spot(judged: Judged) -> Judged:
    """Runs of `SPOT_TAPS` taps of one spot. A spot with a single tap joins the others of its specimen."""
    taps_at = Counter(source.place for source, _ in judged)
    places: dict[tuple[str, str], Judged] = defaultdict(list)
    for source, judgement in judged:
        place = source.place if taps_at[source.place] > 1 else source.specimen or source.place
        places[place, source.label].append((source, judgement))
    return [
        (taps[0][0], decide_spot([judgement for _, judgement in taps[end - SPOT_TAPS : end]]))
        for taps in places.values()
        for end in range(SPOT_TAPS, len(taps) + 1, SPOT_TAPS)
    ]


def print_rates(card: Card, judged: Judged, chosen: Counter[str]) -> None:
    """A Markdown table for single taps and for spots, and how often each model was chosen."""
    print(f"| Judged | Count | {' | '.join(COLUMNS.values())} | Accuracy, 95 % interval |")
    print("|---" + "|--:" * (len(COLUMNS) + 2) + "|")
    for name, some in (("a tap", judged), (f"a spot from {SPOT_TAPS} taps", by_spot(judged))):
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
    features = card.head.features if card.head else card.recipe.get("features")
    return f"{f'KELM on {features}' if features else 'a network'}, {card.framing.length} samples"


def main(
    data: Annotated[Path, typer.Argument(help="Labelled taps; without --test they must name specimens.")],
    test: Annotated[Path | None, typer.Option(help="Train once on all of DATA and judge these.")] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds, if not one a specimen.")] = None,
    arch: str = "auto",
    suffix: Annotated[str, typer.Option(help="The model file's: .npz, .tflite or .onnx.")] = ".npz",
    seed: int = 0,
) -> None:
    recordings = [each for each in recordings_of(data) if each.label]
    if not test and len({each.specimen for each in recordings}) < 3:
        raise typer.BadParameter("DATA names fewer than three specimens, so give --test.")
    splits = [(recordings, recordings_of(test))] if test else splits_by_specimen(recordings, folds)
    judged: Judged = []
    chosen = Counter[str]()
    with TemporaryDirectory() as folder:
        model = Path(folder, f"model{suffix}")
        for known, unseen in splits:
            card = train_model(known, model, TrainOptions(arch=arch, seed=seed)).card
            chosen[name_of(card)] += 1
            judged += judge_all(model, unseen)
    print_rates(card, judged, chosen)


if __name__ == "__main__":
    typer.run(main)

"""Judges labelled data with a model, and words the result."""

from pathlib import Path
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from tapedge.card.file import read_card
from tapedge.card.form import Card
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.reference import find_reference
from tapedge.inspection.judging.tally import Tally
from tapedge.inspection.judging.verdict import Verdict
from tapedge.taps.dataset import Recording, read_taps, recordings_of
from tapedge.taps.problems import report_problems
from tapedge.taps.tapset import sound_classes, targets_of

RATE_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "false_pass_rate": "Defects green",
    "sound_pass_rate": "Sound green",
    "false_call_rate": "False calls",
    "undecided_rate": "Undecided",
}


def evaluate(
    model: Path,
    data: Path,
    backend: str,
    problems: list[str],
    processes: int = 1,
    sound: str | None = None,
    rate_hz: int | None = None,
) -> Tally:
    """Judges every labelled example. Files that cannot be used are added to `problems` and left out.

    `model` may also be a reference's name or file, and `sound` then names the good taps' labels.
    """
    reference = find_reference(model)
    if sound and not reference:
        raise SettingsError("--sound is for references; a model's card names its sound classes.")
    if (card := reference.card if reference else read_card(model)) is None:
        raise ModelError(f"{model} has no card to name its classes; give it one with `tapedge calibrate`.")
    tally = Tally(card)
    if card.kind == "images":
        _add_images(tally, model, data, backend, problems)
    else:
        recordings = [recording for recording in recordings_of(data, problems, rate_hz) if recording.label]
        judge = reference.judge() if reference else load_judge(model, backend)
        _add_taps(tally, judge, recordings, problems, processes, sound)
    if not tally.count:
        report_problems(problems)
        raise DataError(f"Nothing in {data} has a label.")
    return tally


def _truth(card: Card, labels: list[str], sound: str | None) -> dict[str, int]:
    """Each label's class number. To a reference, every label that is not a sound one is a defect."""
    if card.kind != "reference":
        return dict(zip(labels, targets_of(labels, card.classes).tolist(), strict=True))
    if not (good := sound_classes(labels, sound)) and len(labels) > 1:
        raise DataError(f"Say which of {', '.join(labels)} are the good taps, with --sound.")
    return {label: int(label not in good) for label in labels}


def _add_taps(
    tally: Tally,
    judge: Judge,
    recordings: list[Recording],
    problems: list[str],
    processes: int,
    sound: str | None,
) -> None:
    truth = _truth(tally.card, sorted({recording.label for recording in recordings}), sound)
    for recording, tap in read_taps(recordings, judge.framing, problems, processes=processes):
        tally.add(truth[recording.label], judge.judge(tap), recording.specimen or recording.source)


def _add_images(tally: Tally, model: Path, data: Path, backend: str, problems: list[str]) -> None:
    from tapedge.images.judge import load_image_judge
    from tapedge.images.rows import labelled_images, row_problem

    judge, rows = load_image_judge(model, backend), labelled_images(data, problems)
    for row, truth in zip(rows, targets_of([row.label for row in rows], judge.card.classes), strict=True):
        try:
            tally.add(truth, judge.judge_file(row.file), row.specimen)
        except DataError as error:
            problems.append(row_problem(row, error))


def summary_of(tally: Tally) -> dict[str, Any]:
    """For JSON. `confusion` has a row for each true class and a column for each top class."""
    rates, (balanced, interval) = tally.rates(), tally.balanced_accuracy()
    return {
        "count": tally.count,
        **{name: rate.value for name, rate in rates.items()},
        "balanced_accuracy": balanced,
        "auc": tally.auc(),
        "intervals": {name: rate.interval for name, rate in rates.items()} | {"balanced_accuracy": interval},
        "classes": tally.card.classes,
        "confusion": tally.confusion.tolist(),
        "verdicts": dict(zip(tally.card.classes, tally.verdicts, strict=True)),
        "undecided_reasons": dict(tally.reasons.most_common()),
    }


def tables_of(tally: Tally) -> Group:
    """For a terminal."""
    summary, classes = summary_of(tally), tally.card.classes
    rates = _table(f"{tally.count:,} {tally.card.examples}", "rate", "95 % interval")
    for name, words in RATE_NAMES.items():
        if summary[name] is not None and (tally.card.sound or "pass" not in name):
            low, high = summary["intervals"][name]
            rates.add_row(words, f"{summary[name]:.2%}", f"{low:.2%} to {high:.2%}")
    if summary["auc"] is not None:
        rates.add_row("Area under the ROC curve", f"{summary['auc']:.4f}")
    numbers = [str(number) for number in range(1, len(classes) + 1)]  # Names are too long to head columns.
    confusion = _table("label \\ top class", *numbers)
    verdicts = _table("label \\ verdict", *Verdict)
    for number, name, tops, counts in zip(
        numbers, classes, summary["confusion"], tally.verdicts, strict=True
    ):
        confusion.add_row(Text(f"{number} {name}"), *(f"{count:,}" for count in tops))
        verdicts.add_row(Text(name), *(f"{counts[verdict]:,}" for verdict in Verdict))
    reasons = [Text(f"{count:,} undecided: {reason}") for reason, count in tally.reasons.most_common()]
    return Group(rates, "", confusion, "", verdicts, *([""] if reasons else []), *reasons)


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first)
    for heading in others:
        table.add_column(heading, justify="right")
    return table

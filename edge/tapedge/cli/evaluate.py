"""`tapedge evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import ArrayRateOption, BackendOption


def evaluate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model file with a card, or a reference's name or file.")
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A label table, class folders or a log.")],
    backend: BackendOption = "auto",
    sound: Annotated[str | None, typer.Option(help="For a reference: the label of the good taps.")] = None,
    rate: ArrayRateOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a model or a reference on labelled data: error rates and the confusion matrix."""
    import json
    import os

    from rich.console import Console

    from tapedge.taps.problems import report_problems
    from tapedge.tasks import evaluate as task

    problems: list[str] = []
    tally = task.evaluate(model, data, backend, problems, min(os.cpu_count() or 1, 16), sound, rate)
    if as_json:
        print(json.dumps(task.summary_of(tally)))
    else:
        Console(width=1 << 16).print(task.tables_of(tally))  # So that no name or count is ever folded.
    report_problems(problems)

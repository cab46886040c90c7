"""`tapedge record`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import RigOption, SettingsOption


def record(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="Where the taps and their labels.csv go; it may hold others."),
    ],
    label: Annotated[str, typer.Option(help="What is under the spot, such as sound or disbond.")],
    specimen: Annotated[str, typer.Option(help="The panel's name. Validation leaves whole specimens out.")],
    taps: Annotated[int, typer.Option(min=1, help="How many good taps to record.")] = 20,
    rig: RigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Record labelled taps to train on. It needs no model."""
    from tapedge.tasks.record import record_taps

    print(record_taps(folder, label, specimen, taps, rig=rig, settings=settings))

"""`tapedge doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import RigOption, SettingsOption


def doctor(
    model: Annotated[Path | None, typer.Option(help="The model to time; by default the reference.")] = None,
    init: Annotated[bool, typer.Option("--init", help="Only write a settings file to edit.")] = False,
    rig: RigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Check the pins, the microphone, the striker and the speed, and say how to mend what is wrong."""
    from tapedge.tasks.doctor import examine, write_settings

    if init:
        print(f"Wrote {write_settings(settings)}")
        return
    failed = False
    for finding in examine(model, rig, settings):
        print(f"{finding.state:5}{finding.name:17}{finding.text}", flush=True)
        if finding.fix:
            print(f"{'':22}{finding.fix}")
        failed |= finding.state == "FAIL"
    raise typer.Exit(int(failed))

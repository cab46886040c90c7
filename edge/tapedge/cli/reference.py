"""`tapedge reference`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import MoreInputs, RigOption, SettingsOption


def reference(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME", help="By default a new number; with --defects or --check, the newest."
        ),
    ] = None,
    more: MoreInputs = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", metavar="<path>", help="Take the taps from DATA, or from a recording of each spot."
        ),
    ] = None,
    defects: Annotated[
        bool, typer.Option("--defects", help="Test it on known defects, after which taps can pass.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Tap a known good spot, and show the drift.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the references, newest first.")] = False,
    spots: Annotated[
        int | None, typer.Option(min=1, max=100, help="Spots to tap 5 times each: 4 good, or 2 defective.")
    ] = None,
    sound: Annotated[str | None, typer.Option(help="The label of the good taps in DATA.")] = None,
    rig: RigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Tap known good spots, for `run` to compare with. It needs no training."""
    from tapedge.inspection.collector import describe_check
    from tapedge.inspection.display import aligned
    from tapedge.tasks import reference as task

    if more and not inputs:
        raise typer.BadParameter(f"put --input before {more[0]}, or quote a name that has spaces.")
    files = [*(inputs or ()), *(more or ())]
    if inputs and name and Path(name).is_file():  # As a shell's wildcard gives them, with no name before.
        files, name = [*inputs, Path(name), *(more or ())], None
    origin = task.TapsFrom(files, rig, settings, spots)
    if defects + check + listing > 1:
        raise typer.BadParameter("give one of --defects, --check and --list.")
    if listing:
        print("\n".join(task.describe_references()) or "There is no reference yet.")
    elif check:
        result = task.check_reference(name, origin)
        print(describe_check(result))
        raise typer.Exit(0 if result.ok else 1)
    else:
        made = task.try_on_defects(name, origin) if defects else task.make_reference(name, origin, sound)
        print(aligned(made.card.describe()))
        print(f"Kept as {made.name}; `tapedge run` without --model uses the newest reference.")

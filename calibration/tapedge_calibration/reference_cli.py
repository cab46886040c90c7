"""`tapedge reference`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.miss_rate import MissRateOption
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
        bool, typer.Option("--defects", help="Test it on known defects. Enough of them turn match into pass.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Tap a known good spot, and show the drift.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the references, newest first.")] = False,
    spots: Annotated[
        int | None, typer.Option(min=1, max=100, help="Spots to tap 5 times each: 4 good, or 2 defective.")
    ] = None,
    sound: Annotated[str | None, typer.Option(help="The label of the good taps in DATA.")] = None,
    miss_rate: MissRateOption = None,
    rate: Annotated[
        int | None, typer.Option(help="A new reference's sample rate in Hz, and that of .npy arrays.")
    ] = None,
    window: Annotated[int | None, typer.Option(help="Its window in samples. Default: from the data.")] = None,
    rig: RigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Tap known good spots, for `run` to compare with. It needs no training."""
    from tapedge.inspection.collector import describe_check
    from tapedge.inspection.display import aligned
    from tapedge.inspection.judging.reference import list_references
    from tapedge_calibration import reference_command as task

    if more and not inputs:
        raise typer.BadParameter(f"put --input before {more[0]}, or quote a name that has spaces.")
    if not inputs and name and Path(name).is_file():
        raise typer.BadParameter(f"{name} is a file; put --input before it.")
    if miss_rate and (check or listing):
        raise typer.BadParameter("--miss-rate cannot go with --check or --list.")
    files = [*(inputs or ()), *(more or ())]
    if inputs and name and Path(name).is_file():  # As a shell's wildcard gives them, with no name before.
        files, name = [*inputs, Path(name), *(more or ())], None
    origin = task.TapsFrom(files, rig, settings, spots, sound, rate)
    if defects + check + listing > 1:
        raise typer.BadParameter("give one of --defects, --check and --list.")
    kept = defects or check or listing or (miss_rate and not files and name in list_references())
    if kept and (window or (rate and not files)):
        raise typer.BadParameter("--rate and --window are for a new reference.")
    if listing:
        print("\n".join(task.describe_references()) or "There is no reference yet.")
    elif check:
        result = task.check_reference(name, origin)
        print(describe_check(result))
        raise typer.Exit(0 if result.ok else 1)
    else:
        if defects:
            made = task.try_on_defects(name, origin, miss_rate)
        elif kept and name and miss_rate:
            made = task.move_miss_rate(name, miss_rate)
        else:
            made = task.make_reference(name, origin, miss_rate, window)
        print(aligned(made.card.describe()))
        print(f"Kept as {made.name}; `tapedge run` without --model uses the newest reference.")

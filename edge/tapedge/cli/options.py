"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tapedge.engine import Backend

BackendOption = Annotated[Backend, typer.Option("--backend", help="What runs the network.")]
RigOption = Annotated[
    Literal["pi", "listen", "sim"] | None,
    typer.Option(
        "--rig",
        help="pi (the default) strikes with the coil, listen hears a coin or a hammer, sim is a simulation.",
    ),
]
SettingsOption = Annotated[
    Path | None,
    typer.Option("--settings", help="A TOML file to use in place of ~/.config/tapedge/settings.toml."),
]
ArrayRateOption = Annotated[
    int | None,
    typer.Option("--rate", min=1_000, max=10_000_000, help="The sample rate of .npy arrays, in Hz."),
]
MoreInputs = Annotated[list[Path] | None, typer.Argument(metavar="INPUT", hidden=True)]
"""What follows the first path after --input, as a shell's wildcard gives it."""

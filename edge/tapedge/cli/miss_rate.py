"""`--miss-rate`, as every command that writes a card takes it."""

from typing import Annotated

import typer


def _checked(share: float | None) -> float | None:
    if share is not None and not 0.001 <= share <= 0.5:
        raise typer.BadParameter(f"it is a share from 0.001 to 0.5, such as 0.1 for 10 %, not {share:g}.")
    return share


MissRateOption = Annotated[
    float | None,
    typer.Option(
        callback=_checked, help="The share of a new flaw's taps that may turn green; 0.05 by default."
    ),
]

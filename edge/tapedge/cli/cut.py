"""`tapedge cut`."""

from pathlib import Path
from typing import Annotated

import typer


def cut(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A label table, class folders or a log.")],
    out: Annotated[Path, typer.Option(help="The .npz file to write.")],
    model: Annotated[Path | None, typer.Option(help="Cut the taps as this model does.")] = None,
    window: Annotated[int | None, typer.Option(help="Samples a tap. Default: chosen from the data.")] = None,
    rate: Annotated[int | None, typer.Option(help="The sample rate in Hz. Default: the same.")] = None,
) -> None:
    """Write the cut taps, labels and specimens as arrays, to train a network of your own."""
    if model and window:
        raise typer.BadParameter("Give --model or --window, not both.")
    from tapedge.tasks.cut import write_arrays
    from tapedge.terminal import printable

    print(*map(printable, write_arrays(data, out, model, rate, window)), sep="\n")

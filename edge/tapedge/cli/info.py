"""`tapedge info`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import BackendOption


def info(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or a reference's name.")],
    backend: BackendOption = "auto",
) -> None:
    """Show what a model is, which back end runs it and why, and its card."""
    from tapedge.engine.describe import describe
    from tapedge.inspection.display import aligned
    from tapedge.inspection.judging.reference import find_reference

    reference = find_reference(model)
    print(aligned(reference.card.describe() if reference else describe(model, backend)))

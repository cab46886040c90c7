"""`tapedge info`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import BackendOption


def info(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite, .onnx or .npz model.")],
    backend: BackendOption = "auto",
) -> None:
    """Show what a model is, which back end runs it and why, and its card."""
    from tapedge.engine.describe import describe
    from tapedge.inspection.display import aligned

    print(aligned(describe(model, backend)))

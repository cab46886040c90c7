"""`tapedge teach`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.miss_rate import MissRateOption
from tapedge.cli.options import RigOption, SettingsOption


def teach(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model of taps to start from.")],
    out: Annotated[Path, typer.Option(help="The new model: .tflite, .onnx or .npz.")],
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="Labelled taps or a log. Without it, tap live.")
    ] = None,
    sound: Annotated[
        str | None, typer.Option(help="The class or classes that may pass, if not named sound, good or ok.")
    ] = None,
    miss_rate: MissRateOption = None,
    rate: Annotated[int | None, typer.Option(help="The sample rate of .npy arrays, in Hz.")] = None,
    labels: Annotated[str, typer.Option(help="Live: the classes to tap, as a,b,...")] = "sound,defect",
    spots: Annotated[int, typer.Option(min=3, help="Live: how many spots of each class.")] = 3,
    taps: Annotated[int, typer.Option(min=2, help="Live: how many taps on each spot.")] = 5,
    rig: RigOption = None,
    settings: SettingsOption = None,
) -> None:
    """Teach a model a new material from a few taps on three or more known spots of each class."""
    from tapedge.card.form import MISS_RATE
    from tapedge.inspection.display import aligned
    from tapedge_export.lesson import Lesson, teach_file

    card = teach_file(
        model, data or Lesson(labels, spots, taps, rig, settings), out, sound, miss_rate or MISS_RATE, rate
    )
    print(f"Wrote {out}")
    print(aligned(card.describe()))

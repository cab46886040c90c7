"""`tapedge adapt`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tapedge.cli.miss_rate import MissRateOption
from tapedge_calibration.cli import SoundOption
from tapedge_training.cli.train import Seed


def adapt(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model of taps, or a coin-tap checkpoint.")
    ],
    source: Annotated[
        Path, typer.Option(metavar="DATA", help="Labelled taps of the material that it knows.")
    ],
    target: Annotated[
        Path, typer.Option(metavar="DATA", help="Taps of the new material, or a log. Labels are optional.")
    ],
    out: Annotated[Path, typer.Option(help="The model to write: .tflite or .onnx.")],
    method: Annotated[
        Literal["head", "paper"],
        typer.Option(
            help="head fits a closed-form model to the labels, and keeps MODEL unless that is better. "
            "paper trains a network further, with MMD and pseudo-labels, and needs no labels."
        ),
    ] = "head",
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of --method paper. Default: 300.")] = None,
    seed: Seed = 0,
    sound: SoundOption = None,
    miss_rate: MissRateOption = None,
    rate: Annotated[int | None, typer.Option(min=1, help="The sample rate of .npy arrays, in Hz.")] = None,
) -> None:
    """Move a model to a new material, with few labels or none."""
    from tapedge_training.adapt.command import adapt_model
    from tapedge_training.adapt.start import AdaptOptions

    print(adapt_model(model, source, target, out, AdaptOptions(method, steps, seed, sound, miss_rate, rate)))

"""`tapedge train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tapedge.cli.miss_rate import MissRateOption
from tapedge_calibration.cli import SoundOption

Arch = Literal["auto", "densenet", "resnet", "plain", "ticnn", "spectrogram", "kelm", "rsae-kelm"]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same model.")]


def train(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A label table, class folders, a log or coin-tap pickles.")
    ],
    out: Annotated[Path, typer.Option(help="The model to write: .tflite, .onnx or .npz.")],
    arch: Annotated[
        Arch | None,
        typer.Option(
            case_sensitive=False,
            help="Default: auto, which is closed-form (kelm) unless a network can do better.",
        ),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=1, help="1 holds out a fifth. Default: 5; for a network 3, or 1 from 10,000 taps."),
    ] = None,
    seed: Seed = 0,
    sound: SoundOption = None,
    miss_rate: MissRateOption = None,
    recipe: Annotated[
        Literal["default", "paper"], typer.Option(help="How a network is trained.")
    ] = "default",
    steps: Annotated[int | None, typer.Option(min=1, help="Steps a network. Default: the recipe's.")] = None,
    window: Annotated[int | None, typer.Option(help="Samples a tap. Default: chosen from the data.")] = None,
    rate: Annotated[
        int | None, typer.Option(help="The model's sample rate in Hz. Default: chosen from the data.")
    ] = None,
    crop: Annotated[
        str | None,
        typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="Images: keep only this box, in pixels."),
    ] = None,
    preprocess: Annotated[
        bool,
        typer.Option("--preprocess", help="Images: wavelet and median filters and colour threshold first."),
    ] = False,
) -> None:
    """Train a model on labelled taps or images, validate it, and write one file with its card."""
    from tapedge.card.form import MISS_RATE
    from tapedge_training.job import TrainOptions
    from tapedge_training.train.command import train_model

    options = TrainOptions(
        arch, folds, seed, sound, recipe, steps, window, rate, crop, preprocess, miss_rate or MISS_RATE
    )
    print(train_model(data, out, options))

"""`tapedge calibrate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tapedge.cli.miss_rate import MissRateOption

LabelsOption = Annotated[
    str | None, typer.Option(help="The classes in the order of the model's outputs, as a,b,...")
]
SoundOption = Annotated[
    str | None, typer.Option(help="The class or classes that may pass, if not named sound, good or ok.")
]
HeldOutOption = Annotated[
    bool, typer.Option("--held-out", help="State that the model was not trained on these specimens.")
]
RateOption = Annotated[int | None, typer.Option(help="The model's sample rate in Hz; 48000 as a rule.")]
ScalingOption = Annotated[
    Literal["none", "peak", "standard"] | None,
    typer.Option(help="How its training windows were scaled: not at all, by peak, or by deviation."),
]
LevelOption = Annotated[
    float | None,
    typer.Option(
        min=1e-9, max=1e9, help="The gain, peak or deviation they were scaled to; for images, white."
    ),
]
MeanOption = Annotated[
    str | None, typer.Option(help="What was taken off an image's pixels in training: one number, or R,G,B.")
]
StdOption = Annotated[str | None, typer.Option(help="What they were then divided by.")]


def calibrate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A TFLite or ONNX classifier of taps or images.")
    ],
    out: Annotated[Path, typer.Option(help="Where to write the copy that holds the card.")],
    data: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DATA]",
            help="Labelled taps or images, sound and defective. Leave it out to move only the miss rate.",
        ),
    ] = None,
    miss_rate: MissRateOption = None,
    labels: LabelsOption = None,
    sound: SoundOption = None,
    held_out: HeldOutOption = False,
    rate: RateOption = None,
    scaling: ScalingOption = None,
    level: LevelOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
) -> None:
    """Give a classifier its card (confidence, checks and thresholds), or move a card's miss rate."""
    from tapedge.inspection.display import aligned
    from tapedge_calibration.calibrate import calibrate_file
    from tapedge_calibration.options import Options

    options = Options(labels, sound, held_out, rate, scaling, level, miss_rate, mean, std)
    card = calibrate_file(model, data, out, options)
    print(f"Wrote {out}")
    print(aligned(card.describe()))

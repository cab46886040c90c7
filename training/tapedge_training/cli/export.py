"""`tapedge export`"""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.miss_rate import MissRateOption
from tapedge_calibration import cli as shared


def export(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A float ONNX or TFLite network, a coin-tap checkpoint or a KELM."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A .tflite or an .onnx; for a KELM, also an .npz.")],
    calibration: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="Taps or images like those it will judge, or a .npy of its inputs."
        ),
    ] = None,
    miss_rate: MissRateOption = None,
    labels: shared.LabelsOption = None,
    sound: shared.SoundOption = None,
    held_out: shared.HeldOutOption = False,
    rate: shared.RateOption = None,
    scaling: shared.ScalingOption = None,
    level: shared.LevelOption = None,
    mean: shared.MeanOption = None,
    std: shared.StdOption = None,
) -> None:
    """Turn a float network into a checked int8 file, or write a KELM in another format."""
    from tapedge_calibration.options import Options
    from tapedge_training.export import export_model

    options = Options(labels, sound, held_out, rate, scaling, level, miss_rate, mean, std)
    print(export_model(model, calibration, out, options))

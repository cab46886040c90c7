"""Rebuilds the bundled model from the simulator alone: `python -m tapedge_training.bundled`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.files import write_atomically
from tapedge.graph.modelfile import BUNDLED
from tapedge.rig.simulator import CLASSES, SOUND
from tapedge.rig.simulator_data import panels, recordings
from tapedge_training.job import TrainOptions
from tapedge_training.train.command import train_model

NAME = "densenet_int8.tflite"
FIRST_SEED = 1000  # the demo, the tests and the benchmarks use panels with lower seeds


def rebuild(
    out: Annotated[Path, typer.Option(help="The model to replace.")] = BUNDLED / NAME,
    work: Annotated[Path, typer.Option(help="For progress, the float model and the curves.")] = Path("build"),
    panel_count: Annotated[int, typer.Option("--panels", min=2, help="Panels of each material.")] = 600,
    steps: Annotated[int, typer.Option(min=1)] = 12_000,
) -> None:
    """Train the DenseNet on simulated panels. A fifth of them is held out and sets the thresholds."""
    taps = recordings(panels(panel_count, first_seed=FIRST_SEED), 2, (SOUND,) * 5 + CLASSES)
    outcome = train_model(list(taps), work / NAME, TrainOptions(arch="densenet", folds=1, steps=steps))
    write_atomically(out, (work / NAME).read_bytes())
    print(outcome)


if __name__ == "__main__":
    typer.run(rebuild)

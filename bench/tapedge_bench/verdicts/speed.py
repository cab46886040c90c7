"""Times a green tap with all its checks against the peers' network alone, side by side on one thread."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.engine.model import OWN_RUNTIME, load_model
from tapedge.graph.modelfile import format_of, read_model_bytes
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.judging.verdict import GREEN
from tapedge.taps.dataset import read_taps
from tapedge_bench.timing import Work, back_to_back

WHOLE = "tapedge, the whole tap"


def main(
    model: Annotated[Path, typer.Argument(help="A model of taps, with a card.")],
    data: Annotated[Path, typer.Argument(help="DATA with a tap that it calls green.")],
    peers: Annotated[list[Path] | None, typer.Argument(help="The same network in other files.")] = None,
    seconds: float = 2.0,
) -> None:
    judge = load_judge(model)
    tap = next(tap for _, tap in read_taps(data, judge.framing, []) if judge.judge(tap).verdict in GREEN)
    contestants: dict[str, Work] = {
        WHOLE: partial(judge.judge, tap),
        "tapedge, the model alone": partial(load_model(model).logits, tap.window),
    }
    for file in (model, *(peers or ())):
        runtime = OWN_RUNTIME[format_of(read_model_bytes(file))]
        contestants[f"{runtime}, {file.name} alone"] = partial(load_model(file, runtime).logits, tap.window)
    times = {name: float(np.median(each)) for name, each in back_to_back(contestants, seconds).items()}
    print("| | Median, µs | Against the whole tap |\n|---|--:|--:|")
    for name, microseconds in times.items():
        print(f"| {name} | {microseconds:.1f} | {microseconds / times[WHOLE]:.2f} |")


if __name__ == "__main__":
    typer.run(main)

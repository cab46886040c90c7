"""The `bench` command."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import BackendOption


def bench(
    model: Annotated[Path, typer.Option(help="A model file; by default the bundled one.")] = Path(
        "densenet_int8.tflite"
    ),
    backend: BackendOption = "auto",
    budget_ms: Annotated[float, typer.Option(min=0, help="The most that p99 may be.")] = 17,
    taps: Annotated[
        int, typer.Option(min=1, help="Taps back to back; a twentieth as many are paced.")
    ] = 1000,
    compare: Annotated[
        bool, typer.Option("--compare", help="Race every back end that can run the file.")
    ] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each layer on the native back end.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time a model from a window's last sample to its verdict, and fail if p99 is over the budget."""
    import json
    from dataclasses import asdict

    from tapedge_bench.benchmark import run_benchmark, show

    result = run_benchmark(model, backend, budget_ms, taps, compare, profile)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(result)
    raise typer.Exit(0 if result.within_budget else 1)

"""`tapedge run`."""

from pathlib import Path
from typing import Annotated

import typer

from tapedge.cli.options import BackendOption, MoreInputs, RigOption, SettingsOption


def run(
    more: MoreInputs = None,
    model: Annotated[
        Path | None, typer.Option(help="Without it, taps are compared with a reference.")
    ] = None,
    reference: Annotated[str | None, typer.Option(help="A reference's name; by default the newest.")] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", metavar="<path>", help="Recordings or images to judge: files, folders or label tables."
        ),
    ] = None,
    rig: RigOption = None,
    taps: Annotated[int | None, typer.Option(min=1, help="Stop after this many taps.")] = None,
    log: Annotated[Path | None, typer.Option(help="The SQLite log. Live runs keep one by default.")] = None,
    backend: BackendOption = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a tap, and nothing else.")] = False,
    taps_a_spot: Annotated[int, typer.Option(min=1, max=99, help="Judge a spot from this many taps.")] = 1,
    grid: Annotated[str | None, typer.Option(help="Scan an area of WIDTHxHEIGHT mm, cell by cell.")] = None,
    pitch: Annotated[float | None, typer.Option(help="The grid's step in mm; 10 by default.")] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            help="Taps a second while the trigger is held; with --input, the sample rate of .npy arrays."
        ),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Take up the log's unfinished job.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Check a known good spot before and after the job.")
    ] = False,
    part: Annotated[str, typer.Option(help="The part's name, for the log and the report.")] = "",
    serial: Annotated[str, typer.Option(help="Its serial number.")] = "",
    inspector: Annotated[str, typer.Option(help="Who inspects it.")] = "",
    serve: Annotated[bool, typer.Option("--serve", help="Serve the live page.")] = False,
    host: Annotated[str, typer.Option(help="The page's address; see tapedge serve.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port.")] = 8765,
    settings: SettingsOption = None,
) -> None:
    """Judge taps: live, from recordings, or on a simulated panel. Images too."""
    from tapedge.inspection.log.records import Job
    from tapedge.inspection.scan import parse_grid
    from tapedge.tasks.run import RunOptions

    if more and not inputs:
        raise typer.BadParameter(f"put --input or --model before {more[0]}.")
    if pitch is not None and not grid:
        raise typer.BadParameter("--pitch needs --grid.")
    area = parse_grid(grid, 10 if pitch is None else pitch) if grid else None
    options = RunOptions(
        model=model,
        reference=reference,
        inputs=[*(inputs or ()), *(more or ())],
        rig=rig,
        taps=taps,
        log=log,
        backend=backend,
        as_json=as_json,
        taps_a_spot=taps_a_spot,
        job=Job(part=part, serial=serial, inspector=inspector, grid=area),
        resume=resume,
        checks=check,
        rate_hz=rate,
        page=(host, port) if serve else None,
        settings=settings,
    )
    if inputs:
        from tapedge.tasks.run_files import run_files

        raise typer.Exit(run_files(options))
    from tapedge.tasks.run_live import run_live

    raise typer.Exit(run_live(options))

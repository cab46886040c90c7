"""`tapedge report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="An inspection log.")],
    out: Annotated[Path | None, typer.Option(help="The report to write: .html, .csv, .json or .png.")] = None,
    job: Annotated[int | None, typer.Option(help="The job's number. Default: the latest with taps.")] = None,
    model: Annotated[Path | None, typer.Option(help="Judge the job again with this model.")] = None,
    outlines: Annotated[
        Path | None, typer.Option(help="A CSV of known defects: label,x_mm,y_mm,width_mm,height_mm.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Add the job's labelled taps or images to this folder, to train on.")
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(min=0, help="Drop taps this many mm from an outline. Default: half the pitch."),
    ] = None,
) -> None:
    """Write a job's inspection report, or turn it into training data."""
    if not (out or data) or (model and not out):
        raise typer.BadParameter("Name the file to write, such as --out job.html.")
    from tapedge.terminal import printable

    if out:
        from tapedge.report.write import write_report

        print(*map(printable, write_report(log, job, out, outlines, model)), f"Wrote {out}", sep="\n")
    if data:
        from tapedge.report.labelled import write_data

        print(*map(printable, write_data(log, job, data, outlines, margin)), f"Added to {data}", sep="\n")

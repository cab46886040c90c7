"""Writing a job's report, in the format that a file's suffix names."""

from collections.abc import Callable
from pathlib import Path

from tapedge.errors import SettingsError
from tapedge.files import check_output, write_output
from tapedge.inspection.log.database import Log
from tapedge.report.content import Report
from tapedge.report.markup import render
from tapedge.report.survey import Survey
from tapedge.report.tables import as_csv, as_json
from tapedge.taps.outline_table import read_outlines


def _as_png(report: Report) -> bytes:
    from tapedge.report.picture import as_png

    return as_png(report)


FORMATS: dict[str, Callable[[Report], bytes]] = {
    ".html": lambda report: render("report.html", report=report).encode(),
    ".csv": as_csv,
    ".json": as_json,
    ".png": _as_png,
}


def write_report(
    log_path: Path, job: int | None, out: Path, outlines: Path | None = None, model: Path | None = None
) -> list[str]:
    """Report on a job, by default the latest with taps, and return its gist in a few lines.

    outlines: a table of known defects to compare with. model: judge the taps again with this one.
    """
    if out.suffix.lower() not in FORMATS:
        raise SettingsError(f"A report's name ends in {', '.join(FORMATS)}; {out} does not.")
    check_output(out, log_path, outlines, model)
    known = read_outlines(outlines) if outlines else []
    with Log(log_path) as log:
        survey, second = Survey.read(log, job), None
        if model:
            from tapedge.report.rejudge import judge_again

            second = judge_again(log, survey, model)
        report = Report(log, survey, known, second)
        write_output(out, FORMATS[out.suffix.lower()](report))
        others = report.other_jobs if job is None else []
        return [*report.gist, *(second.summary() if second else []), *others]

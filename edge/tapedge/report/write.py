"""Writing a job's report, in the format that a file's suffix names, or its taps as DATA."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tapedge.errors import DataError, SettingsError
from tapedge.files import check_output, write_atomically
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
        write_atomically(out, FORMATS[out.suffix.lower()](report))
        headline = f"Job {survey.job.id}{' (SIMULATED)' * survey.job.simulated}: {report.result[1]}."
        return [headline, report.summary, *(second.summary() if second else [])]


def write_data(
    log_path: Path,
    job: int | None,
    folder: Path,
    outlines: Path | None = None,
    margin_mm: float | None = None,
) -> list[str]:
    """Add a job's labelled taps to a DATA folder: those confirmed, overruled or labelled by outlines.

    margin_mm: taps this close to an outline are dropped; by default, those in the cells that it crosses.
    """
    from tapedge.inspection.log.dataset import job_equipment, label_from_outlines, recordings
    from tapedge.taps.collection import add_recordings
    from tapedge.taps.equipment import note_equipment

    with Log(log_path) as log:
        report = Report(log, Survey.read(log, job))
        taps = recordings(log_path, report.survey.job.id)
        if outlines:
            if margin_mm is None:
                margin_mm = report.chart.lattice.smallest_flaw_mm / 4 if report.chart else 0
            sound = next((name for judge in report.judges for name in judge.card.get("sound", ())), "sound")
            taps = label_from_outlines(taps, read_outlines(outlines), sound, margin_mm)
    if not (taps := [tap for tap in taps if tap.label]):
        raise DataError(
            "No tap has a label: confirm or overrule some with tapedge serve, or give --outlines."
        )
    add_recordings(folder, taps)
    note_equipment(folder, job_equipment(report.survey.job))
    return [
        f"{count:,} taps of {label!r}" for label, count in Counter(tap.label for tap in taps).most_common()
    ]

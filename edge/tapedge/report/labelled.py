"""What the inspector or known outlines labelled in a job, added to a folder of DATA."""

from collections import Counter
from pathlib import Path

from tapedge.errors import DataError, SettingsError
from tapedge.images.rows import reviewed_images
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import job_equipment, label_from_outlines, recordings
from tapedge.report.content import Report
from tapedge.report.survey import Survey
from tapedge.taps.collection import add_images, add_recordings
from tapedge.taps.equipment import note_equipment
from tapedge.taps.outline_table import read_outlines
from tapedge.taps.problems import report_problems


def write_data(
    log_path: Path, job: int | None, folder: Path, outlines: Path | None, margin_mm: float | None
) -> list[str]:
    """Returns a line for each class.

    margin_mm: taps this close to an outline are dropped; by default, those in the cells that it crosses.
    """
    with Log(log_path) as log:
        report = Report(log, Survey.read(log, job))
        others = report.other_jobs if job is None else []
        if not report.of_images:
            labels = _add_taps(report, folder, outlines, margin_mm)
        elif outlines:
            raise SettingsError("--outlines can label only taps; confirm images with tapedge serve.")
        else:
            labels = _add_images(report, folder)
    if not labels:
        other = "" if report.of_images else ", or give --outlines"
        problem = f"No {report.item} has a label: confirm or overrule some with tapedge serve{other}."
        raise DataError(" ".join([problem, *others]))
    counts = Counter(labels).most_common()
    return [*(f"{count:,} {report.item}s of {label!r}" for label, count in counts), *others]


def _add_taps(report: Report, folder: Path, outlines: Path | None, margin_mm: float | None) -> list[str]:
    taps = recordings(report.log.path, report.survey.job.id)
    if outlines:
        if margin_mm is None:
            margin_mm = report.chart.lattice.smallest_flaw_mm / 4 if report.chart else 0
        sound = next((name for judge in report.judges for name in judge.card.get("sound", ())), "sound")
        taps = label_from_outlines(taps, read_outlines(outlines), sound, margin_mm)
    if taps := [tap for tap in taps if tap.label]:
        equipment = job_equipment(report.survey.job)
        add_recordings(folder, [])  # A folder that cannot take them is refused before any is written.
        note_equipment(folder, equipment)
        add_recordings(folder, taps)
    return [tap.label for tap in taps]


def _add_images(report: Report, folder: Path) -> list[str]:
    problems: list[str] = []
    rows = reviewed_images(report.log, report.survey.job.id, problems)
    report_problems(problems)
    if rows:
        add_images(folder, rows)
    return [row.label for row in rows]

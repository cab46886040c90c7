"""An inspection log as DATA. Only the inspector's word or a known outline labels a tap, never the model's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tapedge.arrays import Floats
from tapedge.card.form import Equipment
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Job
from tapedge.taps.folders import is_log
from tapedge.taps.outlines import Outline, label_positions
from tapedge.taps.recording import LOG_SPOT, Recording
from tapedge.taps.tapset import sound_classes


def recordings(path: Path, job: int | None = None) -> list[Recording]:
    """The taps of all jobs, or of one. Confirmed and overruled spots are labelled; the rest are not."""
    with Log(path) as log:
        found = [tap for spot in labelled_spots(log, job) for tap in spot_recordings(log, *spot)]
    if not found:
        raise DataError(f"{path} holds no recorded taps.")
    return found


def labelled_spots(log: Log, job: int | None = None) -> Iterator[tuple[Job, list[Entry], str]]:
    """Each spot of all jobs, or of one, with the inspector's label for it or an empty one."""
    for each in log.jobs() if job is None else [log.job(job)]:
        labels = {event.tap: event.label for event in log.events(each.id) if event.kind == "overrule"}
        for spot in spots_of(each, log.each_entry(each.id)):
            yield each, spot, labels.get(spot[-1].seq) or ""


def sound_in(data: object, classes: Sequence[str], chosen: str | None) -> tuple[str, ...]:
    """As `sound_classes`, but a log knows which classes the inspector passed, whatever they are called."""
    if chosen or not (isinstance(data, Path) and is_log(data)):
        return sound_classes(classes, chosen)
    return sound_classes(classes, list(passed_labels(data) & set(classes)))


def passed_labels(path: Path) -> set[str]:
    """Those of spots that the inspector set to pass, and of none set to defect."""
    with Log(path) as log:
        latest = {e.tap: e for job in log.jobs() for e in log.events(job.id) if e.kind == "overrule"}
    passed, failed = (
        {event.label for event in latest.values() if event.label and event.verdict == verdict}
        for verdict in ("pass", "defect")
    )
    return passed - failed


def specimen_of(log: Log, job: Job) -> str:
    return job.name or f"{log.path.stem} job {job.id}"


def label_from_outlines(
    taps: Sequence[Recording], outlines: Sequence[Outline], sound: str, margin_mm: float
) -> list[Recording]:
    """Each tap that has a position and is clear of the boundaries. The inspector's own labels stand."""
    placed = [tap for tap in taps if tap.position]
    if not placed:
        raise DataError("Outlines can label only taps with positions, and this job has none.")
    x_mm, y_mm = np.array([tap.position for tap in placed]).T
    labels = label_positions(outlines, x_mm, y_mm, sound, margin_mm)
    return [
        replace(tap, label=tap.label or label)
        for tap, label in zip(placed, labels, strict=True)
        if tap.label or label
    ]


def job_equipment(job: Job) -> Equipment:
    """What a job's taps were made and recorded with, where the log knows."""
    try:
        return Equipment.model_validate(job.settings.get("equipment", {}))
    except ValidationError as error:
        raise DataError(f"The log's record of job {job.id}'s equipment is damaged.") from error


def spots_of(job: Job, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The taps of each settled spot, without retaps. The last of them holds the spot's verdict."""
    for (x_mm, _), spots in groupby(_settled(entries), lambda spot: (spot[0].x_mm, spot[0].y_mm)):
        if job.from_files and x_mm is not None:
            yield list(chain(*spots))
        else:
            yield from spots


def _settled(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Leaves out the taps of a spot that was given up."""
    taps: list[Entry] = []
    for entry in entries:
        if entry.verdict != "retap":
            taps.append(entry)
        if taps and entry.spot_verdict:
            yield taps[-entry.spot_taps :]
            taps = []


def spot_recordings(log: Log, job: Job, spot: Sequence[Entry], label: str = "") -> Iterator[Recording]:
    """Those taps that have audio. It is read again when needed, so a long job is never in memory."""
    for entry in spot:
        if clip := log.clip(entry.seq):
            position = None if entry.x_mm is None or entry.y_mm is None else (entry.x_mm, entry.y_mm)
            yield Recording(
                f"{log.path.stem} tap {entry.seq}",
                label,
                specimen=specimen_of(log, job),
                position=position,
                spot="" if position else f"{LOG_SPOT}{spot[-1].seq}",
                simulated=job.simulated,
                samples=partial(_samples, log.path, entry.seq),
                rate_hz=clip.sample_rate,
                onset=clip.onset,
            )


def _samples(path: Path, tap: int) -> Floats:
    with Log(path) as log:
        if (clip := log.clip(tap)) is None:
            raise DataError(f"Tap {tap} is no longer in {log.path}.")
    return clip.samples

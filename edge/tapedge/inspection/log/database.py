"""Jobs, taps and events, into the log and out of it. `schema.sql` is the format."""

import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tapedge.errors import DataError
from tapedge.inspection.log.file import LogFile
from tapedge.inspection.log.records import Clip, Entry, Event, Grid, ImageFile, Job, JudgeInfo, Status

DETAILS = ("part", "serial", "inspector", "procedure", "date")
INT16_FULL_SCALE = 32768

Action = Literal["start_job", "end_job", "use_judge", "back", "skip", "check"]
"""All that can be asked of a running instrument. None of it fires the coil."""

_SCORES = Entry._fields.index("scores")


class Log(LogFile):
    def start_job(self, job: Job) -> Job:
        """Add `job`, and return it with its id."""
        return replace(job, id=self._insert("job", **asdict(job) | {"id": None}))

    def name_job(self, job: int, **details: str) -> None:
        """Set any of `DETAILS`, during the job or after it."""
        with self.transaction():
            for name in DETAILS:
                if name in details:
                    self._rows(f"UPDATE job SET {name} = ? WHERE id = ?", details[name], job)

    def end_job(self, job: int, date: str = "") -> None:
        """`date` is for a job that has none, as it began before the clock was set."""
        self._rows("UPDATE job SET ended = 1, date = coalesce(nullif(date, ''), ?) WHERE id = ?", date, job)

    def jobs(self) -> list[Job]:
        """All jobs, oldest first."""
        names = [field.name for field in fields(Job)]
        rows = self._rows(f"SELECT {', '.join(names)} FROM job ORDER BY id")
        with self._worded():
            return [_job_of(**dict(zip(names, row, strict=True))) for row in rows]

    def job(self, job: int | None = None) -> Job:
        """The job with this id, or else the latest one that has taps, or else the latest."""
        jobs = {each.id: each for each in self.jobs()}
        if job is None:
            latest = self._rows("SELECT job FROM tap ORDER BY seq DESC LIMIT 1")
            job = latest[0][0] if latest else max(jobs, default=1)
        if job not in jobs:
            raise DataError(f"{self.path} has no job {job}; it has {len(jobs)}.")
        return jobs[job]

    def add_judge(self, judge: JudgeInfo) -> int:
        """The id of `judge`, which is added unless it is there."""
        query = "SELECT id FROM judge WHERE (name, kind, sha256, card, runtime) = (?, ?, ?, ?, ?)"
        known = self._rows(query, judge.name, judge.kind, judge.sha256, judge.card, judge.runtime)
        return int(known[0][0]) if known else self._insert("judge", **vars(judge) | {"id": None})

    def judges(self) -> dict[int, JudgeInfo]:
        """The models and references, by the id in `Entry.judge`."""
        rows = self._rows("SELECT id, name, kind, sha256, card, runtime FROM judge")
        with self._worded():
            return {
                number: JudgeInfo(name, kind, sha256, json.loads(card), runtime, number)
                for number, name, kind, sha256, card, runtime in rows
            }

    def last_judge(self, job: int) -> JudgeInfo | None:
        """What judged the job's latest tap."""
        rows = self._rows("SELECT judge FROM tap WHERE job = ? ORDER BY seq DESC LIMIT 1", job)
        return self.judges().get(rows[0][0]) if rows else None

    def add_tap(self, entry: Entry, judged: Clip | ImageFile | None = None) -> int:
        """Add a tap with its audio, or an image with its file, and return its sequence number."""
        with self.transaction():
            seq = self._insert("tap", **entry._asdict() | {"seq": None})
            if isinstance(judged, Clip):
                self._insert("audio", tap=seq, **_encoded(judged))
            elif judged:
                self._insert("image", tap=seq, path=os.fsencode(judged.path), sha256=judged.sha256)
        return seq

    def entries(self, job: int, after: int = 0, limit: int = -1) -> list[Entry]:
        """A job's taps with sequence numbers above `after`, in order."""
        query = f"SELECT {', '.join(Entry._fields)} FROM tap WHERE job = ? AND seq > ? ORDER BY seq LIMIT ?"
        rows = self._rows(query, job, after, limit)
        with self._worded():
            all_scores = json.loads(f"[{','.join(row[_SCORES] for row in rows)}]")  # One call is far faster.
            return [
                Entry._make((*row[:_SCORES], tuple(scores), *row[_SCORES + 1 :]))
                for row, scores in zip(rows, all_scores, strict=True)
            ]

    def each_entry(self, job: int, after: int = 0) -> Iterator[Entry]:
        """The same as `entries`, a batch at a time."""
        while batch := self.entries(job, after, 2000):
            yield from batch
            after = batch[-1].seq

    def entry(self, seq: int) -> Entry | None:
        found = self._rows("SELECT job FROM tap WHERE seq = ?", seq)
        return self.entries(found[0][0], seq - 1, 1)[0] if found else None

    def clip(self, seq: int) -> Clip | None:
        """A tap's audio. Images and strikes that made no sound have none."""
        rows = self._rows("SELECT rate_hz, onset, encoding, samples FROM audio WHERE tap = ?", seq)
        with self._worded():
            return _decoded(*rows[0]) if rows else None

    def image(self, seq: int) -> ImageFile | None:
        rows = self._rows("SELECT path, sha256 FROM image WHERE tap = ?", seq)
        with self._worded():
            return ImageFile(Path(os.fsdecode(rows[0][0])), rows[0][1]) if rows else None

    def add_event(self, event: Event) -> int:
        """Add an event after the latest tap, and return its sequence number."""
        with self.transaction():
            ((after_tap,),) = self._rows("SELECT coalesce(max(seq), 0) FROM tap")
            stamps = {"unix_time": time.time(), "after_tap": after_tap, "seq": None}
            return self._insert("event", **event._asdict() | stamps)

    def events(self, job: int | None = None, after: int = 0) -> list[Event]:
        """The events of one job, or of all, with sequence numbers above `after`, in order."""
        query = f"SELECT {', '.join(Event._fields)} FROM event WHERE seq > ? AND (? IS NULL OR job = ?)"
        rows = self._rows(f"{query} ORDER BY seq", after, job, job)
        with self._worded():
            return [
                event._replace(data=json.loads(str(event.data or "null"))) for event in map(Event._make, rows)
            ]

    def last_check(self, sha256: str) -> str | None:
        """The verdict of the latest check of that model or reference, in any job."""
        checks = "event JOIN judge ON judge.id = event.judge WHERE event.kind = 'check' AND sha256 = ?"
        rows = self._rows(f"SELECT verdict FROM {checks} ORDER BY seq DESC LIMIT 1", sha256)
        return rows[0][0] if rows else None

    def request(self, action: Action, **data: Any) -> int:
        """Ask the running instrument for something; if it cannot obey, it adds a refusal.

        start_job takes any of `DETAILS` and `grid=[width_mm, height_mm, pitch_mm]`; use_judge takes `name`.
        """
        status = self.status()
        if status is None:
            raise DataError("No instrument is running on this log.")
        return self.add_event(Event("request", status.job, label=action, data=data))

    def set_status(self, status: Status) -> None:
        row = (status.job, status.judge, *(status.position or (None, None)), status.fault)
        self._rows("REPLACE INTO status (id, job, judge, x_mm, y_mm, fault) VALUES (1, ?, ?, ?, ?, ?)", *row)

    def status(self) -> Status | None:
        """What the instrument is doing, or None if none is running on this log."""
        rows = self._rows("SELECT job, judge, x_mm, y_mm, fault FROM status")
        if not rows or not self._has_recorder():
            return None
        job, judge, x_mm, y_mm, fault = rows[0]
        return Status(job, judge, None if x_mm is None else (x_mm, y_mm), fault)


def _job_of(grid: str | None, settings: str, simulated: int, ended: int, **rest: Any) -> Job:
    sizes = Grid(**json.loads(grid)) if grid else None
    return Job(
        grid=sizes, settings=json.loads(settings), simulated=bool(simulated), ended=bool(ended), **rest
    )


def _encoded(clip: Clip) -> dict[str, object]:
    """16 bits a sample where that loses nothing, else 32."""
    steps = clip.samples * np.float32(INT16_FULL_SCALE)
    exact = np.array_equal(steps, steps.round().clip(-INT16_FULL_SCALE, INT16_FULL_SCALE - 1))
    samples = steps.astype("<i2") if exact else clip.samples.astype("<f4")
    return {
        "rate_hz": int(clip.sample_rate),
        "onset": int(clip.onset),
        "encoding": samples.dtype.name,
        "samples": samples.tobytes(),
    }


def _decoded(rate_hz: int, onset: int, encoding: str, samples: bytes) -> Clip:
    if encoding == "int16":
        return Clip(np.frombuffer(samples, "<i2") / np.float32(INT16_FULL_SCALE), rate_hz, onset)
    return Clip(np.frombuffer(samples, "<f4").copy(), rate_hz, onset)

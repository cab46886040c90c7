"""Jobs, taps and events, into the log and out of it. `schema.sql` is the format."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tapedge.arrays import Position
from tapedge.errors import DataError
from tapedge.inspection.log.file import LogFile, insertion, storable
from tapedge.inspection.log.records import (
    Clip,
    Entry,
    Event,
    Grid,
    ImageFile,
    Job,
    JudgeInfo,
    Outcome,
    Progress,
    Status,
)

DETAILS = ("part", "serial", "inspector", "procedure", "date")
INT16_FULL_SCALE = 32768

Action = Literal[
    "start_job", "resume_job", "end_job", "use_judge", "back", "skip", "redo",
    "check", "reference", "test_reference", "teach", "record", "cancel",
]  # fmt: skip
"""All that can be asked of a running instrument. None of it fires the coil."""

_SCORES = Entry._fields.index("scores")
_JOB_FIELDS = [field.name for field in fields(Job)]
_STATUS_PARTS: dict[str, Callable[[list[Any]], object]] = {
    "position": tuple,
    "tap": Entry._make,
    "task": Progress._make,
    "outcome": Outcome._make,
}
_ADD_TAP = insertion("tap", Entry._fields)
_ADD_AUDIO = insertion("audio", ("tap", "rate_hz", "onset", "encoding", "samples"))
_ADD_IMAGE = insertion("image", ("tap", "path", "sha256"))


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

    def reopen_job(self, job: int) -> None:
        self._rows("UPDATE job SET ended = 0 WHERE id = ?", job)

    def jobs(self) -> list[Job]:
        """All jobs, oldest first."""
        return self._jobs("ORDER BY id")

    def job(self, job: int | None = None) -> Job:
        """The job with this id, or else the latest one that has taps, or else the latest."""
        if job is None:
            latest = "(SELECT job FROM tap ORDER BY seq DESC LIMIT 1), (SELECT max(id) FROM job), 1"
            ((job,),) = self._rows(f"SELECT coalesce({latest})")
        if not (found := self._jobs("WHERE id = ?", job)):
            raise DataError(f"{self.path} has no job {job}; it has {len(self.jobs())}.")
        return found[0]

    def last_live_job(self) -> Job | None:
        """The one that an instrument last had in hand."""
        used = "SELECT job FROM event WHERE kind = 'use' AND job NOT NULL ORDER BY seq DESC LIMIT 1"
        return next(iter(self._jobs(f"WHERE id = coalesce(({used}), (SELECT max(id) FROM job))")), None)

    def _jobs(self, which: str, *values: object) -> list[Job]:
        rows = self._rows(f"SELECT {', '.join(_JOB_FIELDS)} FROM job {which}", *values)
        with self._worded():
            return [_job_of(**dict(zip(_JOB_FIELDS, row, strict=True))) for row in rows]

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
        """What the job was last being judged with."""
        used = "SELECT judge FROM event WHERE job = ?1 AND kind = 'use' ORDER BY seq DESC LIMIT 1"
        tapped = "SELECT judge FROM tap WHERE job = ?1 ORDER BY seq DESC LIMIT 1"
        return self.judges().get(self._rows(f"SELECT coalesce(({used}), ({tapped}))", job)[0][0])

    def add_tap(self, entry: Entry, judged: Clip | ImageFile | None = None) -> int:
        """Add a tap with its audio, or an image with its file, and return its sequence number."""
        return self.add_taps([(entry, judged)])

    def add_taps(self, taps: Iterable[tuple[Entry, Clip | ImageFile | None]]) -> int:
        """The same for several. Returns the last one's sequence number."""
        seq = 0
        with self.transaction(), self._worded():
            for entry, judged in taps:
                seq = self._db.execute(_ADD_TAP, [*map(storable, entry[:-1]), None]).lastrowid or 0
                if isinstance(judged, Clip):
                    self._db.execute(_ADD_AUDIO, (seq, *_encoded(judged)))
                elif judged:
                    self._db.execute(_ADD_IMAGE, (seq, os.fsencode(judged.path), judged.sha256))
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
        if job is None:
            return self._events("seq > ?", after)
        return self._events("job = ? AND seq > ?", job, after)

    def checks(self) -> list[Event]:
        return self._events("kind = 'check'")

    def overrule_of(self, tap: int) -> Event | None:
        """The inspector's last word on a tap."""
        return next(reversed(self._events("kind = 'overrule' AND tap = ?", tap)), None)

    def inspectors_classes(self) -> dict[str, bool]:
        """Each class that the inspector has named in any job, and whether it was last named for a pass."""
        named = "SELECT label, verdict = 'pass' FROM event WHERE kind = 'overrule' AND label != ''"
        return {label: bool(passed) for label, passed in self._rows(f"{named} ORDER BY seq")}

    def last_event(self) -> int:
        return int(self._rows("SELECT coalesce(max(seq), 0) FROM event")[0][0])

    def _events(self, which: str, *values: object) -> list[Event]:
        rows = self._rows(f"SELECT {', '.join(Event._fields)} FROM event WHERE {which} ORDER BY seq", *values)
        with self._worded():
            return [
                event._replace(data=json.loads(str(event.data or "null"))) for event in map(Event._make, rows)
            ]

    def last_check(self, judge: JudgeInfo) -> str | None:
        """The verdict of the latest check of that model or reference, in any job."""
        alike = {number for number, each in self.judges().items() if each.lineage == judge.lineage}
        rows = self._rows("SELECT judge, verdict FROM event WHERE kind = 'check' ORDER BY seq DESC")
        return next((verdict for number, verdict in rows if number in alike), None)

    def request(self, action: Action, job: int | None, position: Position | None = None, **data: Any) -> int:
        """Ask the running instrument for something; if it cannot obey, it adds a refusal.

        `job` and `position` are the job and the cell that whoever asks was shown.
        """
        if self.status() is None:
            raise DataError("No instrument is running on this log.")
        x_mm, y_mm = position or (None, None)
        job = job and self.job(job).id
        return self.add_event(Event("request", job, label=action, x_mm=x_mm, y_mm=y_mm, data=data))

    def set_status(self, status: Status) -> None:
        self._rows("REPLACE INTO status (id, state) VALUES (1, ?)", status._asdict())

    def status(self) -> Status | None:
        """What the instrument last said, or None if none is running on this log."""
        rows = self._rows("SELECT state FROM status")
        if not rows or not self._has_recorder():
            return None
        with self._worded():
            told = json.loads(rows[0][0])
            for name, kind in _STATUS_PARTS.items():
                told[name] = told[name] and kind(told[name])
            return Status(**told)


def _job_of(grid: str | None, settings: str, simulated: int, ended: int, **rest: Any) -> Job:
    sizes = Grid(**json.loads(grid)) if grid else None
    return Job(
        grid=sizes, settings=json.loads(settings), simulated=bool(simulated), ended=bool(ended), **rest
    )


def _encoded(clip: Clip) -> tuple[int, int, str, bytes]:
    """The rate, the onset, the encoding and the samples: 16 bits each where that loses nothing, else 32."""
    steps = clip.samples * np.float32(INT16_FULL_SCALE)
    with np.errstate(invalid="ignore"):  # What does not fit comes out unequal.
        whole = steps.astype("<i2")
    if (whole == steps).all():
        return int(clip.sample_rate), int(clip.onset), "int16", whole.tobytes()
    return int(clip.sample_rate), int(clip.onset), "float32", clip.samples.astype("<f4", copy=False).tobytes()


def _decoded(rate_hz: int, onset: int, encoding: str, samples: bytes) -> Clip:
    if encoding == "int16":
        return Clip(np.frombuffer(samples, "<i2") / np.float32(INT16_FULL_SCALE), rate_hz, onset)
    return Clip(np.frombuffer(samples, "<f4").copy(), rate_hz, onset)

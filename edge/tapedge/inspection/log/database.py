"""The inspection log: one SQLite file that holds any number of jobs and survives a power cut."""

import errno
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import numpy as np

from tapedge.errors import DataError
from tapedge.inspection.log.records import Clip, Entry, Event, Grid, Job, JudgeInfo, Status

VERSION = 1
APPLICATION_ID = int.from_bytes(b"tapE")
DETAILS = ("part", "serial", "inspector", "procedure", "date")

Action = Literal["start_job", "end_job", "use_judge", "back", "skip", "check"]
"""All that can be asked of a running instrument. None of it fires the coil."""

# Audio has a table of its own, so that reading the verdicts touches none of it.
SCHEMA = (
    """CREATE TABLE job (
        part TEXT, serial TEXT, inspector TEXT, procedure TEXT, date TEXT, rig TEXT, simulated INTEGER,
        grid TEXT, settings TEXT, ended INTEGER, id INTEGER PRIMARY KEY)""",
    "CREATE TABLE judge (name TEXT, kind TEXT, sha256 TEXT, card TEXT, id INTEGER PRIMARY KEY)",
    """CREATE TABLE tap (
        source TEXT, time_s REAL, verdict TEXT, label TEXT, confidence REAL, reason TEXT, latency_ms REAL,
        strike_to_light_ms REAL, deviation REAL, scores TEXT, x_mm REAL, y_mm REAL, spot_verdict TEXT,
        spot_label TEXT, unix_time REAL, job INTEGER NOT NULL REFERENCES job,
        judge INTEGER NOT NULL REFERENCES judge, seq INTEGER PRIMARY KEY)""",
    "CREATE INDEX tap_of_job ON tap (job)",
    """CREATE TABLE audio (
        tap INTEGER PRIMARY KEY REFERENCES tap, sample_rate INTEGER, onset INTEGER, encoding TEXT,
        samples BLOB)""",
    """CREATE TABLE event (
        kind TEXT, job INTEGER REFERENCES job, text TEXT, tap INTEGER REFERENCES tap, verdict TEXT,
        label TEXT, x_mm REAL, y_mm REAL, data TEXT, unix_time REAL, after_tap INTEGER,
        seq INTEGER PRIMARY KEY)""",
    "CREATE TABLE status (job INTEGER, judge TEXT, x_mm REAL, y_mm REAL, fault TEXT, id INTEGER PRIMARY KEY)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
INT16_FULL_SCALE = 32768


class Log:
    """An open log, for one thread at a time; any number may be open on one file.

    Each write is committed when it returns, unless it is inside `with log.transaction()`.
    With `record=True` the file is made if need be, and no second recorder is let in until `close`.
    """

    def __init__(self, path: Path, *, record: bool = False) -> None:
        self.path = Path(path)
        self._lock: sqlite3.Connection | None = None
        self.location = self.path.resolve()  # whatever the working directory becomes
        self._lock_path = Path(f"{self.location}-lock")
        if not (record or self.path.is_file()):
            raise DataError(f"There is no log {self.path}.")
        with self._worded():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            address = self._address(record)
            self._db = sqlite3.connect(
                address, timeout=5, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            self._prepare(record)
        except BaseException:
            self.close()
            raise

    def _address(self, record: bool) -> str:
        """A log that was left in WAL mode opens on read-only media only if SQLite is told of that."""
        journals = [Path(f"{self.location}-{kind}") for kind in ("wal", "journal")]
        frozen = not (record or os.access(self.location.parent, os.W_OK) or any(map(Path.exists, journals)))
        return f"file:{quote(os.fsencode(self.location))}{'?immutable=1' * frozen}"

    def _prepare(self, record: bool) -> None:
        # EXTRA is FULL in WAL mode; out of it, FULL could lose an overrule to a power cut.
        for pragma in ("trusted_schema = OFF", "foreign_keys = ON", "synchronous = EXTRA"):
            self._rows(f"PRAGMA {pragma}")
        new = record and not self._rows("SELECT 1 FROM sqlite_master LIMIT 1")
        if not new and self._rows("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise DataError(f"{self.path} is not a tapedge log.")
        if not new and (version := self._rows("PRAGMA user_version")[0][0]) > VERSION:
            raise DataError(f"{self.path} has log format {version}, newer than {VERSION}: update tapedge.")
        if not record:
            return
        self._lock = self._take_lock()
        with self.transaction():
            for statement in SCHEMA if new else ("DELETE FROM status",):
                self._rows(statement)
        self._rows("PRAGMA journal_mode = WAL")

    def _take_lock(self) -> sqlite3.Connection:
        """Hold an empty side file, which the system frees however this process ends."""
        with self._worded():
            lock = sqlite3.connect(self._lock_path, timeout=0.5, check_same_thread=False)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise DataError(f"Cannot lock {self._lock_path}: {error}.") from error
            raise DataError(f"Another tapedge is writing to {self.path}: stop it, or use --log.") from None
        return lock

    def checkpoint(self) -> None:
        """Move what is committed from the -wal file into the log's own. It waits for no reader."""
        self._rows("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._lock is not None:
            # Out of WAL mode the log is one file, which also opens on read-only media.
            with suppress(sqlite3.Error):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
            self._lock_path.unlink(missing_ok=True)
            self._lock.close()
            self._lock = None
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError, OverflowError) as error:
            raise DataError(f"Cannot use the log {self.path}: {error}.") from error

    def _rows(self, statement: str, *values: object) -> list[Any]:
        with self._worded():
            return self._db.execute(statement, values).fetchall()

    def _insert(self, table: str, values: Sequence[object]) -> int:
        """Add a row whose last column is its number, and return that."""
        with self._worded():
            statement = f"INSERT INTO {table} VALUES ({'?, ' * len(values)}NULL)"
            return self._db.execute(statement, values).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all the writes inside together, or none."""
        if self._db.in_transaction:
            yield
            return
        self._rows("BEGIN IMMEDIATE")
        try:
            yield
            self._rows("COMMIT")
        finally:
            if self._db.in_transaction:
                self._rows("ROLLBACK")

    def start_job(self, job: Job) -> Job:
        """Add `job`, and return it with its id."""
        grid = json.dumps(job.grid and asdict(job.grid))
        details = [_storable(getattr(job, name)) for name in DETAILS]
        row = (*details, job.rig, job.simulated, grid, json.dumps(job.settings), job.ended)
        return replace(job, id=self._insert("job", row))

    def name_job(self, job: int, **details: str) -> None:
        """Set any of `DETAILS`, during the job or after it."""
        with self.transaction():
            for name in DETAILS:
                if name in details:
                    self._rows(f"UPDATE job SET {name} = ? WHERE id = ?", _storable(details[name]), job)

    def end_job(self, job: int) -> None:
        self._rows("UPDATE job SET ended = 1 WHERE id = ?", job)

    def add_judge(self, judge: JudgeInfo) -> int:
        """The id of `judge`, which is added unless it is there."""
        row = (_storable(judge.name), judge.kind, judge.sha256, json.dumps(judge.card))
        known = self._rows("SELECT id FROM judge WHERE (name, kind, sha256, card) = (?, ?, ?, ?)", *row)
        return int(known[0][0]) if known else self._insert("judge", row)

    def add_tap(self, entry: Entry, clip: Clip | None = None) -> int:
        """Add a tap with its audio, and return its sequence number."""
        row = entry._replace(source=_storable(entry.source), scores=json.dumps(entry.scores))  # type: ignore[arg-type]
        with self.transaction():
            seq = self._insert("tap", row[:-1])
            if clip is not None:
                audio = (seq, int(clip.sample_rate), int(clip.onset), *_encode(clip))
                self._rows("INSERT INTO audio VALUES (?, ?, ?, ?, ?)", *audio)
        return seq

    def add_event(self, event: Event) -> int:
        """Add an event after the latest tap, and return its sequence number."""
        with self.transaction():
            ((after_tap,),) = self._rows("SELECT coalesce(max(seq), 0) FROM tap")
            row = event._replace(text=_storable(event.text), unix_time=time.time(), after_tap=after_tap)
            return self._insert("event", (*row[:8], json.dumps(row.data), *row[9:-1]))

    def request(self, action: Action, **data: Any) -> int:
        """Ask the running instrument for something; if it cannot obey, it adds a refusal.

        start_job takes any of `DETAILS` and `grid=[width_mm, height_mm, pitch_mm]`; use_judge takes `name`.
        """
        status = self.status()
        if status is None:
            raise DataError("No instrument is running on this log.")
        return self.add_event(Event("request", status.job, label=action, data=data))

    def set_status(self, status: Status) -> None:
        row = (status.job, _storable(status.judge), *(status.position or (None, None)), status.fault)
        self._rows("REPLACE INTO status VALUES (?, ?, ?, ?, ?, 1)", *row)

    def status(self) -> Status | None:
        """What the instrument is doing, or None if none is running on this log."""
        rows = self._rows("SELECT * FROM status")
        if not rows or not self._is_recording():
            return None
        job, judge, x_mm, y_mm, fault, _ = rows[0]
        return Status(job, judge, None if x_mm is None else (x_mm, y_mm), fault)

    def _is_recording(self) -> bool:
        try:
            probe = sqlite3.connect(f"{self._lock_path.as_uri()}?mode=ro", timeout=0, uri=True)
            try:
                probe.execute("PRAGMA user_version")
            finally:
                probe.close()
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def jobs(self) -> list[Job]:
        """All jobs, oldest first."""
        jobs = []
        with self._worded():
            for row in self._rows("SELECT * FROM job ORDER BY id"):
                part, serial, inspector, procedure, date, rig, simulated, grid, settings, ended, number = row
                sizes = json.loads(grid)
                rest = (bool(simulated), sizes and Grid(**sizes), json.loads(settings), bool(ended), number)
                jobs.append(Job(part, serial, inspector, procedure, date, rig, *rest))
        return jobs

    def job(self, job: int | None = None) -> Job:
        """The job with this id, or else the latest one that has taps, or else the latest."""
        jobs = {each.id: each for each in self.jobs()}
        if job is None:
            latest = self._rows("SELECT job FROM tap ORDER BY seq DESC LIMIT 1")
            job = latest[0][0] if latest else max(jobs, default=1)
        if job not in jobs:
            raise DataError(f"{self.path} has no job {job}; it has {len(jobs)}.")
        return jobs[job]

    def judges(self) -> dict[int, JudgeInfo]:
        """The models and references, by the id in `Entry.judge`."""
        with self._worded():
            rows = self._rows("SELECT * FROM judge")
            return {n: JudgeInfo(name, kind, sha, json.loads(card), n) for name, kind, sha, card, n in rows}

    def entries(self, job: int, after: int = 0, limit: int = -1) -> list[Entry]:
        """A job's taps with sequence numbers above `after`, in order."""
        rows = self._rows(
            "SELECT * FROM tap WHERE job = ? AND seq > ? ORDER BY seq LIMIT ?", job, after, limit
        )
        with self._worded():
            scores = json.loads(f"[{','.join(row[9] for row in rows)}]")
            return [Entry._make((*row[:9], tuple(s), *row[10:])) for row, s in zip(rows, scores, strict=True)]

    def each_entry(self, job: int, after: int = 0) -> Iterator[Entry]:
        """The same as `entries`, a batch at a time."""
        while batch := self.entries(job, after, 2000):
            yield from batch
            after = batch[-1].seq

    def last_judge(self, job: int) -> JudgeInfo | None:
        """What judged the job's latest tap."""
        rows = self._rows("SELECT judge FROM tap WHERE job = ? ORDER BY seq DESC LIMIT 1", job)
        return self.judges().get(rows[0][0]) if rows else None

    def entry(self, seq: int) -> Entry | None:
        found = self._rows("SELECT job FROM tap WHERE seq = ?", seq)
        return self.entries(found[0][0], seq - 1, 1)[0] if found else None

    def clip(self, seq: int) -> Clip | None:
        """A tap's audio. Images and strikes that made no sound have none."""
        for _, sample_rate, onset, encoding, blob in self._rows("SELECT * FROM audio WHERE tap = ?", seq):
            with self._worded():
                if encoding == "int16":
                    return Clip(np.frombuffer(blob, "<i2") / np.float32(INT16_FULL_SCALE), sample_rate, onset)
                return Clip(np.frombuffer(blob, "<f4").copy(), sample_rate, onset)
        return None

    def events(self, job: int | None = None, after: int = 0) -> list[Event]:
        """The events of one job, or of all, with sequence numbers above `after`, in order."""
        query = "SELECT * FROM event WHERE seq > ? AND (? IS NULL OR job = ?) ORDER BY seq"
        with self._worded():
            rows = self._rows(query, after, job, job)
            return [Event._make((*row[:8], json.loads(row[8]), *row[9:])) for row in rows]


def is_disk_fault(error: BaseException) -> bool:
    """The error comes of a disk that is full or has failed."""
    cause = error.__cause__ or error
    if isinstance(cause, OSError):
        return cause.errno in (errno.ENOSPC, errno.EIO, errno.EROFS)
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _storable(text: str) -> str:
    """`text` without the lone surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="replace").decode()


def _encode(clip: Clip) -> tuple[str, bytes]:
    """16 bits a sample where that loses nothing, else 32."""
    steps = clip.samples * np.float32(INT16_FULL_SCALE)
    if np.array_equal(steps, steps.round().clip(-INT16_FULL_SCALE, INT16_FULL_SCALE - 1)):
        return "int16", steps.astype("<i2").tobytes()
    return "float32", clip.samples.astype("<f4").tobytes()

"""The log as a file: one SQLite database with one recorder, whose commits survive a power cut."""

import errno
import json
import math
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from platformdirs import user_data_path

from tapedge.errors import DataError
from tapedge.migrations import log as migration

VERSION = 2
APPLICATION_ID = int.from_bytes(b"tapE")
SCHEMA = Path(__file__).with_name("schema.sql")


def default_log_path() -> Path:
    return user_data_path("tapedge") / "inspections.db"


class LogFile:
    """For one thread at a time; any number may be open on one file.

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
        if (version := VERSION if new else self._rows("PRAGMA user_version")[0][0]) > VERSION:
            raise DataError(f"{self.path} has log format {version}, newer than {VERSION}: update tapedge.")
        if not record:
            with self._worded():
                self._db.executescript(migration.views(self._db) if version < VERSION else "")
            return
        self._lock = self._take_lock()
        with self._worded():
            changes = SCHEMA.read_text() if new else migration.upgrade(self._db) if version < VERSION else ""
            marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}"
            self._db.executescript(
                f"BEGIN IMMEDIATE; {changes} {marks}; DELETE FROM status; COMMIT; PRAGMA journal_mode = WAL"
            )

    @property
    def identity(self) -> str:
        """Differs between any two logs, and between a log and its copy."""
        name = repr(self._rows("SELECT id FROM identity")).encode() + os.fsencode(self.location)
        return sha256(name).hexdigest()[:12]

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

    def _has_recorder(self) -> bool:
        try:
            with closing(sqlite3.connect(f"{self._lock_path.as_uri()}?mode=ro", timeout=0, uri=True)) as lock:
                lock.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def heartbeat(self) -> None:
        """Show readers that the recorder is alive. It is the lock file's time, which needs no commit."""
        with suppress(OSError):  # The page then says that the instrument is not answering.
            os.utime(self._lock_path)

    def since_heartbeat_s(self) -> float:
        try:
            return abs(time.time() - self._lock_path.stat().st_mtime)
        except OSError:
            return math.inf

    def sync_seldom(self) -> None:
        """A power cut may then cost the last commits, though never the file. For what can be done again."""
        self._rows("PRAGMA synchronous = NORMAL")

    def checkpoint(self) -> None:
        """Move what is committed from the -wal file into the log's own. It waits for no reader."""
        self._rows("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        if self._lock is not None:
            # Out of WAL mode the log is one file, which also opens on read-only media.
            with suppress(sqlite3.Error):
                self._db.execute("PRAGMA busy_timeout = 0")
                self._db.execute("PRAGMA journal_mode = DELETE")
            self._lock_path.unlink(missing_ok=True)
            self._lock.close()
            self._lock = None
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all the writes inside together, or none."""
        if self._db.in_transaction:
            yield
            return
        try:
            self._rows("BEGIN IMMEDIATE")
            yield
            self._rows("COMMIT")
        finally:
            if self._db.in_transaction:
                self._rows("ROLLBACK")

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError, OverflowError) as error:
            raise DataError(f"Cannot use the log {self.path}: {error}.") from error

    def _rows(self, statement: str, *values: object) -> list[Any]:
        with self._worded():
            return self._db.execute(statement, [*map(storable, values)]).fetchall()

    def _insert(self, table: str, **row: object) -> int:
        """Returns the row's number. Give None as its key to have it numbered."""
        with self._worded():
            return self._db.execute(insertion(table, row), [*map(storable, row.values())]).lastrowid or 0


def insertion(table: str, columns: Collection[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def storable(value: object) -> object:
    """Text loses the lone surrogates that stand for a file name's undecodable bytes."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return json.dumps(value) if isinstance(value, dict | tuple) else value


def is_disk_fault(error: BaseException) -> bool:
    """The error comes of a disk that is full or has failed."""
    cause = error.__cause__ or error
    if isinstance(cause, OSError):
        return cause.errno in (errno.ENOSPC, errno.EIO, errno.EROFS)
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

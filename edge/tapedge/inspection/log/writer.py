"""Writes the log on a thread of its own, so that no disk delays the lights. A tap is shown once committed."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tapedge.errors import DataError, RigError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Clip, Entry, Event, ImageFile, Status

POLL_S = 0.1
CHECKPOINT_S = 1.0
HEARTBEAT_S = 0.5
BACKLOG = 100
RESERVE_BYTES = 32 << 20
CLOSE_WAIT_S = 5.0
BEHIND = "The disk, or whatever reads the output, cannot keep up."


class LogWriter:
    """Unless `live`, `put` waits for a slow disk and raises for a failed one; if live, `trouble` tells."""

    def __init__(self, log: Log | None, show: Callable[[Entry], None], *, live: bool = False) -> None:
        self._log, self._show, self._live = log, show, live
        self._status: Status | None = None
        self._told = False  # since the last heartbeat
        self.requests: deque[Event] = deque()
        self._items: deque[tuple[Entry | Event, Clip | ImageFile | None]] = deque()
        self._changed, self._using_log = threading.Condition(), threading.Lock()
        self._written_status: Status | None = None
        self._failure = self._shortage = ""
        self._death: Exception | None = None
        self._closing = self._awaited = False
        self._checkpoint_at = self._heartbeat_at = self._poll_at = 0.0
        if log and not live:
            log.sync_seldom()
        if log:
            self._last_event = log.last_event()
            self._thread = threading.Thread(target=self._work, args=(log,), name="writer", daemon=True)
            self._thread.start()

    @property
    def keeps_log(self) -> bool:
        return self._log is not None

    @property
    def trouble(self) -> str:
        """Why taps must stop for now. Raises if the thread has died."""
        if isinstance(self._death, OSError):  # Printing failed, as into a closed pipe.
            raise self._death
        if self._death:
            raise RigError(f"The log's thread has died: {self._death!r}.") from self._death
        behind = self._live and len(self._items) >= BACKLOG
        return self._failure or self._shortage or (BEHIND if behind else "")

    def tell(self, status: Status) -> None:
        """What the page is to show. It stays live only while this keeps being called."""
        self._status, self._told = status, True

    def put(self, item: Entry | Event, judged: Clip | ImageFile | None = None) -> None:
        if self._log is None:
            if isinstance(item, Entry):
                self._show(item)
            return
        with self._changed:
            self._items.append((item, judged))
            if self._live:
                self._changed.notify_all()
        if not self._live and (len(self._items) > BACKLOG or self.trouble):
            self._wait_for(BACKLOG)

    @contextmanager
    def log(self) -> Iterator[Log | None]:
        """The log itself, with all that was put committed."""
        self._wait_for(0)
        with self._using_log:
            yield self._log

    def close(self) -> None:
        if self._log is None:
            return
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(CLOSE_WAIT_S)
        try:
            entries = self._commit(self._log)
        except DataError as error:
            if lost := sum(isinstance(item, Entry) for item, _ in self._items):
                raise DataError(f"{error} The last {lost} taps were not saved.") from error
            return
        if isinstance(self._death, OSError):
            raise self._death
        for entry in entries if self._death is None and not self._thread.is_alive() else ():
            self._show(entry)

    def _wait_for(self, backlog: int) -> None:
        with self._changed:
            if len(self._items) > backlog:
                self._awaited = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: len(self._items) <= backlog or self._failure or self._death)
                self._awaited = False
        if (trouble := self.trouble) and (self._failure or not self._live):
            raise DataError(trouble)

    def _work(self, log: Log) -> None:
        try:
            while not self._closing:
                try:
                    for entry in self._commit(log):
                        self._show(entry)
                    if time.monotonic() >= self._poll_at:
                        self._look_round(log)
                        self._poll_at = time.monotonic() + POLL_S / 2
                    self._failure = ""
                except DataError as error:
                    self._failure = str(error)
                with self._changed:
                    self._changed.notify_all()
                    self._changed.wait_for(self._has_work, POLL_S)
        except Exception as error:
            with self._changed:
                self._death = error
                self._changed.notify_all()

    def _has_work(self) -> bool:
        """Files are judged far faster than a disk syncs, so their taps are left to gather in batches."""
        return self._closing or bool(self._items and (self._live or self._awaited) and not self._failure)

    def _commit(self, log: Log) -> list[Entry]:
        """What fails stays in line, to be tried again."""
        with self._using_log:
            with self._changed:
                batch, status = list(self._items), self._status
            if batch or status != self._written_status:
                with log.transaction():
                    taps: list[tuple[Entry, Clip | ImageFile | None]] = []
                    for item, judged in batch:
                        if isinstance(item, Entry):
                            taps.append((item, judged))
                        else:
                            log.add_taps(taps)
                            log.add_event(item)
                            taps = []
                    log.add_taps(taps)
                    if status:
                        log.set_status(status)
                self._checkpoint_at = time.monotonic() + CHECKPOINT_S
            self._written_status = status
            for _ in batch:
                self._items.popleft()
        return [item for item, _ in batch if isinstance(item, Entry)]

    def _look_round(self, log: Log) -> None:
        """Fetch the page's requests, and stop short of a full disk while there is room to log that."""
        with self._using_log:
            events = log.events(after=self._last_event)
            if time.monotonic() > self._checkpoint_at:  # In a pause, so that a copy of the one file is whole.
                log.checkpoint()
                self._checkpoint_at = time.monotonic() + CHECKPOINT_S
        if self._told and time.monotonic() > self._heartbeat_at:
            self._told, self._heartbeat_at = False, time.monotonic() + HEARTBEAT_S
            log.heartbeat()
        for event in events:
            self._last_event = event.seq
            if event.kind == "request":
                self.requests.append(event)
        try:
            full = shutil.disk_usage(log.location.parent).free < RESERVE_BYTES
        except OSError as error:
            raise DataError(f"Cannot reach the folder of {log.path}: {error.strerror}.") from error
        words = f"The disk that holds {log.path} is full: under {RESERVE_BYTES >> 20} MB are free."
        self._shortage = words if full else ""

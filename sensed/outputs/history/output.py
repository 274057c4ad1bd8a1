"""The output that tallies what the centre sees, and has it stored."""

import logging
import queue
import sqlite3
import threading
import time
from pathlib import Path

from sensed.errors import InputError
from sensed.fusion.updates import Output, Update
from sensed.outputs.history.recent import Recent
from sensed.outputs.history.store import Store
from sensed.outputs.history.tally import Batch, Tally

BATCH_S = 0.8
"""With updates at least twice a second, this keeps the stored history under 2 s old."""
MAX_WAITING_BATCHES = 600
FORGET_EVERY_S = 60
_PASSING = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY")

log = logging.getLogger(__name__)


class History(Output):
    """Keeps `recent` up to date, and the file at `path` if there is one.

    The disk has a thread of its own: frames are too large to queue through a stall of an SD card, and totals are not.
    """

    name = "history"
    wants_runs = True

    def __init__(self, path: Path | None, keep_days: int, keep_events: int) -> None:
        self.recent = Recent()
        self._tally = Tally()
        self._taken_s = time.monotonic()
        self._writer = _Writer(self, path, keep_days, keep_events) if path else None

    def handle(self, update: Update) -> None:
        self._tally.add(update)
        if time.monotonic() - self._taken_s >= BATCH_S:
            self._take()

    def close(self) -> None:
        self._take()
        if self._writer:
            self._writer.close()

    def _take(self) -> None:
        self._taken_s = time.monotonic()
        batch = self._tally.take()
        if batch.totals or batch.entries:
            self.recent.add(batch)
            if self._writer:
                self._writer.put(batch)


class _Writer:
    def __init__(self, output: Output, path: Path, keep_days: int, keep_events: int) -> None:
        self._output, self._path, self._limits = output, path, (keep_days, keep_events)
        self._store = Store(path)
        self._waiting: queue.Queue[Batch | None] = queue.Queue(MAX_WAITING_BATCHES)
        self._counting = threading.Lock()
        self._failing = False
        try:
            self._store.connect()
        except sqlite3.Error as error:
            if not error.sqlite_errorname.startswith(_PASSING):
                raise InputError(
                    f"cannot keep history in {path}: {error}. Move that file away, choose another --state-dir, "
                    "or pass --no-history."
                ) from error
        self._thread = threading.Thread(target=self._serve, name="history-writer", daemon=True)
        self._thread.start()

    def put(self, batch: Batch) -> None:
        try:
            self._waiting.put_nowait(batch)
        except queue.Full:
            self._lose(batch, "the file is locked, or the disk is too slow")

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _serve(self) -> None:
        forget_s = 0.0
        while (batch := self._waiting.get()) is not None:
            self._write(batch)
            if time.monotonic() >= forget_s:
                try:
                    more = self._store.forget(*self._limits)
                except (sqlite3.Error, InputError):
                    more = False  # whatever is wrong stops the writes too, and those report it
                forget_s = time.monotonic() + (0 if more else FORGET_EVERY_S)
        self._store.close()

    def _write(self, batch: Batch) -> None:
        while True:
            try:
                self._store.write(batch)
            except Exception as error:  # whatever it is, this thread must live to try the next batch
                if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    time.sleep(0.1)  # somebody has the file open in another program; the queue holds minutes
                    continue
                self._lose(batch, str(error))
            else:
                if self._failing:
                    log.info("history is being stored again")
                self._failing = False
            return

    def _lose(self, batch: Batch, cause: str) -> None:
        with self._counting:
            self._output.lost += len(batch.totals) + sum(entry.complete for entry in batch.entries)
        if not self._failing:
            log.warning("cannot store history in %s: %s. Sensing goes on.", self._path, cause)
        self._failing = True

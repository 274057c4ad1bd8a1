"""The history's schema, and the one connection that writes it."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensed.errors import InputError

if TYPE_CHECKING:
    from sensed.outputs.history.tally import Batch, Entry

FILE_NAME = "history.sqlite"
VERSION = 1
MINUTE_S, PERIOD_S, DAY_S = 60, 900, 86400
ALL_RECEIVERS = ""
"""In place of a receiver's id, for the channel as a whole."""
FORGET_ROWS = 5000
"""Rows deleted at a time, so that new data never waits long behind old."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    channel_hz INTEGER NOT NULL, start_s REAL NOT NULL, duration_s REAL NOT NULL, snr_db REAL,
    offset_hz REAL, bandwidth_hz REAL, leakage_from_hz INTEGER,
    complete INTEGER NOT NULL,  -- 0 while in progress, or if the centre died before its end
    quiet_s REAL,               -- since the channel's previous event; NULL for leakage
    receivers TEXT NOT NULL,    -- JSON: [id, ...]
    heard TEXT NOT NULL         -- JSON: [[id, snr_db, level_dbfs, overload, quiet_s], ...]
);
CREATE INDEX events_by_time ON events (start_s);
CREATE INDEX events_by_channel ON events (channel_hz, start_s);
CREATE TABLE totals (
    span_s INTEGER,             -- {MINUTE_S} or {PERIOD_S}: the same data twice, since long reports need few rows
    start_s INTEGER, channel_hz INTEGER,
    receiver TEXT,              -- '' for the channel as a whole
    observed_s REAL, occupied_s REAL,
    survey_s REAL,              -- time at 5 dB or more over the floor
    overload_s REAL, events INTEGER, longest_s REAL, peak_snr_db REAL,
    floor_s REAL, floor_sum REAL,  -- floor_sum / floor_s is the mean floor in dBFS, at gain_db
    gain_db REAL,
    PRIMARY KEY (span_s, start_s, channel_hz, receiver)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""
TOTALS = (
    *("observed_s", "occupied_s", "survey_s", "overload_s", "events", "longest_s", "peak_snr_db"),
    *("floor_s", "floor_sum", "gain_db"),
)
# Floors measured at different gains cannot be averaged, so a new gain starts the row's floor afresh.
_SAME_GAIN = "(excluded.floor_s = 0 OR gain_db IS excluded.gain_db)"
_ADD_TOTALS = f"""
INSERT INTO totals VALUES (?, ?, ?, ?{", ?" * len(TOTALS)}) ON CONFLICT (span_s, start_s, channel_hz, receiver)
DO UPDATE SET
    observed_s = observed_s + excluded.observed_s, occupied_s = occupied_s + excluded.occupied_s,
    survey_s = survey_s + excluded.survey_s, overload_s = overload_s + excluded.overload_s,
    events = events + excluded.events, longest_s = max(longest_s, excluded.longest_s),
    peak_snr_db = coalesce(max(peak_snr_db, excluded.peak_snr_db), peak_snr_db, excluded.peak_snr_db),
    floor_s = floor_s * {_SAME_GAIN} + excluded.floor_s, floor_sum = floor_sum * {_SAME_GAIN} + excluded.floor_sum,
    gain_db = CASE WHEN {_SAME_GAIN} THEN gain_db ELSE excluded.gain_db END
"""
_ADD_EVENT = f"INSERT INTO events VALUES (NULL{', ?' * 11})"


def has_schema(db: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database. Anything but that or a history of this version is refused."""
    version, tables = db.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if tables and version != VERSION:
        raise InputError(
            f"{path} has schema version {version}, and this sensed uses {VERSION}. "
            "Use the sensed that wrote it, or move the file away."
        )
    return bool(tables)


class Store:
    """Raises sqlite3.Error where the disk fails it, and can be used again afterwards."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._ongoing_ids: list[int | None] = []

    def connect(self) -> sqlite3.Connection:
        if self._db is None:
            db = sqlite3.connect(self._path, timeout=1.0, check_same_thread=False)
            try:
                fresh = not has_schema(db, self._path)
                # A commit reaches the kernel at once, which is all that outliving `kill -9` needs. Only checkpoints
                # wait for the disk, so a power cut loses the latest commits but leaves the file sound.
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("PRAGMA journal_size_limit = 8000000")
                db.executescript(_SCHEMA if fresh else "BEGIN IMMEDIATE; COMMIT")
            except Exception:
                db.close()
                raise
            self._db = db
        return self._db

    def write(self, batch: "Batch") -> None:
        values = attrgetter(*TOTALS)
        with self.connect() as db:
            db.executemany(
                _ADD_TOTALS,
                (
                    (span_s, start_s - start_s % span_s, channel_hz, receiver, *values(totals))
                    for (start_s, channel_hz, receiver), totals in batch.totals.items()
                    for span_s in (MINUTE_S, PERIOD_S)
                ),
            )
            # Events in progress are always the last rows, so replacing them leaves no holes among the ids.
            db.executemany("DELETE FROM events WHERE id = ?", zip(self._ongoing_ids))
            db.executemany(_ADD_EVENT, (_row(entry) for entry in batch.entries if entry.complete))
            ongoing = [db.execute(_ADD_EVENT, _row(entry)).lastrowid for entry in batch.entries if not entry.complete]
        self._ongoing_ids = ongoing

    def forget(self, keep_days: int, keep_events: int) -> bool:
        """Delete some of what is past the limits, and say whether there may be more.

        Only days that hold data count, so that a clock which jumps ahead by years erases nothing.
        """
        with self.connect() as db:
            day_s = float("inf")
            for _ in range(keep_days):
                (latest_s,) = db.execute(
                    "SELECT max(start_s) FROM totals WHERE span_s = ? AND start_s < ?", (PERIOD_S, day_s)
                ).fetchone()
                if latest_s is None:
                    break
                day_s = latest_s - latest_s % DAY_S
            cutoff_s = -float("inf") if latest_s is None else day_s
            old_events = "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE {} LIMIT ?)"
            old_totals = """DELETE FROM totals WHERE span_s = ?1 AND start_s <= (SELECT max(start_s) FROM (
                SELECT start_s FROM totals WHERE span_s = ?1 AND start_s < ?2 ORDER BY start_s LIMIT ?3))"""
            deletions: Iterable[tuple[str, tuple[float, ...]]] = (
                (old_events.format("start_s < ? AND start_s + duration_s < ?"), (cutoff_s, cutoff_s)),
                (old_events.format("id <= (SELECT max(id) FROM events) - ?"), (keep_events,)),
                (old_totals, (MINUTE_S, cutoff_s)),
                (old_totals, (PERIOD_S, cutoff_s)),
            )
            # Stopping at the first full helping keeps the periods, which set the cutoff, until last.
            return any(db.execute(sql, (*values, FORGET_ROWS)).rowcount >= FORGET_ROWS for sql, values in deletions)

    def close(self) -> None:
        if self._db is not None:
            # Leave one plain file, which can be copied, and read by a user who may not write to the folder.
            with suppress(sqlite3.Error):
                self._db.execute("PRAGMA journal_mode = DELETE")
            self._db.close()
            self._db = None


def _row(entry: "Entry") -> tuple[Any, ...]:
    event, quiet_s = entry.event, {place: round(seconds, 4) for place, seconds in entry.quiet_s.items()}
    heard = [
        (one.id, round(one.snr_db, 2), round(one.level_dbfs, 2), int(one.overload), quiet_s.get(one.id))
        for one in event.heard
    ]
    return (
        *(event.channel_hz, event.start_s, event.duration_s, event.snr_db, event.offset_hz, event.bandwidth_hz),
        *(event.leakage_from_hz, entry.complete, quiet_s.get(ALL_RECEIVERS)),
        *(json.dumps(value, separators=(",", ":")) for value in (event.receivers, heard)),
    )

"""Reads a history, while its centre runs or afterwards."""

import heapq
import json
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensed.errors import InputError
from sensed.outputs.history.store import ALL_RECEIVERS, DAY_S, FILE_NAME, MINUTE_S, PERIOD_S, TOTALS, has_schema
from sensed.outputs.lines import iso_time, record_fields
from sensed.records import Event, Heard
from sensed.state import state_for_reading

PAGE_EVENTS = 2000
"""Events read in one transaction. A reader that waits for a pager must not hold the file meanwhile."""


@dataclass(frozen=True)
class Window:
    since_s: float
    until_s: float
    channels_hz: tuple[int, ...] = ()
    """All, if empty."""

    def channel_filter(self) -> str:
        return f"AND +channel_hz IN ({', '.join(f'{hz:d}' for hz in self.channels_hz)})" if self.channels_hz else ""

    def in_whole_minutes(self) -> "Window":
        since_s, until_s = math.floor(self.since_s / MINUTE_S), math.ceil(self.until_s / MINUTE_S)
        return Window(since_s * MINUTE_S, until_s * MINUTE_S, self.channels_hz)


@dataclass(frozen=True)
class StoredEvent:
    event: Event
    complete: bool
    site: str | None

    def fields(self) -> dict[str, Any]:
        return record_fields(self.event) | {"complete": self.complete} | ({"site": self.site} if self.site else {})


class Reader:
    def __init__(self, db: sqlite3.Connection, site: str | None = None) -> None:
        self._db = db
        self.site = site
        """Its name among several."""

    def span_s(self) -> tuple[int, int] | None:
        """From the first stored minute to the end of the last."""
        edge = f"(SELECT {{}}(start_s) FROM totals WHERE span_s = {MINUTE_S})"
        first_s, last_s = self._db.execute(f"SELECT {edge.format('min')}, {edge.format('max')}").fetchone()
        return None if first_s is None else (first_s, last_s + MINUTE_S)

    def totals(self, window: Window) -> Iterator[tuple[Any, ...]]:
        """(channel_hz, receiver, start_s, *TOTALS) in order of time: whole periods, and minutes at the edges."""
        first_s = min(math.ceil(window.since_s / PERIOD_S) * PERIOD_S, window.until_s)
        last_s = max(math.floor(window.until_s / PERIOD_S) * PERIOD_S, first_s)
        for part in (
            (MINUTE_S, window.since_s, first_s),
            (PERIOD_S, first_s, last_s),
            (MINUTE_S, last_s, window.until_s),
        ):
            yield from self._db.execute(
                f"""SELECT channel_hz, receiver, start_s, {", ".join(TOTALS)} FROM totals
                WHERE span_s = ? AND start_s >= ? AND start_s < ? {window.channel_filter()} ORDER BY start_s""",
                part,
            )

    def periods_json(self, window: Window) -> str:
        """Each channel's periods as a JSON array. SQLite builds it without the interpreter, which decisions need."""
        (text,) = self._db.execute(
            f"""SELECT json_group_array(json_object(
                'channel_hz', channel_hz, 'start_s', start_s, 'observed_s', round(observed_s, 3), 'events', events,
                'occupancy', round(min(max(occupied_s / observed_s, 0), 1), 6),
                'occupancy_5db', round(survey_s / observed_s, 6)))
            FROM totals WHERE span_s = ? AND start_s > ? AND start_s < ? AND receiver = ? AND observed_s > 0
            {window.channel_filter()}""",
            (PERIOD_S, window.since_s - PERIOD_S, window.until_s, ALL_RECEIVERS),
        ).fetchone()
        return str(text)

    def sample(self, window: Window, channel_hz: int, share: float) -> list[tuple[float, float, float, str]]:
        """(duration_s, snr_db, quiet_s, heard) of a share of a channel's events, the same ones every time."""
        # A multiplicative hash of the id, since every k-th event could always be the same periodic transmitter's.
        return self._db.execute(
            """SELECT duration_s, snr_db, quiet_s, heard FROM events
            WHERE channel_hz = ? AND start_s >= ? AND start_s < ? AND id % 2147483648 * 2654435761 % 4294967296 < ?
            AND leakage_from_hz IS NULL""",
            (channel_hz, window.since_s, window.until_s, share * 2**32),
        ).fetchall()

    def events(self, window: Window, *, leakage: bool = False) -> Iterator[StoredEvent]:
        """The events that start inside the window, oldest first, after any that were already on at its start."""
        columns = """id, channel_hz, start_s, duration_s, snr_db, receivers, heard, offset_hz, bandwidth_hz,
            leakage_from_hz, complete"""
        wanted = f"{window.channel_filter()} {'' if leakage else 'AND leakage_from_hz IS NULL'}"
        page = self._db.execute(
            f"""WITH RECURSIVE channels (hz) AS (SELECT min(channel_hz) FROM events UNION ALL
                SELECT (SELECT min(channel_hz) FROM events WHERE channel_hz > hz) FROM channels WHERE hz IS NOT NULL)
            SELECT {columns} FROM events WHERE start_s + duration_s > ?1 {wanted} AND id IN (SELECT (
                SELECT id FROM events WHERE channel_hz = hz AND start_s < ?1 ORDER BY start_s DESC LIMIT 1
            ) FROM channels) ORDER BY start_s""",
            (window.since_s,),
        ).fetchall()
        yield from map(self._stored, page)
        # By channel, not by id: an event in progress gets a new id whenever it is written.
        after = (window.since_s, -math.inf)
        while page := self._db.execute(
            f"""SELECT {columns} FROM events WHERE start_s >= ?1 AND start_s < ?3 AND (start_s > ?1 OR +channel_hz > ?2)
            {wanted} ORDER BY start_s, channel_hz LIMIT {PAGE_EVENTS}""",
            (*after, window.until_s),
        ).fetchall():
            yield from map(self._stored, page)
            after = (page[-1][2], page[-1][1])

    def _stored(self, row: Sequence[Any]) -> StoredEvent:
        _, channel_hz, start_s, duration_s, snr_db, receivers, heard, offset_hz, bandwidth_hz, leak_hz, complete = row
        hearers = tuple(Heard(id_, snr, level, bool(overload)) for id_, snr, level, overload, _ in json.loads(heard))
        used = tuple(json.loads(receivers))
        event = Event(channel_hz, start_s, duration_s, snr_db, used, hearers, offset_hz, bandwidth_hz, leak_hz)
        return StoredEvent(event, bool(complete), self.site)


@contextmanager
def open_history(folder: Path, site: str | None = None) -> Iterator[Reader]:
    path = folder / FILE_NAME
    missing = InputError(f"{folder} holds no history. Give the --state-dir that the centre uses.")
    if not path.exists():
        raise missing
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            if not has_schema(db, path):
                raise missing
            yield Reader(db, site)
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"cannot read {path}: {error}. Check that you may read it, and that a copy includes its -wal file."
        ) from error


@contextmanager
def open_histories(chosen: Sequence[Path]) -> Iterator[list[Reader]]:
    """The folders chosen, or the default one. Several are named by the shortest ends of their paths that differ."""
    named: Sequence[Path | None] = chosen or [None]
    folders = list(dict.fromkeys(state_for_reading(folder, FILE_NAME).resolve() for folder in named))
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    with ExitStack() as stack:
        yield [
            stack.enter_context(open_history(folder, str(Path(*folder.parts[-depth:])) if len(folders) > 1 else None))
            for folder in folders
        ]


def choose_window(
    readers: Sequence[Reader], since_s: float | None, until_s: float | None, channels: Sequence[int | str] = ()
) -> Window:
    """By default the last 24 hours, and whatever lies ahead of the clock, as a replay at full speed leaves it."""
    end_s = time.time() if until_s is None else until_s
    since_s = end_s - DAY_S if since_s is None else since_s
    if until_s is None:
        end_s = max([end_s, since_s + 1, *(span[1] for reader in readers if (span := reader.span_s()))])
    if since_s >= end_s:
        raise InputError("--since must be earlier than --until.")
    return Window(since_s, end_s, () if "all" in channels else tuple(int(hz) for hz in channels))


def merged_events(readers: Sequence[Reader], window: Window, *, leakage: bool = False) -> Iterator[StoredEvent]:
    streams = (reader.events(window, leakage=leakage) for reader in readers)
    return iter(heapq.merge(*streams, key=lambda stored: stored.event.start_s))


def explain_nothing(readers: Sequence[Reader]) -> str:
    """For a user whose query found nothing: where the data is."""
    edges_s = [edge_s for reader in readers for edge_s in reader.span_s() or ()]
    if not edges_s:
        return "The history is empty."
    return f"The history runs from {iso_time(min(edges_s))} to {iso_time(max(edges_s))}; see --since and --channel."

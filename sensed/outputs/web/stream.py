"""Server-sent events: the records, and for the live page its status and spectra."""

import asyncio
import json
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Set
from contextlib import suppress
from typing import Any

from sensed.client import KEEPALIVE_S
from sensed.fusion.updates import Output, Update
from sensed.outputs.following import present_state
from sensed.outputs.lines import record_fields
from sensed.outputs.web.status import Status
from sensed.outputs.web.waterfall import Waterfall
from sensed.records import Event, Record
from sensed.stream import AlignedRun

TYPES = frozenset({"event", "state", "notice", "frame", "status", "waterfall"})
MAX_SUBSCRIBERS = 32
MAX_BACKLOG = 20_000
"""Messages. A subscriber this far behind is cut off; when it comes back it gets the present state."""
RECENT_EVENTS = 200
PAINT_EVERY_S, STATUS_EVERY_S = 0.1, 0.5


class _Subscriber:
    def __init__(self, types: Set[str]) -> None:
        self.types = types
        self.backlog: list[str] = []
        self.ended = False
        self.woken = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def wake(self) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self.woken.set)


class Stream(Output):
    """Encodes each message once, and only if somebody has asked for its type."""

    name = "stream"

    def __init__(self, status: Status) -> None:
        self._status = status
        self._lock = threading.Lock()
        self._subscribers: set[_Subscriber] = set()
        self._update = Update(time.time())
        self._events: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self._waterfall = Waterfall()
        self._runs: list[AlignedRun] = []
        self._painted_s = self._status_s = 0.0

    @property
    def full(self) -> bool:
        return len(self._subscribers) >= MAX_SUBSCRIBERS

    def handle(self, update: Update) -> None:
        now_s = time.monotonic()
        with self._lock:
            # One who subscribes from here on gets this update's outcome in its greeting instead.
            self._update = Update(update.time_s, channels=update.channels, receivers=update.receivers)
            self._events.extend(record for record in update.records if isinstance(record, Event))
            subscribers = list(self._subscribers)
        wanted = {kind for subscriber in subscribers for kind in subscriber.types}
        messages = [record_fields(record) for record in update.records if record.type in wanted]
        if now_s - self._status_s >= STATUS_EVERY_S:
            self._status_s = now_s
            self._status.follow(update)
            if "status" in wanted:
                messages.append(self._status.fields(update))
        self._runs += update.runs
        if now_s - self._painted_s >= PAINT_EVERY_S:
            self._painted_s, runs, self._runs = now_s, self._runs, []
            if "waterfall" in wanted:
                messages += self._waterfall.paint(runs)
        if messages:
            self._send(subscribers, [(message["type"], _encode(message)) for message in messages])

    def close(self) -> None:
        with self._lock:
            for subscriber in list(self._subscribers):
                self._remove(subscriber)

    async def subscribe(self, types: Set[str], recent: int) -> AsyncIterator[str]:
        """The latest `recent` events and the present state, then what comes."""
        subscriber = _Subscriber(types)
        with self._lock:
            self._subscribers.add(subscriber)
            self.wants_runs = self.wants_runs or "waterfall" in types
            update, events = self._update, list(self._events)[-recent:] if recent else []
        try:
            yield "retry: 1000\n\n" + "".join(map(_encode, self._greeting(types, update, events)))
            while not subscriber.ended or subscriber.backlog:
                with suppress(TimeoutError):
                    await asyncio.wait_for(subscriber.woken.wait(), KEEPALIVE_S)
                subscriber.woken.clear()
                with self._lock:
                    backlog, subscriber.backlog = subscriber.backlog, []
                yield "".join(backlog) or ": still here\n\n"
        finally:
            with self._lock:
                self._remove(subscriber)

    def _greeting(self, types: Set[str], update: Update, events: Iterable[Event]) -> Iterator[dict[str, Any]]:
        if "status" in types:
            yield self._status.fields(update)
        records: list[Record] = [*events, *(present_state(update.channels[hz]) for hz in sorted(update.channels))]
        yield from (record_fields(record) for record in records if record.type in types)

    def _send(self, subscribers: Iterable[_Subscriber], messages: list[tuple[str, str]]) -> None:
        for subscriber in subscribers:
            texts = [text for kind, text in messages if kind in subscriber.types]
            with self._lock:
                if len(subscriber.backlog) > MAX_BACKLOG:
                    self.lost += len(subscriber.backlog) + len(texts)
                    subscriber.backlog = []
                    self._remove(subscriber)
                elif texts:
                    subscriber.backlog += texts
                    subscriber.wake()

    def _remove(self, subscriber: _Subscriber) -> None:
        self._subscribers.discard(subscriber)
        self.wants_runs = any("waterfall" in other.types for other in self._subscribers)
        subscriber.ended = True
        subscriber.wake()


def _encode(message: dict[str, Any]) -> str:
    return f"data: {json.dumps(message)}\n\n"

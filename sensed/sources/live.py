"""A radio of any kind as a source: read on a thread of its own, timed, and opened again when it goes away."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from sensed.errors import InputError
from sensed.records import Notice
from sensed.service import unix_offset_s
from sensed.sources.base import BLOCK_SAMPLES, IDLE_S, Block, SourceInfo
from sensed.sources.clock import RATE_TOLERANCE, Buffer, SampleClock
from sensed.sources.formats import decode, sample_format
from sensed.stream import FRAME_S
from sensed.units import format_rate

MAX_QUEUED_S = 3.0
MAX_QUEUED_BYTES = 2**28
REOPEN_S = 0.5
REPEAT_NOTICE_S = 60.0
CLOCK_STEP_S = 0.1

Deliver = Callable[[bytes], None]


def settled(deliver: Deliver, stale_bytes: int, buffer_bytes: int, rate_hz: float) -> Deliver:
    """Discard at least `stale_bytes` of 8-bit samples, up to one frame before the end of a radio's buffer.

    The front end needs one frame past its blocks. At the usual rate that frame then completes a buffer, instead of
    beginning one, and is decided most of a buffer sooner.
    """
    left_bytes = stale_bytes + -(stale_bytes + 2 * round(rate_hz * FRAME_S)) % buffer_bytes

    def deliver_fresh(data: bytes) -> None:
        nonlocal left_bytes
        deliver(data[left_bytes:])
        left_bytes = max(left_bytes - len(data), 0)

    return deliver_fresh


class Feed(Protocol):
    """One spell of a radio being open."""

    stall_s: float
    """A silence longer than this means that it has stalled."""

    def stream(self, deliver: Deliver) -> None:
        """Deliver bytes until stopped or until the radio goes, then release it. May raise OSError."""

    def stop(self) -> None:
        """Make `stream` return. Safe from another thread, at any time, and more than once."""


class LiveSource:
    """Streams from the moment it is made. Without `reopen`, its blocks end when the feed does."""

    def __init__(
        self,
        info: SourceInfo,
        feed: Feed,
        reopen: Callable[[], Feed] | None = None,
        backlog: list[tuple[bytes, float]] | None = None,
    ) -> None:
        """`backlog` is what was already read from the feed, with the monotonic time at which each part came."""
        self.info = info
        self.reopens = 0
        self._reopen = reopen
        self._sample_bytes = sample_format(info.format).sample_bytes
        self._lock = threading.Lock()  # guards all that follows
        self._arrived, self._waiting = threading.Condition(self._lock), False
        self._most_queued = min(MAX_QUEUED_S * info.rate_hz, MAX_QUEUED_BYTES / self._sample_bytes)
        self._clock = SampleClock(info.rate_hz)
        self._queue: deque[Buffer] = deque()
        self._queued_samples = self._n_deliveries = self._told_lost = 0
        self._part_sample = b""
        self._feed: Feed | None = feed
        self._away = self._ended = False
        self._notices: deque[Notice] = deque(maxlen=64)
        self._told_s: dict[str, float] = {}
        self._unix_offset_s = unix_offset_s()
        self._closing = threading.Event()
        self.alarm, self._ring = socket.socketpair()
        """Becomes readable when the sample last given to `reached` has come."""
        self._due_sample: int | None = None
        self._ringing = False
        for data, arrival_s in backlog or []:
            self._deliver(feed, data, arrival_s)
        self._supervisor = threading.Thread(target=self._supervise, args=(feed,), name="radio-watch", daemon=True)
        self._supervisor.start()

    @property
    def lost_samples(self) -> dict[str, int]:
        """By cause: `silent` never came, `overrun` came but not in time, `away` fell while the radio was gone."""
        with self._lock:
            return dict(self._clock.lost_samples)

    def take_notices(self) -> list[Notice]:
        with self._lock:
            notices = list(self._notices)
            self._notices.clear()
        return notices

    def reached(self, sample: int) -> bool:
        """Whether `blocks` can go that far without waiting. A reader that polls `alarm` can sleep until it can."""
        with self._lock:
            if self._ringing:
                self.alarm.recv(1)
            reached = self._has(sample)
            self._ringing, self._due_sample = False, None if reached else sample
        return reached

    def blocks(self) -> Iterator[Block]:
        next_sample = 0
        while not self._closing.is_set():
            with self._lock:
                if not self._queue:
                    self._waiting = True
                    self._arrived.wait_for(lambda: self._queue or self._ended, IDLE_S)
                    self._waiting = False
                if self._ended and not self._queue:
                    return
                first_sample = self._queue[0].first_sample if self._queue else next_sample
                data, next_sample = self._take_run(first_sample)
                time_s = self._unix_time_s(first_sample)
            iq = decode(data, self.info.format) if data else np.empty(0, np.complex64)
            yield Block(iq, first_sample, self.info.center_hz, time_s)

    def close(self) -> None:
        self._closing.set()
        self._supervisor.join(2.0)  # a wedged driver must not hold up the exit
        with self._lock:
            self._due_sample = None
            self.alarm.close()
            self._ring.close()

    def _has(self, sample: int) -> bool:
        return self._ended or (bool(self._queue) and self._queue[-1].first_sample + self._queue[-1].n_samples >= sample)

    def _take_run(self, first_sample: int) -> tuple[bytes, int]:
        """Join the waiting buffers that follow each other, so that a reader that has fallen behind catches up."""
        parts: list[bytes] = []
        end = first_sample
        while self._queue and self._queue[0].first_sample == end:
            if parts and end + self._queue[0].n_samples - first_sample > BLOCK_SAMPLES:
                break
            buffer = self._queue.popleft()
            parts.append(buffer.data)
            end += buffer.n_samples
        self._queued_samples -= end - first_sample
        return b"".join(parts), end

    def _unix_time_s(self, sample: int) -> float | None:
        offset_s = unix_offset_s()
        if abs(step_s := offset_s - self._unix_offset_s) > CLOCK_STEP_S:
            self._notify("clock_step", f"the host's clock stepped by {step_s:+.1f} s; times follow it from here on")
        self._unix_offset_s = offset_s
        return self._clock.time_s(sample) + offset_s if self._n_deliveries else None

    def _deliver(self, feed: Feed, data: bytes, arrival_s: float) -> None:
        with self._lock:
            if feed is not self._feed:
                return
            data = self._part_sample + data  # a read from a socket or a pipe can end between I and Q
            n_samples, n_over = divmod(len(data), self._sample_bytes)
            data, self._part_sample = data[: len(data) - n_over], data[len(data) - n_over :]
            if not n_samples:
                return
            self._n_deliveries += 1
            self._enqueue(self._clock.arrive(data, n_samples, arrival_s))
            if self._away:
                self._away = False
                self.reopens += 1
                self._notify("radio_back", "samples are coming again")

    def _enqueue(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            self._queue.append(buffer)
            self._queued_samples += buffer.n_samples
        while self._queued_samples > self._most_queued:
            n_samples = self._queue.popleft().n_samples
            self._queued_samples -= n_samples
            self._clock.lost_samples["overrun"] += n_samples
        if self._waiting:
            self._arrived.notify()
        if self._due_sample is not None and self._has(self._due_sample):
            self._due_sample, self._ringing = None, True
            self._ring.send(b"!")

    def _supervise(self, first_feed: Feed) -> None:
        feed: Feed | None = first_feed
        try:
            while feed is not None:
                reason = self._watch(feed)
                with self._lock:
                    self._feed, self._part_sample = None, b""
                    self._enqueue(self._clock.restart())
                    if self._reopen is None or self._closing.is_set():
                        return
                    if not self._away:
                        self._away = True
                        self._notify("radio_lost", f"{reason}; the channels read unknown until the radio is back")
                feed = self._open_again(self._reopen)
                with self._lock:
                    self._feed = feed
        finally:
            with self._lock:
                self._ended = True
                self._enqueue([])  # wakes the reader

    def _watch(self, feed: Feed) -> str:
        """Run a feed until it ends, stalls or is closed, and say why it is over."""
        reasons = []

        def pump() -> None:
            try:
                feed.stream(lambda data: self._deliver(feed, data, time.monotonic()))
            except OSError as error:
                reasons.append(error.strerror or str(error))

        thread = threading.Thread(target=pump, name="radio-read", daemon=True)
        thread.start()
        # Silence is counted in ticks, so that time for which the whole process was frozen is not held against it.
        seen, silent_ticks = self._n_deliveries, 0
        while thread.is_alive() and not self._closing.wait(IDLE_S):
            with self._lock:
                seen, silent_ticks = self._n_deliveries, silent_ticks + 1 if self._n_deliveries == seen else 0
                self._report_losses()
            if silent_ticks * IDLE_S >= feed.stall_s:
                reasons.append(f"the radio sent nothing for {feed.stall_s:g} s")
                break
        for _ in range(10):  # a stop can come just before the stream starts; a wedged one is left behind
            feed.stop()
            thread.join(IDLE_S)
            if not thread.is_alive():
                break
        return reasons[0] if reasons else "the stream ended"

    def _open_again(self, reopen: Callable[[], Feed]) -> Feed | None:
        told = None
        while not self._closing.wait(REOPEN_S):
            try:
                return reopen()
            except InputError as error:
                if str(error) != told:
                    told = str(error)
                    with self._lock:
                        self._notify("radio_absent", f"the radio is not back yet: {told}")
        return None

    def _report_losses(self) -> None:
        lost, measured_hz, rate_hz = self._clock.lost_samples, self._clock.measured_rate_hz, self.info.rate_hz
        n_lost = lost["silent"] + lost["overrun"]
        if n_lost > self._told_lost and self._due("samples_lost"):
            self._notify(
                "samples_lost",
                f"{(n_lost - self._told_lost) / rate_hz:.3f} s of samples were lost and read unknown. If that recurs, "
                "use a lower --rate, a less busy host, or a better USB port or network",
            )
            self._told_lost = n_lost
        if measured_hz and abs(measured_hz / rate_hz - 1) > RATE_TOLERANCE and self._due("wrong_rate"):
            self._notify(
                "wrong_rate",
                f"about {format_rate(round(measured_hz, -3))} are arriving, not {format_rate(rate_hz)}. Either "
                "the radio runs at another rate, which --rate must match, or the link or host is too slow for it",
            )

    def _due(self, kind: str) -> bool:
        now_s = time.monotonic()
        if due := kind not in self._told_s or now_s - self._told_s[kind] >= REPEAT_NOTICE_S:
            self._told_s[kind] = now_s
        return due

    def _notify(self, kind: str, message: str) -> None:
        self._notices.append(Notice(kind, message))

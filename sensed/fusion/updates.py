"""What the centre tells its outputs, and the queue that keeps it from ever waiting for one."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sensed.records import ChannelStatus, Notice, Record
from sensed.stream import AlignedRun

MAX_QUEUED_RECORDS = 100_000
MAX_QUEUED_SAMPLE_BYTES = 32 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ChannelHealth:
    """One channel at one receiver."""

    floor_dbfs: float
    overload: bool
    """The ADC clipped within the last few seconds."""
    low_gain: bool = False
    spurs_hz: tuple[float, ...] = ()
    snr_db: float | None = None
    """Of the latest event that it heard."""


@dataclass(frozen=True, slots=True)
class ReceiverHealth:
    id: str
    present: bool
    """Its frames are arriving. A receiver that has left stays listed for a day."""
    replay: bool
    last_seen_s: float
    """Unix time of its latest message."""
    lag_s: float
    """From a frame's last sample to its arrival at the centre."""
    clock_offset_s: float
    """The correction applied to a clock that is far off, or else 0."""
    gain_db: float | None
    channels: Mapping[int, ChannelHealth]
    frames_sent: int
    """Equals the frames used, plus those dropped, plus the few that are still waiting."""
    frames_used: int
    frames_dropped: Mapping[str, int]
    """By cause."""
    notices: tuple[Notice, ...] = ()
    """The latest of each kind, for ten minutes."""
    frames_overloaded: int = 0
    lost_samples: Mapping[str, int] = field(default_factory=dict)
    """Those that its radio lost, by cause."""


@dataclass(frozen=True, slots=True)
class Update:
    """What has happened since the previous update, and how things stand now. Times in records are Unix times."""

    time_s: float
    records: Sequence[Record] = ()
    runs: Sequence[AlignedRun] = ()
    """The frames that went to the decider, gaps included. They come no later than the records decided from them."""
    channels: Mapping[int, ChannelStatus] = field(default_factory=dict)
    """A channel that no receiver feeds stays here, as unknown."""
    receivers: Mapping[str, ReceiverHealth] = field(default_factory=dict)


class Output:
    """Somewhere for decisions to go. `handle` and `close` run on a thread of this output's own, and may block."""

    name = "output"
    """Its label in the metrics."""
    wants_runs = False
    """Without this, `Update.runs` is empty."""
    lost = 0
    """Records that it could not deliver. The output adds to this itself, and the metrics show it."""

    def handle(self, update: Update) -> None:
        """Called promptly after any record, and at least twice a second. Updates that piled up come merged.

        An exception is logged, the update's records count as lost, and the calls go on.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Called once, after the last update."""


class Feed:
    """One output's bounded queue and thread. When the output falls behind, the oldest updates go, counted."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.lost_frames = 0
        self._overflowed = self._failed = 0
        self._queue: deque[Update] = deque()
        self._records = self._sample_bytes = 0
        self._changed = threading.Condition()
        self._closing = False
        self._complained_s = -float("inf")
        self._thread = threading.Thread(target=self._serve, name=f"output-{output.name}", daemon=True)
        self._thread.start()

    @property
    def lost_records(self) -> int:
        return self._overflowed + self._failed + self.output.lost

    def put(self, update: Update) -> None:
        if update.runs and not self.output.wants_runs:
            update = replace(update, runs=())
        with self._changed:
            if self._queue and not self._queue[-1].records and not self._queue[-1].runs:
                self._queue.pop()  # it held only a status, which this update supersedes
            self._queue.append(update)
            self._weigh(update, +1)
            while len(self._queue) > 1 and (
                self._records > MAX_QUEUED_RECORDS or self._sample_bytes > MAX_QUEUED_SAMPLE_BYTES
            ):
                oldest = self._queue.popleft()
                self._weigh(oldest, -1)
                self._overflowed += len(oldest.records)
                self.lost_frames += sum(len(run.frames) for run in oldest.runs)
            self._changed.notify()

    def finish(self) -> None:
        """No more updates will come."""
        with self._changed:
            self._closing = True
            self._changed.notify()

    def close(self, deadline_s: float) -> None:
        """Let the output finish until `deadline_s` on the monotonic clock."""
        self.finish()
        self._thread.join(max(deadline_s - time.monotonic(), 0.2))
        if self._thread.is_alive():
            log.warning("the %s output is stuck; leaving without it", self.output.name)

    def _weigh(self, update: Update, sign: int) -> None:
        # Every update and run weighs something, so that a stream of gaps cannot grow the queue without bound.
        self._records += sign * max(len(update.records), 1)
        self._sample_bytes += sign * sum(run.frames.nbytes + 1024 for run in update.runs)

    def _serve(self) -> None:
        while updates := self._take():
            merged = updates[-1]
            if len(updates) > 1:
                records = [record for update in updates for record in update.records]
                merged = replace(merged, records=records, runs=[run for update in updates for run in update.runs])
            try:
                self.output.handle(merged)
            except Exception as error:
                self._failed += len(merged.records)
                self._complain(error)
        try:
            self.output.close()
        except Exception as error:
            self._complain(error)

    def _take(self) -> list[Update]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            updates = list(self._queue)
            self._queue.clear()
            self._records = self._sample_bytes = 0
        return updates

    def _complain(self, error: Exception) -> None:
        if time.monotonic() - self._complained_s > 60:
            self._complained_s = time.monotonic()
            log.warning("the %s output failed, and sensing goes on: %r", self.output.name, error)

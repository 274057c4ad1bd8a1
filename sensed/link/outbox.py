"""A receiver's batches, from when they are made until the centre has them."""

import math
from collections import deque
from dataclasses import dataclass

from sensed.link.packing import Batch
from sensed.link.wire import MAX_MESSAGE_FRAMES, Header, Pace, bits_per_second, encode_body

MAX_WAIT_S: dict[Pace, float] = {"live": 1.0, "paced": 5.0, "lossless": math.inf}
"""How long a batch waits for the link before it is dropped."""
LOSSLESS_WINDOW_BYTES = 4 << 20


@dataclass(slots=True)
class _Pending:
    header: Header
    body: bytes
    n_frames: int
    queued_s: float
    ever_sent: bool = False


class Outbox:
    """Sends no more than a window ahead of the centre, since ZeroMQ's and the kernel's buffers would hide any delay."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.frames = self.dropped = self._sequence = 0
        self._unsent: deque[_Pending] = deque()
        self._sent: deque[_Pending] = deque()
        self._in_flight: deque[tuple[int, int, float]] = deque()
        """Sequence, size and time of sending. Unlike `_sent`, these do not expire."""
        self._in_flight_bytes = 0
        self._window_bytes = LOSSLESS_WINDOW_BYTES

    @property
    def empty(self) -> bool:
        return not self._unsent and not self._sent

    @property
    def backed_up(self) -> bool:
        return bool(self._unsent)

    def put(self, batch: Batch, origin_s: float, now_s: float, last: bool = False) -> None:
        if self._pace != "lossless":
            self._window_bytes = round(max(len(batch.channels_hz), 1) * bits_per_second(16) / 8)  # one second
        for part in batch.split(MAX_MESSAGE_FRAMES):
            header = Header(self._sequence, self.frames, 0, origin_s, last=last)
            self._unsent.append(pending := _Pending(header, encode_body(part), part.n_frames, now_s))
            self._sequence += 1
            self.frames += pending.n_frames

    def expire(self, now_s: float) -> None:
        for queue in (self._sent, self._unsent):
            while queue and now_s - queue[0].queued_s > MAX_WAIT_S[self._pace] and not queue[0].header.last:
                oldest = queue.popleft()
                self.dropped += 0 if oldest.ever_sent else oldest.n_frames

    def next(self) -> tuple[Header, bytes] | None:
        """The message to send now, if any. Call `sent` once it has gone."""
        if not self._unsent or self._in_flight_bytes >= self._window_bytes:
            return None
        self._unsent[0].header.dropped_before = self.dropped
        return self._unsent[0].header, self._unsent[0].body

    def sent(self, now_s: float) -> None:
        self._sent.append(pending := self._unsent.popleft())
        pending.ever_sent = True
        self._in_flight.append((pending.header.sequence, len(pending.body), now_s))
        self._in_flight_bytes += len(pending.body)

    def acknowledge(self, sequence: int, hello_sent_s: float | None) -> None:
        while self._sent and self._sent[0].header.sequence < sequence:
            self._sent.popleft()
        # What went before an answered hello has left the buffers, even if the centre could not read it.
        read_s = -math.inf if hello_sent_s is None or self._pace == "lossless" else hello_sent_s
        while self._in_flight and (self._in_flight[0][0] < sequence or self._in_flight[0][2] < read_s):
            self._in_flight_bytes -= self._in_flight.popleft()[1]

    def rewind(self) -> None:
        """The connection is a new one, so whatever was not acknowledged must go again."""
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self._in_flight.clear()
        self._in_flight_bytes = 0

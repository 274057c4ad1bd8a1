"""Joins a remote's repeats into one message."""

from dataclasses import dataclass, replace

from sensed.fusion.updates import Update
from sensed.records import ChannelStatus, Event

MAX_BURST_S = 10.0
"""A channel that never falls quiet still gives a message this often."""
MAX_WAIT_S = 0.25
"""For a weak repeat that has begun but has not been noticed yet."""


@dataclass
class Burst:
    strongest: Event
    start_s: float
    end_s: float
    repeats: int = 1

    @property
    def event(self) -> Event:
        return replace(self.strongest, start_s=self.start_s, duration_s=self.end_s - self.start_s)


class Repeats:
    """Goes by the time in the samples, so that it gives the same bursts however late the updates come."""

    def __init__(self, gap_s: float, min_snr_db: float | None) -> None:
        self._gap_s = gap_s
        self._min_snr_db = -float("inf") if min_snr_db is None else min_snr_db
        self._open: dict[int, Burst] = {}

    def process(self, update: Update) -> list[Burst]:
        done = []
        for event in update.records:
            if not isinstance(event, Event) or not self._counts(event):
                continue
            burst, end_s = self._open.get(event.channel_hz), event.start_s + event.duration_s
            if burst and self._joins(burst, event.start_s):
                burst.strongest = max(burst.strongest, event, key=lambda one: one.snr_db)
                burst.end_s, burst.repeats = end_s, burst.repeats + 1
            else:
                done += [burst] if burst else []
                self._open[event.channel_hz] = Burst(event, event.start_s, end_s)
        over = [hz for hz, burst in self._open.items() if self._is_over(burst, update.channels.get(hz))]
        return done + [self._open.pop(hz) for hz in over]

    def flush(self) -> list[Burst]:
        return [self._open.pop(hz) for hz in list(self._open)]

    def _counts(self, event: Event) -> bool:
        return event.leakage_from_hz is None and event.snr_db >= self._min_snr_db

    def _joins(self, burst: Burst, start_s: float) -> bool:
        within_gap = self._gap_s > 0 and start_s - burst.end_s < self._gap_s
        return within_gap and 0 <= start_s - burst.start_s < max(MAX_BURST_S, 2 * self._gap_s)

    def _is_over(self, burst: Burst, status: ChannelStatus | None) -> bool:
        if status is None or status.state == "unknown" or not self._gap_s:
            return True
        if (event := status.open_event) and self._counts(event) and self._joins(burst, event.start_s):
            return event.duration_s > MAX_BURST_S
        return not self._joins(burst, max(status.decided_until_s - min(status.notice_s, MAX_WAIT_S), burst.end_s))

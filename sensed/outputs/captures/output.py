"""Holds each channel's latest frames, and saves those around each event."""

import logging
import math
import os
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from sensed.errors import InputError
from sensed.fusion.updates import Output, Update
from sensed.outputs.captures.capture import FRAME_BYTES, Capture
from sensed.outputs.captures.quota import Quota
from sensed.outputs.following import end_of
from sensed.outputs.settings import OutputOptions
from sensed.records import ChannelStatus, Event
from sensed.stream import FRAME_S, AlignedRun

TAIL_S = 0.1
NOTICING_S = 0.5
"""Held beyond the lead-in, since a weak signal is noticed some time after it starts."""
EVERY_S = 0.1
"""Between visits to the disk."""

log = logging.getLogger(__name__)


@dataclass
class _Channel:
    held: deque[AlignedRun] = field(default_factory=deque)
    ended: list[Event] = field(default_factory=list)
    ongoing: Capture | None = None
    """Of the event in progress."""
    settled: bool = False
    """The event in progress needs nothing more: it was cut at the limit, or could not be saved."""
    tailing: list[Capture] = field(default_factory=list)


class Captures(Output):
    name = "captures"
    wants_runs = True

    def __init__(self, folder: Path, settings: OutputOptions) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._quota = Quota(folder, round(settings.capture_quota_mb * 1e6))
        except OSError as error:
            raise InputError(f"cannot use {folder}: {error.strerror}. Choose another --capture.") from error
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write to {folder}. Choose another --capture.")
        self._lead_s, self._limit_s = settings.capture_lead, settings.capture_limit
        self._channels: dict[int, _Channel] = {}
        self._latest = Update(0.0)
        self._saved_s = self._complained_s = -math.inf

    def handle(self, update: Update) -> None:
        self._latest = Update(update.time_s, channels=update.channels)
        stepped_back = False
        for run in update.runs:
            if run.receivers and len(run.frames):
                held = self._channels.setdefault(run.channel_hz, _Channel()).held
                if held and run.start_s < end_of(held[-1]) - FRAME_S:  # a new replay, or a clock step
                    held.clear()
                    stepped_back = True
                held.append(run)
        for record in update.records:
            if isinstance(record, Event):
                self._channels.setdefault(record.channel_hz, _Channel()).ended.append(record)
        if stepped_back or time.monotonic() - self._saved_s >= EVERY_S:
            self._save(closing=stepped_back)

    def close(self) -> None:
        for channel in self._channels.values():
            channel.ended += [channel.ongoing.event] if channel.ongoing and not channel.ended else []
        self._latest = Update(0.0)
        self._save(closing=True)

    def _save(self, *, closing: bool) -> None:
        self._saved_s = time.monotonic()
        for channel_hz, channel in list(self._channels.items()):
            status = self._latest.channels.get(channel_hz)
            self._follow_events(channel, status.open_event if status else None)
            flowing = status is not None and status.state != "unknown" and not closing
            if channel.ongoing and not self._advance(channel.ongoing, channel, more=True, ended=False):
                channel.ongoing, channel.settled = None, True
            channel.tailing = [one for one in channel.tailing if self._advance(one, channel, more=flowing, ended=True)]
            self._release(channel, status)
            if status is None:
                del self._channels[channel_hz]

    def _follow_events(self, channel: _Channel, open_event: Event | None) -> None:
        for event in channel.ended:
            if not channel.settled and (capture := self._capture_of(event, channel)):
                channel.tailing.append(capture)
            channel.ongoing, channel.settled = None, False
        channel.ended.clear()
        if open_event is None:
            if channel.ongoing:  # its end was lost in a full queue
                channel.tailing.append(channel.ongoing)
            channel.ongoing, channel.settled = None, False
        elif not channel.settled:
            channel.ongoing = self._capture_of(open_event, channel)

    def _capture_of(self, event: Event, channel: _Channel) -> Capture | None:
        if event.leakage_from_hz is not None:
            if channel.ongoing:
                channel.ongoing.discard()
            return None
        if channel.ongoing:
            channel.ongoing.event = event
            return channel.ongoing
        from_s = event.start_s - self._lead_s
        grid_s = channel.held[0].start_s if channel.held else from_s
        return Capture(self._quota, event, grid_s + max(round((from_s - grid_s) / FRAME_S), 0) * FRAME_S)

    def _advance(self, capture: Capture, channel: _Channel, *, more: bool, ended: bool) -> bool:
        """Save what has arrived, and say whether the capture is still open."""
        event = capture.event
        # An endless transmission keeps its start, and leaves half of the quota to the others.
        affordable_s = self._quota.limit_bytes / 2 / max(len(event.receivers), 1) / FRAME_BYTES * FRAME_S
        limit_s = min(self._limit_s, max(affordable_s - self._lead_s - TAIL_S, TAIL_S))
        cut = event.duration_s > limit_s
        until_s = event.start_s + (limit_s if cut else event.duration_s + TAIL_S)
        try:
            capture.extend(channel.held, until_s)
            arrived = bool(channel.held) and end_of(channel.held[-1]) >= until_s
            if not cut and (not ended or (more and not arrived)):
                return True
            capture.finish(cut=cut)
            self.lost += capture.empty
        except OSError as error:
            capture.discard()
            self.lost += 1
            if time.monotonic() - self._complained_s > 600:
                self._complained_s = time.monotonic()
                log.warning("cannot save a capture in %s: %s. Sensing goes on.", self._quota.folder, error.strerror)
        return False

    def _release(self, channel: _Channel, status: ChannelStatus | None) -> None:
        if channel.held and status:
            keep_s = status.decided_until_s - self._lead_s - NOTICING_S
            while channel.held and end_of(channel.held[0]) < keep_s:
                channel.held.popleft()

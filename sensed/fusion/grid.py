"""One channel's time grid: who to wait for, how long, and which frames belong together."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sensed.fusion.lanes import Lane
from sensed.link.packing import PackedRun
from sensed.stream import (
    FIRST_STEP_FRAMES,
    FRAME_S,
    FRAME_SAMPLES,
    MAX_RECEIVERS,
    NOTE,
    NOTE_BYTES,
    STEP_FRAMES,
    AlignedRun,
)

HYSTERESIS_FRAMES = 0.2
"""How far past the midpoint a clock must drift before its frames move one place."""
SETTLING_WAIT_S = 2.0
"""How long the first decisions wait for receivers that started together but still hold their first second."""
MAX_WAIT_S = 1.5
MAX_REPLAY_BEHIND_S = 3.0
MAX_BACKLOG_S = {"live": 2.0, "paced": 5.0}
MAX_AGE_S = 4.0
"""A radio's frames are refused past this age, so a silent channel's gap is certain up to then."""
MAX_GAP_S = 60.0
"""A longer gap is skipped, not reported frame by frame."""


@dataclass(frozen=True, slots=True)
class ChannelEnd:
    """The channel's input has stopped. If it comes back, it may do so at any time, an earlier one too."""

    channel_hz: int


Aligned = AlignedRun | ChannelEnd


def frames_in(seconds: float) -> int:
    return math.floor(seconds / FRAME_S)


class Grid:
    def __init__(self, channel_hz: int) -> None:
        self.channel_hz = channel_hz
        self.lanes: list[Lane] = []
        """In order of seniority."""
        self.live = False
        """The grid runs on the centre's clock, not on a replay's stamps."""
        self.busy_s = -math.inf
        """When it last had input."""
        self.behind = False
        """The latest `take` left frames that were ready."""
        self.oldest_arrival_s = math.inf
        """Of the frames that the latest `take` gave."""
        self._origin_s = 0.0
        self._next: int | None = None
        self._running = False
        self._unbroken = 0
        """Frames given out since the last gap."""
        self._ready_s: float | None = None
        self._allowed_backlog = math.inf

    def take(self, now_s: float, max_frames: int) -> list[Aligned]:
        """Up to `max_frames` frames that nobody need be waited for any more."""
        self.behind, self.oldest_arrival_s = False, math.inf
        fed = [lane for lane in self.lanes if lane.head is not None and self._has_more(lane, now_s)][:MAX_RECEIVERS]
        if not fed:
            return self._pause(now_s)
        self.busy_s = now_s
        # Replays neither hold up radios nor run ahead of them.
        leaders = [lane for lane in fed if lane.member.pace == "live"] or fed
        if self._waits_for_settling(leaders, now_s):
            return []
        out = self._place(fed, leaders)
        assert self._next is not None
        horizon = self._horizon(leaders, now_s)
        start = min((lane.waiting[0][0].first_frame + _shift(lane) for lane in fed if lane.waiting), default=horizon)
        start = self._skip_overrun(fed, leaders, max(self._next, min(start, horizon)), horizon)
        out += self._gap(start)
        if any(_head(lane) > horizon for lane in leaders):
            # More is on its way, and events are decided in steps: a batch that ends within one only delays the next.
            horizon -= (self._unbroken + horizon - start - FIRST_STEP_FRAMES) % STEP_FRAMES
        stop = min(horizon, start + max_frames)
        if stop > start:
            out += self._assemble(fed, start, stop)
            self._next, self._running, self.behind = stop, True, stop < horizon
        for lane in fed:
            lane.first = max(lane.first, min(_head(lane), self._next) - _shift(lane))
        return out

    def _has_more(self, lane: Lane, now_s: float) -> bool:
        unreported = lane.ended and lane.unread > 0
        return bool(lane.waiting) or unreported or (not lane.ended and lane.member.streams(now_s))

    def _pause(self, now_s: float) -> list[Aligned]:
        out = self.end()
        self._ready_s, self._allowed_backlog = None, math.inf
        if self.live and self._next is not None:
            certain = frames_in(now_s - MAX_AGE_S - self._origin_s)
            if certain - self._next > frames_in(0.25):
                out += self._gap(certain)
                self._running = False
        return out

    def end(self) -> list[Aligned]:
        running, self._running, self._unbroken = self._running, False, 0
        return [ChannelEnd(self.channel_hz)] if running else []

    def _waits_for_settling(self, leaders: list[Lane], now_s: float) -> bool:
        if self._ready_s is None:
            self._ready_s = now_s
        starting = not self._running and now_s - self._ready_s < SETTLING_WAIT_S
        on_sample_time = leaders[0].member.pace != "live"
        return any(
            lane.head is None
            and not lane.ended
            and lane.member.answers(now_s)
            and (starting or (on_sample_time and lane.member.pace == "lossless"))
            for lane in self.lanes
        )

    def _place(self, fed: list[Lane], leaders: list[Lane]) -> list[Aligned]:
        """Give every lane its shift, after starting the grid anew if no leader fits the present one."""
        out: list[Aligned] = []
        live = leaders[0].member.pace == "live"
        earliest = min(leaders, key=lambda lane: lane.member.origin_s + lane.first * FRAME_S)
        new_replay = not live and all(lane.shift is None for lane in leaders)
        if (
            self._next is None
            or live != self.live
            or (new_replay and self._exact(earliest) + earliest.first < self._next)
        ):
            out = self.end()
            self._origin_s, self._next, self.live = earliest.member.origin_s, earliest.first, live
            for lane in self.lanes:
                lane.shift = None

        # The grid follows its senior radio's crystal, or else even a lone receiver would keep slipping a frame.
        senior = leaders[0]
        if live and senior.shift is not None and (len(leaders) == 1 or abs(self._exact(senior) - senior.shift) < 1):
            self._origin_s = senior.member.origin_s - senior.shift * FRAME_S
        for lane in fed:
            exact = self._exact(lane)
            lane.shift = round(exact) if lane.shift is None else lane.shift
            lane.drop(self._next - lane.shift, "late")
            if abs(exact - lane.shift) > 0.5 + HYSTERESIS_FRAMES:
                lane.shift = round(exact)
                lane.drop(self._next - lane.shift, "clock")
        return out

    def _exact(self, lane: Lane) -> float:
        return (lane.member.origin_s - self._origin_s) / FRAME_S

    def _horizon(self, leaders: list[Lane], now_s: float) -> int:
        assert self._next is not None
        horizon = max(_head(lane) for lane in leaders)
        for lane in leaders:
            member, head = lane.member, _head(lane)
            if head >= horizon or lane.ended or not member.streams(now_s):
                continue
            if member.pace == "lossless":
                horizon = head
                continue
            if member.pace == "live":
                hopeless = member.lag_s > MAX_WAIT_S
                wait_s = min(1.5 * max(member.peak_lag_s, 0.0) + 0.1, MAX_WAIT_S)
            else:
                hopeless = head < self._next - frames_in(MAX_REPLAY_BEHIND_S)
                wait_s = member.peak_lag_s + 0.5
            if not hopeless:
                horizon = min(horizon, max(head, frames_in(now_s - wait_s - self._origin_s)))
        return horizon

    def _skip_overrun(self, fed: list[Lane], leaders: list[Lane], start: int, horizon: int) -> int:
        """Drop the oldest frames if the centre has fallen too far behind. Return the first frame that is kept."""
        if any(lane.member.pace == "lossless" for lane in leaders):
            return start
        backlog = horizon - start
        # What piled up while the grid waited to start is allowed, for as long as it shrinks.
        allowed = self._allowed_backlog
        self._allowed_backlog = max(
            frames_in(MAX_BACKLOG_S[leaders[0].member.pace]), min(allowed, backlog + frames_in(1.0))
        )
        if backlog <= allowed:
            return start
        keep = horizon - frames_in(0.25)
        for lane in fed:
            lane.drop(keep - _shift(lane), "overrun")
        return keep

    def _gap(self, stop: int) -> list[Aligned]:
        assert self._next is not None
        start, self._next = self._next, stop
        if stop - start > frames_in(MAX_GAP_S):
            return self.end()
        if stop == start:
            return []
        self._running = True
        return [self._run(start, stop, [])]

    def _assemble(self, fed: list[Lane], start: int, stop: int) -> list[Aligned]:
        pieces: list[tuple[Lane, list[PackedRun]]] = []
        edges = {start, stop}
        for lane in sorted(fed, key=lambda lane: lane.member.id):
            shift = _shift(lane)
            arrived_s = lane.waiting[0][1] if lane.waiting else math.inf
            end = None
            for run in lane.pop(stop - shift):
                if run.first_frame != end:
                    pieces.append((lane, []))
                pieces[-1][1].append(run)
                lane.member.used += len(run.peaks)
                end = run.end_frame
            if end is not None:
                self.oldest_arrival_s = min(self.oldest_arrival_s, arrived_s)
        spans = [(runs[0].first_frame + _shift(lane), runs[-1].end_frame + _shift(lane)) for lane, runs in pieces]
        edges.update(*spans)
        return [
            self._run(a, b, [piece for piece, (first, end) in zip(pieces, spans, strict=True) if first <= a < end])
            for a, b in pairwise(sorted(edges))
        ]

    def _run(self, start: int, stop: int, present: list[tuple[Lane, list[PackedRun]]]) -> AlignedRun:
        self._unbroken = self._unbroken + stop - start if present else 0
        frames = np.empty((stop - start, len(present), FRAME_SAMPLES), np.complex64)
        notes = np.empty((stop - start, len(present)), NOTE_BYTES)
        for column, (lane, runs) in enumerate(present):
            first, end = start - _shift(lane), stop - _shift(lane)
            for run in runs:
                if run.first_frame < end and run.end_frame > first:
                    part = run if first <= run.first_frame and run.end_frame <= end else run.cut(first, end)
                    rows = slice(part.first_frame - first, part.end_frame - first)
                    part.unpack_into(frames[rows, column])
                    notes[rows, column] = part.notes.view(NOTE_BYTES)
        receivers = tuple(lane.member.id for lane, _ in present)
        return AlignedRun(self.channel_hz, self._origin_s + start * FRAME_S, receivers, frames, notes.view(NOTE))


def _shift(lane: Lane) -> int:
    assert lane.shift is not None
    return lane.shift


def _head(lane: Lane) -> int:
    assert lane.head is not None
    return lane.head + _shift(lane)

"""Put receivers' frames on one time grid a channel. It has no sockets or clock: the caller says what time it is."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sensed.fusion.grid import MAX_AGE_S, Aligned, ChannelEnd, Grid, frames_in
from sensed.fusion.lanes import Lane, Member
from sensed.link.packing import Batch
from sensed.link.wire import MAX_FRAME_INDEX
from sensed.records import Record
from sensed.stream import FRAME_S, MAX_RECEIVERS, AlignedRun

if TYPE_CHECKING:
    from sensed.detect.decider import Decider

MAX_QUEUED_FRAMES = 1 << 17
"""For one receiver: 140 MB, or the first 2.6 s of 64 channels."""
BATCH_FRAMES = 256
KEEP_EMPTY_GRID_S = 600.0
_ALL = 2 * MAX_FRAME_INDEX


class Aligner:
    def __init__(self, max_queued_frames: float = MAX_QUEUED_FRAMES) -> None:
        self._max_queued_frames = max_queued_frames
        self.grids: dict[int, Grid] = {}
        self.holding = False
        """Frames queue up, and none is given out."""

    @property
    def behind(self) -> bool:
        """Another `take` has frames to give at once."""
        return any(grid.behind for grid in self.grids.values())

    @property
    def oldest_arrival_s(self) -> float:
        """Of the frames that the latest `take` gave."""
        return min((grid.oldest_arrival_s for grid in self.grids.values()), default=math.inf)

    @property
    def queued(self) -> bool:
        return any(lane.waiting for grid in self.grids.values() for lane in grid.lanes)

    def has_room(self, member: Member, channel_hz: int, now_s: float) -> bool:
        lanes = self.grids[channel_hz].lanes if channel_hz in self.grids else []
        others = [lane for lane in lanes if lane.member is not member and (lane.waiting or lane.member.answers(now_s))]
        return len(others) < MAX_RECEIVERS

    def watch(self, member: Member, channels_hz: Sequence[int]) -> None:
        """Say which channels `member` covers from now on. With none, it has finished."""
        for channel_hz, lane in member.lanes.items():
            lane.ended = channel_hz not in channels_hz
        for channel_hz in channels_hz:
            if channel_hz not in member.lanes:
                if channel_hz not in self.grids:
                    self.grids[channel_hz] = Grid(channel_hz)
                member.lanes[channel_hz] = Lane(member)
                self.grids[channel_hz].lanes.append(member.lanes[channel_hz])

    def remove(self, member: Member) -> None:
        """Give up on `member`, and on what it has queued."""
        for channel_hz, lane in member.lanes.items():
            lane.drop(_ALL, "late")
            self.grids[channel_hz].lanes.remove(lane)
        member.lanes.clear()

    def put(self, member: Member, batch: Batch, origin_s: float, now_s: float) -> None:
        self.watch(member, batch.channels_hz)
        member.origin_s, member.heard_s = origin_s, now_s
        newest = batch.until_frame
        for channel_hz in batch.channels_hz:
            lane = member.lanes[channel_hz]
            if lane.head is None:
                lane.first = lane.head = batch.from_frame
        for run in batch.runs:
            lane = member.lanes[run.channel_hz]
            if run.first_frame < (lane.head or 0):
                member.dropped["repeated"] += len(run.peaks)
                continue
            lane.waiting.append((run, now_s))
            lane.head = run.end_frame
            member.queued += len(run.peaks)
            newest = max(newest, lane.head)
        for channel_hz in batch.channels_hz:
            lane = member.lanes[channel_hz]
            lane.head = max(lane.head or 0, batch.until_frame)
        if batch.runs or batch.until_frame > batch.from_frame:
            member.advance(origin_s + newest * FRAME_S, now_s)
        self._bound(member, newest)

    def wants(self, member: Member) -> bool:
        """Whether a receiver that can wait should send more."""
        if member.queued > self._max_queued_frames / 2:
            return False
        return self.holding or any(lane.unread < 2 * BATCH_FRAMES for lane in member.lanes.values())

    def take(self, now_s: float, max_frames: int = BATCH_FRAMES) -> list[Aligned]:
        """What is ready to be decided, up to `max_frames` a channel."""
        if self.holding:
            return []
        # Replays share one channel's worth of each step, so that a flood of them cannot starve the radios.
        n_replayed = sum(not grid.live for grid in self.grids.values())
        replay_frames = max_frames if n_replayed == len(self.grids) else max(max_frames // max(n_replayed, 1), 1)
        out: list[Aligned] = []
        for channel_hz, grid in sorted(self.grids.items()):
            out += grid.take(now_s, max_frames if grid.live else replay_frames)
            for lane in [lane for lane in grid.lanes if lane.ended and lane.unread <= 0]:
                grid.lanes.remove(lane)
                del lane.member.lanes[channel_hz]
            if not grid.lanes:
                out += grid.end()
                if not (grid.live and now_s - grid.busy_s < KEEP_EMPTY_GRID_S):
                    del self.grids[channel_hz]
        return out

    def _bound(self, member: Member, newest: int) -> None:
        if self.holding and member.pace == "live":
            for lane in member.lanes.values():
                lane.first = max(lane.first, newest - frames_in(MAX_AGE_S))
                lane.drop(lane.first, "waiting")
        while member.queued > self._max_queued_frames:
            for lane in member.lanes.values():
                if lane.waiting:
                    lane.drop(lane.waiting[0][0].end_frame, "overrun")


def decide_aligned(decider: "Decider", aligned: Sequence[Aligned]) -> list[Record]:
    """Pass the aligner's output to `decider`, in as few batches as the channels' ends allow."""
    records: list[Record] = []
    runs: list[AlignedRun] = []
    for item in aligned:
        if isinstance(item, ChannelEnd):
            records += decider.process(runs) + decider.flush(item.channel_hz)
            runs = []
        else:
            runs.append(item)
    return records + decider.process(runs) if runs else records

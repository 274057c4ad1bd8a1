"""What the centre keeps about one receiver: its connection, the checks on its stream, and its health."""

import math
import secrets
from collections import Counter
from dataclasses import dataclass, field

from sensed.fusion.grid import MAX_AGE_S
from sensed.fusion.lanes import Member
from sensed.fusion.updates import ChannelHealth, ReceiverHealth
from sensed.link.packing import Batch
from sensed.link.wire import Header, Hello
from sensed.records import Notice
from sensed.stream import FRAME_S, Notes

MAX_AHEAD_S = 0.25
MAX_JUMP_S = 0.02
MAX_DRIFT = 1e-3
"""How far a message's time may be from what its sample count predicts: a fixed part, and a share of the time since."""
MAX_MESSAGES_PER_S = 2000
OVERLOAD_SHOWN_S = 5.0
NOTICE_SHOWN_S = 600.0
MAX_NOTICE_KINDS = 32


@dataclass(slots=True)
class Allowance:
    """A token bucket."""

    per_s: float
    burst: float
    _spent: float = 0.0
    _at_s: float = -math.inf

    def take(self, now_s: float) -> bool:
        self._spent, self._at_s = max(self._spent - (now_s - self._at_s) * self.per_s, 0.0), now_s
        allowed = self._spent + 1 <= self.burst
        self._spent += allowed
        return allowed


@dataclass(eq=False, slots=True)
class Session:
    """One run of a receiver. It outlives any one connection."""

    hello: Hello
    route: bytes
    key: str
    connection: int = field(default_factory=lambda: secrets.randbits(63))
    sequence: int = 0
    acknowledged: int = 0
    notices: int = 0
    ended_s: float | None = None
    knows_states: bool = False
    next_frame: int | None = None
    """The `frames_before` that the next batch should have."""
    dropped_before: int = 0
    clock: tuple[int, float, int] | None = None
    """Epoch, origin and frame index of the latest batch that was accepted."""


class Peer:
    def __init__(self, member: Member, session: Session) -> None:
        self.member, self.session = member, session
        self.messages = Allowance(MAX_MESSAGES_PER_S, 2 * MAX_MESSAGES_PER_S)
        self.notice_allowance = Allowance(1, 128)
        self.frames_sent = self.frames_overloaded = 0
        self.snr_db: dict[int, float] = {}
        self.overloaded_s: dict[int, float] = {}
        self.told_dropped: Counter[str] = Counter()
        self._notes: dict[int, Notes] = {}
        self._notices: dict[str, tuple[Notice, float]] = {}

    def check(self, header: Header, batch: Batch, now_s: float) -> str | None:
        """Enter a batch in the account of frames. Return why it must be dropped, if it must."""
        session, dropped = self.session, self.member.dropped
        if header.sequence < session.sequence or session.ended_s is not None:
            return "out_of_order"
        if session.next_frame is not None and (missing := header.frames_before - session.next_frame) > 0:
            given_up = min(max(header.dropped_before - session.dropped_before, 0), missing)
            dropped.update(+Counter(receiver_queue=given_up, link=missing - given_up))
            self.frames_sent += missing
        n_frames = batch.n_frames
        session.sequence, session.dropped_before = header.sequence + 1, header.dropped_before
        session.next_frame = header.frames_before + n_frames
        self.frames_sent += n_frames
        if header.last:
            session.ended_s = now_s
        if cause := self._wrong_time(header, batch, now_s):
            dropped[cause] += n_frames
            return cause
        for run in batch.runs:
            self._notes[run.channel_hz] = run.notes
        return None

    def remember(self, notice: Notice, now_s: float) -> None:
        self._notices.pop(notice.kind, None)
        self._notices[notice.kind] = notice, now_s
        if len(self._notices) > MAX_NOTICE_KINDS:
            del self._notices[next(iter(self._notices))]

    def told_within(self, kind: str, span_s: float, now_s: float) -> bool:
        return kind in self._notices and now_s - self._notices[kind][1] < span_s

    def health(self, now_s: float, stepped_s: float) -> ReceiverHealth:
        member, hello = self.member, self.session.hello
        noise = {report.channel_hz: report for report in hello.noise}
        for by_channel in (self._notes, self.snr_db, self.overloaded_s):
            for channel_hz in by_channel.keys() - hello.channels_hz:
                del by_channel[channel_hz]
        channels = {
            channel_hz: ChannelHealth(
                floor_dbfs=float(notes[-1]["floor_dbfs"]),
                overload=now_s - self.overloaded_s.get(channel_hz, -math.inf) < OVERLOAD_SHOWN_S,
                low_gain=channel_hz in noise and noise[channel_hz].low_gain,
                spurs_hz=noise[channel_hz].spurs_hz if channel_hz in noise else (),
                snr_db=self.snr_db.get(channel_hz),
            )
            for channel_hz, notes in self._notes.items()
        }
        return ReceiverHealth(
            id=member.id,
            present=self.session.ended_s is None and member.advanced_s > -math.inf and member.streams(now_s),
            replay=member.pace != "live",
            last_seen_s=member.heard_s + stepped_s,
            lag_s=member.shown_lag_s,
            clock_offset_s=hello.clock_offset_s,
            gain_db=hello.gain_db,
            channels=channels,
            frames_sent=self.frames_sent,
            frames_used=member.used,
            frames_dropped=dict(member.dropped),
            notices=tuple(notice for notice, at_s in self._notices.values() if now_s - at_s < NOTICE_SHOWN_S),
            frames_overloaded=self.frames_overloaded,
            lost_samples=hello.lost_samples,
        )

    def _wrong_time(self, header: Header, batch: Batch, now_s: float) -> str | None:
        if header.last and not batch.runs:
            return None
        newest = max([batch.until_frame, *(run.end_frame for run in batch.runs)])
        if self.session.clock and self.session.clock[0] == header.clock_epoch:
            _, origin_s, frame = self.session.clock
            if abs(header.origin_s - origin_s) > MAX_JUMP_S + MAX_DRIFT * max(newest - frame, 0) * FRAME_S:
                return "time"
        if self.member.pace == "live":
            age_s = now_s - header.origin_s - newest * FRAME_S
            if not -MAX_AHEAD_S <= age_s <= MAX_AGE_S:
                return "time" if age_s < 0 else "stale"
        self.session.clock = header.clock_epoch, header.origin_s, newest
        return None

"""The centre's side of the link: admit receivers, pass their frames to the aligner, and answer them."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from sensed.fusion.aligner import Aligner
from sensed.fusion.lanes import Member
from sensed.fusion.peer import Peer, Session
from sensed.fusion.settings import MAX_PEERS
from sensed.link import wire
from sensed.link.listener import Incoming, Listener
from sensed.link.packing import Batch
from sensed.records import ChannelStatus, Notice, State
from sensed.service import unix_offset_s
from sensed.stream import MAX_RECEIVERS
from sensed.units import format_hz

MAX_CENTRE_CHANNELS = 256
MAX_LISTED_PEERS = 4 * MAX_PEERS
LISTED_S = 86_400.0
GONE_S = 15.0
"""After this long without a word, a receiver's place is given up."""
TAKEOVER_S = 1.0
GOODBYE_S = 5.0
ACK_EVERY = 16
FAR_OFF_CLOCK_S = 0.1
REPEAT_NOTICE_S = 600.0
REJECTIONS = (
    "malformed",
    "oversized",
    "version",
    "non_finite",
    "out_of_order",
    "time",
    "stale",
    "rate",
    "stranger",
    "limit",
)

_DROP_ADVICE = {
    "late": "arrived after their time had been decided. Check its network; for replays, use --expect and --start-time",
    "overrun": "were dropped because the centre cannot keep up. `sensed bench` says how many channels it can carry",
    "receiver_queue": "were dropped while its link was down or too slow. --wire-bits 8 halves the traffic",
}

log = logging.getLogger(__name__)


class Roster:
    def __init__(self, listener: Listener, aligner: Aligner, expect: int) -> None:
        self._listener, self._aligner, self._expect = listener, aligner, expect
        self._unix_at_start_s = unix_offset_s()
        self.stepped_s = 0.0
        """How far the host's date has moved from `now_s`."""
        self.peers: dict[str, Peer] = {}
        self.rejected = Counter(dict.fromkeys(REJECTIONS, 0))
        self.floor_resets = 0
        self._routes: dict[bytes, Peer] = {}
        self._claims: dict[str, tuple[int, float]] = {}
        """For an id in use: the session that asks for it too, and since when."""
        self._notices: list[Notice] = []
        aligner.holding = expect > 0

    @property
    def owes_goodbye(self) -> bool:
        sessions = (peer.session for peer in self._routes.values() if peer.member.reachable)
        return any(session.ended_s is not None and session.acknowledged < session.sequence for session in sessions)

    def now_s(self) -> float:
        """The link's clock: Unix time as of start-up, without the steps since."""
        return time.monotonic() + self._unix_at_start_s

    def read(self, budget_s: float) -> None:
        """Take waiting messages for at most `budget_s`, so that a flood leaves time to decide."""
        deadline_s = self.now_s() + budget_s
        for incoming in self._listener.receive():
            now_s = self.now_s()
            if cause := self._handle(incoming, now_s):
                self.rejected[cause] += 1
            if now_s > deadline_s:
                return

    def acknowledge(self) -> None:
        now_s = self.now_s()
        for peer in list(self._routes.values()):
            session = peer.session
            urgent = peer.member.pace == "lossless" or session.ended_s is not None
            if self._acknowledgeable(peer, now_s) - session.acknowledged >= (1 if urgent else ACK_EVERY):
                self._answer(peer, now_s, hello_sent_s=None)

    def feed_back(self, changes: Sequence[State], status: Mapping[int, ChannelStatus]) -> None:
        """Send each receiver the changes on its channels, or all their states if it may have missed one."""
        for peer in list(self._routes.values()):
            session = peer.session
            states = changes if session.knows_states else [State(hz, s.since_s, s.state) for hz, s in status.items()]
            own = [(s.channel_hz, s.start_s, s.state) for s in states if s.channel_hz in session.hello.channels_hz]
            session.knows_states = not own or self._send(peer, wire.States.model_construct(changes=tuple(own[-4096:])))

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def tidy(self) -> None:
        """The checks that a few times a second are enough for."""
        now_s = self.now_s()
        if abs((stepped_s := unix_offset_s() - self._unix_at_start_s) - self.stepped_s) > 0.01:
            log.warning("the host's clock stepped by %+.2f s; times follow it from here on", stepped_s - self.stepped_s)
            self.stepped_s = stepped_s
        for route, peer in list(self._routes.items()):
            member, session = peer.member, peer.session
            revoked = bool(session.key) and self._listener.name_of(session.key) != member.id
            if revoked or now_s - member.heard_s > GONE_S:
                if session.ended_s is None:
                    log.warning("receiver %s %s", member.id, "is no longer allowed" if revoked else "has gone")
                del self._routes[route]
                self._aligner.watch(member, ())
                continue
            if now_s - member.heard_s > 0.3 and member.reachable and session.ended_s is None:
                self._answer(peer, now_s, hello_sent_s=None)  # which fails if its connection has closed
            self._advise(peer, now_s)
        for name, peer in sorted(self.peers.items(), key=lambda item: item[1].member.heard_s):
            old = now_s - peer.member.heard_s > LISTED_S or len(self.peers) > MAX_LISTED_PEERS
            if old and self._routes.get(peer.session.route) is not peer:
                self._aligner.remove(self.peers.pop(name).member)
                self._claims.pop(name, None)

    def _handle(self, incoming: Incoming, now_s: float) -> str | None:
        peer = self._routes.get(incoming.route)
        if peer and peer.member.pace == "live" and not peer.messages.take(now_s):
            return "rate"
        try:
            message = wire.decode(incoming.data)
        except wire.BadMessage as bad:
            if bad.cause == "version":  # the answer's own version tells the other side
                self._refuse(incoming, "another version of the link")
            return bad.cause
        if isinstance(message, wire.Hello):
            return self._greet(incoming, message, now_s)
        if not isinstance(message, tuple):
            return "malformed"
        return (
            self._take(peer, *message, now_s)
            if peer and message[0].connection == peer.session.connection
            else "stranger"
        )

    def _take(self, peer: Peer, header: wire.Header, batch: Batch, now_s: float) -> str | None:
        member = peer.member
        member.heard_s = now_s
        cause = peer.check(header, batch, now_s)
        if cause is None and member.lanes.keys() != set(batch.channels_hz) and self._no_room(member, batch.channels_hz):
            cause = "limit"
            member.dropped["limit"] += batch.n_frames
        if cause is None and (batch.channels_hz or not header.last):
            self._aligner.put(member, batch, header.origin_s, now_s)
        if header.last and cause != "out_of_order":
            log.info("receiver %s has finished", member.id)
            self._aligner.watch(member, ())
        return cause

    def _greet(self, incoming: Incoming, hello: wire.Hello, now_s: float) -> str | None:
        name = self._listener.name_of(incoming.key) if incoming.key else hello.id
        if name is None:
            return self._refuse(incoming, "it no longer allows this receiver's key", "stranger")
        if (bound := self._routes.get(incoming.route)) and bound.member.id != name:
            return "malformed"
        peer = self.peers.get(name)
        if peer and peer.session.hello.session != hello.session and self._in_use(peer, hello, now_s):
            if peer.member.heard_s > self._claims[name][1] + 0.1:  # it spoke after the newcomer, so both are alive
                remedy = "its own key, from `sensed keygen`" if incoming.key else "its own --id"
                reason = f"another receiver is already running as {name!r}. Give each {remedy}"
                self._tell(
                    peer, "duplicate_id", f"A second receiver asked for the id {name!r}, and was refused.", now_s
                )
                self._listener.send(incoming.route, wire.Refusal(reason=reason, final=True))
            return None
        if not bound or bound.session.hello.session != hello.session:
            member = peer.member if peer else Member(name, hello.pace, now_s)
            if limit := self._no_room(member, hello.channels_hz) or self._full(peer, now_s):
                return self._refuse(incoming, limit, "limit")
            peer = self._admit(peer, member, Session(hello, incoming.route, incoming.key))
        assert peer
        peer.session.hello, peer.member.heard_s, peer.member.reachable = hello, now_s, True
        for report in hello.notices:
            if report.number >= peer.session.notices:
                peer.session.notices = min(report.number + 1, 2**63)
                if peer.notice_allowance.take(now_s):
                    self._notices.append(Notice(report.kind, report.message, report.channel_hz, name))
                    peer.remember(self._notices[-1], now_s)
        self._answer(peer, now_s, hello.sent_s)
        return None

    def _in_use(self, peer: Peer, hello: wire.Hello, now_s: float) -> bool:
        """Whether the receiver that has the id may still be running, as opposed to having been restarted."""
        name = peer.member.id
        claimant, since_s = self._claims.get(name, (None, -math.inf))
        if claimant != hello.session and now_s - since_s > TAKEOVER_S:
            self._claims[name] = hello.session, now_s
        if peer.session.ended_s is not None or now_s - peer.member.heard_s > TAKEOVER_S:
            return False
        self._answer(peer, now_s, hello_sent_s=None)
        return peer.member.reachable

    def _admit(self, peer: Peer | None, member: Member, session: Session) -> Peer:
        hello = session.hello
        if peer and self._routes.get(peer.session.route) is peer:
            del self._routes[peer.session.route]
        if peer and peer.session.hello.session == hello.session:
            known = peer.session
            known.route, known.key, known.connection, known.knows_states = (
                session.route,
                session.key,
                session.connection,
                False,
            )
        else:
            self._aligner.remove(member)
            fresh = Member(member.id, hello.pace, member.heard_s, used=member.used, dropped=member.dropped)
            peer = self.peers.setdefault(member.id, peer or Peer(fresh, session))
            peer.member, peer.session = fresh, session
            self._claims.pop(member.id, None)
            self._aligner.watch(fresh, hello.channels_hz)
            log.info("receiver %s joined, on %s", member.id, ", ".join(map(format_hz, hello.channels_hz)))
        self._routes[session.route] = peer
        if self._aligner.holding and len(self.peers) >= self._expect:
            self._aligner.holding = False
        return peer

    def _full(self, peer: Peer | None, now_s: float) -> str | None:
        others = [other for other in self._routes.values() if other is not peer and other.session.ended_s is None]
        full = sum(other.member.answers(now_s) for other in others) >= MAX_PEERS
        return f"it is full, with {MAX_PEERS} receivers" if full else None

    def _no_room(self, member: Member, channels_hz: Sequence[int]) -> str | None:
        if len(self._aligner.grids.keys() | channels_hz) > MAX_CENTRE_CHANNELS:
            return f"it cannot take more than {MAX_CENTRE_CHANNELS} channels. Use a second centre"
        if len(member.lanes.keys() | channels_hz) > 2 * wire.MAX_CHANNELS:
            return "this receiver changes its channels faster than they can be decided"
        for channel_hz in channels_hz:
            if not self._aligner.has_room(member, channel_hz, self.now_s()):
                return f"{format_hz(channel_hz)} already has {MAX_RECEIVERS} receivers, which is the limit"
        return None

    def _refuse(self, incoming: Incoming, reason: str, cause: str | None = None) -> str | None:
        self._listener.send(incoming.route, wire.Refusal(reason=reason, final=False))
        return cause

    def _acknowledgeable(self, peer: Peer, now_s: float) -> int:
        session, member = peer.session, peer.member
        if session.ended_s is not None:
            # The goodbye is answered last, so that the receiver stays to hear the states of its final frames.
            waits = member.lanes and not self._aligner.holding and now_s - session.ended_s < GOODBYE_S
            return session.sequence - bool(waits)
        return session.sequence if member.pace != "lossless" or self._aligner.wants(member) else session.acknowledged

    def _answer(self, peer: Peer, now_s: float, hello_sent_s: float | None) -> None:
        session = peer.session
        ack = wire.Ack.model_construct(
            id=peer.member.id,
            connection=session.connection,
            sequence=self._acknowledgeable(peer, now_s),
            notices=session.notices,
            floor_resets=self.floor_resets,
            hello_sent_s=hello_sent_s,
            now_s=now_s,
            stepped_s=self.stepped_s,
        )
        if self._send(peer, ack):
            session.acknowledged = ack.sequence

    def _send(self, peer: Peer, message: wire.Control) -> bool:
        sent = self._listener.send(peer.session.route, message)
        peer.member.reachable = sent is not None
        return bool(sent)

    def _advise(self, peer: Peer, now_s: float) -> None:
        offset_s = peer.session.hello.clock_offset_s
        if abs(offset_s) > FAR_OFF_CLOCK_S:
            way = "behind" if offset_s > 0 else "ahead of"
            message = f"Its clock is {abs(offset_s):.2f} s {way} the centre's. That is corrected, but run NTP on both."
            self._tell(peer, "clock_offset", message, now_s)
        for cause, advice in _DROP_ADVICE.items():
            # One that joins a running channel always loses its first second, which is no fault.
            news = peer.member.dropped[cause] - peer.told_dropped[cause]
            usual = 2000 * len(peer.session.hello.channels_hz) if cause == "late" else 0
            if news > usual and self._tell(peer, f"dropped_{cause}", f"{news} frames {advice}.", now_s):
                peer.told_dropped[cause] += news

    def _tell(self, peer: Peer, kind: str, message: str, now_s: float) -> bool:
        if due := not peer.told_within(kind, REPEAT_NOTICE_S, now_s):
            self._notices.append(Notice(kind, message, receiver=peer.member.id))
            peer.remember(self._notices[-1], now_s)
        return due

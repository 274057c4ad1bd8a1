"""A receiver's connection to one centre."""

import logging
import math
import secrets
import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import zmq
from zmq.utils.monitor import recv_monitor_message

from sensed.errors import InputError
from sensed.link import keys, wire
from sensed.link.clock import CentreClock
from sensed.link.outbox import Outbox
from sensed.link.packing import Batch
from sensed.outputs.lines import printable
from sensed.records import Notice, Occupancy, State
from sensed.service import unix_offset_s

HELLO_INTERVAL_S = 0.25
SILENT_S = 1.5
HANDSHAKE_S = 5.0
CLOCK_JUMP_S = 0.01

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    secret: str = field(repr=False)
    centre_key: str


@dataclass(frozen=True)
class Identity:
    id: str
    pace: wire.Pace
    gain_db: float | None = None
    noise: Callable[[], Sequence[wire.NoiseReport]] = tuple
    lost_samples: Callable[[], dict[str, int]] = dict


class Uplink:
    def __init__(
        self,
        context: zmq.Context[zmq.SyncSocket],
        address: str,
        identity: Identity,
        channels_hz: Sequence[int],
        credentials: Credentials | None = None,
    ) -> None:
        self.address, self.channels_hz = address, tuple(channels_hz)
        self.outbox = Outbox(identity.pace)
        self.floor_resets = 0
        """How many times the centre's operator has asked for one."""
        self._context, self._identity, self._credentials = context, identity, credentials
        self._session = secrets.randbits(63)
        self._clock = CentreClock()
        self._ack: wire.Ack | None = None
        self._notices: deque[wire.NoticeReport] = deque(maxlen=256)
        self._n_notices = self._clock_epoch = 0
        self._origin_s = math.nan
        self._states: dict[int, Occupancy] = {}
        self._trouble = ""
        self._hello_due_s = self._give_up_s = -math.inf
        self._open()

    @property
    def joined(self) -> bool:
        return self._ack is not None

    @property
    def delivered(self) -> bool:
        return self.outbox.empty and not self._notices

    def put(self, batch: Batch, origin_s: float, last: bool = False) -> None:
        """Queue `batch`. A radio's `origin_s` is on this host's monotonic clock."""
        self.channels_hz = batch.channels_hz or self.channels_hz
        self.outbox.put(batch, origin_s, time.monotonic(), last)

    def tell(self, notice: Notice) -> None:
        self._notices.append(
            wire.NoticeReport(
                number=self._n_notices, kind=notice.kind, message=notice.message[:1000], channel_hz=notice.channel_hz
            )
        )
        self._n_notices += 1

    def use(self, credentials: Credentials | None) -> None:
        if credentials != self._credentials:
            self._credentials, self._give_up_s = credentials, -math.inf

    def service(self) -> list[State]:
        """Send and receive what can be without waiting, and return the changes of state."""
        changes = self._receive()
        now_s = time.monotonic()
        if now_s > self._give_up_s:
            changes += self._reopen()
        if now_s >= self._hello_due_s:
            self._watch_handshake(now_s)
            self._hello_due_s = now_s + (HELLO_INTERVAL_S if self._send(self._hello(now_s)) else 0.02)
        self.outbox.expire(now_s)
        while self.joined and (message := self.outbox.next()) and self._send(self._stamped(*message)):
            self.outbox.sent(time.monotonic())
        return changes

    def close(self) -> None:
        self.socket.disable_monitor()
        self._monitor.close(linger=0)
        self.socket.close()

    def _open(self) -> None:
        socket = self.socket = self._context.socket(zmq.DEALER)
        # No ZMTP heartbeats: with a full queue they abort the process. The hellos do their job.
        socket.linger, socket.immediate, socket.maxmsgsize = 0, True, wire.MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in self.address
        if self._credentials:
            socket.curve_secretkey = keys.to_z85(self._credentials.secret)
            socket.curve_publickey = keys.to_z85(keys.public_key(self._credentials.secret))
            socket.curve_serverkey = keys.to_z85(self._credentials.centre_key)
        self._monitor = socket.get_monitor_socket(addr=f"inproc://monitor-{secrets.token_hex(8)}")
        self._hello_due_s, self._give_up_s = -math.inf, time.monotonic() + SILENT_S
        self._handshaking = self._explained = False
        try:
            socket.connect(self.address)
        except zmq.ZMQError:
            self.close()
            raise InputError(f"cannot connect to {self.address!r}: write --connect as tcp://HOST:PORT") from None

    def _reopen(self) -> list[State]:
        """ZeroMQ never retries after a refusal, and TCP takes minutes to give up, so start a new socket."""
        if self.joined:
            self._complain("it has stopped answering; trying again")
        elif not self._explained:
            self._complain("nothing answers; waiting for `sensed fusion` to start there")
        self._ack = None
        self.close()
        self._open()
        return self._changed([(channel_hz, time.time(), "unknown") for channel_hz in self._states])

    def _watch_handshake(self, now_s: float) -> None:
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            if event == zmq.EVENT_CONNECTED and not self.joined and not self._handshaking:
                self._handshaking, self._give_up_s = True, now_s + HANDSHAKE_S
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH and self._credentials:
                allow = f"{shlex.quote(self._identity.id)} {keys.public_key(self._credentials.secret)}"
                self._complain(f"it does not allow this receiver's key. Run there: sensed keygen allow {allow}")
                self._give_up_s = now_s + 0.5
            elif event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                self._complain("only one end uses keys, or that is no sensed centre. On loopback, give --curve to both")
            elif event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL and not self._explained:
                self._complain(
                    "it hung up. If that goes on, this receiver has the wrong key for it: repeat `sensed keygen "
                    "receiver` with the key that `sensed keygen centre` prints there"
                    if self._credentials
                    else "it hung up. If that goes on, it uses keys, so give --curve here, or it is no sensed centre"
                )

    def _complain(self, trouble: str) -> None:
        self._explained = True
        if trouble != self._trouble:
            self._trouble = trouble
            log.warning("centre %s: %s", self.address, trouble)

    def _receive(self) -> list[State]:
        changes: list[State] = []
        for _ in range(1000):
            if not zmq.zmq_poll([(self.socket, zmq.POLLIN)], 0):
                break
            try:
                message = wire.decode(self.socket.recv())
            except wire.BadMessage as bad:
                if bad.cause == "version":
                    self._complain("it speaks another version of the link. Install the same release on both")
                continue
            if isinstance(message, wire.Ack):
                self._acknowledged(message)
            elif isinstance(message, wire.States):
                changes += self._changed([change for change in message.changes if change[0] in self.channels_hz])
            elif isinstance(message, wire.Refusal):
                if message.final:
                    raise InputError(f"centre {self.address} refused this receiver: {printable(message.reason)}")
                self._complain(printable(message.reason))
        return changes

    def _acknowledged(self, ack: wire.Ack) -> None:
        now_s = time.monotonic()
        if self._ack is None or ack.connection != self._ack.connection:
            if ack.hello_sent_s is None:
                return
            log.info("joined the centre at %s as %s", self.address, ack.id)
            self.outbox.rewind()
            self._clock, self._trouble = CentreClock(), ""
        elif ack.floor_resets != self._ack.floor_resets:
            self.floor_resets += 1
        self._ack, self._give_up_s = ack, now_s + SILENT_S
        self.outbox.acknowledge(ack.sequence, ack.hello_sent_s)
        while self._notices and self._notices[0].number < ack.notices:
            self._notices.popleft()
        if ack.hello_sent_s is not None:
            self._clock.probe(ack.hello_sent_s, ack.now_s, now_s, unix_offset_s() - ack.stepped_s)

    def _changed(self, states: Sequence[tuple[int, float, Occupancy]]) -> list[State]:
        changes = []
        for channel_hz, start_s, state in states:
            if self._states.get(channel_hz, "unknown") != state:
                self._states[channel_hz] = state
                changes.append(State(channel_hz, start_s, state))
        return changes

    def _hello(self, now_s: float) -> bytes:
        identity = self._identity
        hello = wire.Hello(
            id=identity.id,
            session=self._session,
            pace=identity.pace,
            channels_hz=self.channels_hz,
            sent_s=now_s,
            clock_offset_s=self._clock.offset_s if identity.pace == "live" else 0.0,
            gain_db=identity.gain_db,
            noise=tuple(report for report in identity.noise() if report.channel_hz in self.channels_hz),
            lost_samples=identity.lost_samples(),
            notices=tuple(self._notices)[:16],
        )
        return wire.encode_control(hello)

    def _stamped(self, header: wire.Header, body: bytes) -> bytes:
        origin_s = header.origin_s + ((self._clock.shift_s or 0.0) if self._identity.pace == "live" else 0.0)
        if abs(origin_s - self._origin_s) > CLOCK_JUMP_S:
            self._clock_epoch = (self._clock_epoch + 1) % 2**16
        self._origin_s = origin_s
        assert self._ack
        header = replace(header, origin_s=origin_s, clock_epoch=self._clock_epoch, connection=self._ack.connection)
        return wire.encode_samples(header, body)

    def _send(self, data: bytes) -> bool:
        try:
            self.socket.send(data, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

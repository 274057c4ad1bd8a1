"""The centre's socket, and who may connect to it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from sensed.errors import InputError
from sensed.link import keys
from sensed.link.address import is_local
from sensed.link.wire import MAX_MESSAGE_BYTES, Control, encode_control

OWN_RECEIVER = "inproc://own-receiver"
"""Where `sensed run` connects its receiver, which needs no key."""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Incoming:
    route: bytes
    """Names the connection."""
    data: bytes
    """Empty, and so malformed, if the message had several parts."""
    key: str
    """The sender's public key in Z85, or empty without CURVE."""


class Listener:
    def __init__(self, context: zmq.Context[zmq.SyncSocket], address: str, state_dir: Path, curve: bool) -> None:
        self._state_dir = state_dir
        self._names: dict[str, str] = {}
        self._allowed_stamp: tuple[int, int] | None = None
        self._authenticator: ThreadAuthenticator | None = None
        self.curve = curve or not is_local(address)
        self.refused_keys = 0
        self._socket = context.socket(zmq.ROUTER)
        try:
            self._configure(context, address)
        except BaseException:
            self.close()
            raise
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._socket.bind(OWN_RECEIVER)

    def wait(self, timeout_s: float) -> None:
        self._socket.poll(round(timeout_s * 1000))

    def receive(self) -> Iterator[Incoming]:
        """The messages that are waiting. ZeroMQ takes them from the connections in turn."""
        while True:
            try:
                route = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            part = self._socket.recv(copy=False)
            message = Incoming(route, b"" if part.more else part.bytes, _user(part) if self.curve else "")
            while part.more:
                part = self._socket.recv(copy=False)
            yield message

    def send(self, route: bytes, message: Control) -> bool | None:
        """True if it was queued, False if that receiver is not reading, and None if its connection is gone."""
        try:
            self._socket.send_multipart([route, encode_control(message)], zmq.NOBLOCK)
        except zmq.ZMQError as error:
            return None if error.errno == zmq.EHOSTUNREACH else False
        return True

    def name_of(self, key: str) -> str | None:
        return self._names.get(key)

    def reload_keys(self) -> None:
        """Read the list of allowed receivers again, if it has changed."""
        if not self.curve:
            return
        try:
            status = keys.Allowed.path(self._state_dir).stat()
            stamp = status.st_ino, status.st_ctime_ns
        except OSError:
            stamp = 0, 0
        if stamp != self._allowed_stamp:
            self._allowed_stamp = stamp
            allowed = keys.Allowed.read(self._state_dir).receivers
            self._names = {keys.to_z85(key).decode(): name for name, key in allowed.items()}
            log.info("allowed receivers: %s", ", ".join(allowed) or "none yet; add one with `sensed keygen allow`")

    def callback(self, _domain: str, key: bytes) -> bool:
        """Called by the authenticator's thread for each handshake."""
        self.refused_keys += key.decode() not in self._names
        return key.decode() in self._names

    def close(self) -> None:
        self._socket.close()
        if self._authenticator:
            self._authenticator.stop()

    def _configure(self, context: zmq.Context[zmq.SyncSocket], address: str) -> None:
        socket = self._socket
        socket.linger, socket.router_mandatory = 200, True
        socket.maxmsgsize, socket.rcvhwm, socket.sndhwm = MAX_MESSAGE_BYTES + 1024, 64, 1000
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.ipv6 = 1, 60, "[" in address
        if self.curve:
            secret = keys.CentreSecret.read(self._state_dir).secret
            if secret is None:
                raise InputError(f"listening on {address} needs keys, and {self._state_dir} has none. {keys.SET_UP}")
            self.reload_keys()
            self._authenticator = ThreadAuthenticator(context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("sensed", self)
            socket.curve_server, socket.curve_secretkey = True, keys.to_z85(secret)
            socket.zap_domain = b"sensed"
        try:
            socket.bind(address.replace("://localhost:", "://127.0.0.1:"))
        except zmq.ZMQError as error:
            remedy = "Stop what is using it, or choose" if error.errno == zmq.EADDRINUSE else "Choose"
            raise InputError(
                f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}. {remedy} another --bind"
            ) from None


def _user(part: zmq.Frame) -> str:
    try:
        return str(part.get("User-Id"))
    except zmq.ZMQError:  # only OWN_RECEIVER has no handshake
        return ""

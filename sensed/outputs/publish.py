"""The records on a ZeroMQ PUB socket, as two frames: `TYPE CHANNEL_HZ`, and JSON."""

import json
from typing import Any

import zmq

from sensed.errors import InputError
from sensed.fusion.updates import Output, Update
from sensed.link.address import is_local
from sensed.outputs.following import present_state
from sensed.outputs.lines import record_fields

MAX_BACKLOG = 10_000
"""Records held for each subscriber."""


class Publisher(Output):
    name = "publish"

    def __init__(self, endpoint: str) -> None:
        if not is_local(endpoint):
            raise InputError(
                f"--publish {endpoint}: this socket has no keys, so it binds only loopback or ipc://, as in "
                "tcp://127.0.0.1:5556. Other hosts can read /api/stream or MQTT."
            )
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # XPUB is PUB to its subscribers, and tells us when one arrives.
        self._socket = self._context.socket(zmq.XPUB)
        self._socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        self._socket.setsockopt(zmq.XPUB_NODROP, 1)
        self._socket.setsockopt(zmq.SNDHWM, MAX_BACKLOG)
        self._socket.setsockopt(zmq.MAXMSGSIZE, 1024)
        self._socket.setsockopt(zmq.IPV6, "[" in endpoint)
        self._topics: set[bytes] = set()
        self._sequence = 0
        try:
            self._socket.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            self.close()
            raise InputError(
                f"cannot bind {endpoint}: {zmq.strerror(error.errno or 0)}. Choose another --publish."
            ) from None

    def handle(self, update: Update) -> None:
        joined = False
        while self._socket.poll(0):
            message = self._socket.recv()
            if message[:1] == b"\x01":
                self._topics.add(message[1:])
                joined = True
            else:
                self._topics.discard(message[1:])
        if not self._topics:
            return
        for record in update.records:
            self._send(record_fields(record) | {"seq": self._sequence})
            self._sequence += 1
        if joined:
            for status in update.channels.values():
                self._send(record_fields(present_state(status)) | {"repeat": True})

    def close(self) -> None:
        self._context.destroy(linger=200)

    def _send(self, fields: dict[str, Any]) -> None:
        frames = [f"{fields['type']} {fields.get('channel_hz', '')}".encode(), json.dumps(fields).encode()]
        try:
            self._socket.send_multipart(frames, zmq.NOBLOCK)
        except zmq.Again:
            # Somebody is full. Send to the rest; libzmq then skips that subscriber, unasked, until it catches up.
            self.lost += 1
            self._socket.setsockopt(zmq.XPUB_NODROP, 0)
            self._socket.send_multipart(frames)
            self._socket.setsockopt(zmq.XPUB_NODROP, 1)

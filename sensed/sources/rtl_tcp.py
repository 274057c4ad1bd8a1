"""An RTL-SDR behind an rtl_tcp server, which takes commands without ever answering them."""

import socket
import struct
from contextlib import suppress

from sensed.errors import InputError
from sensed.sources.live import Deliver, settled
from sensed.sources.tuners import Tuning, tuner_of

DEFAULT_PORT = 1234
CONNECT_S = 3.0
RETUNE_S = 0.3
SERVER_BUFFER_BYTES = 262_144
_HEADER = struct.Struct(">4sII")
_FREQUENCY, _RATE, _MANUAL_GAIN, _GAIN, _PPM, _AGC, _BIAS_TEE = 1, 2, 3, 4, 5, 8, 14


class RtlTcpFeed:
    stall_s = 3.0  # at the lowest rates, the server's first buffers alone take over a second

    def __init__(self, host: str, port: int, tuning: Tuning) -> None:
        self._tuning = tuning
        where = f"{host}:{port}"
        try:
            self._socket = socket.create_connection((host, port), CONNECT_S)
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"cannot reach rtl_tcp at {where} ({getattr(error, 'strerror', None) or error}). Start it there; "
                "it takes other hosts only with `rtl_tcp -a ADDRESS`"
            ) from None
        try:
            self._greet(where)
        except InputError:
            self._socket.close()
            raise
        except OSError as error:
            self._socket.close()
            raise InputError(
                f"rtl_tcp at {where} did not start streaming ({error.strerror or error}). It serves one client at a "
                "time: stop the other, or restart the server"
            ) from None

    def _greet(self, where: str) -> None:
        header = b""
        while len(header) < _HEADER.size and (part := self._socket.recv(_HEADER.size - len(header))):
            header += part
        if len(header) < _HEADER.size or not header.startswith(b"RTL0"):
            raise InputError(f"what answers at {where} is not rtl_tcp: check the port, usually {DEFAULT_PORT}")
        tuning = self._tuning
        self.tuner = tuner_of(_HEADER.unpack(header)[1], may_upconvert=True)
        self.tuner.check(tuning)
        self.gain_db = self.tuner.gain_db(tuning)
        commands = {
            _RATE: round(tuning.rate_hz),
            _PPM: tuning.ppm,
            _FREQUENCY: round(tuning.center_hz),
            _AGC: 0,
            _MANUAL_GAIN: 1,
            _GAIN: round(10 * self.gain_db),
        } | ({_BIAS_TEE: 1} if tuning.bias_tee else {})
        self._socket.sendall(b"".join(_command(*command) for command in commands.items()))
        self._socket.settimeout(None)

    def stream(self, deliver: Deliver) -> None:
        # The server starts at its previous settings.
        stale_bytes = max(2 * round(RETUNE_S * self._tuning.rate_hz), SERVER_BUFFER_BYTES)
        deliver = settled(deliver, stale_bytes, SERVER_BUFFER_BYTES, self._tuning.rate_hz)
        with self._socket:
            while data := self._socket.recv(SERVER_BUFFER_BYTES):
                deliver(data)
        raise OSError("the server closed the connection")

    def stop(self) -> None:
        with suppress(OSError):
            if self._tuning.bias_tee:
                self._socket.send(_command(_BIAS_TEE, 0), socket.MSG_DONTWAIT)
            self._socket.shutdown(socket.SHUT_RDWR)


def _command(code: int, argument: int) -> bytes:
    return struct.pack(">BI", code, argument & 0xFFFFFFFF)

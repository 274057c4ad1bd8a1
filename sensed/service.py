"""Being a daemon: signals, systemd's notifications, and the host's two clocks."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Requests:
    """What signals have asked of a daemon's loop."""

    stop: bool = False
    reloads: int = 0


@contextlib.contextmanager
def signals() -> Iterator[Requests]:
    """SIGTERM and SIGINT ask for a clean stop, and SIGHUP for a reload. A second Ctrl-C stops at once."""
    requests = Requests()

    def handle(number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            requests.reloads += 1
        elif number == signal.SIGINT and requests.stop:
            raise KeyboardInterrupt
        else:
            requests.stop = True

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}
    try:
        yield requests
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def notify(message: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    """Fed from the processing loop, so that systemd restarts a daemon whose loop has stopped."""

    def __init__(self) -> None:
        self._interval_s = float(os.environ.get("WATCHDOG_USEC") or "inf") / 1e6 / 3
        self._fed_s = time.monotonic()

    def feed(self) -> None:
        if time.monotonic() - self._fed_s >= self._interval_s:
            self._fed_s = time.monotonic()
            notify("WATCHDOG=1")


def unix_offset_s() -> float:
    """Unix time less monotonic time, which changes only when the host's clock steps."""
    while True:
        before_s, unix_s = time.monotonic(), time.time()
        if time.monotonic() - before_s < 1e-4:  # or else the scheduler came between the two readings
            return unix_s - before_s

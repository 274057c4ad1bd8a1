"""A TCP proxy on loopback whose link can be cut or delayed."""

import contextlib
import queue
import socket
import threading
import time
from typing import Self


class Proxy:
    def __init__(self, address: str) -> None:
        """`address` is the centre's, as tcp://127.0.0.1:PORT."""
        self._target = "127.0.0.1", int(address.rpartition(":")[2])
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self.delay_s = 0.0
        """Each way."""
        self.sent_bytes = 0
        """Towards the centre."""
        self._cut = False
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _shut(self._server)
        self._server.close()
        self.cut()

    def cut(self) -> None:
        """Close the connections, losing what is on its way, and hang up on new ones."""
        self._cut = True
        for connection in list(self._connections):
            _shut(connection)

    def mend(self) -> None:
        self._cut = False

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._server.accept()[0],), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            self._connections |= {near, far}
            if not self._cut:
                back = threading.Thread(target=self._carry, args=(far, near, False), daemon=True)
                back.start()
                self._carry(near, far, True)
                back.join()
            self._connections -= {near, far}

    def _carry(self, source: socket.socket, sink: socket.socket, counted: bool) -> None:
        on_the_way: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()

        def deliver() -> None:
            with contextlib.suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for due_s, data in iter(on_the_way.get, None):
                    time.sleep(max(due_s - time.monotonic(), 0))
                    sink.sendall(data)
            _shut(sink)
            _shut(source)

        (deliverer := threading.Thread(target=deliver, daemon=True)).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.sent_bytes += len(data) * counted
                on_the_way.put((time.monotonic() + self.delay_s, data))
        on_the_way.put(None)
        deliverer.join()


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

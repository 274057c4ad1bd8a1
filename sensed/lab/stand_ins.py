"""Cheap stand-ins for radios, so that one machine can load a daemon without the load drowning the measurement."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Sequence
from itertools import count
from typing import Self

import numpy as np
import zmq

from sensed.lab.scenes import Packet, Scene
from sensed.link.packing import Batch, PackedRun
from sensed.link.uplink import Identity, Uplink
from sensed.receiver.pipeline import Pipeline
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S

LOOP_FRAMES = 1536
MESSAGE_FRAMES = 8
HELD_S = 1.0
"""A receiver's first second comes all at once, and the centre's memory peaks then."""
DONGLE_BUFFER_BYTES = 32_768


def recorded_loop(receiver: int, busy: bool) -> PackedRun:
    """Two seconds of one channel through the real front end. A busy one has 46 ms packets for half of the time."""
    lead_s = 1.2
    packets = [Packet(lead_s + 0.02 + 0.092 * n, 0.046, (10, 0, -5)[n % 3]) for n in range(21 * busy)]
    source = Scene(lead_s + LOOP_FRAMES * FRAME_S, CHANNEL_RATE_HZ, packets, seed=5).source(receiver)
    pipeline = Pipeline("loop", source.info, [])
    batches = [batch for block in source.blocks() for batch in pipeline.process(block)] + pipeline.flush()
    runs = [run for batch in batches for run in batch.runs]
    arrays = (np.concatenate([getattr(run, name) for run in runs]) for name in ("codes", "peaks", "notes"))
    return PackedRun(0, 0, *(array[-LOOP_FRAMES:] for array in arrays))


def looped_batch(loop: PackedRun, channels_hz: Sequence[int], first_frame: int) -> Batch:
    """One message's worth, with each channel at another place in the loop."""
    runs = []
    for number, channel_hz in enumerate(channels_hz):
        at = (first_frame + 23 * MESSAGE_FRAMES * number) % LOOP_FRAMES
        part = slice(at, at + MESSAGE_FRAMES)
        runs.append(PackedRun(channel_hz, first_frame, loop.codes[part], loop.peaks[part], loop.notes[part]))
    return Batch(tuple(channels_hz), first_frame, first_frame + MESSAGE_FRAMES, runs)


class LiveFeeders:
    """Receivers that send prepared frames in real time, over the real link, from one thread."""

    def __init__(self, address: str, loops: Sequence[PackedRun], channels_hz: Sequence[int], hold: bool = True) -> None:
        self._held_s, self._stop = HELD_S if hold else 0.0, threading.Event()
        self._thread = threading.Thread(target=self._feed, args=(address, loops, channels_hz))
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _feed(self, address: str, loops: Sequence[PackedRun], channels_hz: Sequence[int]) -> None:
        with zmq.Context() as context, contextlib.ExitStack() as links_open:
            links = [
                links_open.enter_context(
                    contextlib.closing(Uplink(context, address, Identity(f"r{n}", "live"), channels_hz))
                )
                for n in range(len(loops))
            ]
            while not all(link.joined for link in links) and not self._stop.wait(0.005):
                for link in links:
                    link.service()
            origin_s = time.monotonic() - self._held_s
            for first in count(0, MESSAGE_FRAMES):
                if self._stop.wait(origin_s + (first + MESSAGE_FRAMES) * FRAME_S - time.monotonic()):
                    return
                for link, loop in zip(links, loops, strict=True):
                    link.put(looped_batch(loop, channels_hz, first), origin_s)
                    link.service()


class RadioServer:
    """An rtl_tcp server that loops cu8 samples in real time. Like a dongle, it sends a buffer only once it is full."""

    def __init__(self, samples: bytes, rate_hz: float, began_s: float) -> None:
        """The loop has been on the air since `began_s`, on the monotonic clock."""
        self._server, self._began_s = socket.create_server(("127.0.0.1", 0)), began_s
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._serve, args=(samples, rate_hz), daemon=True).start()

    def _serve(self, samples: bytes, rate_hz: float) -> None:
        ring = memoryview(samples + samples[:DONGLE_BUFFER_BYTES])
        with self._server, self._server.accept()[0] as client, contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(struct.pack(">4sII", b"RTL0", 5, 29))  # an R820T
            for sent in count(2 * int((time.monotonic() - self._began_s) * rate_hz), DONGLE_BUFFER_BYTES):
                time.sleep(max(self._began_s + (sent + DONGLE_BUFFER_BYTES) / 2 / rate_hz - time.monotonic(), 0))
                client.sendall(ring[sent % len(samples) :][:DONGLE_BUFFER_BYTES])

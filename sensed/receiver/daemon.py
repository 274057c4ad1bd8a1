"""`sensed su`: one loop that reads a source, runs the front end and serves the links."""

import logging
import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import zmq

from sensed.detect.site import load_site
from sensed.dsp.channeliser import BLOCK_FRAMES
from sensed.errors import InputError, RunError
from sensed.link.packing import Batch
from sensed.link.uplink import Credentials, Identity, Uplink
from sensed.link.wire import Pace, bits_per_second
from sensed.receiver.channels import DEFAULT_RADIO_CHANNEL_HZ, channels_for_sources
from sensed.receiver.opening import default_id, open_source
from sensed.receiver.pacing import cut
from sensed.receiver.pipeline import Pipeline
from sensed.receiver.routes import credentials, key_name, needs_keys, plan_routes
from sensed.receiver.settings import ReceiverOptions
from sensed.records import Record
from sensed.service import Requests, unix_offset_s
from sensed.settings import as_receiver_id, recording_id
from sensed.sources.base import Block
from sensed.sources.live import LiveSource
from sensed.sources.recording import Recording
from sensed.state import state_path
from sensed.stream import FRAME_S
from sensed.units import format_hz

PACED_BLOCK_S = BLOCK_FRAMES * FRAME_S
CATCH_UP_S = 3.0
"""A replay whose --start-time is this recent catches up with it, so that those started together stay together."""
POLL_S = 0.05
TEND_S = 0.1
STOP_WAIT_S = 1.5
DELIVERY_WAIT_S = 30.0

log = logging.getLogger(__name__)


class Receiver:
    """Whatever is wrong with the options or the source is raised by the constructor."""

    def __init__(
        self, options: ReceiverOptions, context: zmq.Context[zmq.SyncSocket], requests: Requests, *, alone: bool = False
    ) -> None:
        """`alone` says that no other receiver can have made up the same id."""
        self._options, self._requests = options, requests
        self._state_dir = state_path(options.state_dir)
        self._reloads = self._floor_resets = self._told_dropped = 0
        self._told_s = self._tend_due_s = -math.inf
        self._origin_s = 0.0
        self._emit: Callable[[Sequence[Record]], None] = lambda records: None
        self._alive: Callable[[], None] = lambda: None
        keyed = [needs_keys(text.partition("=")[0], options.curve) for text in options.connect]
        given_id = key_name(self._state_dir, options.id) if any(keyed) else options.id
        with ExitStack() as undo:
            if options.replay is None and not (options.channel or options.plan):
                options = options.model_copy(update={"channel": [DEFAULT_RADIO_CHANNEL_HZ]})
            self._source = open_source(
                options, options, options.replay, options.speed == 1 and options.start_time is None
            )
            undo.callback(self._source.close)
            if options.loop and not isinstance(self._source, Recording):
                raise InputError("a pipe can be read only once: leave out --loop, or replay a file")
            wanted = channels_for_sources(options, [self._source])
            info = self._source.info
            self._pace: Pace = "live" if info.live else "paced" if options.speed else "lossless"
            if options.replay is None:
                self.id = given_id or default_id(options.device, options.rtl_tcp)
            else:
                name = recording_id(info.name)
                self.id = given_id or (name if alone else as_receiver_id(f"{name[:50]}-{os.getpid()}"))
            site = load_site(self._state_dir, self.id)
            patient = self._pace == "lossless" and bool(info.total_samples)
            self._pipeline = Pipeline(
                self.id,
                info,
                wanted,
                wire_bits=options.wire_bits,
                spurs_hz=options.spur,
                site=site,
                patient=patient,
            )
            self._routes = plan_routes(options.connect, self._pipeline.channels_hz)
            identity = Identity(self.id, self._pace, info.gain_db, self._pipeline.noise, self._lost_samples)
            self._uplinks: list[Uplink] = []
            for route in self._routes:
                channels_hz = route.carried(self._pipeline.channels_hz)
                self._uplinks.append(Uplink(context, route.address, identity, channels_hz, self._keys(route.address)))
                undo.callback(self._uplinks[-1].close)
                log.info(
                    "%s sends %s to %s, which needs %.1f Mbit/s%s",
                    self.id,
                    ", ".join(map(format_hz, channels_hz)),
                    "its own centre" if alone else route.address,
                    len(channels_hz) * bits_per_second(options.wire_bits) / 1e6,
                    f"; calibrated, from {self._state_dir}" if site else "",
                )
            self.close = undo.pop_all().close

    def run(self, emit: Callable[[Sequence[Record]], None], alive: Callable[[], None]) -> None:
        """Run until the source ends or a stop is asked for. `alive` is called while the loop turns."""
        self._emit, self._alive = emit, alive
        try:
            source = self._source
            for block in self._live_blocks(source) if isinstance(source, LiveSource) else self._replayed_blocks():
                self._send(self._pipeline.process(block))
                self._serve()
                if self._pace == "lossless":
                    self._wait_until(lambda: not self._congested)
                if self._requests.stop:
                    break
        except InputError:
            if self._pace != "live" and all(link.joined for link in self._uplinks):
                self._finish()  # what was read before the file went bad is still worth deciding
            raise
        self._finish()

    def _live_blocks(self, source: LiveSource) -> Iterator[Block]:
        offset_s = unix_offset_s()
        for block in source.blocks():
            # If the date has just stepped, there is no telling on which side of the step this block was stamped.
            before_s, offset_s = offset_s, unix_offset_s()
            if block.time_s is not None and len(block.iq) and abs(offset_s - before_s) < 1e-3:
                self._origin_s = block.time_s - offset_s - block.first_sample / source.info.rate_hz
            yield block
            # Waking costs more than most of the work, so sleep through the radio's buffers until frames are due.
            give_up_s, waiting = time.monotonic() + POLL_S, not source.reached(self._pipeline.due_sample())
            while waiting and (left_s := give_up_s - time.monotonic()) > 0:
                waiting = not self._poll(left_s, source.alarm)

    def _replayed_blocks(self) -> Iterator[Block]:
        options, rate_hz = self._options, self._source.info.rate_hz
        self._wait_until(lambda: all(link.joined for link in self._uplinks))
        self._origin_s = time.time() if options.start_time is None else options.start_time
        wait_s = self._origin_s - time.time()
        began_s = time.monotonic() + (wait_s if wait_s > -CATCH_UP_S else 0.0)
        if wait_s > 1:
            log.info("waiting %.0f s for --start-time", wait_s)
        self._wait_until(lambda: False, began_s)
        if options.speed is None:
            yield from self._repeated()
            return
        for piece in cut(self._repeated(), self._pipeline.due_sample, round(PACED_BLOCK_S * rate_hz)):
            self._wait_until(lambda: False, began_s + (piece.first_sample + len(piece.iq)) / rate_hz / options.speed)
            # After a stall, catch up no faster than the link takes it, or the backlog would sit in memory.
            self._wait_until(lambda: not self._congested, time.monotonic() + PACED_BLOCK_S / 2)
            yield piece

    @property
    def _congested(self) -> bool:
        return any(link.outbox.backed_up for link in self._uplinks)

    def _repeated(self) -> Iterator[Block]:
        offset = end = 0
        while True:
            for block in self._source.blocks():
                end = offset + block.first_sample + len(block.iq)
                yield replace(block, first_sample=offset + block.first_sample)
            if not self._options.loop or end == offset:
                return
            offset = end

    def _finish(self) -> None:
        self._send(self._pipeline.flush())
        for link in self._uplinks:
            link.put(Batch((), 0, 0, []), self._origin_s, last=True)
        give_up_s = math.inf
        self._tend()
        self._serve()
        while not all(link.delivered for link in self._uplinks):
            now_s = time.monotonic()
            joined = all(link.joined or link.delivered for link in self._uplinks)
            if self._requests.stop:
                give_up_s = min(give_up_s, now_s + (STOP_WAIT_S if joined else 0.0))
            elif joined or self._pace == "lossless":
                give_up_s = math.inf
            else:
                give_up_s = min(give_up_s, now_s + DELIVERY_WAIT_S)
            if now_s >= give_up_s:
                if self._requests.stop:
                    break
                raise RunError(f"the source has ended, and no centre took its last frames for {DELIVERY_WAIT_S:.0f} s")
            self._poll(POLL_S)
        for link in self._uplinks:
            log.info("made %d frames for %s, and dropped %d", link.outbox.frames, link.address, link.outbox.dropped)

    def _send(self, batches: list[Batch]) -> None:
        for batch in batches:
            for route, link in zip(self._routes, self._uplinks, strict=True):
                whole = len(self._routes) == 1
                link.put(batch if whole else batch.only(route.carried(batch.channels_hz)), self._origin_s)

    def _wait_until(self, condition: Callable[[], bool], deadline_s: float = math.inf) -> None:
        while not (condition() or self._requests.stop) and (left_s := deadline_s - time.monotonic()) > 0:
            self._poll(min(left_s, POLL_S))

    def _poll(self, timeout_s: float, *alarms: socket.socket) -> bool:
        """Wait for a centre, and serve it. Returns whether an alarm rang: its caller serves after the work."""
        sockets: list[Any] = [link.socket for link in self._uplinks]
        ready = zmq.zmq_poll([(one, zmq.POLLIN) for one in (*sockets, *alarms)], math.ceil(timeout_s * 1000))
        if not ready or ready[0][0] in sockets:
            self._serve()
        return bool(ready) and ready[-1][0] not in sockets

    def _serve(self) -> None:
        if time.monotonic() >= self._tend_due_s:
            self._tend()
        for link in self._uplinks:
            if states := link.service():
                self._emit(states)

    def _tend(self) -> None:
        """All that can wait a moment."""
        self._alive()
        self._tend_due_s = time.monotonic() + TEND_S
        floor_resets = sum(link.floor_resets for link in self._uplinks)
        if (self._reloads, self._floor_resets) != (self._requests.reloads, floor_resets):
            self._reloads, self._floor_resets = self._requests.reloads, floor_resets
            self._reload()
        notices = self._pipeline.take_notices()
        if isinstance(self._source, LiveSource):
            notices += [replace(notice, receiver=self.id) for notice in self._source.take_notices()]
        for notice in notices:
            for link in self._uplinks:
                if notice.channel_hz is None or notice.channel_hz in link.channels_hz or link is self._uplinks[0]:
                    link.tell(notice)
        if notices:
            self._emit(notices)
        dropped = sum(link.outbox.dropped for link in self._uplinks)
        if dropped > self._told_dropped and time.monotonic() - self._told_s > 60:
            log.warning("%d frames dropped so far, since the centre was away or the link too slow", dropped)
            self._told_dropped, self._told_s = dropped, time.monotonic()

    def _reload(self) -> None:
        try:
            for link in self._uplinks:
                link.use(self._keys(link.address))
            site = load_site(self._state_dir, self.id)
        except InputError as error:
            log.warning("keeping the keys and calibration in use: %s", error)
            site = self._pipeline.site
        self._send(self._pipeline.reset_floor(site))
        log.info("reloaded keys and calibration, and reset the floor")

    def _lost_samples(self) -> dict[str, int]:
        return self._source.lost_samples if isinstance(self._source, LiveSource) else {}

    def _keys(self, address: str) -> Credentials | None:
        return credentials(self._state_dir, self.id, address) if needs_keys(address, self._options.curve) else None

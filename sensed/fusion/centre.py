"""`sensed fusion`: one loop that reads the link, aligns, decides, and hands the records on."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import zmq

from sensed.detect.decider import Decider
from sensed.detect.registry import load_detector
from sensed.detect.site import load_sites
from sensed.errors import InputError
from sensed.fusion.aligner import BATCH_FRAMES, Aligner, decide_aligned
from sensed.fusion.cores import on_cores, usable_cores
from sensed.fusion.grid import Aligned
from sensed.fusion.http import HttpServer
from sensed.fusion.roster import MAX_CENTRE_CHANNELS, Roster
from sensed.fusion.settings import CentreOptions
from sensed.fusion.updates import Feed, Output, Update
from sensed.link.listener import Listener
from sensed.outputs.build import open_outputs
from sensed.outputs.metrics import Metrics
from sensed.records import ChannelStatus, Event, Record, State
from sensed.service import Requests
from sensed.state import sole_centre, state_for_writing
from sensed.stream import AlignedRun

STEP_S = 0.004
"""The shortest time between two batches. Shorter would cost more in overhead than it gains in latency."""
TURN_S = 0.002
LONG_STEP_S = 0.15
"""A centre that is behind sizes its batches to take less than this, so that it keeps answering its receivers."""
MIN_BATCH_FRAMES = 16
MAX_BATCH_ROWS = 2048
"""Frames of all receivers and channels in one batch. More would gain no speed, and they take 4 kB each."""
STATUS_S = 0.05
TIDY_S = 0.25
STALL_S = 0.5
UNHEALTHY_S = 10.0
CLOSE_S = 3.0

log = logging.getLogger(__name__)


class Centre:
    """Whatever is wrong with the options is raised by the constructor."""

    def __init__(
        self,
        options: CentreOptions,
        context: zmq.Context[zmq.SyncSocket],
        requests: Requests,
        outputs: Sequence[Output],
    ) -> None:
        self._requests, self._reloads = requests, 0
        self._state_dir = state_for_writing(options.state_dir)
        self._latest = Update(time.time())
        self._feeds: list[Feed] = []
        self._runs: list[AlignedRun] = []
        self._decided_s = self._status_s = self._tidied_s = -math.inf
        self._turned_s, self._batch_frames = time.monotonic(), 4 * MIN_BATCH_FRAMES
        with ExitStack() as undo:
            self._listener = Listener(context, options.bind, self._state_dir, options.curve)
            undo.callback(self._listener.close)
            http = HttpServer(options)
            undo.callback(http.close)
            self._decider = Decider(
                on_cores(load_detector(options.detector), options.threads or usable_cores()),
                pf=options.pf,
                false_events_per_hour=options.false_events_per_hour,
                frames=options.frames,
                sites=load_sites(self._state_dir),
                combine=options.combine,
                paced=self._is_paced,
            )
            undo.enter_context(sole_centre(self._state_dir))
            self._aligner = Aligner()
            self._roster = Roster(self._listener, self._aligner, options.expect)
            configured, routes = open_outputs(options, self._state_dir, lambda: self._latest)
            self._feeds = [Feed(output) for output in (*outputs, *configured)]
            undo.callback(self._close_feeds)
            self._wants_runs = any(feed.output.wants_runs for feed in self._feeds)
            self._metrics = Metrics(lambda: self._latest, self._feeds, self._rejected)
            http.serve(routes, self._metrics.registry, lambda: time.monotonic() - self._turned_s < UNHEALTHY_S)
            self.close = undo.pop_all().close
        self.address, self.page = self._listener.address, http.url
        log.info(
            "listening on %s%s; page at %s; state in %s",
            self.address,
            " with keys" * self._listener.curve,
            self.page,
            self._state_dir,
        )
        if options.expect:
            log.info("holding decisions until %d receivers have joined", options.expect)

    def run(self, alive: Callable[[], None], finished: Callable[[], bool]) -> None:
        """Run until `finished`, then decide what has arrived and close the open events."""
        work_s = 0.0
        while not finished():
            alive()
            waited_from_s = time.monotonic()
            if not self._aligner.behind:
                time.sleep(max(max(self._decided_s + STEP_S, self._turned_s + TURN_S) - waited_from_s, 0))
                self._listener.wait(STATUS_S if self._aligner.queued else TIDY_S)
            if time.monotonic() - waited_from_s > STALL_S or work_s > STALL_S:
                # This process was held up. Let everyone's backlog come in before judging who is absent.
                self._roster.read(STALL_S)
                time.sleep(0.05)
            self._turned_s = time.monotonic()
            self._roster.read(max(work_s, STEP_S))
            read_s = time.monotonic()
            self._step()
            work_s = time.monotonic() - read_s
            if work_s > LONG_STEP_S:
                self._batch_frames = max(self._batch_frames // 2, MIN_BATCH_FRAMES)
            elif work_s < LONG_STEP_S / 3 and self._aligner.behind:
                n_lanes = sum(len(grid.lanes) for grid in self._aligner.grids.values())
                most = max(MAX_BATCH_ROWS // max(n_lanes, 1), MIN_BATCH_FRAMES)
                self._batch_frames = min(self._batch_frames * 2, BATCH_FRAMES, most)
        self._finish()

    def _step(self, extra: Callable[[], list[Record]] = list) -> None:
        if tidy := self._turned_s - self._tidied_s >= TIDY_S * 0.9:
            self._tidied_s = self._turned_s
            self._reload()
            self._roster.tidy()
        aligned = self._dated(self._aligner.take(self._roster.now_s(), self._batch_frames))
        records: list[Record] = [*self._roster.take_notices(), *decide_aligned(self._decider, aligned), *extra()]
        runs = [item for item in aligned if isinstance(item, AlignedRun)]
        self._runs += runs if self._wants_runs else []
        self._decided_s = self._turned_s if runs else self._decided_s
        self._note(runs, records)
        # A receiver that is saying goodbye may be gone at once, and whoever waited for it expects final totals.
        eventful = tidy or bool(records) or self._roster.owes_goodbye
        due = eventful or (bool(runs) and self._turned_s - self._status_s >= STATUS_S)
        if due:
            self._status_s, now_s, stepped_s = self._turned_s, self._roster.now_s(), self._roster.stepped_s
            health = self._latest.receivers
            if tidy or self._roster.owes_goodbye:
                health = {name: peer.health(now_s, stepped_s) for name, peer in self._roster.peers.items()}
            self._latest = Update(time.time(), channels=self._channels(), receivers=health)
        self._roster.feed_back([record for record in records if isinstance(record, State)], self._latest.channels)
        self._metrics.count(records, self._latest.channels if due else {})
        self._roster.acknowledge()
        if eventful or len(self._runs) > 64:
            update, self._runs = replace(self._latest, records=records, runs=self._runs), []
            for feed in self._feeds:
                feed.put(update)

    def _is_paced(self, channel_hz: int) -> bool:
        grid = self._aligner.grids.get(channel_hz)
        return grid is not None and any(lane.member.pace != "lossless" for lane in grid.lanes)

    def _dated(self, aligned: list[Aligned]) -> list[Aligned]:
        """Radios' frames are timed by a clock that never steps. Records follow the host's date."""
        if not (stepped_s := self._roster.stepped_s):
            return aligned
        live = {channel_hz for channel_hz, grid in self._aligner.grids.items() if grid.live}
        return [
            replace(item, start_s=item.start_s + stepped_s)
            if isinstance(item, AlignedRun) and item.channel_hz in live
            else item
            for item in aligned
        ]

    def _note(self, runs: list[AlignedRun], records: list[Record]) -> None:
        now_s, peers = self._roster.now_s(), self._roster.peers
        if (arrived_s := self._aligner.oldest_arrival_s) < math.inf:
            self._metrics.latency.observe(now_s - arrived_s)
        for run in runs:
            if run.notes["overload"].any():
                for name, count in zip(run.receivers, (run.notes["overload"] > 0).sum(axis=0).tolist(), strict=True):
                    if count and name in peers:
                        peers[name].overloaded_s[run.channel_hz] = now_s
                        peers[name].frames_overloaded += count
        for record in records:
            for heard in record.heard if isinstance(record, Event) else ():
                if heard.id in peers and record.channel_hz is not None:
                    peers[heard.id].snr_db[record.channel_hz] = heard.snr_db

    def _channels(self) -> dict[int, ChannelStatus]:
        """The decider's channels, and as unknown those that are announced but have had no frame yet."""
        status, watched = self._decider.status(), self._aligner.grids
        for channel_hz in watched.keys() - status.keys():
            now_s = time.time()
            counts = {"occupied": 0, "vacant": 0, "unknown": 0}
            waiting = ChannelStatus(channel_hz, "unknown", now_s, now_s, (), None, math.inf, None, counts)  # type: ignore[arg-type]
            status[channel_hz] = self._latest.channels.get(channel_hz, waiting)
        for channel_hz in [hz for hz in status if hz not in watched][: max(len(status) - MAX_CENTRE_CHANNELS, 0)]:
            self._decider.forget(channel_hz)
            self._metrics.forget(channel_hz)
            del status[channel_hz]
        return dict(sorted(status.items()))

    def _reload(self) -> None:
        asked, self._reloads = self._reloads != self._requests.reloads, self._requests.reloads
        self._roster.floor_resets += asked
        try:
            self._listener.reload_keys()
            if asked:
                self._decider.sites = load_sites(self._state_dir)
                log.info("reloaded keys and calibration, and asked the receivers to reset their floors")
        except InputError as error:
            log.warning("keeping the keys and calibration in use: %s", error)

    def _rejected(self) -> dict[str, int]:
        return {**self._roster.rejected, "key": self._listener.refused_keys}

    def _finish(self) -> None:
        self._roster.read(STALL_S)
        for peer in self._roster.peers.values():
            self._aligner.watch(peer.member, ())
        deadline_s = time.monotonic() + CLOSE_S
        self._step()
        while self._aligner.behind and time.monotonic() < deadline_s:
            self._step()
        for peer in self._roster.peers.values():
            self._aligner.remove(peer.member)
        self._tidied_s = -math.inf
        self._step(self._decider.flush)
        for name, health in self._latest.receivers.items():
            dropped = ", ".join(f"{count} {cause}" for cause, count in health.frames_dropped.items() if count)
            log.info("receiver %s: %d frames used, dropped: %s", name, health.frames_used, dropped or "none")

    def _close_feeds(self) -> None:
        deadline_s = time.monotonic() + CLOSE_S
        for feed in self._feeds:
            feed.finish()
        for feed in self._feeds:
            feed.close(deadline_s)

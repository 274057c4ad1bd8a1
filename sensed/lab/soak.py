"""The soak: four receivers and a centre, as real processes at full speed, on fresh noise and with random faults.

python -m sensed.lab.soak --hours 6
"""

import argparse
import contextlib
import json
import logging
import math
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from sensed.lab.processes import CentreDaemon, Daemon, free_port
from sensed.lab.proxy import Proxy
from sensed.lab.scenes import Packet, Scene
from sensed.outputs.history.store import FILE_NAME
from sensed.sources.formats import encode
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S

N_RECEIVERS = 4
SEGMENT_S = 10
PACKETS = [Packet(2.0, 0.046, -6), Packet(5.0, 0.046, 10, "fsk"), Packet(7.0, 0.4, -10, "lora10")]
"""In every segment, with other symbols, gains and noise."""
FAULTS = ("kill centre", "kill receiver", "freeze receiver", "freeze centre", "cut link", "delay link", "reload")
FALSE_EVENTS_PER_HOUR = 0.1
MAX_GROWTH_MB = 20

log = logging.getLogger("sensed.soak")


class _Receiver:
    """`sensed su` behind a proxy of its own, reading simulated samples from a pipe."""

    def __init__(self, number: int, proxy: Proxy, folder: Path, start_s: int, segments: range, seed: int) -> None:
        self.segment = segments.start
        self.daemon = Daemon(
            *("su", "--replay", "-", "--format", "cu8", "--rate", CHANNEL_RATE_HZ, "--center", "868.1M"),
            *("--speed", "max", "--start-time", start_s + SEGMENT_S * segments.start),
            *("--id", f"r{number}", "--connect", proxy.address, "--state-dir", folder),
            stdin=subprocess.PIPE,
        )
        threading.Thread(target=self._write, args=(number, segments, seed), daemon=True).start()

    def _write(self, number: int, segments: range, seed: int) -> None:
        assert self.daemon.process.stdin
        with contextlib.suppress(BrokenPipeError), self.daemon.process.stdin as pipe:
            for self.segment in segments:
                scene = Scene(SEGMENT_S, CHANNEL_RATE_HZ, PACKETS, seed=(seed << 20) + self.segment)
                pipe.writelines(encode(iq, "cu8") for iq in scene.blocks(number))


class _Site:
    def __init__(self, running: contextlib.ExitStack, folder: Path, n_segments: int, seed: int) -> None:
        self._running, self._folder, self._n_segments, self._seed = running, folder, n_segments, seed
        self.start_s = round(time.time()) - n_segments * SEGMENT_S
        self._address = f"tcp://127.0.0.1:{free_port()}"
        self.centres = [self._start_centre()]
        self._proxies = [running.enter_context(Proxy(self._address)) for _ in range(N_RECEIVERS)]
        self.receivers = [self._start_receiver(number, 0) for number in range(N_RECEIVERS)]

    @property
    def centre(self) -> CentreDaemon:
        return self.centres[-1]

    @property
    def finished(self) -> bool:
        return all(receiver.daemon.process.poll() is not None for receiver in self.receivers)

    def decided_s(self) -> float:
        latest = self.centre.records[-8:]
        return float(max((record["start_s"] - self.start_s for record in latest if "start_s" in record), default=0))

    def suffer(self, fault: str, number: int, for_s: float) -> None:
        receiver, proxy = self.receivers[number].daemon, self._proxies[number]
        if fault == "kill centre":
            self.centre.kill()
            self.centres.append(self._start_centre())
        elif fault == "kill receiver":
            receiver.kill()
            segment = min(max(other.segment for other in self.receivers), self._n_segments - 1)
            self.receivers[number] = self._start_receiver(number, segment)
        elif fault.startswith("freeze"):
            frozen = self.centre if fault == "freeze centre" else receiver
            frozen.signal(signal.SIGSTOP)
            time.sleep(for_s)
            frozen.signal(signal.SIGCONT)
        elif fault == "reload":
            self.centre.signal(signal.SIGHUP)
        else:
            proxy.delay_s = 0.2
            if fault == "cut link":
                proxy.cut()
            time.sleep(for_s)
            proxy.delay_s = 0.0
            proxy.mend()

    def _start_centre(self) -> CentreDaemon:
        options = "--bind", self._address, "--expect", N_RECEIVERS, "--false-events-per-hour", FALSE_EVENTS_PER_HOUR
        return self._running.enter_context(CentreDaemon(self._folder, *options, "--threads", 1))

    def _start_receiver(self, number: int, segment: int) -> _Receiver:
        segments = range(segment, self._n_segments)
        receiver = _Receiver(number, self._proxies[number], self._folder, self.start_s, segments, self._seed)
        self._running.enter_context(receiver.daemon)
        return receiver


def soak(signal_s: float, folder: Path, seed: int = 1, fault_every_s: float = 180) -> dict[str, Any]:
    """Run it, and return the figures. `failures` lists what did not hold."""
    rng, began_s = np.random.default_rng(seed), time.monotonic()
    n_segments = math.ceil(signal_s / SEGMENT_S)
    faults: Counter[str] = Counter()
    memory: list[tuple[float, float, float]] = []
    with contextlib.ExitStack() as running:
        site = _Site(running, folder, n_segments, seed)
        for turn in count():
            due_s = (turn + rng.random()) * fault_every_s
            site.centre.until(lambda: site.finished or site.decided_s() > due_s, 60 + 2 * fault_every_s)  # noqa: B023
            if site.finished or due_s > (n_segments - 2) * SEGMENT_S:
                break
            # The centre and receiver 0 are killed at the start or never, so that their memory has a long history.
            fault = FAULTS[turn] if turn < len(FAULTS) else str(rng.choice(FAULTS[1:]))
            if turn:
                memory.append((due_s, site.centre.memory_mb(), site.receivers[0].daemon.memory_mb()))
            log.info("%.0f s of signal: %s", site.decided_s(), fault)
            site.suffer(fault, int(rng.integers(1, N_RECEIVERS)), rng.uniform(0.3, 2.5))
            faults[fault] += 1
        site.centre.until(lambda: site.finished, 600)
        time.sleep(1)  # the receivers' totals are published four times a second
        metrics = site.centre.metrics()
        statuses = [receiver.daemon.wait() for receiver in site.receivers] + [site.centre.stop()]

    events = [event for centre in site.centres for event in centre.of_type("event")]
    hits = [_packet_at(event["start_s"] - site.start_s, event["duration_s"]) for event in events]
    observed_h = (metrics("decisions_total") - metrics("decisions_total", state="unknown")) * FRAME_S / 3600
    early, late = (np.median(part, axis=0)[1:] for part in np.array_split(np.array(memory or [(0, 0, 0)] * 4), 4)[1::2])
    result: dict[str, Any] = {
        "signal_hours": n_segments * SEGMENT_S / 3600,
        "wall_hours": (time.monotonic() - began_s) / 3600,
        "faults": dict(faults),
        "frames": {name: int(metrics(f"frames_{name}_total")) for name in ("sent", "used", "dropped")},
        "centre_mb": {"second_quarter": round(early[0], 1), "last_quarter": round(late[0], 1)},
        "receiver_mb": {"second_quarter": round(early[1], 1), "last_quarter": round(late[1], 1)},
        "packets": {"sent": n_segments * len(PACKETS), "found": len(set(hits) - {None})},
        "false_events": hits.count(None),
        "false_events_allowed": int(stats.poisson.ppf(0.999, FALSE_EVENTS_PER_HOUR * observed_h)),
    }
    frames = result["frames"]
    checks = {
        "a process did not exit with 0": not any(statuses),
        "the frames do not balance": frames["sent"] == frames["used"] + frames["dropped"] > 0,
        "memory grew": (late - early).max() < MAX_GROWTH_MB,
        "packets were missed": result["packets"]["found"] >= 0.99 * result["packets"]["sent"] - len(PACKETS),
        "too many false events": result["false_events"] <= result["false_events_allowed"],
        "the history is damaged or incomplete": _history_holds(folder, site.centre.of_type("event")),
    }
    return result | {"failures": [failure for failure, held in checks.items() if not held]}


def _packet_at(start_s: float, duration_s: float) -> tuple[int, int] | None:
    segment, within_s = divmod(start_s, SEGMENT_S)
    touched = (
        n for n, packet in enumerate(PACKETS) if within_s < packet.end_s and within_s + duration_s > packet.start_s
    )
    return next(((int(segment), n) for n in touched), None)


def _history_holds(folder: Path, printed: list[dict[str, Any]]) -> bool:
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database:
        sound = database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with Daemon("events", "--state-dir", folder, "--since", 0, "--json") as listing:
        listing.wait()
    stored_s = np.array([-1.0, *sorted(event["start_s"] for event in listing.of_type("event")), math.inf])
    printed_s = np.array([event["start_s"] for event in printed])
    return sound and bool((stored_s[np.searchsorted(stored_s, printed_s - 1e-3)] < printed_s + 1e-3).all())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=6, help="of signal")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with tempfile.TemporaryDirectory(prefix="sensed-soak-") as folder:
        signal_s = 3600 * arguments.hours
        result = soak(signal_s, Path(folder), arguments.seed, fault_every_s=min(180, signal_s / 20))
    print(json.dumps(result, indent=2))
    return 1 if result["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())

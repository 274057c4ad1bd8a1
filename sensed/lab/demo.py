"""`sensed demo`: a real centre and two real receivers on simulated LoRa traffic, with what was sent and found."""

import logging
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sensed.errors import RunError
from sensed.lab.processes import CentreDaemon, Daemon
from sensed.lab.scenes import Packet, Radio, Scene
from sensed.outputs.lines import json_line
from sensed.service import Requests

CENTER_HZ, RATE_HZ = 868_200_000, 1_200_000
PACKETS_PER_S = {867_900_000: 0.3, 868_100_000: 1.0, 868_300_000: 0.7, 868_500_000: 0.5}
AIRTIME_S = {"lora7": 0.056, "lora8": 0.103, "lora9": 0.185, "lora10": 0.371}
"""Of about 20 bytes."""
RADIOS = {"roof": Radio(), "garden": Radio(signal_db=-3, gain_db=4, delay_s=0.001, carrier_error_hz=9e3, dc_codes=1)}
LONGEST_SCENE_S = 30.0
"""A longer demo repeats."""
START_UP_S = 2.0

log = logging.getLogger(__name__)


def traffic(duration_s: float) -> list[Packet]:
    rng, packets = np.random.default_rng(868), []
    for channel_hz, per_s in PACKETS_PER_S.items():
        start_s = rng.uniform(0.3, 1.5)
        while start_s + 0.5 < duration_s:
            kind = str(rng.choice(list(AIRTIME_S), p=[0.5, 0.2, 0.2, 0.1]))
            snr_db = float(rng.choice([-9, -8, -6, -3, 0, 5, 12, 20]))
            packets.append(Packet(start_s, AIRTIME_S[kind], snr_db, kind, channel_hz - CENTER_HZ, band_limited=True))
            start_s += AIRTIME_S[kind] + 0.15 + rng.exponential(1 / per_s)
    return sorted(packets, key=lambda packet: packet.end_s)


def run(duration_s: float, http: str, env: dict[str, str], requests: Requests) -> None:
    scene_s = min(duration_s, LONGEST_SCENE_S)
    scene = Scene(scene_s, RATE_HZ, traffic(scene_s), radios=list(RADIOS.values()), seed=868)
    with tempfile.TemporaryDirectory(prefix="sensed-demo-") as name, ExitStack() as running:
        folder = Path(name)
        log.info("simulating %g s of LoRa traffic on %d channels", scene_s, len(PACKETS_PER_S))
        for number, radio in enumerate(RADIOS):
            scene.write(folder / f"{radio}.cu8", number)
        if requests.stop:
            return
        centre = running.enter_context(CentreDaemon(folder, "--expect", len(RADIOS), "--http", http, env=env))
        log.info("live page: %s (for %g s; --duration makes it longer)", centre.page, duration_s)
        start_s = time.time() + START_UP_S
        options = ["--rate", RATE_HZ, "--center", CENTER_HZ, "--connect", centre.address, "--state-dir", folder]
        options += ["--start-time", start_s, *(["--loop"] * (duration_s > scene_s))]
        options += [word for channel_hz in PACKETS_PER_S for word in ("--channel", channel_hz)]
        receivers = [
            running.enter_context(Daemon("su", "--replay", folder / f"{radio}.cu8", "--id", radio, *options))
            for radio in RADIOS
        ]
        table = _Table(centre, start_s)
        for packet in _repeated(scene, duration_s):
            centre.until(lambda: requests.stop or table.settled(packet) or _finished(receivers), math.inf)  # noqa: B023
            if requests.stop:
                break
            table.add(packet)
        else:
            centre.until(lambda: requests.stop or duration_s > scene_s or _finished(receivers), math.inf)
        for daemon in (*receivers, centre):
            daemon.stop()
        table.sum_up()


def _repeated(scene: Scene, duration_s: float) -> Iterator[Packet]:
    for lap in count() if scene.packets else ():
        for packet in scene.packets:
            if packet.end_s + lap * scene.duration_s > duration_s:
                return
            yield replace(packet, start_s=packet.start_s + lap * scene.duration_s)


def _finished(receivers: list[Daemon]) -> bool:
    for receiver in receivers:
        if receiver.process.poll():
            receiver.wait()
            raise RunError(f"a receiver failed:\n{receiver.log}")
    return all(receiver.process.poll() == 0 for receiver in receivers)


class _Table:
    def __init__(self, centre: Daemon, start_s: float) -> None:
        self._centre, self._start_s = centre, start_s
        self._terminal = sys.stdout.isatty()
        self._sent: list[Packet] = []
        self._found = 0
        if self._terminal:
            print(f"\n{'':12}{'SENT':36}FOUND")
            print(f"channel{'start':>12}{'length':>9}{'SNR':>8}{'start':>19}{'length':>9}{'SNR':>10}  heard by")

    def settled(self, packet: Packet) -> bool:
        """Its event has come, or the centre has got well past it."""
        latest_s = max((record.get("start_s", 0) for record in self._centre.records[-8:]), default=0)
        return bool(self._events(packet)) or latest_s - self._start_s > packet.end_s + 1

    def add(self, packet: Packet) -> None:
        event = max(self._events(packet), key=lambda event: event["duration_s"], default=None)
        self._sent.append(packet)
        self._found += event is not None
        channel_hz = CENTER_HZ + round(packet.offset_hz)
        if not self._terminal:
            sent = {
                "channel_hz": channel_hz,
                "start_s": self._start_s + packet.start_s,
                "duration_s": packet.duration_s,
            }
            sent |= {"snr_db": packet.snr_db, "found": event is not None}
            text = json_line({"type": "sent", "kind": packet.kind, **sent}) + (json_line(event) if event else "")
            print(text, end="", flush=True)
            return
        line = f"{channel_hz / 1e6:.1f} MHz   {packet.start_s:5.2f} s{packet.duration_s * 1e3:6.0f} ms"
        line += f"{packet.snr_db:+5.0f} dB  SF{packet.kind.removeprefix('lora'):8}"
        if event is None:
            print(f"{line}missed", flush=True)
            return
        found = (
            f"{event['start_s'] - self._start_s:5.2f} s{event['duration_s'] * 1e3:6.0f} ms{event['snr_db']:+7.1f} dB"
        )
        print(f"{line}{found}  {', '.join(heard['id'] for heard in event['heard'])}", flush=True)

    def sum_up(self) -> None:
        until_s = self._start_s + max((packet.end_s for packet in self._sent), default=0)
        events = [event for event in self._centre.of_type("event") if event["start_s"] + event["duration_s"] < until_s]
        false = sum(not any(self._touches(event, packet) for packet in self._sent) for event in events)
        below = sum(packet.snr_db < 0 for packet in self._sent)
        log.info(
            "sent %d packets, %d of them below the noise; found %d, with %d false events",
            len(self._sent),
            below,
            self._found,
            false,
        )
        if not self._terminal:
            print(json_line({"type": "summary", "sent": len(self._sent), "found": self._found, "false": false}), end="")

    def _events(self, packet: Packet) -> list[dict[str, Any]]:
        recent = self._centre.records[-2000:]
        return [record for record in recent if record["type"] == "event" and self._touches(record, packet)]

    def _touches(self, event: dict[str, Any], packet: Packet) -> bool:
        start_s = event["start_s"] - self._start_s
        overlap = start_s < packet.end_s and start_s + event["duration_s"] > packet.start_s
        return bool(overlap and event["channel_hz"] == CENTER_HZ + packet.offset_hz)

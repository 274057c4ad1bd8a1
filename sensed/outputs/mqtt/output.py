"""What goes to the broker, and how often."""

import json
import math
import time
from collections import deque
from collections.abc import Iterable
from statistics import fmean

from sensed.fusion.updates import Output, Update
from sensed.outputs.history.recent import Recent
from sensed.outputs.lines import iso_time, record_fields
from sensed.outputs.mqtt.broker import Broker
from sensed.outputs.mqtt.discovery import announcements
from sensed.outputs.mqtt.repeats import Burst, Repeats
from sensed.outputs.settings import OutputOptions

MAX_WAITING_EVENTS = 1000
MAX_EVENT_AGE_S = 60.0
"""An event that waited longer for the broker is dropped: a doorbell must not ring an hour late."""
UNAVAILABLE_AFTER_S = 2.0
"""Of unknown, so that a few lost samples do not fill Home Assistant's log."""


class Mqtt(Output):
    name = "mqtt"

    def __init__(self, url: str, settings: OutputOptions, recent: Recent) -> None:
        self._settings, self._recent = settings, recent
        self._broker = Broker(url, settings)
        self._root = self._broker.root
        self._repeats = Repeats(settings.mqtt_merge_gap, settings.mqtt_min_snr)
        self._waiting: deque[tuple[float, Burst]] = deque()
        self._connection = 0
        self._retained: dict[str, str] = {}
        """What the broker has been told on this connection."""
        self._known_s: dict[int, float] = {}
        """When each announced channel last had a known state."""
        self._summarised_s: dict[int, float] = {}

    def handle(self, update: Update) -> None:
        self._deliver(self._repeats.process(update))
        if not self._broker.ready:
            return
        if self._connection != self._broker.connections:
            self._connection = self._broker.connections
            for told in self._retained, self._known_s, self._summarised_s:
                told.clear()  # a broker that restarted may remember nothing
        now_s = time.monotonic()
        for channel_hz, status in update.channels.items():
            if channel_hz not in self._known_s:
                self._announce(channel_hz)
            if status.state != "unknown":
                self._known_s[channel_hz] = now_s
            available = now_s - self._known_s[channel_hz] < UNAVAILABLE_AFTER_S
            self._set(channel_hz, status.state, available=available)
            if available and now_s - self._summarised_s.get(channel_hz, -math.inf) >= self._settings.mqtt_interval:
                self._summarise(channel_hz, update, now_s)
        self._retire(self._known_s.keys() - update.channels.keys())
        while not self._broker.left_behind.empty():
            name = self._broker.left_behind.get()
            if name.isdecimal() and int(name) not in update.channels:
                self._retire([int(name)])
        self._retain(f"{self._root}/availability", "online")

    def close(self) -> None:
        self._deliver(self._repeats.flush())
        deadline_s = time.monotonic() + 1
        while self._waiting and time.monotonic() < deadline_s:
            time.sleep(0.01)
            self._deliver([])
        self.lost += len(self._waiting)
        self._retire(list(self._known_s))
        self._broker.close()

    def _deliver(self, bursts: Iterable[Burst]) -> None:
        now_s = time.monotonic()
        self._waiting.extend((now_s, burst) for burst in bursts)
        while self._waiting and now_s - self._waiting[0][0] > MAX_EVENT_AGE_S:
            self._waiting.popleft()
            self.lost += 1
        while self._waiting and self._broker.accepting:
            _, burst = self._waiting.popleft()
            fields = record_fields(burst.event) | {"repeats": burst.repeats}
            self._broker.deliver(f"{self._root}/{fields['channel_hz']}/event", json.dumps(fields))
        while len(self._waiting) > MAX_WAITING_EVENTS:
            self._waiting.popleft()
            self.lost += 1

    def _announce(self, channel_hz: int) -> None:
        self._known_s[channel_hz] = -math.inf
        if (prefix := self._settings.mqtt_discovery) != "off":
            for topic, config in announcements(prefix, self._root, channel_hz, self._settings.mqtt_interval):
                self._retain(topic, config)

    def _summarise(self, channel_hz: int, update: Update, now_s: float) -> None:
        activity = self._recent.of(channel_hz)
        if activity.occupancy is None or activity.events_per_minute is None:
            return
        receivers = [health for health in update.receivers.values() if health.present and channel_hz in health.channels]
        floors_dbfs = [health.channels[channel_hz].floor_dbfs for health in receivers]
        summary = {
            "occupancy_percent": round(100 * activity.occupancy, 2),
            "events_per_minute": round(activity.events_per_minute, 2),
            "floor_dbfs": round(fmean(floors_dbfs), 1) if floors_dbfs else None,
            "last_heard": None if activity.last_heard_s is None else iso_time(activity.last_heard_s),
        }
        # Not retained: Home Assistant would take a replayed value for a fresh one.
        self._broker.send(f"{self._root}/{channel_hz}/summary", json.dumps(summary), retain=False)
        self._summarised_s[channel_hz] = now_s

    def _retire(self, channels_hz: Iterable[int]) -> None:
        for channel_hz in channels_hz:
            self._set(channel_hz, "unknown", available=False)
            self._known_s.pop(channel_hz, None)

    def _set(self, channel_hz: int, state: str, *, available: bool) -> None:
        self._retain(f"{self._root}/{channel_hz}/state", state)
        self._retain(f"{self._root}/{channel_hz}/availability", "online" if available else "offline")

    def _retain(self, topic: str, payload: str) -> None:
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._broker.send(topic, payload, retain=True)

"""The last few minutes of each channel, held in memory for the live page and MQTT."""

import time
from collections import defaultdict
from dataclasses import dataclass

from sensed.outputs.history.store import ALL_RECEIVERS
from sensed.outputs.history.tally import Batch, Totals

RECENT_S = 300
FORGET_S = 86400


@dataclass(frozen=True)
class Activity:
    occupancy: float | None = None
    events_per_minute: float | None = None
    last_heard_s: float | None = None


class Recent:
    """One thread adds, and any thread may read."""

    def __init__(self) -> None:
        self._minutes: defaultdict[int, defaultdict[int, Totals]] = defaultdict(lambda: defaultdict(Totals))
        self._activity: dict[int, tuple[Activity, float]] = {}
        """With when it was last added to, on the monotonic clock."""

    def of(self, channel_hz: int) -> Activity:
        activity, added_s = self._activity.get(channel_hz, (Activity(), 0.0))
        return activity if time.monotonic() - added_s < RECENT_S else Activity(last_heard_s=activity.last_heard_s)

    def add(self, batch: Batch) -> None:
        now_s: dict[int, int] = {}
        for key, more in batch.totals.items():
            if key.receiver == ALL_RECEIVERS:
                totals = self._minutes[key.channel_hz][key.start_s]
                totals.observed_s += more.observed_s
                totals.occupied_s += more.occupied_s
                totals.events += more.events
                now_s[key.channel_hz] = max(key.start_s, now_s.get(key.channel_hz, key.start_s))
        heard_s = {
            event.channel_hz: event.start_s + event.duration_s
            for event, _, _ in batch.entries
            if event.leakage_from_hz is None
        }
        for channel_hz, minute_s in now_s.items():
            minutes = self._minutes[channel_hz]
            # In both directions, because a clock can step back.
            for stale_s in [start_s for start_s in minutes if abs(minute_s - start_s) > RECENT_S]:
                del minutes[stale_s]
            if observed_s := sum(totals.observed_s for totals in minutes.values()):
                activity = Activity(
                    min(max(sum(totals.occupied_s for totals in minutes.values()) / observed_s, 0.0), 1.0),
                    sum(totals.events for totals in minutes.values()) * 60 / observed_s,
                    heard_s.get(channel_hz, self.of(channel_hz).last_heard_s),
                )
                self._activity[channel_hz] = (activity, time.monotonic())
        for channel_hz in [hz for hz, (_, added_s) in self._activity.items() if time.monotonic() - added_s > FORGET_S]:
            del self._activity[channel_hz], self._minutes[channel_hz]

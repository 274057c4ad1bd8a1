"""Prometheus metrics. Most are read off the centre's latest status when they are scraped, and cost nothing before."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sensed.fusion.updates import Feed, Update
from sensed.records import ChannelStatus, Event, Notice, Record
from sensed.stream import FRAME_S

STATES = ("occupied", "vacant", "unknown")
DROP_CAUSES = ("receiver_queue", "link", "stale", "time", "repeated", "limit", "late", "clock", "waiting", "overrun")
MAX_NOTICE_KINDS = 64
LATENCY_BUCKETS_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)

Rows = Iterable[tuple[Sequence[object], float | None]]


class Metrics(Collector):
    def __init__(
        self, latest: Callable[[], Update], feeds: Sequence[Feed], rejected: Callable[[], Mapping[str, int]]
    ) -> None:
        self._latest, self._feeds, self._rejected = latest, feeds, rejected
        self._lock = threading.Lock()
        self._events: dict[int, Counter[str]] = defaultdict(Counter)
        self._event_s: dict[int, dict[str, float]] = defaultdict(lambda: {"occupied": 0.0, "leakage": 0.0})
        self._seconds: dict[int, dict[str, float]] = defaultdict(dict)
        self._notices: Counter[str] = Counter()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.latency = Histogram(
            "sensed_decision_latency_seconds",
            "From the arrival of a batch's oldest frame at the centre to its decision.",
            buckets=LATENCY_BUCKETS_S,
            registry=self.registry,
        )
        ProcessCollector(namespace="sensed", registry=self.registry)
        self.registry.register(self)

    def count(self, records: Sequence[Record], channels: Mapping[int, ChannelStatus]) -> None:
        """Add `records` to the totals. `channels` is the status that goes with them, or empty."""
        with self._lock:
            for record in records:
                if isinstance(record, Event):
                    self._events[record.channel_hz][_kind(record)] += 1
                    self._event_s[record.channel_hz][_kind(record)] += record.duration_s
                elif isinstance(record, Notice):
                    known = record.kind in self._notices or len(self._notices) < MAX_NOTICE_KINDS
                    self._notices[record.kind if known else "other"] += 1
            for channel_hz, status in channels.items():
                counts, now = status.frame_counts, dict(self._event_s[channel_hz])
                if status.open_event:
                    now[_kind(status.open_event)] += status.open_event.duration_s
                now["vacant"] = (counts["occupied"] + counts["vacant"]) * FRAME_S - sum(now.values())
                now["unknown"] = counts["unknown"] * FRAME_S
                # An event's edges are settled in hindsight, and a counter must not fall.
                seconds = self._seconds[channel_hz]
                seconds.update({state: max(value, seconds.get(state, 0.0)) for state, value in now.items()})

    def forget(self, channel_hz: int) -> None:
        with self._lock:
            for totals in (self._events, self._event_s, self._seconds):
                totals.pop(channel_hz, None)

    def collect(self) -> Iterator[Metric]:
        update = self._latest()
        yield from self._channel_metrics(update)
        yield from _receiver_metrics(update)
        yield _family(
            "messages_rejected_total", "Messages dropped, and handshakes refused.", ["cause"], _rows(self._rejected())
        )
        lost = {feed.output.name: feed.lost_records for feed in self._feeds}
        yield _family("output_lost_records_total", "Records that an output did not deliver.", ["output"], _rows(lost))
        lost = {feed.output.name: feed.lost_frames for feed in self._feeds if feed.output.wants_runs}
        yield _family("output_lost_frames_total", "Frames that an output was too slow for.", ["output"], _rows(lost))

    def _channel_metrics(self, update: Update) -> list[Metric]:
        channels, by_state = update.channels.items(), ["channel_hz", "state"]
        with self._lock:
            return [
                _family(
                    "decisions_total",
                    "Frames decided.",
                    by_state,
                    (((hz, state), count) for hz, status in channels for state, count in status.frame_counts.items()),
                ),
                _family(
                    "channel_state",
                    "1 for the channel's present state, which follows its events.",
                    by_state,
                    (((hz, state), status.state == state) for hz, status in channels for state in STATES),
                ),
                _family(
                    "channel_seconds_total",
                    "Time in each state, by events.",
                    by_state,
                    (((hz, state), value) for hz, _ in channels for state, value in self._seconds[hz].items()),
                ),
                _family(
                    "channel_sensitivity_db",
                    "SNR at which nine in ten 46 ms packets are found.",
                    ["channel_hz"],
                    _rows({hz: status.sensitivity_db for hz, status in channels}),
                ),
                _family(
                    "events_total",
                    "Transmissions, without leakage.",
                    ["channel_hz"],
                    _rows({hz: self._events[hz]["occupied"] for hz, _ in channels}),
                ),
                _family(
                    "leakage_events_total",
                    "Events that a stronger signal elsewhere explains.",
                    ["channel_hz"],
                    _rows({hz: self._events[hz]["leakage"] for hz, _ in channels}),
                ),
                _family("notices_total", "Notices to the operator.", ["kind"], _rows(self._notices)),
            ]


def _receiver_metrics(update: Update) -> Iterator[Metric]:
    receivers = update.receivers.items()
    for name, attribute, text in (
        ("receiver_present", "present", "1 while its frames arrive."),
        ("receiver_lag_seconds", "lag_s", "From its newest frame's last sample to that frame's arrival."),
        ("receiver_clock_offset_seconds", "clock_offset_s", "The correction applied to its clock."),
        ("frames_sent_total", "frames_sent", "Frames that it made: used, dropped, or still waiting."),
        ("frames_used_total", "frames_used", "Its frames that went to the detector."),
        ("frames_overloaded_total", "frames_overloaded", "Its frames in which the ADC clipped."),
    ):
        yield _family(name, text, ["receiver"], _rows({id: getattr(health, attribute) for id, health in receivers}))
    yield _family(
        "frames_dropped_total",
        "Its frames that were not used.",
        ["receiver", "cause"],
        (((id, cause), health.frames_dropped.get(cause, 0)) for id, health in receivers for cause in DROP_CAUSES),
    )
    yield _family(
        "receiver_lost_samples_total",
        "Samples that its radio lost, at the capture's rate.",
        ["receiver", "cause"],
        (((id, cause), count) for id, health in receivers for cause, count in health.lost_samples.items()),
    )
    for attribute, text in (
        ("floor_dbfs", "Noise power in 200 kHz."),
        ("snr_db", "SNR of the latest event that it heard."),
        ("overload", "1 if its ADC clipped in the last few seconds."),
        ("low_gain", "1 if its noise is too small for its ADC."),
    ):
        rows = (((id, hz), getattr(one, attribute)) for id, health in receivers for hz, one in health.channels.items())
        yield _family(f"receiver_{attribute}", text, ["receiver", "channel_hz"], rows)


def _kind(event: Event) -> str:
    return "occupied" if event.leakage_from_hz is None else "leakage"


def _rows(values: Mapping[int, float | None] | Mapping[str, float | None]) -> Rows:
    return (((label,), value) for label, value in values.items())


def _family(name: str, text: str, labels: list[str], rows: Rows) -> Metric:
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"sensed_{name}", text, labels=labels
    )
    for values, value in rows:
        if value is not None:
            family.add_metric([str(label) for label in values], float(value))
    return family

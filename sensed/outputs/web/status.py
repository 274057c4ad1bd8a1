"""How every channel and receiver stands, with what to do about each fault."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Any

from sensed.fusion.updates import ReceiverHealth, Update
from sensed.outputs.history.recent import Recent
from sensed.outputs.lines import iso_time, record_fields
from sensed.records import ChannelStatus

SLOW_LAG_S = 0.25
DROPS_SHOWN_S = 600
_COVERED_NOTICES = ("overload", "low_gain", "spur")
"""Shown from the receiver's present health instead, so that they go away with the fault."""


class Status:
    def __init__(self, recent: Recent) -> None:
        self._recent = recent
        self._drops: dict[str, dict[str, tuple[int, float]]] = {}

    def follow(self, update: Update) -> None:
        """Note when each count of drops last rose: last month's are no fault today."""
        drops = {}
        for name, health in update.receivers.items():
            known = self._drops.get(name, {})
            drops[name] = {
                cause: known[cause] if cause in known and known[cause][0] == frames else (frames, update.time_s)
                for cause, frames in [
                    *health.frames_dropped.items(),
                    ("in the radio", sum(health.lost_samples.values())),
                ]
                if frames
            }
        self._drops = drops

    def fields(self, update: Update) -> dict[str, Any]:
        return {
            "type": "status",
            "time": iso_time(update.time_s),
            "time_s": update.time_s,
            "channels": [self._channel(update.channels[hz]) for hz in sorted(update.channels)],
            "receivers": [self._receiver(update.receivers[name], update.time_s) for name in sorted(update.receivers)],
        }

    def _channel(self, status: ChannelStatus) -> dict[str, Any]:
        return {
            "channel_hz": status.channel_hz,
            "state": status.state,
            "since_s": _finite(status.since_s),
            "decided_until_s": _finite(status.decided_until_s),
            "receivers": status.receivers,
            "sensitivity_db": _finite(status.sensitivity_db),
            "notice_s": _finite(status.notice_s),
            "open_event": status.open_event and record_fields(status.open_event),
            **asdict(self._recent.of(status.channel_hz)),
        }

    def _receiver(self, health: ReceiverHealth, now_s: float) -> dict[str, Any]:
        floors_dbfs = [channel.floor_dbfs for channel in health.channels.values()]
        return {
            "id": health.id,
            "present": health.present,
            "replay": health.replay,
            "last_seen_s": health.last_seen_s,
            "lag_s": _finite(health.lag_s),
            "gain_db": health.gain_db,
            "floor_dbfs": _finite(fmean(floors_dbfs)) if floors_dbfs else None,
            "frames_used": health.frames_used,
            "frames_dropped": dict(health.frames_dropped),
            "lost_samples": dict(health.lost_samples),
            "channels": [{"channel_hz": hz, **asdict(channel)} for hz, channel in sorted(health.channels.items())],
            "faults": [{"kind": kind, "message": message} for kind, message in self._faults(health, now_s)],
        }

    def _faults(self, health: ReceiverHealth, now_s: float) -> Iterator[tuple[str, str]]:
        if not health.present:
            remedy = (
                "Its replay has ended or was stopped."
                if health.replay
                else "Check its power, its USB plug and the network, then the receiver's own log."
            )
            yield "absent", f"No samples are arriving. {remedy}"
            return
        channels = health.channels.values()
        if any(channel.overload for channel in channels):
            yield "overload", "The ADC is clipping. Lower --gain, or move the antenna away from the transmitter."
        if any(channel.low_gain for channel in channels):
            yield "low_gain", "The noise barely moves the ADC, so weak signals are lost. Raise --gain."
        if health.lag_s > SLOW_LAG_S and not health.replay:
            yield "lag", f"Samples arrive {health.lag_s:.2f} s late. Use a wired link, or send fewer channels."
        if health.clock_offset_s:
            yield (
                "clock",
                f"Its clock is {health.clock_offset_s:+.2f} s off, which is corrected here. Enable NTP on it.",
            )
        if causes := [c for c, (_, at_s) in self._drops.get(health.id, {}).items() if now_s - at_s < DROPS_SHOWN_S]:
            remedy = "If it goes on, check its USB hub and network, and the load on both hosts."
            yield "drops", f"Frames were dropped in the last ten minutes ({', '.join(causes)}). {remedy}"
        if spurs := sum(len(channel.spurs_hz) for channel in channels):
            remedy = "To be rid of them, move the dongle away from the computer and its power supply."
            yield "spur", f"Steady lines ignored as spurs: {spurs}. {remedy}"
        for notice in health.notices:
            if notice.kind not in _COVERED_NOTICES:
                yield notice.kind, notice.message


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None

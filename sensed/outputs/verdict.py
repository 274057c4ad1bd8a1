"""May I transmit? Yes only on fresh evidence of quiet, and no for every other reason."""

import math
import time
from collections.abc import Callable

from sensed.client import MAX_AGE_S, Answer
from sensed.fusion.updates import Output, Update
from sensed.records import ChannelStatus


class Verdicts(Output):
    """Follows the updates for what a status alone does not say: when it last moved."""

    name = "verdicts"

    def __init__(self, latest: Callable[[], Update]) -> None:
        self._latest = latest
        self._moved: dict[int, tuple[float, float]] = {}

    def handle(self, update: Update) -> None:
        moved = {}
        for channel_hz, status in update.channels.items():
            until_s, moved_s = self._moved.get(channel_hz, (None, 0.0))
            moved[channel_hz] = (
                status.decided_until_s,
                moved_s if until_s == status.decided_until_s else time.monotonic(),
            )
        self._moved = moved

    def check(self, channel_hz: int, max_age_s: float = MAX_AGE_S) -> Answer:
        update = self._latest()
        status = update.channels.get(channel_hz)
        if status is None:
            watched = ", ".join(f"{hz / 1e6:.10g}" for hz in sorted(update.channels))
            others = f"the centre watches {watched} MHz" if watched else "no receiver has joined"
            return Answer(channel_hz, False, None, "unwatched", f"nobody watches this channel; {others}")
        replayed = all(name in update.receivers and update.receivers[name].replay for name in status.receivers)
        # The monotonic clock shows a stall whatever the wall clock does. The wall clock shows a backlog, but says
        # nothing about a replay, which runs on its own time.
        until_s, moved_s = self._moved.get(channel_hz, (None, 0.0))
        stalled_s = time.monotonic() - moved_s if until_s == status.decided_until_s else time.time() - update.time_s
        age_s = max(stalled_s, 0.0, 0.0 if replayed else time.time() - status.decided_until_s)
        cause, reason = self._judge(status, age_s, max_age_s)
        if replayed and status.receivers:
            reason += " (in a replayed recording)"
        return Answer(channel_hz, cause == "vacant", round(age_s, 4), cause, reason)

    def _judge(self, status: ChannelStatus, age_s: float, max_age_s: float) -> tuple[str, str]:
        event = status.open_event
        quiet_s = status.decided_until_s - status.since_s
        if status.state == "unknown":
            return "unknown", "no usable samples are arriving for this channel"
        if age_s > max_age_s:
            return "stale", f"the latest decision is {age_s:.2f} s old, and {max_age_s:g} s is allowed"
        if event and event.leakage_from_hz is not None:
            return "leakage", f"a strong signal at {event.leakage_from_hz / 1e6:.3f} MHz masks this channel"
        if event or status.state == "occupied":
            return "occupied", "a transmission is in progress" + (f", at {event.snr_db:+.0f} dB" if event else "")
        if not math.isfinite(status.notice_s):
            return "insensitive", "the floor is too unsteady to notice a -10 dB signal; check the gain, or calibrate"
        if quiet_s < status.notice_s:
            needed = f"{status.notice_s * 1e3:.0f} ms are needed to notice a -10 dB signal"
            return "too_soon", f"quiet for only {max(quiet_s, 0) * 1e3:.0f} ms, and {needed}"
        return "vacant", f"quiet for {quiet_s:.2f} s"

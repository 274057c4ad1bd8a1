"""Give a radio's samples their times, and find those that it lost without saying so.

A buffer can reach us late but never early, so the earliest arrival in each short window shows where the sample count
stands against the host's monotonic clock. A straight line is fitted slowly to those points. Lateness that drains away
was a hiccup of the host or the network; lateness that stays is a run of samples that never came.
"""

import math
from collections import deque
from dataclasses import dataclass

WINDOW_S = 0.25
SETTLE_S = 1.0
FIT_WINDOWS = 240  # a minute: long against jitter, short against a crystal warming up
FIRST_FIT_WINDOWS = 20  # the first points count as if this many had come before, or they would swing the slope
MAX_CRYSTAL_ERROR = 500e-6
MIN_LOSS_S = 0.003  # smaller errors are taken up by the fit
HOLD_S = 0.02  # a buffer later than this waits until it is known on which side of a loss it lies
MAX_HELD_S = 2.0
RATE_SPAN_S = 3.0
RATE_TOLERANCE = 0.03


@dataclass(slots=True)
class Buffer:
    data: bytes
    n_samples: int
    first_sample: int
    late_s: float


class SampleClock:
    """Takes buffers with their arrival times, and returns them numbered so that sample numbers keep time."""

    def __init__(self, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self.lost_samples = {"silent": 0, "overrun": 0, "away": 0}
        self.measured_rate_hz: float | None = None
        """Samples delivered each second, while that is steady."""
        self._span_rate_hz = 0.0
        self._next_sample = 0
        self._anchor_sample, self._anchor_s, self._period_s = 0, math.nan, 1 / rate_hz
        self._n_fitted = FIRST_FIT_WINDOWS
        self._jitter_s = 0.0
        self._held: deque[Buffer] = deque()
        self.restart()

    def time_s(self, sample: int) -> float:
        """On the clock that the arrival times came from."""
        return self._anchor_s + (sample - self._anchor_sample) * self._period_s

    def restart(self) -> list[Buffer]:
        """The stream has ended. Returns what was still held; if more comes, the time between counts as lost."""
        self._settled_s: float | None = None
        self._window_s, self._window_late_s = 0.0, math.inf
        self._late_windows_s: list[float] = []
        self._span_s, self._span_samples = 0.0, 0
        return self._release()

    def arrive(self, data: bytes, n_samples: int, now_s: float) -> list[Buffer]:
        if self._settled_s is None:
            self._begin(n_samples, now_s)
        assert self._settled_s is not None
        ready = self._close_window(now_s) if now_s - self._window_s >= WINDOW_S else []
        self._span_samples += n_samples
        late_s = now_s - self.time_s(self._next_sample + n_samples)
        if now_s < self._settled_s:
            self._anchor_s += min(late_s, 0.0)
            late_s = max(late_s, 0.0)
        elif late_s < -max(HOLD_S, self._tolerance_s):
            # Samples that were given up for lost are coming after all. Their numbers are taken, so they go.
            self.lost_samples["overrun"] += n_samples
            return ready
        self._window_late_s = min(self._window_late_s, late_s)
        self._held.append(Buffer(data, n_samples, self._next_sample, late_s))
        self._next_sample += n_samples
        if late_s < HOLD_S:
            return ready + self._release()
        while len(self._held) > 1 and self._next_sample - self._held[0].first_sample > MAX_HELD_S * self.rate_hz:
            self.lost_samples["overrun"] += self._held.popleft().n_samples
        return ready

    @property
    def _tolerance_s(self) -> float:
        return max(MIN_LOSS_S, 5 * self._jitter_s)

    def _begin(self, n_samples: int, now_s: float) -> None:
        if not math.isnan(self._anchor_s):
            away = max(round((now_s - self.time_s(self._next_sample + n_samples)) / self._period_s), 1)
            self._next_sample += away
            self.lost_samples["away"] += away
        self._anchor_sample, self._anchor_s = self._next_sample + n_samples, now_s
        self._settled_s = now_s + SETTLE_S
        self._window_s = self._span_s = now_s

    def _close_window(self, now_s: float) -> list[Buffer]:
        late_s, window_s = self._window_late_s, now_s - self._window_s
        self._window_s, self._window_late_s = now_s, math.inf
        if now_s - self._span_s >= RATE_SPAN_S:
            before_hz, self._span_rate_hz = self._span_rate_hz, self._span_samples / (now_s - self._span_s)
            steady = math.isclose(before_hz, self._span_rate_hz, rel_tol=RATE_TOLERANCE)
            self.measured_rate_hz = self._span_rate_hz if steady else None
            self._span_s, self._span_samples = now_s, 0
        if late_s == math.inf:
            return []
        if late_s <= self._tolerance_s:
            self._late_windows_s.clear()
            self._fit(late_s, window_s)
            return self._release()
        history = self._late_windows_s
        if history and history[-1] <= HOLD_S < late_s:
            history.clear()  # the small delay before a large loss says nothing of its size
        history.append(late_s)
        # A busy host can make every buffer a few milliseconds late for a while, so a small loss needs longer proof.
        if len(history) < (2 if late_s > HOLD_S else 6):
            return []
        if late_s < history[-2] - self._tolerance_s and len(history) < 40:
            return []  # a backlog is draining
        loss_s = min(history[-2:])
        history.clear()
        return self._skip(loss_s)

    def _fit(self, late_s: float, window_s: float) -> None:
        """One step of a recursive least-squares line, whose memory stops growing at FIT_WINDOWS."""
        self._jitter_s += (abs(late_s) - self._jitter_s) / 16
        self._anchor_sample, self._anchor_s = self._next_sample, self.time_s(self._next_sample)
        if late_s < -self._tolerance_s:  # no delay explains an early buffer: the line itself was late
            self._anchor_s += late_s
            return
        k = self._n_fitted = min(self._n_fitted + 1, FIT_WINDOWS)
        self._anchor_s += late_s * 2 * (2 * k - 1) / (k * (k + 1))
        error = self._period_s * self.rate_hz - 1 + late_s / window_s * 6 / (k * (k + 1))
        self._period_s = (1 + min(max(error, -MAX_CRYSTAL_ERROR), MAX_CRYSTAL_ERROR)) / self.rate_hz

    def _skip(self, loss_s: float) -> list[Buffer]:
        n_lost = round(loss_s / self._period_s)
        self._next_sample += n_lost
        self.lost_samples["silent"] += n_lost
        # A backlog, up to and with the first punctual buffer, may be from either side of the loss.
        in_backlog = bool(self._held) and self._held[0].late_s > loss_s + HOLD_S
        while in_backlog and self._held:
            buffer = self._held.popleft()
            self.lost_samples["silent"] += buffer.n_samples
            in_backlog = buffer.late_s > loss_s + self._tolerance_s
        # Any that would then have come before they were sampled are from before the loss, and keep their numbers.
        before = [n for n, buffer in enumerate(self._held) if buffer.late_s < loss_s - self._tolerance_s]
        for buffer in list(self._held)[before[-1] + 1 if before else 0 :]:
            buffer.first_sample += n_lost
        return self._release()

    def _release(self) -> list[Buffer]:
        ready = list(self._held)
        self._held.clear()
        return ready

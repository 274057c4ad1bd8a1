"""One channel's frames to events and changes of state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sensed.detect.evidence import (
    BAND_WANDER,
    LEVEL_WANDER,
    LONGEST_WINDOW_FRAMES,
    MOST_APPENDED_FRAMES,
    SPREAD,
    Evidence,
)
from sensed.detect.sequential import HANG_FRAMES, Criteria
from sensed.detect.tally import Tally
from sensed.records import ChannelStatus, Event, Occupancy, Record, State
from sensed.stream import FIRST_STEP_FRAMES, FRAME_S, STEP_FRAMES, AlignedRun, Floats

_MOST_SKIPPED = 24
_DESCRIBE_FRAMES = 256
_WANDER = [LEVEL_WANDER, BAND_WANDER, SPREAD]


class EventFinder:
    """Decides every eight frames, counted from the last gap, so the way that runs are cut changes nothing."""

    def __init__(
        self, channel_hz: int, false_events_per_hour: float, votes: Callable[[int], int] | None = None
    ) -> None:
        self._votes = votes
        self._channel_hz, self._false_events_per_hour = channel_hz, false_events_per_hour
        self._evidence = Evidence()
        self._decided = self._earliest = self._end = 0
        self._next_step = FIRST_STEP_FRAMES
        self._tally: Tally | None = None
        self._so_far: Event | None = None
        self._criteria: tuple[bytes, Criteria] | None = None
        self._state: State | None = None
        self._decided_until_s = 0.0
        self._receivers: tuple[str, ...] = ()
        self._records: list[Record] = []

    def process(self, run: AlignedRun, score_sigmas: Floats) -> list[Record]:
        """Take a run and its detector's scores, as standard normal variables in noise."""
        self._receivers = run.receivers
        if not run.receivers:
            self._finish()
            self._set_state("unknown", run.start_s)
            self._decided_until_s = run.start_s + len(run.frames) * FRAME_S
        for first in range(0, len(score_sigmas), MOST_APPENDED_FRAMES):
            part = slice(first, first + MOST_APPENDED_FRAMES)
            times_s = run.start_s + FRAME_S * np.arange(first, first + len(score_sigmas[part]))
            self._evidence.append(run.receivers, run.frames[part], run.notes[part], times_s, score_sigmas[part])
            while self._next_step <= self._evidence.end:
                if not self._skip_idle_steps():
                    self._step(self._next_step)
        return self._take_records()

    def flush(self, unwatched: bool) -> list[Record]:
        """The input has ended. A channel that is now `unwatched` reads unknown from here on."""
        self._finish()
        if unwatched and self._state:
            self._receivers = ()
            self._set_state("unknown", self._decided_until_s)
        return self._take_records()

    def status(self, frame_counts: dict[Occupancy, int]) -> ChannelStatus | None:
        if self._state is None:
            return None
        sensitivity_db, notice_s = self._criteria[1].reach if self._criteria and self._receivers else (None, np.inf)
        open_event = None
        if self._tally:
            self._so_far = self._so_far or self._tally.describe(self._end)
            open_event = replace(self._so_far, duration_s=self._tally.duration_s(self._end))
        return ChannelStatus(
            self._channel_hz,
            self._state.state,
            self._state.start_s,
            self._decided_until_s,
            self._receivers,
            sensitivity_db,
            notice_s,
            open_event,
            frame_counts,
        )

    def _take_records(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def _finish(self) -> None:
        """Nothing follows the frames so far, or nothing that is known."""
        if self._decided < self._evidence.end:
            self._step(self._evidence.end)
        if self._tally:
            self._close(self._tally)
        self._earliest = self._decided
        self._next_step = self._decided + FIRST_STEP_FRAMES

    def _skip_idle_steps(self) -> bool:
        """Pass over the coming steps that change nothing, all at once. Returns whether that was all that were tried."""
        if self._tally or self._state is None or self._state.state != "vacant":
            return False
        criteria, evidence = self._criteria_at(self._next_step - 1), self._evidence
        wanders = evidence.notes(self._next_step - 1, evidence.end)[::STEP_FRAMES][:_MOST_SKIPPED, :, _WANDER]
        steps = int(np.cumprod((wanders == wanders[0]).all((1, 2))).sum()) if len(wanders) > 1 else 1
        idle = criteria.idle_steps(evidence, self._earliest, self._next_step + STEP_FRAMES * np.arange(steps))
        if idle:
            self._reach(self._next_step + STEP_FRAMES * (idle - 1))
        return idle == steps

    def _reach(self, now: int) -> None:
        self._decided, self._next_step = now, now + STEP_FRAMES
        self._decided_until_s = self._evidence.time_s(now - 1) + FRAME_S

    def _step(self, now: int) -> None:
        evidence, criteria = self._evidence, self._criteria_at(now - 1)
        over = self._tally is None
        if self._tally:
            self._end, over = criteria.follow(evidence, self._tally.onset, self._end, now)
        if over:
            earliest = max(self._end if self._tally else self._earliest, now - LONGEST_WINDOW_FRAMES)
            found = criteria.search(evidence, earliest, now)
            # What is found right after the end is the same transmission, moved or changed.
            if self._tally and not (found and found[0] - self._end < HANG_FRAMES):
                self._close(self._tally)
            if self._state is None or self._state.state == "unknown":
                self._set_state("occupied" if found and found[0] == earliest else "vacant", evidence.time_s(earliest))
            if found:
                self._tally = self._tally or Tally(self._channel_hz, evidence, max(earliest, self._earliest), *found)
                self._end = found[1]
                self._set_state("occupied", self._tally.start_s)
        if self._tally:
            uncounted = self._end - self._tally.counted
            if uncounted >= _DESCRIBE_FRAMES:  # the evidence forgets, so a long event is counted as it goes
                self._so_far = self._tally.describe(self._end)
            elif uncounted >= 3 * (self._tally.counted - self._tally.onset):  # a young one's description is stale
                self._so_far = None
        self._reach(now)

    def _criteria_at(self, frame: int) -> Criteria:
        notes = self._evidence.notes(frame, frame + 1)[0]
        key = notes[:, _WANDER].tobytes()
        if self._criteria is None or self._criteria[0] != key:
            self._criteria = key, Criteria(notes, self._false_events_per_hour, self._votes)
        return self._criteria[1]

    def _close(self, tally: Tally) -> None:
        self._records.append(tally.describe(self._end))
        if self._end < self._evidence.end:
            self._set_state("vacant", tally.end_s(self._end))
        self._tally = self._so_far = None
        self._earliest = self._end

    def _set_state(self, state: Occupancy, start_s: float) -> None:
        if self._state is None or self._state.state != state:
            self._state = State(self._channel_hz, start_s, state)
            self._records.append(self._state)

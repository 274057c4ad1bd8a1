"""The aligner's view of a receiver: its clock, its lag, its account of frames, and a queue for each channel."""

from collections import Counter, deque
from dataclasses import dataclass, field

from sensed.link.packing import PackedRun
from sensed.link.wire import Pace

SILENT_S = 1.0
"""A receiver whose stream has not advanced for this long is absent."""
LOSSLESS_SILENT_S = 10.0
"""A replay at full speed has no pace to keep, so it is waited for as long as it answers."""
LAG_HALF_LIFE_S = 5.0


@dataclass(eq=False, slots=True)
class Member:
    id: str
    pace: Pace
    heard_s: float
    reachable: bool = True
    advanced_s: float = -float("inf")
    origin_s: float = 0.0
    lag_s: float = 0.0
    """From its newest frame's time to that frame's arrival. For a replay it includes an arbitrary constant."""
    peak_lag_s: float = -float("inf")
    least_lag_s: float = float("inf")
    lanes: dict[int, "Lane"] = field(default_factory=dict)
    queued: int = 0
    used: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def advance(self, newest_s: float, now_s: float) -> None:
        self.lag_s = now_s - newest_s
        excess_s = max(self.peak_lag_s - self.lag_s, 0.0)
        self.peak_lag_s = self.lag_s + excess_s * 0.5 ** (max(now_s - self.advanced_s, 0.0) / LAG_HALF_LIFE_S)
        self.advanced_s, self.least_lag_s = now_s, min(self.least_lag_s, self.lag_s)

    @property
    def shown_lag_s(self) -> float:
        """For a replay, how far it has fallen behind its own best pace."""
        return max({"live": self.lag_s, "paced": self.lag_s - self.least_lag_s, "lossless": 0.0}[self.pace], 0.0)

    def answers(self, now_s: float) -> bool:
        patient = self.pace == "lossless" and self.reachable
        return now_s - self.heard_s < (LOSSLESS_SILENT_S if patient else SILENT_S)

    def streams(self, now_s: float) -> bool:
        return self.answers(now_s) if self.pace == "lossless" else now_s - self.advanced_s < SILENT_S


@dataclass(eq=False, slots=True)
class Lane:
    """One receiver's frames for one channel. Indices are the receiver's own; `shift` turns them into the grid's."""

    member: Member
    first: int = 0
    """The grid has passed every frame before this one."""
    head: int | None = None
    """It has accounted for every frame before this one. None until its noise model has settled."""
    shift: int | None = None
    ended: bool = False
    waiting: deque[tuple[PackedRun, float]] = field(default_factory=deque)
    """Runs, each with its time of arrival."""

    @property
    def unread(self) -> int:
        return 0 if self.head is None else self.head - self.first

    def pop(self, stop: int) -> list[PackedRun]:
        """Remove and return the frames before `stop`."""
        taken = []
        while self.waiting and self.waiting[0][0].first_frame < stop:
            run, arrived_s = self.waiting.popleft()
            if run.end_frame > stop:
                self.waiting.appendleft((run.cut(stop, run.end_frame), arrived_s))
                run = run.cut(0, stop)
            self.member.queued -= len(run.peaks)
            taken.append(run)
        return taken

    def drop(self, stop: int, cause: str) -> None:
        for run in self.pop(stop):
            self.member.dropped[cause] += len(run.peaks)

"""How many frames of live input a slow detector can afford to score."""

import math

from sensed.records import Notice
from sensed.stream import FRAME_S

_HIGHEST_LOAD, _LOWEST_LOAD = 0.5, 0.15
"""Shares of real time spent scoring. They are over a factor of two apart, so that k settles."""
_JUDGE_AFTER_BUSY_S, _JUDGE_AFTER_S = 0.2, 5.0
_MOST_SKIPPED = 1024


class Thinning:
    """Keeps k, a power of two, such that scoring every k-th frame takes at most half of the time."""

    def __init__(self, name: str) -> None:
        self.every = 1
        self._name, self._told = name, 1
        self._busy_s = 0.0
        self._frames: dict[int, int] = {}

    def note(self, busy_s: float, frames_by_channel: dict[int, int]) -> list[Notice]:
        """Take the time that scoring took, and the frames that it stood for, skipped ones too."""
        self._busy_s += busy_s
        for channel_hz, frames in frames_by_channel.items():
            self._frames[channel_hz] = self._frames.get(channel_hz, 0) + frames
        signal_s = max(self._frames.values()) * FRAME_S
        if self._busy_s < _JUDGE_AFTER_BUSY_S and signal_s < _JUDGE_AFTER_S:
            return []
        load, self._busy_s, self._frames = self._busy_s / signal_s, 0.0, {}
        if load > _HIGHEST_LOAD:
            self.every = min(self.every * 2 ** math.ceil(math.log2(load / _HIGHEST_LOAD)), _MOST_SKIPPED)
        elif load < _LOWEST_LOAD:
            self.every = max(self.every // 2, 1)
        if self.every <= self._told:
            return []
        self._told = self.every
        message = (
            f"The detector {self._name} is too slow for this input, so it scores one frame in {self.every} (more, as"
            " time allows) and the rest are unknown. Use --detector bcam, or fewer channels, to score every frame."
        )
        return [Notice("detector_slow", message)]

"""The capture around the channels: its floor, and how steady that is."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from sensed.dsp.bands import BAND_HZ, BANDS, FIFTH_OF_A_BLOCK
from sensed.dsp.channeliser import Slice
from sensed.dsp.wander import STRETCH_BLOCKS
from sensed.stream import HALF_CHANNEL_HZ, Flags, Floats

_RECENT_BLOCKS, _BLANKED_BLOCKS = 96, 1000
_LEAST_SWING, _LARGEST_SWING, _SWING_BLOCKS = 0.045, 0.26, 60_000
"""Up to a decibel is the radio's own doing, and is remembered for about ten minutes."""
_QUARTILE_OVER_MEAN = 0.97
"""Of bands' powers over four blocks of noise."""
_NEARBY_HZ = 600e3
_PASSBAND = 0.42
"""Of the rate, either side of the centre. Beyond it a radio's own filter shapes the noise."""


class CaptureView:
    def __init__(self, rate_hz: float, band_centres_hz: Floats, offsets_hz: Floats) -> None:
        self._from_channel = band_centres_hz - offsets_hz[:, None]
        self._dc = np.abs(band_centres_hz) < BAND_HZ
        passband = np.abs(band_centres_hz) < _PASSBAND * rate_hz
        self.outside: Flags = (np.abs(self._from_channel) > HALF_CHANNEL_HZ + BAND_HZ) & passband & ~self._dc
        """[channel, band] that show the floor of the rest of the capture."""
        self.beside: Flags = (np.abs(self._from_channel) > HALF_CHANNEL_HZ) & ~self._dc
        """The same with the capture's edges, which are all that a narrow capture has."""
        self._history: deque[Floats] = deque(maxlen=_RECENT_BLOCKS)
        self._levels: deque[Floats] = deque(maxlen=20)
        self._passband = np.flatnonzero(passband & ~self._dc)
        self._swing = self._last_rise = 0.0
        self._blocks = 0

    def settle(self, slices: Sequence[Slice]) -> None:
        self._set_levels(np.array([piece.capture_power for piece in slices]))
        self._set_blanked(sum(piece.blanked for piece in slices) / len(slices))

    def nearby_floor(self, channel: int) -> float:
        """The noise power in 200 kHz on either side of a channel, or infinity where the capture shows too little."""
        near = self.outside[channel] & (np.abs(self._from_channel[channel]) < _NEARBY_HZ)
        return float(np.quantile(self.level[near], 0.25)) * BANDS / FIFTH_OF_A_BLOCK if near.sum() >= BANDS else np.inf

    def _set_blanked(self, share: float) -> None:
        self._blanked = share
        self.least_wander = round(max(share / 3, self._swing / 4), 3)
        """To allow for in every channel: the floor rises when a strong signal blinds the blanker, or it swings."""

    def _note_swings(self, powers: Floats) -> None:
        """Remember the largest small rise that a whole wide capture has made: rare ones escape a variance.

        Takes [stretch, block, band].
        """
        ratios = np.sort((powers.sum(1) / self.level)[:, self._passband]) * (FIFTH_OF_A_BLOCK / powers.shape[1])
        for quartile, highest in ratios[:, [len(self._passband) // 4, -1]].tolist():
            rise = quartile / _QUARTILE_OVER_MEAN - 1
            if rise < _LARGEST_SWING:  # or the last one was only the start of a real step
                self._swing = max(self._swing, self._last_rise)
            self._last_rise = rise if _LEAST_SWING < rise < _LARGEST_SWING and highest < 1.3 * (1 + rise) else 0.0

    def _set_levels(self, powers: Floats) -> None:
        self.level = np.partition(powers, len(powers) // 5, axis=0)[len(powers) // 5].astype(float) + 1e-36
        """What each band stayed above for four fifths of the last second."""
        self.outside_levels = [self.level[bands] for bands in self.outside]
        self._levels.append(self.level)
        floor = np.min(self._levels, axis=0) * 1.1
        self.typical_floor = float(np.sort(floor)[len(floor) // 2])
        self.floor = np.where(self._dc, floor, np.minimum(floor, 4 * self.typical_floor))
        """Each band's power without signals."""

    def update(self, slices: Sequence[Slice]) -> None:
        """Take consecutive slices. Those that clipped are left out."""
        stretches = [slices[n : n + STRETCH_BLOCKS] for n in range(0, len(slices) - STRETCH_BLOCKS + 1, STRETCH_BLOCKS)]
        clean = [[one.capture_power for one in some] for some in stretches if not any(one.overload for one in some)]
        slices = [piece for piece in slices if not piece.overload]
        self._swing *= 1 - len(slices) / _SWING_BLOCKS
        if clean and len(self._passband) >= 3 * BANDS:
            self._note_swings(np.array(clean))
        self._history.extend(piece.capture_power for piece in slices)
        self._set_blanked(self._blanked + sum(piece.blanked - self._blanked for piece in slices) / _BLANKED_BLOCKS)
        self._blocks += len(slices)
        if self._blocks >= _RECENT_BLOCKS // 2:
            self._blocks = 0
            self._set_levels(np.array(self._history))

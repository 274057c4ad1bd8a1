"""The capture around the channels: its floor, and which of its signals can leak into which channel."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from sensed.dsp.bands import BAND_HZ, BANDS, FIFTH_OF_A_BLOCK
from sensed.dsp.channeliser import Slice
from sensed.stream import CHANNEL_RATE_HZ, Flags, Floats

_HALF_HZ = CHANNEL_RATE_HZ / 2
_RECENT_BLOCKS, _BLANKED_BLOCKS = 96, 1000
_LEAST_SWING, _LARGEST_SWING, _SWING_BLOCKS = 0.045, 0.26, 60_000
"""Up to a decibel is the radio's own doing, and is remembered for about ten minutes."""
_QUARTILE_OVER_MEAN = 0.97
"""Of bands' powers over four blocks of noise."""
_NEARBY_HZ = 600e3
_PASSBAND = 0.42
"""Of the rate, either side of the centre. Beyond it a radio's own filter shapes the noise."""
# The most that a signal can put into another channel, as shares of its own power.
_SKIRT_AT_NEXT_CHANNEL, _IMAGE, _CLIPPED = 10**-1.5, 10**-2.5, 10**-0.8
_TIE = 1.17
"""A burst shared equally by two channels belongs to the lower one."""
_UNSEEN_SKIRT = 0.15
"""A skirt too faint to measure in one block, over the channel's floor."""
_WORTH_WATCHING = 10**1.5


class CaptureView:
    def __init__(self, band_centres_hz: Floats, offsets_hz: Floats) -> None:
        self._centres, self._offsets = band_centres_hz, offsets_hz
        step = band_centres_hz[1] - band_centres_hz[0]
        self._edges = np.append(band_centres_hz - step / 2, band_centres_hz[-1] + step / 2)
        self._width = step / BAND_HZ
        self._from_channel = band_centres_hz - offsets_hz[:, None]
        self._beyond = np.abs(self._from_channel) > _HALF_HZ
        self._dc = np.abs(band_centres_hz) < BAND_HZ
        passband = np.abs(band_centres_hz) < 2 * _PASSBAND * self._edges[-1]
        self.outside: Flags = (np.abs(self._from_channel) > _HALF_HZ + BAND_HZ) & passband & ~self._dc
        """[channel, band] that show the floor of the rest of the capture."""
        self.beside: Flags = self._beyond & ~self._dc
        """The same with the capture's edges, which are all that a narrow capture has."""
        self._watched: Flags = np.asarray(~self._beyond.all(0))
        self._zones = np.where(self._watched, offsets_hz[np.abs(self._from_channel).argmin(0)], band_centres_hz)
        self._history: deque[Floats] = deque(maxlen=_RECENT_BLOCKS)
        self._levels: deque[Floats] = deque(maxlen=20)
        self._passband = np.flatnonzero(passband & ~self._dc)
        self._swing = self._last_rise = 0.0
        self._blocks = 0
        self._reported: set[int] = set()
        self.unwatched_hz: list[float] = []
        """Offsets of strong signals that no channel covers, each once, for the caller to take."""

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

    def _note_swing(self, slices: Sequence[Slice]) -> None:
        """Remember the largest small rise that a whole wide capture has made: rare ones escape a variance."""
        self._swing *= 1 - len(slices) / _SWING_BLOCKS
        if len(slices) < 4 or len(self._passband) < 3 * BANDS:
            return
        ratios = (
            np.sort((sum(piece.capture_power for piece in slices) / self.level)[self._passband])
            * FIFTH_OF_A_BLOCK
            / len(slices)
        )
        rise = float(ratios[len(ratios) // 4]) / _QUARTILE_OVER_MEAN - 1
        if rise < _LARGEST_SWING:  # or the last one was only the start of a real step
            self._swing = max(self._swing, self._last_rise)
        self._last_rise = rise if _LEAST_SWING < rise < _LARGEST_SWING and ratios[-1] < 1.3 * (1 + rise) else 0.0

    def _set_levels(self, powers: Floats) -> None:
        self.level = np.partition(powers, len(powers) // 5, axis=0)[len(powers) // 5].astype(float) + 1e-36
        """What each band stayed above for four fifths of the last second."""
        self._levels.append(self.level)
        floor = np.min(self._levels, axis=0) * 1.1
        self._typical = float(np.median(floor))
        self._floor = np.where(self._dc, floor, np.minimum(floor, 4 * self._typical))

    def update(self, slices: Sequence[Slice]) -> None:
        self._history.extend(piece.capture_power for piece in slices)
        self._note_swing(slices)
        self._set_blanked(self._blanked + sum(piece.blanked - self._blanked for piece in slices) / _BLANKED_BLOCKS)
        self._blocks += len(slices)
        if self._blocks >= _RECENT_BLOCKS // 2:
            self._blocks = 0
            self._set_levels(np.array(self._history))

    def leakage(self, power: Floats, overload: bool, floors: Floats) -> tuple[Floats, Floats] | None:
        """For one block, the power over each channel's floor that other signals explain, and their offsets from it."""
        excess = (power - self._floor) * self._width
        rivals = np.where(self._beyond & (excess > 0.6 * self._floor), excess, 0)
        if not rivals.any():
            return None
        total = np.concatenate([[0], np.cumsum(excess)])
        peak = rivals.argmax(1)
        self._note_unwatched(excess)
        to_peak, to_zone = self._centres[peak] - self._offsets, self._zones[peak] - self._offsets
        side, distance = np.sign(to_peak), np.abs(to_zone)
        near, far = (
            self._offsets + side * np.maximum(distance - _HALF_HZ, _HALF_HZ),
            self._zones[peak] + side * _HALF_HZ,
        )
        rival = np.maximum(side * self._between(total, near, far), 0) * rivals.any(1)

        # A skirt falls away from its signal, so it is nowhere higher here than anywhere on the way.
        along = self._from_channel * side[:, None]
        on_the_way = (along > _HALF_HZ - BAND_HZ) & (along <= np.abs(to_peak)[:, None])
        trough = np.where(on_the_way, np.convolve(excess, [1 / 3] * 3, "same"), excess.max()).min(1)
        falloff = 3 / np.maximum((distance / _HALF_HZ) ** 2 - 1, 3)
        shared = self._watched[peak] & (distance < 2.5 * _HALF_HZ)
        skirt = np.minimum(
            rival * np.where(shared, _TIE**-side, _SKIRT_AT_NEXT_CHANNEL * falloff),
            3 * BANDS * np.maximum(trough, 0) + _UNSEEN_SKIRT * floors,
        )
        direct = np.maximum(skirt, rival * _CLIPPED * overload)
        image = self._between(total, -self._offsets - _HALF_HZ, -self._offsets + _HALF_HZ) * _IMAGE
        image *= np.abs(self._offsets) > _HALF_HZ / 2
        return np.maximum(direct, image) / floors, np.where(image > direct, -2 * self._offsets, to_zone)

    def _between(self, total: Floats, start_hz: Floats, end_hz: Floats) -> Floats:
        return np.asarray(np.interp(end_hz, self._edges, total) - np.interp(start_hz, self._edges, total))

    def _note_unwatched(self, excess: Floats) -> None:
        peak = int(excess.argmax())
        if self._watched[peak] or self._dc[peak]:
            return
        near = np.abs(self._centres - self._centres[peak]) <= 1.3 * _HALF_HZ
        weights = np.maximum(excess[near], 0)
        if weights.sum() < _WORTH_WATCHING * BANDS * self._typical:
            return
        offset_hz = float(self._centres[near] @ weights / weights.sum())
        cell = round(offset_hz / _HALF_HZ)
        if np.abs(offset_hz - self._offsets).min() > _HALF_HZ and not self._reported & {cell - 1, cell, cell + 1}:
            self._reported.add(cell)
            self.unwatched_hz.append(offset_hz)

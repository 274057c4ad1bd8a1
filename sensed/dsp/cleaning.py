"""Remove a radio's DC and short broadband impulses. Both work frame by frame, so nothing rings after a strong burst."""

import numpy as np

from sensed.dsp.bands import mean_power
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Flags, Floats, Samples

_DC_REACH_HZ = 115e3
_PARTS = 16
_PART_SAMPLES = FRAME_SAMPLES // _PARTS
_PART_MEAN = np.full(_PART_SAMPLES, 1 / _PART_SAMPLES, np.complex64)
_PART_SUM = np.ones(_PARTS, np.float32)
_DRIFT_FRAMES = 384
_HOT = 3.2
"""A sixteenth of a frame this far above its fourth quietest, and above the floor, is an impulse.

A 2 ms burst reaches thirteen parts of some frame, so there it is the fourth quietest itself, and stays.
"""
_STRONG, _LONG_PARTS = 30.0, 7
"""So does a strong burst of 1 ms, such as an LTE subframe, which fills seven parts in a row."""
_IN_A_ROW = np.tri(_PARTS) - np.tri(_PARTS, k=-_LONG_PARTS)
_TONAL = 10.0
"""The squared correlation of neighbouring samples, times their number: about a half for noise, of any length."""


class DcRemover:
    """Projects the capture's DC out of each frame of the channels in which it lies. Takes [channel, frame, 256]."""

    def __init__(self, offsets_hz: Floats) -> None:
        near = np.abs(offsets_hz) < _DC_REACH_HZ
        self._channels = slice(near.argmax(), len(near) - near[::-1].argmax()) if near.any() else slice(0)
        cycles = offsets_hz[:, None, None] / CHANNEL_RATE_HZ * np.arange(FRAME_SAMPLES)
        self._lines = (near[:, None, None] * np.exp(-2j * np.pi * cycles))[self._channels].astype(np.complex64)
        self._mixers = self._lines.conj()
        self._usual = np.zeros((len(self._lines), 1), np.float32)
        self._seen: list[tuple[Floats, Flags]] = []

    def settle(self, frames: Samples) -> None:
        self._usual[:, 0] = np.median(np.abs(np.vecdot(self._lines, frames[self._channels])), axis=1) / FRAME_SAMPLES

    def process(self, frames: Samples) -> None:
        """Change the frames in place. A line far above the usual DC is a transmitter at that frequency, and stays."""
        if not len(self._usual):
            return
        near = frames[self._channels]
        parts = (near * self._mixers).reshape(*near.shape[:2], _PARTS, -1)
        means = (parts.reshape(-1, _PART_SAMPLES) @ _PART_MEAN).reshape(parts.shape[:3])
        variances = np.maximum(mean_power(parts) - np.square(np.abs(means)), 1e-36)
        typical = np.sort(variances)[..., _PARTS // 2]
        weights = np.minimum(0.5, typical[..., None] / variances)  # or an impulse would pass for DC
        amplitude = np.vecdot(weights, means) / (weights @ _PART_SUM)
        size = np.abs(amplitude)
        own = size < 3 * self._usual + 0.3 * np.sqrt(typical)
        near -= (amplitude * own)[..., None] * self._lines
        self._seen.append((size, own))

    def learn(self) -> None:
        """Follow the DC's drift over the frames since the last call."""
        if self._seen:
            (size, own), self._seen = (np.concatenate(arrays, axis=1) for arrays in zip(*self._seen, strict=True)), []
            drift = ((size - self._usual) * own).sum(1, keepdims=True)
            self._usual += drift / np.maximum(3 * own.sum(1, keepdims=True), _DRIFT_FRAMES)


def rough_floors(frames: Samples) -> Floats:
    """[channel, frame, 256] to [channel], for taming before the floor is known. It errs low."""
    return np.asarray(np.quantile(mean_power(frames.reshape(*frames.shape[:2], _PARTS, -1)).mean(2), 0.2, axis=1))


def tame_impulses(frames: Samples, floors: Floats) -> None:
    """Scale down, in place, the parts of each frame that hold a short, spectrally flat burst.

    Takes [channel, frame, 256] and each channel's floor.
    """
    parts = frames.reshape(*frames.shape[:-1], _PARTS, -1)
    power = mean_power(parts)
    least = (0.8 * floors).astype(np.float32)[:, None, None]
    if not np.count_nonzero(power > _HOT * least):
        return
    quiet = np.maximum(np.sort(power)[..., 3:4], least)
    hot = power > _HOT * quiet
    suspects = np.nonzero(hot.any(-1))
    if not len(suspects[0]):
        return
    parts, power, quiet, hot = parts[suspects], power[suspects], quiet[suspects], hot[suspects]
    # A keyed transmitter's pulses are as short, but each sample of theirs follows from the one before.
    burst = (parts * (hot / np.sqrt(power.max(1, keepdims=True)))[..., None]).reshape(len(parts), -1)
    squares = np.square(np.abs(burst))
    flat = np.square(np.abs(np.vecdot(burst[:, :-1], burst[:, 1:]))) < _TONAL * np.vecdot(squares, squares)
    if not np.count_nonzero(flat):
        return
    flat &= ((power > _STRONG * quiet) @ _IN_A_ROW).max(1) < _LONG_PARTS
    hit = hot.copy()
    hit[:, 1:] |= hot[:, :-1]  # the channel filter rings on either side
    hit[:, :-1] |= hot[:, 1:]
    hit &= flat[:, None] & (power > 1.25 * quiet)
    gain = np.sqrt(np.divide(1.25 * quiet, power, out=np.ones_like(power), where=hit))
    frames[suspects] = (parts * gain[..., None]).reshape(-1, FRAME_SAMPLES)

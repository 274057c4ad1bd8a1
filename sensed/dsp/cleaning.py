"""Remove a radio's DC and short broadband impulses. Both work frame by frame, so nothing rings after a strong burst."""

import numpy as np

from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats, Samples

_PARTS = 16
_HOT = 3.2
"""A sixteenth of a frame this far above its fourth quietest is an impulse; Gaussian noise gets there once in 1,000."""
_MOST_HOT_PARTS = 11
"""A 2 ms burst fills at least twelve parts of some frame."""
_TONAL = 0.6


def mean_power(samples: Samples) -> Floats:
    values = samples.view(np.float32)
    return np.asarray(np.einsum("...i,...i->...", values, values) / np.float32(samples.shape[-1]))


class DcRemover:
    """Projects the capture's DC out of each frame of a channel in which it lies."""

    def __init__(self, offset_hz: float) -> None:
        self._cycles_per_frame = -offset_hz / CHANNEL_RATE_HZ * FRAME_SAMPLES
        self._line = np.exp(2j * np.pi * self._cycles_per_frame * np.arange(FRAME_SAMPLES) / FRAME_SAMPLES).astype("c8")
        self._level = 0.0

    def settle(self, frames: Samples) -> None:
        self._level = float(np.median(np.abs(np.vecdot(self._line, frames)))) / FRAME_SAMPLES

    def process(self, frames: Samples) -> None:
        """Change [frame, 256] in place. A line far above the usual DC is a transmitter at that frequency, and stays."""
        amplitude = np.vecdot(self._line, frames) / np.float32(FRAME_SAMPLES)
        size = np.abs(amplitude)
        own = size < 4 * self._level + 0.4 * np.sqrt(np.maximum(0, mean_power(frames) - size**2))
        frames -= (amplitude * own)[:, None] * self._line
        self._level += 0.002 * float(np.sum((size - self._level) * own))


def tame_impulses(frames: Samples) -> None:
    """Scale down, in place, the parts of each frame that hold a short, spectrally flat burst. Takes [..., 256]."""
    parts = frames.reshape(*frames.shape[:-1], _PARTS, -1)
    power = mean_power(parts)
    quiet = np.sort(power, axis=-1)[..., 3:4]
    hot = power > _HOT * quiet
    suspects = hot.any(-1)
    if not suspects.any():
        return
    parts, power, quiet, hot = parts[suspects], power[suspects], quiet[suspects], hot[suspects]
    # A keyed transmitter's pulses are as short, but each sample of theirs follows from the one before.
    correlation = np.abs(np.sum(np.vecdot(parts[..., :-1], parts[..., 1:]) * hot, axis=1))
    flat = correlation < _TONAL * (parts.shape[2] - 1) * np.sum(power * hot, axis=1)
    hit = hot.copy()
    hit[:, 1:] |= hot[:, :-1]  # the channel filter rings on either side
    hit[:, :-1] |= hot[:, 1:]
    hit &= (flat & (hot.sum(1) <= _MOST_HOT_PARTS))[:, None] & (power > 1.25 * quiet)
    gain = np.sqrt(np.divide(1.25 * quiet, power, out=np.ones_like(power), where=hit))
    frames[suspects] = (parts * gain[..., None]).reshape(-1, FRAME_SAMPLES)

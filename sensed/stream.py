"""The frames that pass from a receiver's front end to the centre's decider."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CHANNEL_RATE_HZ = 200_000
HALF_CHANNEL_HZ = CHANNEL_RATE_HZ // 2
FRAME_SAMPLES = 256
FRAME_S = FRAME_SAMPLES / CHANNEL_RATE_HZ
MAX_RECEIVERS = 16
STEP_FRAMES = 8
"""Events are decided this often."""
FIRST_STEP_FRAMES = STEP_FRAMES - 1
"""A receiver's first block is one frame short. Steps that end where its blocks do need not wait for the next."""

Samples = NDArray[np.complex64]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Notes = NDArray[np.void]

NOTE = np.dtype(
    [
        ("floor_dbfs", "<f4"),  # noise power in 200 kHz
        ("level_wander", "<f4"),  # rms error of that floor, as a fraction of it
        ("band_wander", "<f4"),  # the same for a sixteenth of the channel, if all uneven error lay in that one
        ("spread", "<f4"),  # variance of a frame's energy over that of Gaussian noise
        ("leak_power", "<f4"),  # power, over the floor, that a signal elsewhere in the capture can explain here
        ("leak_offset_hz", "<i4"),  # where that signal is, from this channel's centre
        ("overload", "u1"),  # 1 where the ADC clipped
    ]
)
"""What a receiver knows about each frame. Every field is finite."""
NOTE_BYTES = np.dtype((np.void, NOTE.itemsize))
"""A note as plain bytes, which copy many times quicker than field by field."""


def join_notes(parts: Sequence[Notes]) -> Notes:
    return np.concatenate([part.view(NOTE_BYTES) for part in parts]).view(NOTE)


@dataclass(slots=True)
class FrameRun:
    """Consecutive frames of one channel from one receiver. Frames that were lost or dead are in no run."""

    channel_hz: int
    first_frame: int
    """Frame k starts k * FRAME_S after the source's sample 0."""
    frames: Samples
    """[frame, 256], whitened, with noise of unit power."""
    notes: Notes
    """[frame] of NOTE."""

    def alone(self, receiver: str) -> "AlignedRun":
        """As a centre would see it from one receiver, in seconds from the source's start."""
        start_s = self.first_frame * FRAME_S
        return AlignedRun(self.channel_hz, start_s, (receiver,), self.frames[:, None], self.notes[:, None])


@dataclass(frozen=True)
class AlignedRun:
    """Consecutive frames of one channel's grid, over which the same receivers are present.

    With no receivers it is a gap, whose frames are unknown. A channel's runs follow each other without holes.
    """

    channel_hz: int
    start_s: float
    receivers: tuple[str, ...]
    frames: Samples
    """[frame, receiver, 256]."""
    notes: Notes
    """[frame, receiver] of NOTE."""

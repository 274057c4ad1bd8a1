"""Frames as integers with one scale a frame: the form in which they travel and wait."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sensed.stream import FrameRun, Notes, Samples

CODE_TYPES: dict[int, np.dtype[Any]] = {8: np.dtype("i1"), 16: np.dtype("<i2")}
MAX_PEAK = 1e6
"""120 dB over the noise. Stronger frames are scaled down to it, so that fourth powers stay finite in float32."""


@dataclass(slots=True)
class PackedRun:
    """A `FrameRun`, quantised."""

    channel_hz: int
    first_frame: int
    codes: NDArray[np.signedinteger]
    """[frame, 512], I then Q."""
    peaks: NDArray[np.float32]
    """[frame]: the value of the largest code."""
    notes: Notes

    @property
    def end_frame(self) -> int:
        return self.first_frame + len(self.peaks)

    def cut(self, start: int, stop: int) -> "PackedRun":
        """The frames from index `start` up to `stop`, which must overlap this run."""
        skip = max(start - self.first_frame, 0)
        part = slice(skip, stop - self.first_frame)
        return PackedRun(self.channel_hz, self.first_frame + skip, self.codes[part], self.peaks[part], self.notes[part])

    def unpack_into(self, frames: Samples) -> None:
        """Write the samples to `frames`, [frame, 256]."""
        step = self.peaks * np.float32(1 / _top_code(self.codes.itemsize * 8))
        np.multiply(self.codes, step[:, None], out=frames.view(np.float32))


@dataclass(slots=True)
class Batch:
    """A receiver's next frames on all its channels.

    Whatever lies before `until_frame` and is in no run, here or earlier, will never come.
    """

    channels_hz: tuple[int, ...]
    from_frame: int
    until_frame: int
    runs: list[PackedRun]

    @property
    def n_frames(self) -> int:
        return sum([len(run.peaks) for run in self.runs])

    def only(self, channels_hz: Sequence[int]) -> Self:
        kept = tuple(hz for hz in self.channels_hz if hz in channels_hz)
        return type(self)(kept, self.from_frame, self.until_frame, [r for r in self.runs if r.channel_hz in kept])

    def split(self, max_frames: int) -> Iterator["Batch"]:
        """The same content in time order, as batches of at most `max_frames`."""
        span = max(max_frames // max(len(self.channels_hz), 1), 1)
        runs, start = self.runs, self.from_frame
        while sum(len(run.peaks) for run in runs) > max_frames:
            stop = min(run.first_frame for run in runs) + span
            until = max(min(stop, self.until_frame), start)
            yield Batch(self.channels_hz, start, until, [run.cut(0, stop) for run in runs if run.first_frame < stop])
            runs, start = [run.cut(stop, run.end_frame) for run in runs if run.end_frame > stop], until
        yield Batch(self.channels_hz, start, self.until_frame, runs)


def pack(runs: Sequence[FrameRun], bits: int) -> list[PackedRun]:
    """Quantise `runs`: short ones in one pass, and long ones singly, which keeps the temporary arrays small."""
    runs = [run for run in runs if len(run.frames)]
    ends = list(accumulate([len(run.frames) for run in runs]))
    if not runs:
        return []
    if len(runs) > 1 and ends[-1] > 512:
        return [packed for run in runs for packed in pack([run], bits)]
    values = np.concatenate([run.frames for run in runs]).view(np.float32)
    peaks = np.maximum(np.abs(values).max(axis=1), np.float32(1e-20))
    values *= (_top_code(bits) / peaks)[:, None]
    codes = np.rint(values, out=values).astype(CODE_TYPES[bits])
    np.minimum(peaks, MAX_PEAK, out=peaks)
    return [
        PackedRun(run.channel_hz, run.first_frame, codes[start:end], peaks[start:end], run.notes)
        for run, start, end in zip(runs, [0, *ends], ends, strict=False)
    ]


def _top_code(bits: int) -> int:
    return (1 << bits - 1) - 1

"""Labelled frames from a user's recordings, as the front end delivers them."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from sensed import offline
from sensed.errors import InputError
from sensed.receiver.channels import channels_for_sources
from sensed.settings import TuningOptions
from sensed.sources import sigmf
from sensed.sources.recording import Recording, find_recordings, read_recordings
from sensed.stream import FRAME_S, FRAME_SAMPLES, HALF_CHANNEL_HZ, AlignedRun, Flags, Samples

log = logging.getLogger(__name__)
_MOST_FRAMES = 200_000
"""Of each label, over all recordings: 400 MB. Beyond that, a random sample is kept."""
_GUARD_FRAMES = 4
_LOUD_POWER = 2.0
_HELD_OUT_SHARE = 0.2
FEWEST_NOISE_FRAMES = 200


@dataclass(frozen=True)
class Recorded:
    names: tuple[str, ...]
    noise: Samples
    """[frame, 256]."""
    occupied: Samples

    @staticmethod
    def joined(parts: Sequence["Recorded"]) -> "Recorded":
        names = tuple(name for part in parts for name in part.names)
        return Recorded(names, np.concatenate([p.noise for p in parts]), np.concatenate([p.occupied for p in parts]))


class _Sample:
    """A uniform sample of a stream of frames."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng, self._count = size, rng, 0
        self._frames, self._keys = [np.empty((0, FRAME_SAMPLES), np.complex64)], [np.empty(0)]

    def add(self, frames: Samples) -> None:
        self._frames.append(frames)
        self._keys.append(self._rng.random(len(frames)))
        self._count += len(frames)
        if self._count > 1.5 * self._size:
            self.frames()

    def frames(self) -> Samples:
        keys = np.concatenate(self._keys)
        kept = np.argsort(keys)[: self._size]
        self._frames, self._keys, self._count = [np.concatenate(self._frames)[kept]], [keys[kept]], len(kept)
        return self._frames[0]


def read_split(paths: Sequence[Path], tuning: TuningOptions, rng: np.random.Generator) -> tuple[Recorded, Recorded]:
    """Frames to train on, and frames to test on. No recording gives to both."""
    files = find_recordings(paths)
    parts = [_read(file, tuning, max(_MOST_FRAMES // len(files), FEWEST_NOISE_FRAMES), rng) for file in files]
    usable = [n for n in rng.permutation(len(parts)) if len(parts[n].noise) >= FEWEST_NOISE_FRAMES]
    if len(usable) < 2:
        raise InputError(
            f"--data needs two or more recordings, each with {FEWEST_NOISE_FRAMES * FRAME_S:.2f} s of noise, and has"
            f" {len(usable)}: one is held out to test the result. Record another, with `sensed record`"
        )
    held_out = usable[: max(1, round(_HELD_OUT_SHARE * len(usable)))]
    training = Recorded.joined([part for n, part in enumerate(parts) if n not in held_out])
    return training, Recorded.joined([parts[n] for n in held_out])


def _read(file: Path, tuning: TuningOptions, most: int, rng: np.random.Generator) -> Recorded:
    noise, occupied, loud_frames = _Sample(most, rng), _Sample(most, rng), 0
    for source in read_recordings(file, format=tuning.format, rate_hz=tuning.rate, center_hz=tuning.center):
        with closing(source):
            meta = sigmf.meta_for(file)
            if meta is None and sigmf.is_archive(file):
                raise InputError(f"{file}: an archive's annotations are not read. Unpack it, with `tar xf`")
            spans = _Spans(sigmf.read_annotations(meta) if meta else [], source)
            for step in offline.align([("rx", source)], channels_for_sources(tuning, [source]) or ["all"]):
                for run in step if isinstance(step, list) else ():
                    if isinstance(run, AlignedRun) and run.receivers:
                        frames, (inside, near) = run.frames[:, 0], spans.label(run)
                        # An impulse is noise, and worth learning. What stays loud is someone's transmission.
                        loud = ndimage.median_filter(np.mean(np.abs(frames) ** 2, 1), 5) > _LOUD_POWER
                        loud_frames += int(np.sum(loud & ~near))
                        noise.add(frames[~near & ~ndimage.maximum_filter(loud, 2 * _GUARD_FRAMES + 1)])
                        occupied.add(frames[inside])
    if loud_frames:
        log.warning("%s: left out %.2f s that is loud but not annotated", file, loud_frames * FRAME_S)
    return Recorded((file.name,), noise.frames(), occupied.frames())


class _Spans:
    """A recording's annotations. One without edges is at the centre."""

    def __init__(self, annotations: Sequence[sigmf.Annotation], source: Recording) -> None:
        rows, half_hz = [], source.info.rate_hz / 2
        for one in annotations:
            low, high = one.freq_lower_edge, one.freq_upper_edge
            if low is None or high is None:
                center_hz = source.segment_at(one.sample_start).center_hz or 0.0
                low, high = center_hz - half_hz, center_hz + half_hz
            rows.append((*source.span_s(one), low, high))
        self._table = np.reshape(rows, (-1, 4))

    def label(self, run: AlignedRun) -> tuple[Flags, Flags]:
        """The frames wholly inside an annotation centred on this channel, and those near any that touches it."""
        frame_s, guard_s = run.start_s + FRAME_S * np.arange(len(run.frames))[:, None], _GUARD_FRAMES * FRAME_S
        timely = (self._table[:, 1] + guard_s > frame_s[0]) & (self._table[:, 0] - guard_s < frame_s[-1] + FRAME_S)
        start_s, end_s, low, high = self._table[timely].T
        apart_hz = np.abs((low + high) / 2 - run.channel_hz)
        inside = (frame_s >= start_s) & (frame_s + FRAME_S <= end_s) & (apart_hz < HALF_CHANNEL_HZ)
        touches = apart_hz < (high - low) / 2 + 1.25 * HALF_CHANNEL_HZ  # the channel filter's skirt
        near = (frame_s + FRAME_S > start_s - guard_s) & (frame_s < end_s + guard_s) & touches
        return inside.any(1), near.any(1)

"""Find receivers that send the same samples: their shared noise would look like a signal that both hear."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sensed.stream import FRAME_S, MAX_RECEIVERS, AlignedRun, Flags, Samples

_FIRST_LOOK_SAMPLES = 64
_LEAST_DIFFERENCE = 0.1
"""Independent noises differ by a power of 2 under any signal, and by 0.35 where most of a frame was an impulse."""
_EARLIER = np.tri(MAX_RECEIVERS, k=-1, dtype=bool)


def _same(frames: Samples) -> Flags:
    """[frame, receiver, earlier receiver]."""
    products = np.abs(np.vecdot(frames[:, :, None], frames[:, None])) / frames.shape[-1]
    power = products.diagonal(0, 1, 2)
    both = power[:, :, None] + power[:, None]
    # Rounding blurs the difference under a very strong signal, where a copy does no harm.
    same = (both - 2 * products < _LEAST_DIFFERENCE * np.minimum(1, both / 2)) & (both < 1e5)
    return np.asarray(same & _EARLIER[: frames.shape[1], : frames.shape[1]])


def without_duplicates(run: AlignedRun) -> Iterator[tuple[AlignedRun, list[tuple[str, str]]]]:
    """The run in parts, each with the (copy, original) pairs of ids whose copy it leaves out."""
    if len(run.receivers) < 2:
        yield run, []
        return
    same = _same(run.frames[..., :_FIRST_LOOK_SAMPLES])
    if not np.count_nonzero(same):
        yield run, []
        return
    suspects = same.any((1, 2))
    same[suspects] = _same(run.frames[suspects])
    copies: Flags = np.asarray(same.any(2))
    cuts = [0, *(np.flatnonzero(np.diff(copies, axis=0).any(1)) + 1).tolist(), len(copies)]
    for first, end in pairwise(cuts):
        kept = np.flatnonzero(~copies[first])
        pairs = [(run.receivers[n], run.receivers[same[first, n].argmax()]) for n in np.flatnonzero(copies[first])]
        part = replace(
            run,
            start_s=run.start_s + first * FRAME_S,
            receivers=tuple(run.receivers[n] for n in kept),
            frames=run.frames[first:end, kept],
            notes=run.notes[first:end, kept],
        )
        yield part, pairs

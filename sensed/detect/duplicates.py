"""Find receivers that send the same samples: their shared noise would look like a signal that both hear."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sensed.stream import FRAME_S, AlignedRun

_COMPARED_SAMPLES = 64
_LEAST_DIFFERENCE = 0.4
"""Independent noises differ by a power of 2, whatever signal is on top of them."""


def without_duplicates(run: AlignedRun) -> Iterator[tuple[AlignedRun, list[tuple[str, str]]]]:
    """The run in parts, each with the (copy, original) pairs of ids whose copy it leaves out."""
    if len(run.receivers) < 2:
        yield run, []
        return
    head = run.frames[..., :_COMPARED_SAMPLES]
    products = np.abs(np.vecdot(head[:, :, None], head[:, None])) / _COMPARED_SAMPLES
    power = np.einsum("fii->fi", products)
    both = power[:, :, None] + power[:, None]
    # Rounding blurs the difference under a very strong signal, where a copy does no harm.
    same = (both - 2 * products < np.minimum(_LEAST_DIFFERENCE, 0.1 * both)) & (both < 1e5)
    same &= np.tri(len(run.receivers), k=-1, dtype=bool)
    copies = same.any(2)
    if not copies.any():
        yield run, []
        return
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

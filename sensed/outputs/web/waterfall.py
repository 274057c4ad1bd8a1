"""Turns aligned frames into the live page's spectra."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft

from sensed.outputs.following import follows
from sensed.stream import FRAME_S, AlignedRun

BINS = 64
SPECTRUM_FRAMES = 8
LOW_DB, STEP_DB = -10.0, 0.25
"""A byte is the power over the floor, from LOW_DB up in these steps."""

_WINDOW = np.hanning(BINS + 1)[:-1].astype(np.float32)
_WINDOW /= np.linalg.norm(_WINDOW)


class Waterfall:
    def __init__(self) -> None:
        self._left_over: dict[int, AlignedRun] = {}

    def paint(self, runs: Sequence[AlignedRun]) -> Iterator[dict[str, Any]]:
        """A record for each unbroken stretch. Each spectrum is that of the receiver with the most power just then."""
        stretches: defaultdict[int, list[list[AlignedRun]]] = defaultdict(list)
        for run in [*self._left_over.values(), *runs]:
            if run.receivers:
                of_channel = stretches[run.channel_hz]
                if of_channel and follows(run, of_channel[-1][-1]):
                    of_channel[-1].append(run)
                else:
                    of_channel.append([run])
        for stretch in (stretch for of_channel in stretches.values() for stretch in of_channel):
            first, frames = stretch[0], np.concatenate([run.frames for run in stretch])
            used = len(frames) - len(frames) % SPECTRUM_FRAMES
            rest = replace(first, start_s=first.start_s + used * FRAME_S, frames=frames[used:].copy())
            self._left_over[first.channel_hz] = rest
            if not used:
                continue
            groups = frames[:used].reshape(-1, SPECTRUM_FRAMES, *frames.shape[1:])
            strongest = np.vecdot(groups, groups).real.sum(axis=1).argmax(axis=1)
            parts = groups[np.arange(len(groups)), :, strongest].reshape(len(groups), -1, BINS)
            power = fft.fftshift(np.mean(np.abs(fft.fft(parts * _WINDOW)) ** 2, axis=1), axes=1)
            levels = (10 * np.log10(power + 1e-9) - LOW_DB) / STEP_DB
            yield {
                "type": "waterfall",
                "channel_hz": first.channel_hz,
                "start_s": first.start_s,
                "step_s": SPECTRUM_FRAMES * FRAME_S,
                "bins": BINS,
                "low_db": LOW_DB,
                "step_db": STEP_DB,
                "levels": b64encode(levels.round().clip(0, 255).astype(np.uint8).tobytes()).decode(),
            }

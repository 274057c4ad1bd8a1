"""Measure how far a receiver's noise strays from its floor, beyond what steady Gaussian noise would."""

import math

import numpy as np

from sensed.dsp.bands import BANDS, Wander
from sensed.dsp.channeliser import BLOCK_FRAMES
from sensed.stream import FRAME_SAMPLES, Floats

STRETCH_BLOCKS = 4
STRETCH_FRAMES = STRETCH_BLOCKS * BLOCK_FRAMES
_SLOW_STRETCHES, _QUICK_STRETCHES = 400, 24
_UNMEASURED = Wander(level=0.03, band=0.1, spread=3.0)
"""Worth one stretch of evidence, so it soon fades."""
_LEAST = Wander(level=0.003, band=0.015, spread=1.0)
_RUNS = (1, 4, 8)
_STRETCH_SAMPLES = STRETCH_FRAMES * FRAME_SAMPLES
_UNEVEN_BY_CHANCE = [(BANDS - parts) * BANDS / _STRETCH_SAMPLES for parts in (1, 4)]
"""What steady noise gives for the summed squares of the bands, and of the quarters, about their mean."""


def _contrast(run: int) -> Floats:
    """[frame, run]: each run's mean less the stretch's, scaled so that the squares add up to the spread."""
    runs = STRETCH_FRAMES // run
    means = np.kron(np.eye(runs), np.full((run, 1), 1 / run)) - 1 / STRETCH_FRAMES
    return np.asarray(means * np.sqrt(FRAME_SAMPLES * run / (runs - 1)))


def _parts() -> list[Floats]:
    """Weights [frame and band, part] whose squares, added by group, give the level twice, spreads and unevenness."""
    all_frames, all_bands = np.full((STRETCH_FRAMES, 1), 1 / STRETCH_FRAMES), np.full((BANDS, 1), 1 / BANDS)
    bands = np.eye(BANDS) - 1 / BANDS
    return [
        *[np.kron(all_frames, all_bands)] * 2,
        *(np.kron(_contrast(run), all_bands) for run in _RUNS),
        np.kron(all_frames, bands),
        np.kron(all_frames, bands.reshape(BANDS, 4, -1).sum(2)),
    ]


_PARTS = np.hstack(_parts()).astype(np.float32)
_PART_STARTS = np.cumsum([0, *(group.shape[1] for group in _parts()[:-1])])


def readings(excess: Floats) -> Floats:
    """[..., 32 frames, band] of excess over the floor, to [..., value] for `WanderMeter.add`."""
    parts = excess.reshape(-1, STRETCH_FRAMES * BANDS) @ _PARTS
    seen = np.add.reduceat(parts * parts, _PART_STARTS, axis=1)
    # Rises that look like signals never get to the meter, so falls, counted twice, stand in for them.
    seen[:, 1] *= 2 * (parts[:, 0] < 0)
    return np.asarray(seen.reshape(*excess.shape[:-2], len(_PART_STARTS)))


class WanderMeter:
    """Keeps a slow average, for precision, and a quick one that takes over when things get worse."""

    def __init__(self) -> None:
        self._stretches = 1
        level = _UNMEASURED.level**2 + _UNMEASURED.spread / _STRETCH_SAMPLES
        uneven = [_UNMEASURED.band**2 + chance for chance in _UNEVEN_BY_CHANCE]
        self._slow = self._quick = list(map(float, [level, level, *[_UNMEASURED.spread] * len(_RUNS), *uneven]))

    def add(self, seen: list[float]) -> None:
        """Take the `readings` of a stretch without signals."""
        self._stretches += 1
        self._slow = _averaged(self._slow, seen, min(self._stretches, _SLOW_STRETCHES))
        self._quick = _averaged(self._quick, seen, min(self._stretches, _QUICK_STRETCHES))

    def wander(self) -> Wander:
        level, falls, *spreads, bands, quarters = map(max, self._slow, [0.6 * value for value in self._quick])
        spread = max(_LEAST.spread, *spreads)
        # Less one standard error each, or luck alone would cost a decibel in the first seconds.
        error = math.sqrt(2 / min(self._stretches, _SLOW_STRETCHES))
        bands -= _UNEVEN_BY_CHANCE[0] * (1 + error / math.sqrt(BANDS - 1))
        quarters -= _UNEVEN_BY_CHANCE[1] * (1 + error / math.sqrt(3))
        common = max(max(level, falls) - spread / _STRETCH_SAMPLES, 0)
        return Wander((common + _LEAST.level**2) ** 0.5, (max(bands, quarters, 0) + _LEAST.band**2) ** 0.5, spread)


def _averaged(means: list[float], seen: list[float], count: int) -> list[float]:
    return [mean + (value - mean) / count for mean, value in zip(means, seen, strict=True)]

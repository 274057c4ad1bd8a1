"""Measure how far a receiver's noise strays from its floor, beyond what steady Gaussian noise would."""

import numpy as np

from sensed.dsp.bands import BANDS, Wander
from sensed.stream import FRAME_SAMPLES, Floats

STRETCH_FRAMES = 32
_SLOW_STRETCHES, _QUICK_STRETCHES = 400, 24
_UNMEASURED = Wander(level=0.03, band=0.1, spread=3.0)
"""Worth one stretch of evidence, so it soon fades."""
_LEAST = Wander(level=0.003, band=0.015, spread=1.0)
_RUNS = (1, 4, 8)
_STRETCH_SAMPLES = STRETCH_FRAMES * FRAME_SAMPLES
_UNEVEN_BY_CHANCE = np.array([BANDS - 1, BANDS - 4]) * BANDS / _STRETCH_SAMPLES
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


class WanderMeter:
    """Keeps a slow average, for precision, and a quick one that takes over when things get worse."""

    def __init__(self) -> None:
        self._stretches = 1
        level = _UNMEASURED.level**2 + _UNMEASURED.spread / _STRETCH_SAMPLES
        self._slow = np.array(
            [level, level, *[_UNMEASURED.spread] * len(_RUNS), *(_UNMEASURED.band**2 + _UNEVEN_BY_CHANCE)]
        )
        self._quick = self._slow.copy()

    def add(self, excess: Floats) -> float:
        """Take [32 frames, band] of excess over the floor, from a stretch without signals, and return its mean."""
        parts = excess.reshape(-1) @ _PARTS
        level = float(parts[0])
        seen = np.add.reduceat(parts * parts, _PART_STARTS)
        # Rises that look like signals never get here, so falls, counted twice, stand in for them.
        seen[1] *= 2 * (level < 0)
        self._stretches += 1
        self._slow += (seen - self._slow) / min(self._stretches, _SLOW_STRETCHES)
        self._quick += (seen - self._quick) / min(self._stretches, _QUICK_STRETCHES)
        return level

    def wander(self) -> Wander:
        level, falls, *spreads, bands, quarters = np.maximum(self._slow, 0.6 * self._quick).tolist()
        spread = max(_LEAST.spread, *spreads)
        # Less one standard error each, or luck alone would cost a decibel in the first seconds.
        chance = _UNEVEN_BY_CHANCE * (1 + np.sqrt(2 / np.array([BANDS - 1, 3]) / min(self._stretches, _SLOW_STRETCHES)))
        uneven = max(bands - chance[0], quarters - chance[1], 0)
        common = max(max(level, falls) - spread / _STRETCH_SAMPLES, 0)
        return Wander((common + _LEAST.level**2) ** 0.5, (uneven + _LEAST.band**2) ** 0.5, spread)

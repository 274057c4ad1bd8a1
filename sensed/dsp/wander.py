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


_CONTRASTS = np.hstack([_contrast(run) for run in _RUNS])
_CONTRAST_STARTS = np.cumsum([0, *(STRETCH_FRAMES // run for run in _RUNS[:-1])])


class WanderMeter:
    """Keeps a slow average, for precision, and a quick one that takes over when things get worse."""

    def __init__(self) -> None:
        self._stretches = 1
        level = _UNMEASURED.level**2 + _UNMEASURED.spread / _STRETCH_SAMPLES
        self._slow = np.array(
            [level, level, *[_UNMEASURED.spread] * len(_RUNS), *(_UNMEASURED.band**2 + _UNEVEN_BY_CHANCE)]
        )
        self._quick = self._slow.copy()
        self.wander = _UNMEASURED

    def add(self, excess: Floats) -> None:
        """Take [32 frames, band] of excess over the floor, from a stretch without signals."""
        by_frame, by_band = excess.mean(1), excess.mean(0)
        level = float(by_band.mean())
        spreads = np.add.reduceat((by_frame @ _CONTRASTS) ** 2, _CONTRAST_STARTS)
        # Rises that look like signals never get here, so falls, counted twice, stand in for them.
        by_band -= level
        quarters = by_band.reshape(4, -1).sum(1)
        seen = np.array([level**2, 2 * min(level, 0) ** 2, *spreads, by_band @ by_band, quarters @ quarters])
        self._stretches += 1
        self._slow += (seen - self._slow) / min(self._stretches, _SLOW_STRETCHES)
        self._quick += (seen - self._quick) / min(self._stretches, _QUICK_STRETCHES)

        values = np.maximum(self._slow, 0.6 * self._quick).tolist()
        spread = max(_LEAST.spread, *values[2 : 2 + len(_RUNS)])
        uneven = max(values[-2] - _UNEVEN_BY_CHANCE[0], values[-1] - _UNEVEN_BY_CHANCE[1], 0)
        level_variance = max(max(values[:2]) - spread / _STRETCH_SAMPLES, 0)
        self.wander = Wander((level_variance + _LEAST.level**2) ** 0.5, (uneven + _LEAST.band**2) ** 0.5, spread)

"""The tests that add up soft evidence over frames: one finds a transmission's start, the other its end.

The search tries windows of many lengths against every template, and the detector's own score beside them. Each try gets
an equal share of the false events allowed, so their sum bounds the rate however the tries overlap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from sensed.detect.evidence import BAND_WANDER, LEVEL_WANDER, LONGEST_WINDOW_FRAMES, SPREAD, Evidence, Indices
from sensed.dsp.bands import (
    BANDS,
    LORA_TEMPLATE,
    TEMPLATES,
    WEAKEST_EXCESS,
    WEAKEST_POWER,
    WHOLE_TEMPLATE,
    WIDTHS,
    Tests,
    Wander,
)
from sensed.stream import FRAME_S, STEP_FRAMES, Flags, Floats

HANG_FRAMES = 10
"""A shorter pause belongs to the transmission: on-off keying has them. Packets 20 ms apart leave fourteen frames."""

# Each window's length, and how long before the step's end it ends.
_WINDOWS = [
    *((2, lag) for lag in range(STEP_FRAMES)),
    *((4, lag) for lag in range(0, STEP_FRAMES, 2)),
    *((length, lag) for length in (8, 14, 22, 34) for lag in (0, 4)),
    *((length, 0) for length in (50, 72, 104, 152, 216, 304, 432, 608, 864, LONGEST_WINDOW_FRAMES)),
]
_LENGTHS, _LAGS = np.array(_WINDOWS).T
_EDGES = np.stack([_LAGS + _LENGTHS, _LAGS])[:, None]
_PACKET_WINDOW, _FOLLOWING_WINDOW = _WINDOWS.index((34, 0)), _WINDOWS.index((14, 0))
_SCORE = len(WIDTHS)
"""Stands for the detector's score where a template's number is expected."""
_SCORE_WINDOWS = _LENGTHS >= 14
_TRIES_PER_HOUR = 3600 / (STEP_FRAMES * FRAME_S) * (len(_WINDOWS) * len(WIDTHS) + _SCORE_WINDOWS.sum())
_PLAIN_SIGMAS = 6.0
"""Per frame. A stronger signal is followed as if it were this strong, so that a fade does not end it."""
_MEMORY_FRAMES = 256
_END_NATS = 7.0


@cache
def _level(receivers: int, chance: float) -> float:
    """What the receivers' positive sigmas, squared and added, exceed with that chance (a chi-bar-squared variable).

    Such a sum needs no weights: one receiver may hear alone, and a deaf one costs a few tenths of a decibel.
    """
    positive = np.arange(1, receivers + 1)
    levels = np.arange(1, 200, 0.02)[:, None]
    tail = special.chdtrc(positive, levels) @ special.comb(receivers, positive) / 2**receivers
    return float(levels[np.argmax(tail <= chance), 0])


def _adds_power(means: Floats) -> Flags:
    """From [..., column, band]. Noise that has only changed its shape raises the score too, but adds nothing."""
    return np.asarray(means.sum(-1).max(-1) > WEAKEST_POWER * BANDS)


@dataclass(frozen=True)
class _Series:
    """How to turn frames into one number each, with unit variance in noise."""

    template: int
    weights: Floats
    """[column], over the standard deviation of that column's excess."""
    weakest: float
    """The lowest mean that a reportable signal has."""


class Criteria:
    """The tests for one set of receivers at their present wander."""

    def __init__(self, notes: Floats, false_events_per_hour: float, votes: Callable[[int], int] | None = None) -> None:
        """Takes [column, value] of one frame's notes, and under hard fusion how many of n receivers must agree."""
        self._present = notes[:, SPREAD] > 0
        self._votes = votes(int(self._present.sum())) if votes else 0
        level, band, spread = (notes[:, value].astype(float) for value in (LEVEL_WANDER, BAND_WANDER, SPREAD))
        self._wander = Wander(level, band, np.maximum(spread, 1))
        self._tests = Tests.of(_LENGTHS[:, None], self._wander)
        self._scale = self._present[:, None] / np.sqrt(self._tests.variance)
        chance = false_events_per_hour / _TRIES_PER_HOUR
        self._level, self._score_level = _level(int(self._present.sum()), chance), _level(1, chance)
        # The score's mean moves with errors in the floor and with the noise's kind, here in sigmas of one frame.
        self._score_wander = math.sqrt(
            0.07**2 + np.sum((10 * level) ** 2 + (0.5 * band) ** 2 + (0.05 * (self._wander.spread - 1)) ** 2)
        )
        self._score_scale = _SCORE_WINDOWS / np.sqrt(_LENGTHS + (self._score_wander * _LENGTHS) ** 2)

    def _windows(self, evidence: Evidence, earliest: int, nows: Indices) -> tuple[Floats, Floats]:
        """For each step and window: the mean excess [column, band], and the score's merit, where 1 is enough."""
        edges = nows[:, None] - _EDGES
        fits = edges[0] >= earliest
        np.maximum(edges, earliest, out=edges)
        before, after = evidence.band_sums(edges)
        means = (after - before) * (fits / _LENGTHS)[..., None, None]
        score_before, score_after = evidence.score_sums(edges)
        scores = np.maximum(score_after - score_before, 0) * self._score_scale * _adds_power(means)
        return means, scores**2 / self._score_level

    def idle_steps(self, evidence: Evidence, earliest: int, nows: Indices) -> int:
        """How many of these steps, from the first, a search would surely find nothing in. Much quicker than it."""
        means, by_score = self._windows(evidence, earliest, nows)
        rough = np.maximum(self._tests.excess(means) * self._scale, 0)  # never below the exact sigmas
        suspect = (np.einsum("swck,swck->swk", rough, rough).max((1, 2)) >= self._level) | (by_score.max(1) >= 1)
        return int(suspect.argmax()) if suspect.any() else len(nows)

    def search(self, evidence: Evidence, earliest: int, now: int) -> tuple[int, int] | None:
        """A stretch of a transmission that began at or after frame `earliest`, if the frames before `now` show one."""
        (means,), (scores,) = self._windows(evidence, earliest, np.array([now]))
        score_window, by_score = int(scores.argmax()), scores.max()
        sigmas = np.maximum(self._tests.sigmas(means), 0) * self._present[:, None]
        merit = np.sum(sigmas**2, axis=1) / self._level
        if self._votes:  # that many must each have found it alone, which can only make false events rarer
            merit = np.minimum(merit, np.sort(sigmas, axis=1)[:, -self._votes] ** 2 / self._score_level)
            by_score *= self._votes == 1
        window, template = (int(index) for index in np.unravel_index(merit.argmax(), merit.shape))
        if max(merit[window, template], by_score) < 1:
            return None
        if by_score > merit[window, template]:
            window, template = score_window, _SCORE
        series = self._series(template, sigmas[window, :, min(template, WHOLE_TEMPLATE)])
        length, end = int(_LENGTHS[window]), now - int(_LAGS[window])
        first = max(earliest, end - length - min(max(length, 16), _MEMORY_FRAMES // 2))
        values = self._values(evidence, series, first, end)
        gains = np.cumsum(np.concatenate([[0], values - self._strength(series, values[-length:].mean()) / 2]))
        onset = int(gains[:-1].argmin())
        return first + onset, first + onset + 1 + int(gains[onset + 1 :].argmax())

    def follow(self, evidence: Evidence, onset: int, end: int, now: int) -> tuple[int, bool]:
        """Where a transmission known up to `end` now seems to end, and whether enough quiet has followed to be sure."""
        first, horizon = max(onset, end - _MEMORY_FRAMES), min(now, end + HANG_FRAMES)
        edges = slice(first, horizon + 1)
        band_sums, score_sums = evidence.band_sums(edges), evidence.score_sums(edges)
        tests, scale = self._following
        mean = (band_sums[-1] - band_sums[0]) / (horizon - first)
        sigmas = np.maximum(tests.excess(mean) * scale, 0)
        merit = np.vecdot(sigmas.T, sigmas.T)
        template = int(merit.argmax())
        score = float(score_sums[-1] - score_sums[0]) / (horizon - first)
        use_score = score > _PLAIN_SIGMAS * self._score_wander and score**2 > merit[template] and _adds_power(mean)
        series = self._series(_SCORE if use_score else template, sigmas[:, template])

        values = self._values(evidence, series, first, now)
        strength = self._strength(series, values[: end - first].sum() / (end - first))
        enough = (_END_NATS + math.log(end - onset)) / strength
        shortfall = 0.0
        for frame, value in enumerate((values[end - first :] - 0.45 * strength).tolist(), end + 1):
            shortfall -= value
            if shortfall <= 0:
                shortfall, end = 0.0, frame
            elif frame - end >= HANG_FRAMES and (shortfall >= enough or frame - end >= _MEMORY_FRAMES):
                return end, True
        return end, False

    @cached_property
    def _following(self) -> tuple[Tests, Floats]:
        tests = Tests.of(float(_LENGTHS[_FOLLOWING_WINDOW]), self._wander)
        return tests, self._scale[_FOLLOWING_WINDOW] / math.sqrt(_LENGTHS[_FOLLOWING_WINDOW])

    @cached_property
    def _weakest(self) -> Floats:
        """[column, template] of the least excess that the longest window would report."""
        tests, level, band = (
            self._following[0],
            np.reshape(self._wander.level, (-1, 1)),
            np.reshape(self._wander.band, (-1, 1)),
        )
        return np.asarray(
            np.maximum(5 * np.hypot((1 - tests.trust) / tests.kept * level, band / WIDTHS), WEAKEST_EXCESS)
        )

    def _series(self, template: int, sigmas: Floats) -> _Series:
        if template == _SCORE:
            return _Series(template, sigmas, 5 * self._score_wander)
        weights = (sigmas + 1e-9) * self._present
        weights *= self._following[1][:, template] / math.sqrt(weights @ weights)
        return _Series(template, weights, float(weights @ self._weakest[:, template]))

    def _values(self, evidence: Evidence, series: _Series, first: int, end: int) -> Floats:
        if series.template == _SCORE:
            return np.diff(evidence.score_sums(slice(first, end + 1)))
        sums = evidence.band_sums(slice(first, end + 1))
        # As in the search, a channel that is low as a whole lends nothing to a part of it.
        trust = self._following[0].trust * (
            (sums[-1] - sums[max(0, len(sums) - 1 - HANG_FRAMES)]).sum(1, keepdims=True) > 0
        )
        mix = (series.weights / self._following[0].kept[:, series.template])[:, None] * (
            TEMPLATES[:, series.template] - trust / BANDS
        )
        totals: Floats = sums.reshape(len(sums), -1) @ mix.ravel()
        return totals[1:] - totals[:-1]

    @staticmethod
    def _strength(series: _Series, mean: float) -> float:
        return max(min(float(mean), _PLAIN_SIGMAS), series.weakest)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The SNR in dB that finds nine in ten 46 ms packets of 125 kHz, and the seconds that one at -10 dB takes."""
        share = WIDTHS[LORA_TEMPLATE] / BANDS
        gain = self._scale[..., LORA_TEMPLATE] / share
        needed = math.sqrt(max(self._level - 0.8 * (self._present.sum() - 1), 1)) + 1.5
        power = np.maximum(needed / np.linalg.norm(gain, axis=1), WEAKEST_POWER)
        long_enough = _LENGTHS[power <= 0.1]
        notice_s = (long_enough[0] + STEP_FRAMES) * FRAME_S if len(long_enough) else math.inf
        return 10 * math.log10(power[_PACKET_WINDOW]), float(notice_s)

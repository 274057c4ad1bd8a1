"""τ*: what a detector's score must reach, by false-alarm probability and number of receivers."""

from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import model_validator

from sensed.detect.stored import Stored
from sensed.errors import InputError
from sensed.stream import MAX_RECEIVERS, Floats

FEWEST_EXCEEDING = 20
"""Frames of noise above a threshold, for it to count as measured: its Pf is then known to about a fifth."""
HIGHEST_PF = 0.5
MEASURED_PF = (0.999, 0.99, 0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)


def order_statistic(noise_scores: Floats, pf: float) -> float:
    """The k-th highest score of noise, with k = ⌊Pf · n⌋ (the paper's section 3.6.2)."""
    rank = int(pf * len(noise_scores) + 1e-9)
    if rank < 1:
        raise InputError(f"a threshold for Pf {pf:g} needs at least {round(1 / pf)} frames of noise")
    return float(np.partition(noise_scores, -rank)[-rank])


def sigmas(pf: float) -> float:
    """The point that a standard normal variable exceeds with probability `pf`."""
    return -NormalDist().inv_cdf(pf)


class Thresholds(Stored):
    model_sha256: str
    pf: list[float]
    """Falling. Values above one half describe the rest of the noise's distribution, for the event test."""
    receivers: list[int]
    tau: list[list[float]]
    """[receivers, pf]."""
    method: str

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if not self.receivers or not self.pf or np.shape(self.tau) != (len(self.receivers), len(self.pf)):
            raise ValueError("tau needs a row for each number of receivers and a column for each pf")
        if np.any(np.diff([1, *self.pf, 0]) >= 0) or np.any(np.diff([0, *self.receivers]) <= 0):
            raise ValueError("pf must fall from 1 to 0, and receivers must rise")
        if np.any(np.diff(self.tau) < 0):
            raise ValueError("tau must rise as pf falls")
        return self

    def curve(self, receivers: int) -> tuple[Floats, Floats]:
        """Scores of noise and their normal equivalents, interpolated in the logarithm of the number of receivers."""
        if not 1 <= receivers <= min(MAX_RECEIVERS, self.receivers[-1]):
            raise InputError(f"there are thresholds for 1 to {self.receivers[-1]} receivers, not for {receivers}")
        scores = [np.interp(np.log(receivers), np.log(self.receivers), column) for column in np.transpose(self.tau)]
        return np.array(scores), np.array([sigmas(pf) for pf in self.pf])

    def at(self, pf: float, receivers: int) -> float:
        if not self.pf[-1] <= pf <= HIGHEST_PF:
            raise InputError(
                f"--pf must be from {self.pf[-1]:g} to {HIGHEST_PF:g}, where τ* was measured, not {pf:g}."
                " `sensed calibrate --simulated` measures lower ones, given more --noise-frames"
            )
        scores, normal = self.curve(receivers)
        return float(np.interp(sigmas(pf), normal, scores))

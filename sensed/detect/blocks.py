"""Soft fusion for classifiers that see one block of one receiver at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from sensed.detect.detector import Scorer
from sensed.detect.features import Features, log_energy
from sensed.stream import Floats, Samples

NOISE_SIGMAS = np.linspace(-3.5, 3.5, 141)
"""Where a classifier's scores of noise are tabulated."""
_TIE_BREAK = 1e-4
_DEAD_LOG_ENERGY = np.log(0.1)

Classify = Callable[[Floats], Floats]


def block_scores(classify: Classify, features: Features, frames: Samples) -> tuple[Floats, Floats]:
    """Each block's score, with ties broken by energy, and the logarithm of that energy."""
    blocks = frames.reshape(-1, features.block_samples)
    energy = log_energy(blocks)[:, 0].astype(float)
    return classify(features.of(blocks)) + _TIE_BREAK * np.tanh(energy), energy


def fused(classify: Classify, features: Features, noise_scores: Sequence[float]) -> Scorer:
    """Turn each block's score into a variable that is standard normal in noise, and add those (Stouffer's method).

    The sum is standard normal too, so one τ* serves frames of any length.
    """
    table = np.array(noise_scores)

    def score(frames: Samples) -> Floats:
        scores, energy = block_scores(classify, features, frames)
        # Scores above all of the noise's are tied too, or one receiver's strong signal would drown among the rest.
        sigmas = np.interp(scores, table, NOISE_SIGMAS) + (scores > table[-1]) * 2 * np.maximum(energy, 0)
        sigmas[energy < _DEAD_LOG_ENERGY] = NOISE_SIGMAS[0]  # far from anything that it was trained on
        by_frame = sigmas.reshape(len(frames), -1)
        return np.asarray(by_frame.sum(1) / np.sqrt(by_frame.shape[1]))

    return score

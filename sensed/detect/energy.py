"""The energy detector: the mean of |x|² over every sample of every receiver, with the noise's power known."""

from collections.abc import Callable

import numpy as np

from sensed.stream import Floats, Samples

DEFINITION = "energy 1"
_PLAIN_SIZE = 2.0
"""Mean magnitude, which an impulse hardly moves. That of noise is 0.89 or less."""
_PLAIN_SCORE = 10.0


def score(frames: Samples) -> Floats:
    """On the scale (Wilson and Hilferty's) that makes Gaussian noise standard normal, so one τ* serves any length."""
    count = frames.shape[1] * frames.shape[2]
    energy = 2 * np.square(frames.view(np.float32), dtype=float).mean((1, 2))
    return np.asarray((np.cbrt(energy) - 1 + 1 / (9 * count)) * np.sqrt(9 * count))


def overruling(scorer: Callable[[Samples], Floats]) -> Callable[[Samples], Floats]:
    """Make a frame occupied where some receiver is over 6 dB above its noise, whatever the scorer says.

    A network that was trained on nothing above 0 dB can give a strong signal any score. Noise never comes this far.
    """

    def guarded(frames: Samples) -> Floats:
        scores, size = scorer(frames), np.abs(frames).mean(2, dtype=float).max(1)
        return np.where(size > _PLAIN_SIZE, np.maximum(scores, _PLAIN_SCORE) + np.log1p(size), scores)

    return guarded

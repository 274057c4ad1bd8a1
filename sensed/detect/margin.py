"""How far τ* must rise on noise that is more restless than the steady noise that it was measured on."""

import numpy as np

from sensed.stream import FRAME_SAMPLES, Floats, Notes

_STEADY = 1.4
"""Up to this variance of a frame's energy, over that of steady Gaussian noise, the stored τ* holds as it is."""
_WILDEST = 30.0
"""Or one broken receiver could blind the rest."""
_PER_NEPER = 0.22
"""Fitted on simulated streams, with β down to 0.3 and with a wandering floor."""


def margin(notes: Notes) -> Floats | float:
    """[frame, receiver] to [frame], or to 0: the share of τ*'s distance from the noise's median score to add to it."""
    variance = notes["spread"] + FRAME_SAMPLES * np.square(notes["level_wander"], dtype=float)
    if not np.count_nonzero(variance > _STEADY):
        return 0.0
    return np.asarray(_PER_NEPER * np.log(variance.max(1).clip(_STEADY, _WILDEST) / _STEADY), float)

"""A channel's power in sixteen bands, and how far noise alone can move it.

The noise model and the event test share this, so that the first never learns what the second would report.
An excess is a band's power over its floor, less one. A template is a range of bands where a signal might lie.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from sensed.dsp.fourier import fft
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats, Samples

BANDS = 16
BAND_HZ = CHANNEL_RATE_HZ / BANDS
FIFTH_OF_A_BLOCK = 0.925
"""The lowest fifth of a band's powers over eight frames of noise ends at this share of their mean."""
WEAKEST_POWER = 10 ** (-19 / 10)
"""Anything weaker is noise, however long it lasts: every real radio has birdies that come and go down there."""

_RANGES = [
    (first, first + width)
    for width, stride in ((1, 1), (2, 1), (4, 2), (6, 2), (10, 1), (13, 3), (16, 1))
    for first in range(0, BANDS - width + 1, stride)
]
WIDTHS = np.array([end - first for first, end in _RANGES], float)
TEMPLATES = np.array([[first <= band < end for first, end in _RANGES] for band in range(BANDS)]) / WIDTHS
"""[band, template], which averages the bands of each."""
LORA_TEMPLATE = _RANGES.index((3, 13))
WHOLE_TEMPLATE = len(_RANGES) - 1
WEAKEST_EXCESS = WEAKEST_POWER * BANDS / WIDTHS


@cache
def _weights(count: int, value: float) -> Floats:
    return np.full(count, value, np.float32)


def mean_power(samples: Samples, scale: float = 1.0) -> Floats:
    """Over the last axis, as a matrix product, which is several times quicker than a sum over so short an axis."""
    *shape, count = samples.shape
    squares = np.square(samples.view(np.float32)).reshape(-1, 2 * count)
    return np.asarray(squares @ _weights(2 * count, scale / count)).reshape(shape)


def cell_power(frames: Samples, cells: int) -> Floats:
    """[..., 256] to [..., cell], from the lowest frequency up; white noise of unit power gives 1 in each."""
    power = mean_power(fft(frames).reshape(*frames.shape[:-1], cells, FRAME_SAMPLES // cells), 1 / FRAME_SAMPLES)
    return np.concatenate([power[..., cells // 2 :], power[..., : cells // 2]], axis=-1)


@dataclass(frozen=True)
class Wander:
    """How a receiver's noise departs from steady Gaussian noise; see `sensed.stream.NOTE`. Fields may be arrays."""

    level: float | Floats
    band: float | Floats
    spread: float | Floats


@dataclass(frozen=True)
class Tests:
    """Every template's test, for windows of some lengths. Arrays are [..., template]."""

    trust: Floats
    """How much of the whole channel's excess is put down to the floor's wander, and subtracted."""
    kept: Floats
    """The share of a signal in the template that is left after that."""
    variance: Floats

    @classmethod
    def of(cls, frames: float | Floats, wander: Wander) -> "Tests":
        own = np.asarray(BANDS / FRAME_SAMPLES / frames)[..., None]
        uneven = np.asarray(wander.band**2)[..., None] / WIDTHS**2
        # Impulses give the energy a longer tail than its variance suggests, most of all over a few frames.
        common = np.asarray((1.3 + 3 / frames) * (wander.spread - 1) / FRAME_SAMPLES / frames + wander.level**2)[
            ..., None
        ]
        # The best linear test of one template, when each band has noise of its own and all share some more.
        trust = common / (common + own / BANDS + uneven[..., -1:])
        kept = 1 - trust * WIDTHS / BANDS
        return cls(trust, kept, own / WIDTHS / kept + uneven)

    def excess(self, band_excess: Floats) -> Floats:
        """[..., band] to [..., template]. A channel that is low as a whole lends nothing: a notch is no signal."""
        means = (band_excess.reshape(-1, BANDS) @ TEMPLATES).reshape(*band_excess.shape[:-1], -1)
        return np.asarray((means - self.trust * np.maximum(means[..., WHOLE_TEMPLATE:], 0)) / self.kept)

    def sigmas(self, band_excess: Floats) -> Floats:
        """Each template's excess as a standard normal variable, by the Wilson–Hilferty cube root."""
        excess, ninth = self.excess(band_excess), self.variance / 9
        # Where the whole floor has risen, every band's own noise has grown with it.
        risen = self.trust * np.maximum(excess[..., WHOLE_TEMPLATE:], 0) * (WIDTHS < BANDS)
        # Its correction of the mean holds only for a small variance, so it never gets more than the plain ratio.
        normal = np.minimum(np.cbrt(1 + excess / (1 + risen)) - 1 + ninth, excess / 3) / np.sqrt(ninth)
        return np.asarray(normal * (excess > WEAKEST_EXCESS))

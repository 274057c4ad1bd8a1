"""The Morlet transform of equations 4 to 7, as fixed matrices.

For fixed scales and frame length the transform is linear, so the networks hold it as a constant and apply it with one
product. Training and serving then run the same graph.
"""

import numpy as np
from numpy.typing import NDArray

from sensed.stream import FRAME_SAMPLES, Floats

PAPER_ROWS = 128
ROWS, STEPS = 48, 8
HOP_SAMPLES = FRAME_SAMPLES // STEPS
_PAPER_SIGMA = np.sqrt(50)  # exp(-t² / 100), in cycles of the wavelet
_SIGMA_SAMPLES = (14.0, 17.0)

Matrix = NDArray[np.complex128]


def paper_scales() -> Floats:
    """Scales in samples, for a log grid of frequencies from fs / 256 to fs / 2."""
    return 1 / np.geomspace(1 / (2 * PAPER_ROWS), 1 / 2, PAPER_ROWS)


def paper_kernels() -> Matrix:
    """[row, lag] for lags -255 to 255, so that W[row, b] is the sum over n of x[n] * kernel[row, n - b]."""
    scales = paper_scales()[:, None]
    t = np.arange(1 - FRAME_SAMPLES, FRAME_SAMPLES) / scales
    return np.asarray(np.pi**-0.25 * np.exp(-2j * np.pi * t - t**2 / 100) / np.sqrt(scales))


def row_cycles_per_sample() -> Floats:
    """Centre frequencies of the two-sided bank, evenly spaced over the channel."""
    return (np.arange(ROWS) + 0.5) / ROWS - 0.5


def two_sided_kernels() -> Matrix:
    """[row, 64] Morlets of unit energy for both signs of frequency, applied every 32 samples.

    The paper's widths are clamped: most of its wavelets are longer than the frame, and the rest leave holes in time.
    """
    frequency = row_cycles_per_sample()[:, None]
    sigma = np.clip(_PAPER_SIGMA / np.abs(frequency), *_SIGMA_SAMPLES)
    lag = np.arange(2 * HOP_SAMPLES) - HOP_SAMPLES + 0.5
    kernels = np.exp(-2j * np.pi * frequency * lag - lag**2 / (2 * sigma**2))
    return np.asarray(kernels / np.linalg.norm(kernels, axis=1, keepdims=True))

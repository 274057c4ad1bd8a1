"""The FFTs of the streaming stages, over the last axis."""

import math

import numpy as np

# The same code as scipy.fft, without its search for a backend, which takes a third as long as these short transforms.
from scipy.fftpack import fft, ifft

from sensed.stream import Samples

__all__ = ["LongFft", "fft", "ifft"]


class LongFft:
    """One long FFT at the speed that SciPy reaches only for four at a time, when it can use vector instructions.

    It transforms every fourth sample, four times over, and joins the results by two stages of butterflies.
    """

    def __init__(self, size: int) -> None:
        self._parts = math.gcd(size, 4)
        lengths = [size // parts for parts in (4, 2) if parts <= self._parts]
        self._twiddles = [np.exp(-1j * np.pi / length * np.arange(length)).astype(np.complex64) for length in lengths]

    def __call__(self, window: Samples) -> Samples:
        """The window is used as working space."""
        rows: Samples = fft(window.reshape(-1, self._parts).T)
        spare = window
        for twiddles in self._twiddles:
            half = len(rows) // 2
            even, odd, joined = rows[:half], rows[half:], spare.reshape(half, 2, -1)
            odd *= twiddles
            np.add(even, odd, out=joined[:, 0])
            np.subtract(even, odd, out=joined[:, 1])
            rows, spare = joined.reshape(half, -1), rows
        return rows.reshape(-1)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sensed.dsp.fourier import LongFft
from sensed.lab.signals import gaussian_noise


@given(st.integers(1, 3000))
def test_it_is_the_plain_transform_at_any_length(size):
    window = gaussian_noise(np.random.default_rng(size), (size,))
    expected = np.fft.fft(window.astype(complex))
    np.testing.assert_allclose(LongFft(size)(window), expected, atol=1e-5 * size**0.5)

"""The transform, as the networks apply it, against the integral and against PyWavelets."""

import numpy as np
import pytest
import pywt

from sensed.dsp import wavelet
from sensed.lab.signals import gaussian_noise

FRAME = gaussian_noise(np.random.default_rng(1), (256,))


def transformed(frame):
    lags = np.arange(256) - np.arange(256)[:, None] + 255
    return wavelet.paper_kernels()[:, lags] @ frame


def test_the_papers_transform_is_the_integral_of_equation_4():
    coefficients, scales = transformed(FRAME), wavelet.paper_scales()
    assert (scales[0], scales[-1]) == pytest.approx((256, 2))
    for row, b in [(0, 0), (40, 100), (100, 255), (127, 31)]:
        a = scales[row]
        psi = [
            np.pi**-0.25 * np.exp(2j * np.pi * (n - b) / a) * np.exp(-(((n - b) / a) ** 2) / 100) for n in range(256)
        ]
        assert coefficients[row, b] == pytest.approx(sum(FRAME * np.conj(psi)) / np.sqrt(a))


def test_the_papers_transform_agrees_with_pywavelets():
    morlet = pywt.ContinuousWavelet("cmor100-1")
    morlet.lower_bound, morlet.upper_bound = -40, 40  # the default of ±8 cuts the wavelet at half its height
    scales = wavelet.paper_scales()[::9]
    theirs = np.abs(pywt.cwt(FRAME, scales, morlet, precision=18)[0])
    # PyWavelets has another constant, and averages the wavelet over each sample.
    ours = np.abs(transformed(FRAME))[::9] * np.pi**0.25 / np.sqrt(100 * np.pi) * np.sinc(1 / scales)[:, None]
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(ours)


@pytest.mark.parametrize("frequency_hz", [-90e3, -30e3, 2e3, 30e3, 90e3])
def test_the_two_sided_bank_finds_a_tone_in_its_row(frequency_hz):
    response = np.abs(wavelet.two_sided_kernels() @ np.exp(2j * np.pi * frequency_hz / 200e3 * np.arange(64)))
    assert wavelet.row_cycles_per_sample()[response.argmax()] * 200e3 == pytest.approx(frequency_hz, abs=2.1e3)
    assert response.max() ** 2 > 20


def test_the_networks_hold_these_transforms():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from sensed.lab.inputs import FieldInputs, PaperInputs

    planes = torch.view_as_real(torch.from_numpy(FRAME))
    images, sequence = PaperInputs()(planes[None, None])
    np.testing.assert_allclose(images[0, 0, 0] + 1j * images[0, 0, 1], transformed(FRAME), atol=1e-4)
    np.testing.assert_allclose(sequence[0, :, 0], np.abs(FRAME) / np.sqrt(np.mean(np.abs(FRAME) ** 2)), atol=1e-5)
    np.testing.assert_allclose(sequence[0, :, 1], np.angle(FRAME), atol=1e-5)
    real, imaginary = (planes[:64].flatten() @ FieldInputs().transform).reshape(2, -1).numpy()
    np.testing.assert_allclose(real + 1j * imaginary, wavelet.two_sided_kernels() @ FRAME[:64], atol=1e-5)

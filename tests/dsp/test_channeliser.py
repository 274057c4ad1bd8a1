import numpy as np
import pytest
from scipy import signal, stats

from sensed.dsp.channeliser import Channeliser
from sensed.errors import InputError
from sensed.lab.signals import gaussian_noise

RATES_HZ = [200e3, 210e3, 250e3, 1.024e6, 1_234_567, 2e6, 2.048e6, 2.4e6, 10e6 / 3]


def channelise(iq, rate_hz, offsets_hz):
    channeliser = Channeliser(rate_hz, offsets_hz, 12.5e3)
    channeliser.put(iq.astype(np.complex64), 0)
    slices = channeliser.take() + channeliser.flush()
    return np.concatenate([piece.frames for piece in slices], axis=1).reshape(
        len(offsets_hz), -1
    ), channeliser.offsets_hz


def tone(frequency_hz, rate_hz, duration_s):
    return np.exp(2j * np.pi * frequency_hz * np.arange(round(duration_s * rate_hz)) / rate_hz)


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_a_tone_comes_out_with_its_amplitude_frequency_and_phase(rate_hz):
    offset_hz = 0.37 * (rate_hz - 200e3)
    (out,), (tuned_hz,) = channelise(tone(offset_hz + 61e3, rate_hz, 0.06), rate_hz, [offset_hz])
    assert len(out) == 46 * 256
    assert tuned_hz == pytest.approx(offset_hz, abs=50)
    expected = tone(offset_hz + 61e3 - tuned_hz, 200e3, 0.06)
    np.testing.assert_allclose(out[100:-100], expected[100 : len(out) - 100], atol=0.01)


def test_it_agrees_with_mix_filter_and_decimate():
    inside = signal.resample_poly(gaussian_noise(np.random.default_rng(1), (6000,)), 20, 1, window=("kaiser", 9))
    iq = inside * tone(-500e3, 2.4e6, 0.05) + 10 * tone(-200e3, 2.4e6, 0.05)
    (out,), (tuned_hz,) = channelise(iq, 2.4e6, [-500e3])
    mixed = iq * tone(-tuned_hz, 2.4e6, 0.05)
    expected = np.convolve(mixed, signal.firwin(801, 100e3, fs=2.4e6, window=("kaiser", 9)), "same")[::12]
    np.testing.assert_allclose(out[100:9000], expected[100:9000], atol=0.01)


@pytest.mark.parametrize("rate_hz", [1.024e6, 2.4e6])
def test_it_rejects_sixty_decibels_from_125_khz_off(rate_hz):
    for away_hz in [125e3, -125e3, 126.3e3, 137.5e3, -200.04e3, 333e3]:
        (out,), _ = channelise(tone(100e3 + away_hz, rate_hz, 0.04), rate_hz, [100e3])
        assert np.max(np.abs(out[256:-256])) < 1e-3, away_hz


@pytest.mark.parametrize("rate_hz", [200e3, 250e3, 1.024e6])
def test_white_noise_stays_white(rate_hz):
    (out,), _ = channelise(gaussian_noise(np.random.default_rng(2), (round(2 * rate_hz),)), rate_hz, [0])
    frames = out.reshape(-1, 256)
    power = np.mean(np.abs(np.fft.fft(frames, norm="ortho")) ** 2, axis=0).reshape(32, 8).mean(1) * rate_hz / 200e3
    low, high = stats.gamma.interval(1 - 1e-6, 8 * len(frames), scale=1 / (8 * len(frames)))
    assert low < power.min() < power.max() < high


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_a_block_comes_out_whole_and_within_three_frames_of_its_end(rate_hz):
    iq = gaussian_noise(np.random.default_rng(3), (round(0.025 * rate_hz),))
    channeliser, frames = Channeliser(rate_hz, [0], 12.5e3), []
    for end in range(1, len(iq) + 1):
        channeliser.put(iq[end - 1 : end], end - 1)
        for piece in channeliser.take():
            assert 8 < end / rate_hz / 1.28e-3 - piece.first_frame < 11
            frames.append(piece.frames)
    np.testing.assert_allclose(np.ravel(frames), channelise(iq, rate_hz, [0])[0][0, :4096], atol=1e-5)


def test_a_rate_under_one_channel_is_refused():
    with pytest.raises(InputError, match="200k or more"):
        Channeliser(48e3, [0], 12.5e3)

"""The simulator against the distributions and spectra that it claims."""

import json

import numpy as np
import pytest
from scipy import signal, special, stats
from sigmf import sigmffile

import sensed
from sensed.cli.main import main
from sensed.lab import examples, seeds, signals
from sensed.lab.scenes import Packet, Scene

CHANCE = 1e-6


@pytest.mark.parametrize("beta", [0.3, 0.5, 1, 2])
def test_noise_is_generalised_gaussian_with_unit_power(beta):
    noise = signals.noise(np.random.default_rng(1), (200_000,), beta)
    scale = np.sqrt(special.gamma(1 / beta) / special.gamma(3 / beta) / 2)
    for part in (noise.real, noise.imag):
        assert stats.kstest(part, stats.gennorm(beta, scale=scale).cdf).pvalue > CHANCE
    assert stats.spearmanr(np.abs(noise.real), np.abs(noise.imag)).pvalue > CHANCE


def test_the_papers_frames_fade_like_rayleigh_at_the_snr_asked():
    power = np.mean(np.abs(examples.paper_frames(np.random.default_rng(2), 2000, 40, 2)) ** 2, axis=-1) / 1e4
    assert stats.kstest(power.ravel(), stats.expon.cdf).pvalue > CHANCE
    assert stats.spearmanr(power[:, 0], power[:, 1]).pvalue > CHANCE


@pytest.mark.parametrize("kind", signals.KINDS)
def test_waveforms_have_unit_power_and_their_bandwidth(kind):
    iq = signals.waveform(kind, np.random.default_rng(3))(np.arange(400_000) / 1e6)
    assert np.mean(np.abs(iq) ** 2) == pytest.approx(1, abs=0.04)
    frequency_hz, power = signal.welch(iq, 1e6, nperseg=4096, detrend=False, return_onesided=False)
    half_hz = signals.default_bandwidth_hz(kind) / 2
    assert power[np.abs(frequency_hz) <= 1.1 * half_hz + 500].sum() > 0.92 * power.sum()
    assert kind in ("tone", "ook") or power[np.abs(frequency_hz) <= 0.5 * half_hz].sum() < 0.75 * power.sum()


def test_lora_dechirps_to_one_bin_per_symbol():
    symbols = signals.waveform("lora8", np.random.default_rng(4))(np.arange(20 * 256) / 125e3).reshape(20, 256)
    n = np.arange(256)
    spectra = np.abs(np.fft.fft(symbols * np.exp(-2j * np.pi * (n**2 / 512 - n / 2)))) / 256
    np.testing.assert_allclose(spectra.max(1), 1, atol=1e-3)
    assert len(set(spectra.argmax(1))) > 15


def test_qpsk_has_no_interference_between_symbols_after_its_matched_filter():
    t = np.arange(8000) / 200e3
    pulse = signals.pulse_shaped(np.eye(64, dtype=np.complex64)[0], 25e3, 0.35)(t[:128] - 15 / 25e3)
    matched = np.correlate(signals.waveform("qpsk", np.random.default_rng(5))(t), pulse) / 8
    points = matched[np.argmin([np.std(np.abs(matched[phase::8])) for phase in range(8)]) :: 8]
    np.testing.assert_allclose(points**4, -1, atol=0.08)


@pytest.mark.parametrize("rate_hz", [250e3, 2.4e6])
def test_a_scenes_snr_is_over_the_noise_in_200_khz(rate_hz):
    iq = np.concatenate(list(Scene(0.4, rate_hz, [Packet(0.2, 0.2, 13)], noise_codes=4).blocks()))
    quiet, busy = (np.mean(np.abs(half) ** 2) for half in np.split(iq, 2))
    assert np.sqrt(quiet / 2) * 128 == pytest.approx(4, rel=0.02)
    assert 10 * np.log10((busy / quiet - 1) * rate_hz / 200e3) == pytest.approx(13, abs=0.15)


def test_purposes_and_seeds_never_share_a_stream():
    keys = [(purpose, *seed) for purpose in range(1, 5) for seed in [(0,), (1,), (0, 0), (0, 1), (1, 0)]]
    assert len({seeds.generator(*key).random() for key in keys}) == len(keys)


@pytest.mark.parametrize("name", ["made", "made.cs16"])
def test_simulate_writes_labels_that_scan_confirms(name, tmp_path, capsys):
    options = ["--duration", "2", "--rate", "250k", "--signal", "fsk", "--signal", "ook", "--snr-db", "3"]
    assert main(["simulate", str(tmp_path / name), *options]) == 0
    path = json.loads(capsys.readouterr().out)["file"]
    recording = sigmffile.fromfile(tmp_path / "made.sigmf-meta")
    recording.validate()
    starts_s = [label["core:sample_start"] / 250e3 for label in recording.get_annotations()]
    assert len(starts_s) > 3
    assert [event.start_s for event in sensed.scan(path)] == pytest.approx(starts_s, abs=0.003)
    assert main(["simulate", str(tmp_path / name), *options]) == 2

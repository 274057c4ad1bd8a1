import numpy as np
import pytest

from sensed.dsp.blanker import Blanker
from sensed.dsp.cleaning import DcRemover, tame_impulses
from sensed.lab.scenes import Packet, Scene
from sensed.lab.signals import gaussian_noise
from tests.detect.air import listen


def noise(*shape, seed=1):
    return gaussian_noise(np.random.default_rng(seed), shape)


def blanked(window):
    window = window.copy()
    Blanker(2.4e6, None).process(window, np.abs(window.view(np.float32)).max())
    return window


def test_the_blanker_zeroes_impulses_and_leaves_pulses_and_noise():
    window = noise(27_000)
    window[[5000, 5001, 9000]] = 20
    window[15_007:15_150] += 30  # 60 µs
    changed = np.flatnonzero(blanked(window) != window)
    assert {5000, 5001, 9000} <= set(changed)
    assert not np.any((changed >= 15_007) & (changed < 15_150))
    assert len(changed) < 20


def test_a_strong_packet_that_blinds_the_blanker_gives_no_event_in_another_channel():
    packets = [Packet(start_s, 0.3, 35, "lora7", 300e3, band_limited=True) for start_s in (1.2, 2.0)]
    outcome = listen(
        Scene(2.6, 1.2e6, packets, noise_codes=2, beta=0.7, seed=2).source(), channels_hz=[-100_000, 300_000]
    )
    assert [event.channel_hz for event in outcome.events] == [300_000] * 2


@pytest.mark.parametrize(
    ("length", "tonal", "kept"), [(1, False, False), (40, False, False), (40, True, True), (120, False, True)]
)
def test_only_short_flat_bursts_are_tamed(length, tonal, kept):
    frames = noise(200, 256)
    frames[:, 64 : 64 + length] += 30 * (np.exp(1j * np.arange(length)) if tonal else noise(200, length, seed=2))
    before = np.mean(np.abs(frames) ** 2)
    tame_impulses(frames[None], np.ones(1))
    assert np.mean(np.abs(frames) ** 2) == pytest.approx(before if kept else 1, rel=0.05)


def test_dc_is_taken_from_the_channels_that_hold_it_in_any_order():
    offsets_hz = np.array([100e3, 500e3, -50e3])
    frames = noise(3, 50, 256) + 5 * np.exp(-2j * np.pi * offsets_hz[:, None, None] / 200e3 * np.arange(256)).astype(
        "c8"
    )
    remover = DcRemover(offsets_hz)
    remover.settle(frames)
    remover.process(frames)
    assert np.mean(np.abs(frames) ** 2, (1, 2)) == pytest.approx([1, 26, 1], rel=0.03)


def test_an_impulse_is_not_taken_for_dc():
    frames = noise(50, 256) + np.complex64(5j)
    frames[:, 100] += 300
    remover = DcRemover(np.zeros(1))
    remover.settle(frames[None])
    remover.process(frames[None])
    assert np.abs(frames[:, 128:].mean(1)).max() < 0.3

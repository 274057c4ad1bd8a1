from itertools import pairwise

import numpy as np
import pytest

from sensed.dsp.frontend import Frontend
from sensed.errors import InputError
from sensed.lab.scenes import Packet, Radio, Scene
from sensed.lab.signals import gaussian_noise


def samples(scene):
    return np.concatenate(list(scene.blocks()))


def by_frame(runs):
    return {
        (run.channel_hz, run.first_frame + n): (frame, note)
        for run in runs
        for n, (frame, note) in enumerate(zip(run.frames, run.notes.tolist(), strict=True))
    }


@pytest.mark.parametrize("seed", range(4))
def test_frames_do_not_depend_on_chunking(seed):
    rng = np.random.default_rng(seed)
    rate_hz, channels_hz = [(250e3, [0]), (1.024e6, [-100_000, 300_000])][seed % 2]
    packets = [Packet(0.4, 0.05, 20, "fsk"), Packet(1.2, 0.05, 30, "ook", 20e3)]
    iq = samples(Scene(1.6, rate_hz, packets, impulses_per_s=50, radios=[Radio(dc_codes=4)], seed=seed))
    dead, lost = (rng.uniform([0.1, 1.3], [1.2, 1.5]) * rate_hz).astype(int)
    iq[dead : dead + 9000] = np.nan

    def run(cuts, patient=False):
        frontend, runs, done = Frontend(rate_hz, 0, channels_hz, patient=patient), [], 0
        for first, end in pairwise(sorted([0, *cuts, lost, lost + 7001, len(iq)])):
            if not lost <= first < lost + 7001:
                runs += (new := frontend.process(iq[first:end].copy(), first))
                assert all(done <= run.first_frame for run in new)
                done = frontend.done_frames
        return by_frame(runs + frontend.flush())

    whole = run([])
    assert 1100 < len(whole) / len(channels_hz) < 1250
    cuts = [*rng.integers(len(iq), size=300).tolist(), *range(5000, 5700), 0]
    for ragged in (run(cuts), run(cuts, patient=True)):
        assert whole.keys() == ragged.keys()
        frames, notes = ([np.array([one[key][n] for key in whole]) for one in (ragged, whole)] for n in (0, 1))
        np.testing.assert_allclose(*frames, rtol=1e-4, atol=1e-3)
        np.testing.assert_allclose(*notes, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("rate_hz", [250e3, 1.024e6, 1_234_567])
@pytest.mark.parametrize("blocks", [1, 2])
def test_frames_come_with_the_sample_that_is_due_and_no_sooner(rate_hz, blocks):
    iq = samples(Scene(1.6, rate_hz, seed=10))
    frontend, at, counts = Frontend(rate_hz, 0, [0]), round(1.1 * rate_hz), []
    frontend.process(iq[:at], 0)
    while (due := frontend.due_sample(blocks)) < len(iq):
        early, last = frontend.process(iq[at : due - 1], at), frontend.process(iq[due - 1 : due], due - 1)
        counts.append([sum(len(run.frames) for run in runs) for runs in (early, last)])
        at = due
    assert counts[1:] == [[8 * (blocks - 1), 8]] * (len(counts) - 1)
    assert len(counts) > 40 / blocks


def test_the_floor_is_followed_between_frequent_gaps():
    iq = samples(Scene(9, 250e3, floor_db=lambda t: -0.04 * t, seed=9))
    frontend = Frontend(250e3, 0, [0])
    runs = [run for at in range(0, len(iq), 25_000) for run in frontend.process(iq[at : at + 24_000], at)]
    assert runs[-1].notes["floor_dbfs"][-1] - runs[0].notes["floor_dbfs"][0] == pytest.approx(-0.26, abs=0.08)


@pytest.mark.parametrize("scale", [1e-6, 1, 3e4])
def test_coloured_noise_with_dc_and_a_spur_comes_out_white_with_unit_power(scale):
    noise = np.convolve(gaussian_noise(np.random.default_rng(5), (750_000,)), [1, 0.25j], "same")
    iq = scale * (noise + 3 + 0.7 * np.exp(2j * np.pi * 0.1234 * np.arange(len(noise))))
    frontend = Frontend(250e3, 868e6, [868_000_000])
    frames = np.concatenate([run.frames for run in frontend.process(iq, 0) + frontend.flush()])
    bands = np.mean(np.abs(np.fft.fft(frames, norm="ortho")) ** 2, axis=0).reshape(16, 16).mean(1)
    assert bands.mean() == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(bands, 1, atol=0.04)
    status = frontend.status()[868_000_000]
    assert status.floor_dbfs == pytest.approx(20 * np.log10(scale) + 10 * np.log10(0.8 * 1.0625), abs=0.1)
    assert status.spurs_hz == pytest.approx([868e6 + 30_850], abs=400)


def test_a_wandering_floor_is_measured():
    floor_db = lambda t: 0.28 * np.sin(2 * np.pi * 2.1 * t)  # noqa: E731
    wanders = []
    for scene in (Scene(5, 250e3, seed=6), Scene(5, 250e3, floor_db=floor_db, seed=6)):
        wanders.append(Frontend(250e3, 0, [0]).process(samples(scene), 0)[-1].notes["level_wander"][-1])
    assert wanders[0] < 0.008
    assert wanders[1] == pytest.approx(0.28 / 4.343 / 2**0.5, rel=0.2)


def test_resetting_the_floor_learns_a_jammer():
    iq = samples(Scene(4.5, 250e3, noise_codes=2, floor_db=lambda t: 15 * (t > 1.5), seed=7))
    frontend = Frontend(250e3, 0, [0])
    before = frontend.process(iq[:900_000], 0)[-1].frames[-200:]
    frontend.reset_floor()
    after = frontend.process(iq[900_000:], 900_000)[-1].frames[-200:]
    assert [np.mean(np.abs(frames) ** 2) for frames in (before, after)] == pytest.approx([10**1.5, 1], rel=0.03)


@pytest.mark.parametrize("count", [0, 1, 300, 1300, 2000, 5000])
def test_short_input_gives_finite_frames_or_none(count):
    frontend = Frontend(250e3, 0, [0])
    runs = frontend.process(gaussian_noise(np.random.default_rng(8), (count,)), 0) + frontend.flush()
    assert sum(len(run.frames) for run in runs) == (count // 320 if count >= 1280 else 0)
    assert all(np.isfinite(run.frames).all() and np.isfinite(run.notes.tolist()).all() for run in runs)


def test_a_channel_outside_the_capture_is_refused():
    with pytest.raises(InputError, match="outside the capture"):
        Frontend(1e6, 868e6, [868_450_000])

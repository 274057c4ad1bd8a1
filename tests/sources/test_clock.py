import os

import numpy as np
import pytest

from sensed.sources.clock import SampleClock

RATE_HZ = 2.4e6


def run(duration_s, *, ppm=0.0, warming_ppm=0.0, n=16_384, losses=(), stalls=(), jitter_s=0.002, seed=0):
    """A simulated dongle on a busy host. Returns its clock, and (true time, error of the stamp) for each buffer.

    `losses` and `stalls` are (when, for how long). A stall delays buffers, which then come in a rush.
    """
    rng, clock = np.random.default_rng(seed), SampleClock(RATE_HZ)
    n_buffers = int(duration_s * RATE_HZ / n)
    swing = np.sin(np.arange(n_buffers) * n / RATE_HZ * 2 * np.pi / 1200)
    length_s = n / RATE_HZ / (1 + (ppm + warming_ppm * swing) * 1e-6)
    end_s = np.cumsum(length_s)
    for at_s, lost_s in losses:
        end_s[end_s > at_s] += lost_s
    hiccups_s = (rng.random(n_buffers) < 0.002) * rng.uniform(0, 0.1, n_buffers)
    arrival_s = end_s + 0.0002 + rng.exponential(jitter_s, n_buffers) + hiccups_s
    for at_s, stall_s in stalls:
        arrival_s[(end_s > at_s) & (arrival_s < at_s + stall_s)] = at_s + stall_s
    arrival_s = np.maximum.accumulate(arrival_s)
    stamps_s, next_sample = np.full(n_buffers, np.nan), 0
    for index in range(n_buffers):
        for buffer in clock.arrive(index, n, arrival_s.item(index)):
            assert buffer.first_sample >= next_sample
            next_sample = buffer.first_sample + n
            stamps_s[buffer.data] = clock.time_s(next_sample)
    settled = (end_s > 1.2) & np.isfinite(stamps_s)
    return clock, end_s[settled], (stamps_s - end_s)[settled]


def test_crystals_100_ppm_apart_stay_within_2_ms():
    duration_s = 86_400 if os.environ.get("SENSED_LONG_TESTS") == "1" else 1200
    errors_s = []
    for seed, ppm in enumerate((-30, 70)):
        clock, _, error_s = run(duration_s, ppm=ppm, warming_ppm=3, seed=seed)
        assert not any(clock.lost_samples.values())
        errors_s.append(error_s)
    # Against true time, the worst of one and the worst of the other bound their difference at any moment.
    apart_s = max(errors_s[0].max() - errors_s[1].min(), errors_s[1].max() - errors_s[0].min())
    print(f"at most {apart_s * 1e3:.2f} ms apart over {duration_s} s")
    assert apart_s < 0.002


@pytest.mark.parametrize("lost_s", [0.005, 0.015, 0.05, 0.6, 30.0])
def test_a_silent_loss_is_counted_and_time_stays_right(lost_s):
    clock, true_s, error_s = run(20, ppm=50, losses=[(10, lost_s)])
    assert clock.lost_samples["silent"] / RATE_HZ == pytest.approx(lost_s, abs=0.001)
    # A loss too short to hold buffers back for is placed only once it is certain.
    sure = (true_s < 10) | (true_s > 12) if lost_s < 0.02 else slice(None)
    assert np.abs(error_s[sure]).max() < 0.002


@pytest.mark.parametrize("stall_s", [0.03, 0.4, 1.5])
def test_a_stall_that_catches_up_loses_nothing(stall_s):
    clock, _, error_s = run(20, stalls=[(10, stall_s)])
    assert not any(clock.lost_samples.values())
    assert np.abs(error_s).max() < 0.002


def test_a_stall_that_outlasts_the_usb_buffers_never_stamps_old_samples_as_new():
    clock, _, error_s = run(20, stalls=[(10, 3.0)], losses=[(10.4, 2.6)])
    assert clock.lost_samples["silent"] / RATE_HZ == pytest.approx(3.0, abs=0.05)
    assert np.abs(error_s).max() < 0.002


@pytest.mark.parametrize(("n", "jitter_s"), [(131_072, 0.002), (131_072, 0.02), (1_258_291, 0.002)])
def test_large_buffers_and_a_jittery_network_are_not_taken_for_loss(n, jitter_s):
    clock, _, error_s = run(600, ppm=100, n=n, jitter_s=jitter_s)
    assert clock.lost_samples["silent"] == 0
    assert np.abs(error_s).max() < 3 * jitter_s + 0.002


def test_samples_that_come_after_being_given_up_do_not_push_time_ahead():
    clock, n = SampleClock(RATE_HZ), 24_000
    arrivals_s = np.arange(1, 2000) / 100
    arrivals_s[500:1000] += 2  # a network queue holds 2 s for a while, then empties
    for arrival_s in np.maximum.accumulate(arrivals_s):
        for buffer in clock.arrive(b"", n, arrival_s):
            late_s = arrival_s - clock.time_s(buffer.first_sample + n)
            assert late_s > -0.021
    assert abs(late_s) < 0.002


def test_sample_numbers_keep_time_across_a_reopening():
    clock = SampleClock(RATE_HZ)
    clock.arrive(b"", 24_000, 100.01)
    clock.restart()
    (buffer,) = clock.arrive(b"", 24_000, 107.01)
    assert buffer.first_sample == 7 * RATE_HZ
    assert clock.lost_samples["away"] == 7 * RATE_HZ - 24_000


def test_a_slightly_late_spell_before_a_loss_costs_no_further_samples():
    clock, size, rate_hz = SampleClock(1.2e6), 8192, 1.2e6
    for number in range(600):
        due_s = (number + 1) * size / rate_hz
        clock.arrive(b"", size, due_s + (0.5 if due_s > 2.6 else 0.006 if due_s > 2 else 0))
    assert sum(clock.lost_samples.values()) == pytest.approx(0.5 * rate_hz, rel=0.02)

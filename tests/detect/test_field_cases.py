"""What goes wrong for people who leave a dongle running, and the right result for each."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from sensed.lab.scenes import Packet, Radio, Scene
from sensed.records import Frame
from tests.detect.air import LONG, NARROW_HZ, WIDE_HZ, Edited, listen

BOTH_RATES = pytest.mark.parametrize("rate_hz", [NARROW_HZ, WIDE_HZ])


def weak_packets(first_s, count=4, snr_db=-9.0, offset_hz=0.0):
    return [Packet(first_s + 0.3 * n, 0.046, snr_db, "lora7", offset_hz) for n in range(count)]


def step(at_s, by_db, until_s=np.inf):
    return lambda t: by_db * ((t >= at_s) & (t < until_s))


def test_gaussian_and_impulsive_noise_give_at_most_one_event():
    duration_s = 3600 if LONG else 25
    for noise in ({}, {"beta": 0.5}, {"impulses_per_s": 30}):
        events = listen(Scene(duration_s, NARROW_HZ, noise_codes=3, seed=1, **noise).source()).events
        assert len(events) <= (1 if LONG else 0), noise


@pytest.mark.parametrize("dc_codes", [-0.5 - 0.5j, 0.5 + 0.5j, 20 - 11j])
@pytest.mark.parametrize(("rate_hz", "channel_hz"), [(NARROW_HZ, 0), (WIDE_HZ, 40_000), (WIDE_HZ, -100_000)])
def test_dc_and_iq_imbalance_give_no_event(dc_codes, rate_hz, channel_hz):
    scene = Scene(2, rate_hz, noise_codes=2, radios=[Radio(dc_codes=dc_codes, image_db=-20)], seed=2)
    outcome = listen(scene.source(), channels_hz=[channel_hz])
    assert [state.state for state in outcome.states] == ["vacant"]


@pytest.mark.parametrize("line_db", [-15, 0, 9])
def test_a_steady_line_is_learnt_and_listed_and_packets_beside_it_are_found(line_db):
    packets = weak_packets(0.5, 8)
    outcome = listen(
        Scene(3.2, NARROW_HZ, [Packet(-1, 9, line_db, "tone", 31_300), *packets], seed=3).source(center_hz=868e6),
        channels_hz=[868_000_000],
    )
    assert outcome.found_and_false(packets) == (8, 0)
    assert max(event.duration_s for event in outcome.events) < 0.1
    assert "868.031" in outcome.notices("spur")[0].message


@pytest.mark.parametrize("line_db", [10.3, 25])
def test_a_strong_steady_line_is_occupied_unless_it_is_listed(line_db):
    packets = weak_packets(1.2)
    scene = Scene(2.5, NARROW_HZ, [Packet(-1, 9, line_db, "tone", -42_100), *packets], noise_codes=3, seed=4)
    assert listen(scene.source()).spans == [pytest.approx((0, 2.5), abs=0.005)]
    listed = listen(scene.source(), spurs_hz=[-42_100])
    assert listed.found_and_false(packets) == (4, 0)
    assert max(event.duration_s for event in listed.events) < 0.1


@pytest.mark.parametrize(
    ("kind", "rate_hz", "drift_db"),
    [
        ("tone", NARROW_HZ, 0),
        ("tone", NARROW_HZ, 3),
        ("lora9", NARROW_HZ, -3),
        ("noise", NARROW_HZ, 3),
        ("noise", WIDE_HZ, 3),
    ],
)
def test_a_later_carrier_is_occupied_throughout_and_released_even_if_the_floor_drifted(kind, rate_hz, drift_db):
    length_s = 900 if LONG else 14
    width_hz = 240e3 if rate_hz == WIDE_HZ else None
    carrier = Packet(2, length_s, 0 + max(drift_db, 0), kind, 12e3, width_hz)
    floor_db = lambda t: drift_db * np.clip((t - 2) / length_s, 0, 1)  # noqa: E731
    outcome = listen(Scene(length_s + 6, rate_hz, [carrier], floor_db=floor_db, seed=5).source())
    start_s, end_s = outcome.spans[0]
    assert start_s == pytest.approx(2, abs=0.01)
    assert end_s > carrier.end_s - 0.01
    assert outcome.spans[-1][1] < carrier.end_s + 2
    assert outcome.states[-1].state == "vacant"


@BOTH_RATES
@pytest.mark.parametrize("kind", ["noise", "qpsk", "fsk", "ofdm"])
def test_a_wide_signal_that_is_on_from_the_first_sample_is_occupied(kind, rate_hz):
    scene = Scene(5, rate_hz, [Packet(-1, 9, 6, kind, -20e3, 60e3)], seed=6)
    assert listen(scene.source()).spans == [pytest.approx((0, 5), abs=0.005)]


@BOTH_RATES
@pytest.mark.parametrize(
    ("kind", "snr_db", "end_s"), [("lora7", -3, 0.04), ("lora7", 30, 0.7), ("lora12", 5, 1.3), ("fsk", 10, 0.3)]
)
def test_a_recording_that_starts_inside_a_packet_finds_it(kind, snr_db, end_s, rate_hz):
    later = weak_packets(2.5, 2)
    scene = Scene(3.2, rate_hz, [Packet(-0.01, end_s + 0.01, snr_db, kind, 5e3), *later], noise_codes=3, seed=7)
    outcome = listen(scene.source())
    assert outcome.spans[0] == pytest.approx((0, end_s), abs=0.006)
    assert outcome.found_and_false(scene.packets) == (3, 0)


@pytest.mark.parametrize(("rate_hz", "start_s"), [(NARROW_HZ, 0.3), (NARROW_HZ, 1.5), (WIDE_HZ, 0), (WIDE_HZ, 1.5)])
def test_a_noise_like_burst_wider_than_the_channel_is_occupied(rate_hz, start_s):
    width_hz = min(500e3, rate_hz)
    burst = Packet(start_s, 0.4, 6 + 10 * np.log10(width_hz / 200e3), "noise", 0, width_hz)
    assert listen(Scene(2.2, rate_hz, [burst], seed=8).source()).spans == [
        pytest.approx((start_s, start_s + 0.4), abs=0.004)
    ]


@pytest.mark.parametrize("offset_hz", [-70e3, -30e3, 0, 30e3, 70e3])
def test_a_tone_is_found_in_either_half_of_the_channel(offset_hz):
    (event,) = listen(
        Scene(1.5, NARROW_HZ, [Packet(1.1, 0.1, -4, "tone", offset_hz)], seed=9).source(format="cs8")
    ).events
    assert (event.start_s, event.duration_s) == pytest.approx((1.1, 0.1), abs=0.004)
    assert event.offset_hz == pytest.approx(offset_hz, abs=2e3)
    assert event.snr_db == pytest.approx(-4, abs=0.7)


@pytest.mark.parametrize("at_s", [0.4, 2])
@BOTH_RATES
def test_a_fall_of_the_floor_gives_no_event_and_sensitivity_returns(rate_hz, at_s):
    packets = weak_packets(at_s + 2, snr_db=-20 - 10)
    spur = Packet(-1, 9, -22, "tone", 55e3)  # hidden by the old floor, plain above the new one
    radios = [Radio(dc_codes=3j)]
    outcome = listen(
        Scene(at_s + 3.2, rate_hz, [spur, *packets], 25, floor_db=step(at_s, -20), radios=radios, seed=10).source()
    )
    assert outcome.found_and_false(packets) == (4, 0)


@BOTH_RATES
@pytest.mark.parametrize("rise_db", [2, 9])
def test_a_lasting_rise_is_an_event_at_first_then_learnt_and_reported(rate_hz, rise_db):
    packets = weak_packets(8, snr_db=rise_db - 9)
    outcome = listen(Scene(9.2, rate_hz, packets, floor_db=step(2, rise_db), seed=11).source())
    start_s, end_s = outcome.spans[0]
    assert start_s == pytest.approx(2, abs=0.01)
    assert 4 < end_s < 7
    assert outcome.found_and_false(packets) == (4, 1)
    (notice,) = outcome.notices("floor_step")
    assert f"+{rise_db}." in notice.message or f"+{rise_db - 1}.9" in notice.message


@BOTH_RATES
def test_a_rise_of_ten_decibels_is_occupied_until_it_ends_and_is_reported(rate_hz):
    end_s = 100 if LONG else 9
    outcome = listen(Scene(end_s + 1, rate_hz, floor_db=step(1.5, 10.1, end_s), seed=12).source())
    assert outcome.spans == [pytest.approx((1.5, end_s), abs=0.005)]
    assert len(outcome.notices("floor_high")) == 1


@pytest.mark.parametrize("db_per_minute", [1, -1])
def test_a_drifting_floor_gives_no_event(db_per_minute):
    scene = Scene(600 if LONG else 30, NARROW_HZ, floor_db=lambda t: db_per_minute * t / 60, seed=13)
    assert listen(scene.source()).events == []


@BOTH_RATES
def test_half_a_code_of_noise_finds_packets_and_reports_low_gain(rate_hz):
    packets = weak_packets(0.5, 6, -6)
    outcome = listen(Scene(3, rate_hz, packets, noise_codes=0.5, seed=14).source())
    assert outcome.found_and_false(packets) == (6, 0)
    assert outcome.notices("low_gain")


@BOTH_RATES
def test_clipped_packets_are_found_and_overload_is_reported(rate_hz):
    strong, weak = weak_packets(0.3, 6, 45, 10e3), weak_packets(0.45, 6)
    outcome = listen(Scene(2.3, rate_hz, strong + weak, seed=15).source())
    assert outcome.found_and_false(strong + weak) == (12, 0)
    assert [event.heard[0].overload for event in outcome.events] == [True, False] * 6
    assert outcome.notices("overload")
    assert not outcome.notices("low_gain")


def test_identical_receivers_count_once_and_the_copy_is_named():
    scene = Scene(2, NARROW_HZ, weak_packets(1.2, 1), seed=16)
    outcome = listen(scene.source(0), scene.source(1), scene.source(0, format="cs16"), frames=True)
    assert [event.receivers for event in outcome.events] == [("rx0", "rx1")]
    assert {frame.receivers for frame in outcome.records if isinstance(frame, Frame)} == {("rx0", "rx1")}
    assert [notice.receiver for notice in outcome.notices("duplicate_receiver")] == ["rx2"]


@pytest.mark.parametrize("value", [0, 0.3 - 0.2j, np.nan, np.inf])
@pytest.mark.parametrize("dead_s", [(0, 3), (0, 0.5), (0.3, 0.6), (1.5, 2), (2, 3)])
def test_dead_samples_are_unknown(value, dead_s):
    def kill(iq, first_sample):
        t = (first_sample + np.arange(len(iq))) / NARROW_HZ
        return np.where((t >= dead_s[0]) & (t < dead_s[1]), np.complex64(value), iq)

    scene = Scene(3, NARROW_HZ, [Packet(-1, 9, 3, "tone", 20e3)], radios=[Radio(dc_codes=9)], seed=17)
    outcome = listen(Edited(scene.source(format="cf32"), kill), frames=True)
    assert outcome.events == []
    frames = [frame for frame in outcome.records if isinstance(frame, Frame)]
    unknown_s = [frame.start_s for frame in frames if frame.state == "unknown"]
    assert (unknown_s[0], unknown_s[-1]) == pytest.approx(dead_s, abs=0.004)
    assert len(unknown_s) * 0.00128 == pytest.approx(dead_s[1] - dead_s[0], abs=0.005)
    assert outcome.notices("dead_input")


@pytest.mark.parametrize(
    ("odd", "others", "heard"),
    [
        (Radio(carrier_error_hz=43e3), Radio(), ["rx0", "rx1", "rx2", "rx3"]),  # 50 ppm at 868 MHz
        (Radio(signal_db=-99), Radio(), ["rx1", "rx2", "rx3"]),
        (Radio(), Radio(signal_db=-99), ["rx0"]),
    ],
)
def test_one_receiver_of_four_is_off_frequency_or_deaf_or_alone(odd, others, heard):
    packets = weak_packets(0.6)
    scene = Scene(2, NARROW_HZ, packets, radios=[odd, others, replace(others, gain_db=-10), others], seed=18)
    outcome = listen(*(scene.source(n) for n in range(4)))
    assert outcome.found_and_false(packets) == (4, 0)
    assert [sorted(one.id for one in event.heard) for event in outcome.events] == [heard] * 4


def test_a_wandering_floor_gives_no_event_and_packets_are_still_found():
    packets = weak_packets(1.5, 20, snr_db=-8)
    wander_db = np.convolve(np.random.default_rng(19).standard_normal(9000), np.ones(100) / 10, "same") * 0.2
    floor_db = partial(np.interp, xp=np.arange(9000) / 1000, fp=wander_db)
    assert listen(Scene(8, NARROW_HZ, packets, floor_db=floor_db, seed=19).source()).found_and_false(packets) == (20, 0)


def test_rare_small_swings_of_the_whole_capture_give_one_event_at_most():
    packets = [Packet(start_s, 0.046, -8) for start_s in (3.5, 5.5, 7.5)]
    outcome = listen(Scene(9, WIDE_HZ, packets, floor_db=lambda t: 0.5 * (t % 2 > 1.8), seed=20).source())
    assert outcome.found_and_false(packets) in [(3, 0), (3, 1)]


def test_a_weak_long_packet_at_start_up_does_not_hide_the_later_ones():
    packets = [Packet(0.2 + 2.1 * n, 1.3, -15, "lora12") for n in range(5)]
    assert listen(Scene(10.5, NARROW_HZ, packets, seed=21).source()).found_and_false(packets[1:])[0] == 4


def test_weak_packets_as_wide_as_the_channel_are_not_taken_for_wander():
    packets = [Packet(0.1 + 0.22 * n, 0.046, -9.5, "fsk", 0, 150e3) for n in range(15)]
    assert listen(Scene(3.5, WIDE_HZ, packets, seed=22).source()).found_and_false(packets) == (15, 0)


def test_a_lingering_trace_becomes_noise_after_a_minute():
    outcome = listen(Scene(66, 200e3, [Packet(2, 99, -14, "tone", 50e3)], seed=23).source())
    assert (outcome.spans[0][0], outcome.spans[-1][1]) == pytest.approx((2, 2 + 59.5), abs=1)


@pytest.mark.parametrize("noise", [{}, {"beta": 0.5}, {"beta": 0.3}, {"floor_db": lambda t: 0.4 * np.sin(13 * t)}])
def test_frames_of_a_stream_keep_the_pf_asked_for(noise):
    outcome = listen(Scene(12, NARROW_HZ, noise_codes=4, seed=24, **noise).source(), frames=True, pf=0.01)
    occupied = np.mean([record.state == "occupied" for record in outcome.records if isinstance(record, Frame)])
    assert (0 if noise else 0.005) <= occupied < 0.015


def test_a_signal_that_fills_the_channel_from_the_start_is_told_from_the_floor_beside_it():
    wide, later = Packet(-1, 5.5, 6 + 3, "noise", 0, 400e3), weak_packets(5.5, 2)
    outcome = listen(Scene(6, WIDE_HZ, [wide, *later], seed=25).source())
    assert outcome.spans[0] == pytest.approx((0, 4.5), abs=0.005)
    assert outcome.found_and_false([wide, *later]) == (3, 0)

"""Eight channels from one capture: what a strong packet does to the other seven."""

import pytest

from sensed.lab.scenes import Packet, Radio, Scene
from tests.detect.air import listen

RATE_HZ = 2.4e6
CHANNELS_HZ = list(range(-700_000, 800_000, 200_000))


def plan_outcome(packets, channels_hz=CHANNELS_HZ, **scene):
    duration_s = max(packet.end_s for packet in packets) + 0.1
    return listen(Scene(duration_s, RATE_HZ, packets, **scene).source(), channels_hz=channels_hz)


def counted(outcome):
    return [
        event.channel_hz for event in sorted(outcome.events, key=lambda e: e.start_s) if event.leakage_from_hz is None
    ]


def test_a_band_limited_packet_stays_in_its_channel_and_a_weak_one_is_found_in_each():
    strong = [Packet(0.2 + 0.15 * n, 0.046, 35, "lora7", hz, band_limited=True) for n, hz in enumerate(CHANNELS_HZ)]
    weak = [Packet(1.45 + 0.01 * n, 0.046, -3, "lora7", hz) for n, hz in enumerate(CHANNELS_HZ)]
    outcome = plan_outcome(strong + weak, noise_codes=3, seed=1)
    assert counted(outcome) == CHANNELS_HZ * 2
    assert len(outcome.events) == 16


def test_weak_packets_count_while_a_band_limited_one_is_on():
    others = [hz for hz in CHANNELS_HZ if hz not in (300_000, -300_000)]
    weak = [Packet(1.11 + 0.005 * n, 0.046, -3, "lora7", hz) for n, hz in enumerate(others)]
    outcome = plan_outcome([Packet(1.1, 0.2, 35, "lora8", 300_000, band_limited=True), *weak], noise_codes=3, seed=2)
    assert counted(outcome) == [300_000, *others]


@pytest.mark.parametrize("noise_codes", [1.0, 8], ids=["unfiltered", "clipped"])
@pytest.mark.parametrize("kind", ["lora7", "lora12", "fsk", "ook"])
def test_a_strong_dirty_packet_is_one_event_and_the_rest_is_leakage(kind, noise_codes):
    sent_hz = [-500_000, 100_000, 700_000]
    packets = [Packet(0.5 + 0.4 * n, 0.1, 45, kind, hz + 4e3) for n, hz in enumerate(sent_hz)]
    outcome = plan_outcome(packets, noise_codes=noise_codes, radios=[Radio(image_db=-35, dc_codes=1)], seed=3)
    assert counted(outcome) == sent_hz
    leaks = [event for event in outcome.events if event.leakage_from_hz is not None]
    assert {-hz for hz in sent_hz} <= {event.channel_hz for event in leaks}
    assert all(
        event.leakage_from_hz == pytest.approx(sent_hz[round((event.start_s - 0.55) / 0.4)], abs=1e3) for event in leaks
    )


@pytest.mark.parametrize("snr_db", [3, 25])
@pytest.mark.parametrize("kind", ["lora7", "noise", "fsk"])
def test_a_burst_across_two_channels_is_counted_once(kind, snr_db):
    offsets_hz = [380e3, 400e3, 420e3]
    packets = [Packet(0.6 + 0.2 * n, 0.06, snr_db, kind, hz) for n, hz in enumerate(offsets_hz)]
    assert counted(plan_outcome(packets, noise_codes=3, seed=4)) == [300_000, 300_000, 500_000]


@pytest.mark.parametrize(("offset_hz", "flag"), [(900e3, "--channel=0.9M"), (0, "--channel=0M")])
def test_a_strong_signal_outside_the_channels_gets_one_notice_with_its_flag(offset_hz, flag):
    packets = [Packet(start_s, 0.1, 25, "lora7", offset_hz, band_limited=True) for start_s in (0.5, 0.8)]
    outcome = plan_outcome(packets, CHANNELS_HZ[:2], seed=5)
    assert outcome.events == []
    (notice,) = outcome.notices("outside_signal")
    assert flag in notice.message


def test_a_packet_in_the_mirror_channel_that_starts_later_is_no_image():
    packets = [Packet(1.1, 0.2, 22, "lora8", 300e3, band_limited=True), Packet(1.17, 0.046, -6, "lora7", -300e3)]
    assert counted(plan_outcome(packets, seed=6)) == [300_000, -300_000]

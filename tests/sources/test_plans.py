import numpy as np
import pytest

from sensed.errors import InputError
from sensed.sources.plans import PLANS, all_channels, plan_channels, tune


@pytest.mark.parametrize(
    ("name", "first_mhz", "last_mhz", "count"),
    [
        ("eu868", 867.1, 868.5, 8),
        ("EU868-downlink", 869.525, 869.525, 1),
        ("US915", 903.9, 905.3, 8),
        ("us915_fsb2", 903.9, 905.3, 8),
        ("US915-1", 902.3, 903.7, 8),
        ("US915:8", 913.5, 914.9, 8),
        ("AU915", 916.8, 918.2, 8),
        ("AS923", 923.2, 924.6, 8),
        ("IN865", 865.0625, 865.985, 3),
        ("ISM433", 433.12, 434.72, 9),
    ],
)
def test_plans(name, first_mhz, last_mhz, count):
    channels = plan_channels(name)
    assert (channels[0], channels[-1], len(channels)) == (round(first_mhz * 1e6), round(last_mhz * 1e6), count)


def test_an_unknown_plan_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean EU868"):
        plan_channels("EU686")


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_fits_the_flat_part_of_one_capture_with_dc_outside_its_channels(name):
    rate_hz, center_hz = tune(PLANS[name])
    offsets_hz = np.abs(np.array(PLANS[name]) - center_hz)
    assert rate_hz in (1.2e6, 2.4e6)
    assert offsets_hz.min() >= 100e3
    assert offsets_hz.max() + 110e3 <= 0.43 * rate_hz


def test_one_channel_takes_the_low_rate_and_keeps_well_away_from_dc():
    assert tune([868_100_000]) == (1.2e6, 867.85e6)


def test_any_channels_are_fitted_exactly_when_they_can_be():
    rng = np.random.default_rng(0)
    for _ in range(300):
        channels = sorted(int(hz) for hz in 868e6 + rng.integers(0, 3_000_000, rng.integers(1, 6)))
        rate_hz = rng.choice([None, 250e3, 1.024e6, 2.048e6])
        if channels[-1] - channels[0] + 200e3 > (rate_hz or 2.4e6):
            with pytest.raises(InputError, match="more than a capture"):
                tune(channels, rate_hz)
        else:
            rate_hz, center_hz = tune(channels, rate_hz)
            assert max(abs(hz - center_hz) for hz in channels) + 100e3 <= rate_hz / 2


def test_what_does_not_fit_says_why():
    both = plan_channels("EU868") + plan_channels("EU868-downlink")
    with pytest.raises(InputError, match=r"take up 2\.625 MHz.*second receiver.*--rate 2\.88M"):
        tune(both)
    assert tune(both, 2.88e6)[0] == 2.88e6
    with pytest.raises(InputError, match="leave out --rate"):
        tune(plan_channels("EU868"), 1.2e6)
    with pytest.raises(InputError, match=r"868\.1 MHz is outside .* leave out --center"):
        tune([868_100_000], center_hz=433.92e6)


def test_a_centre_inside_a_channel_is_kept_with_a_warning(caplog):
    assert tune([868_100_000], center_hz=868.1e6) == (1.2e6, 868.1e6)
    assert "DC spike" in caplog.text


def test_all_fills_the_capture():
    assert all_channels(250e3, 433.92e6) == [433_920_000]
    assert all_channels(1.024e6, 0) == [-400_000, -200_000, 0, 200_000, 400_000]
    whole = all_channels(*tune([]))
    assert len(whole) == 12
    assert set(plan_channels("EU868")) < set(whole)

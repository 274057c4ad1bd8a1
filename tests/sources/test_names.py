import pytest

from sensed.errors import InputError
from sensed.sources.names import read_name
from sensed.units import format_hz, parse_hz


@pytest.mark.parametrize("text", ["868.1M", "868.1MHz", "868.1e6", "868100000", " 868.1 mhz ", "868100k", "0.8681G"])
def test_frequencies_as_people_write_them(text):
    assert parse_hz(text) == 868_100_000


@pytest.mark.parametrize("text", ["", "M", "868,1M", "868.1MM", "nan", "inf", "1e999", "0x10"])
def test_what_is_no_frequency_is_refused(text):
    with pytest.raises(InputError, match=r"like 868\.1M"):
        parse_hz(text)


@pytest.mark.parametrize("value", [0, 999, 250e3, 865_062_500, 832_344_126, 5_800_000_001, -300e3])
def test_a_formatted_frequency_reads_back(value):
    assert parse_hz(format_hz(value)) == parse_hz(format_hz(value, "")) == value


@pytest.mark.parametrize(
    ("name", "format", "centers_hz", "rates_hz"),
    [
        ("g001_433.92M_250k.cu8", "cu8", (433.92e6,), (250e3,)),
        ("g001_2.4GHz_20Msps.cs8", "cs8", (2.4e9,), (20e6,)),
        ("g001_2M.cu8", "cu8", (2e6,), ()),  # a bare M alone is always a frequency
        ("capture_868.1M_2.4M.cu8", "cu8", (868.1e6,), (2.4e6,)),
        ("wmbus_868.950M_1M6_samples2.cu8", "cu8", (868.95e6,), (1.6e6,)),
        ("at_10m_433.92M_250k.cu8", "cu8", (433.92e6,), (250e3,)),
        ("lora_868.1MHz_125kHz.cs16", "cs16", (868.1e6,), ()),  # a bandwidth is not a rate
        ("lora_BW125k_SF7.cs16", "cs16", (), ()),
        ("Aufnahme 433,92 MHz 250k.cu8", "cu8", (433.92e6,), (250e3,)),
        ("capture_868100000_2400000_cs16.bin", "cs16", (868.1e6,), (2.4e6,)),
        ("capture_20260301_250000.cu8", "cu8", (), ()),
        ("HackRF-20260301_123015-433_92MHz-250KSps-2MHz.complex16s", "cs8", (433.92e6,), (250e3,)),
        ("USRP-20260301_123015-2_45GHz-2MSps.complex", "cf32", (2.45e9,), (2e6,)),
        ("433.92M_250k/plain.raw", None, (), ()),
    ],
)
def test_what_a_name_says(name, format, centers_hz, rates_hz):
    hints = read_name(name)
    assert (hints.format, hints.centers_hz, hints.rates_hz) == (format, centers_hz, rates_hz)

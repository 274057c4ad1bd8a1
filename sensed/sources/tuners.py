"""What an RTL-SDR can do. Its library reports success for much that it cannot, and rtl_tcp reports nothing."""

from dataclasses import dataclass

from sensed.errors import InputError
from sensed.units import format_hz, format_rate

DEFAULT_GAIN_DB = 29.7
"""A step in the middle of the R820T's range. The right gain depends on the site, and `sensed devices` measures it."""
RATE_RANGES_HZ = ((225_001, 300_000), (900_001, 3_200_000))
MAX_PPM = 488  # the RTL2832's correction register holds 14 bits, of 2^-24 each


@dataclass(frozen=True)
class Tuning:
    rate_hz: float
    center_hz: float
    gain_db: float | None = None
    ppm: int = 0
    bias_tee: bool = False

    def __post_init__(self) -> None:
        if not any(low <= self.rate_hz <= high for low, high in RATE_RANGES_HZ):
            raise InputError(
                f"an RTL-SDR cannot sample at {format_rate(self.rate_hz)}: it does 225.001 to 300 kS/s and 0.900001 "
                "to 3.2 MS/s. Use --rate 1.2M or 2.4M, or leave it out"
            )
        if abs(self.ppm) > MAX_PPM:
            raise InputError(f"--ppm {self.ppm} is beyond the ±{MAX_PPM} of an RTL-SDR; most need under 100")


@dataclass(frozen=True)
class Tuner:
    name: str
    bands_hz: tuple[tuple[float, float], ...]
    gain_range_db: tuple[float, float]

    def check(self, tuning: Tuning) -> None:
        if not any(low <= tuning.center_hz <= high for low, high in self.bands_hz):
            bands = " and ".join(f"{format_hz(low)} to {format_hz(high)}" for low, high in self.bands_hz)
            raise InputError(
                f"the {self.name} tuner cannot tune to {format_hz(tuning.center_hz)}: it covers {bands}. "
                "Check --channel and --center, which need their unit, as in 868.1M"
            )
        low_db, high_db = self.gain_range_db
        if tuning.gain_db is not None and not low_db - 1 <= tuning.gain_db <= high_db + 1:
            raise InputError(
                f"the {self.name} tuner has no gain of {tuning.gain_db:g} dB: give --gain from {low_db:g} to "
                f"{high_db:g}, or see what `sensed devices` recommends"
            )

    def gain_db(self, tuning: Tuning) -> float:
        low_db, high_db = self.gain_range_db
        return min(max(DEFAULT_GAIN_DB if tuning.gain_db is None else tuning.gain_db, low_db), high_db)


_UNKNOWN = Tuner("unknown", ((1, 2**32 - 1),), (-10, 100))  # also what servers for other radios report
_R828D = 6
_TUNERS = {
    1: Tuner("E4000", ((52e6, 1100e6), (1250e6, 2200e6)), (-1, 42)),
    2: Tuner("FC0012", ((22e6, 948.6e6),), (-9.9, 19.2)),
    3: Tuner("FC0013", ((22e6, 1100e6),), (-9.9, 19.7)),
    4: Tuner("FC2580", ((146e6, 308e6), (438e6, 924e6)), (0, 0)),
    5: Tuner("R820T", ((24e6, 1766e6),), (0, 49.6)),
    _R828D: Tuner("R828D", ((24e6, 1766e6),), (0, 49.6)),
}
_BLOG_V4 = Tuner("R828D", ((0.5e6, 1766e6),), (0, 49.6))


def tuner_of(tuner_type: int, may_upconvert: bool) -> Tuner:
    """By librtlsdr's number for it. The RTL-SDR Blog V4 reaches short waves through a converter of its own."""
    return _BLOG_V4 if tuner_type == _R828D and may_upconvert else _TUNERS.get(tuner_type, _UNKNOWN)

"""What a recording's name says about it, in the conventions of rtl_433, gqrx, URH, SDR#, SDR++, HDSDR and HackRF."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePath

from sensed.sources.formats import FORMATS
from sensed.sources.layout import COMPRESSED_SUFFIXES
from sensed.units import parse_hz

SUFFIX_FORMATS = {
    **{f".{name}": form.name for name, form in FORMATS.items()},
    ".data": "cu8",  # rtl_433
    ".cfile": "cf32",  # GNU Radio
    ".fc32": "cf32",  # UHD
    ".sc16": "cs16",
    ".complex": "cf32",  # URH, which counts the bits of I and Q together
    ".complex16u": "cu8",
    ".complex16s": "cs8",
    ".complex32u": "cu16",
    ".complex32s": "cs16",
    ".coco": "cf32",
}
RTL_433_RATE_HZ = 250_000
_MOST_LIKELY_A_RATE_HZ = 24e6  # no RTL-SDR tunes this low

_NUMBER = r"\d{1,12}(?:[.,]\d{1,9})?"
_GQRX = re.compile(r"gqrx_\d{8}_\d{6}_(\d{1,12})_(\d{1,12})_fc", re.A)
_URH = re.compile(r"(?:^|[- ])(\d{1,3}(?:_\d{1,9})?[kmg]?)hz-(\d{1,3}(?:_\d{1,9})?[kmg]?)sps", re.A)
_PLAIN_PAIR = re.compile(r"(?:^|[_ ])(\d{9})_(\d{6,8})(?![a-z\d])", re.A)
_TOKEN = re.compile(rf"(?<![a-z\d])(?<!\d[.,])({_NUMBER})( ?[kmg]?hz| ?[kmg]?sps|m\d{{0,3}}|k)(?![a-z\d])", re.A)
_UTC_TIMES = {
    r"gqrx_(\d{8}_\d{6})_": "%Y%m%d_%H%M%S",
    r"(?<!\d)(\d{8}_\d{6})z": "%Y%m%d_%H%M%S",  # SDR#, HDSDR, HackRF
    r"(\d{4}-\d\d-\d\dt\d\d_\d\d_\d\d_\d{3})": "%Y-%m-%dt%H_%M_%S_%f",  # SDRangel
}
_OLD_RTL_433 = re.compile(r"(?<![a-z])[a-z]file\d+(?!\d).*\.(?:data|cu8)$", re.A)


@dataclass(frozen=True)
class NameHints:
    format: str | None
    rates_hz: tuple[float, ...]
    centers_hz: tuple[float, ...]
    """More than one rate, or centre, means that the name is ambiguous."""
    start_time_s: float | None
    old_rtl_433: bool
    """Named like gfile001.data, which implies rtl_433's default rate."""


def plain_name(name: str) -> PurePath:
    """In lower case, without its folder or a suffix for compression."""
    path = PurePath(PurePath(name).name.lower())
    return PurePath(path.stem) if path.suffix in COMPRESSED_SUFFIXES else path


def read_name(name: str) -> NameHints:
    path = plain_name(name)
    text = path.name
    format = SUFFIX_FORMATS.get(path.suffix)
    if format is None or path.suffix == ".data":  # capture_cs16.bin
        named = {FORMATS[word].name for word in re.split(r"[^a-z\d]+", text) if word in FORMATS}
        format = named.pop() if len(named) == 1 else "cf32" if _GQRX.search(text) else format
    if match := _GQRX.search(text) or _URH.search(text):
        centers, rates = ([parse_hz(part.replace("_", "."))] for part in match.groups())
    else:
        centers, rates = _tokens(text)
        if not centers and not rates and (match := _PLAIN_PAIR.search(text)):
            centers, rates = [float(match[1])], [float(match[2])]
    return NameHints(format, tuple(rates), tuple(centers), _start_time_s(text), bool(_OLD_RTL_433.search(text)))


def _tokens(text: str) -> tuple[list[float], list[float]]:
    """Centres and rates by rtl_433's rule: Hz and a bare M are frequencies; sps and a bare k are rates."""
    centers: set[float] = set()
    rates: set[float] = set()
    bare_m: set[float] = set()
    for number, unit in _TOKEN.findall(text):
        if unit[1:].isdigit():  # 1M6 is 1.6M
            number, unit = f"{number}.{unit[1:]}" if number.isdigit() else number, "m"
        value = parse_hz(number.replace(",", ".") + unit)
        (rates if unit == "k" or unit.endswith("sps") else centers).add(value)
        if unit == "m":
            bare_m.add(value)
    # Beside a radio frequency, a small one is a bandwidth or, as in 868.1M_2.4M, the rate.
    small = {value for value in centers if value < _MOST_LIKELY_A_RATE_HZ}
    if small < centers:
        centers -= small
        rates = rates or small & bare_m
    return sorted(centers), sorted(rates)


def _start_time_s(text: str) -> float | None:
    """Only from names that are known to be in UTC."""
    for pattern, layout in _UTC_TIMES.items():
        if match := re.search(pattern, text, re.A):
            with suppress(ValueError):
                return datetime.strptime(match[1], layout).replace(tzinfo=UTC).timestamp()
    return None

"""Frequencies and rates as people write them."""

import math
import re

from sensed.errors import InputError

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([kmg]?)(?:hz|sps|s/s)?", re.I | re.A)
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}


def parse_hz(text: str | float) -> float:
    """Read 868.1M, 868.1MHz, 868.1e6, 2.4MS/s or 868100000, in any letter case."""
    match = _QUANTITY.fullmatch(str(text).strip())
    value = float(match[1]) * _PREFIXES[match[2].lower()] if match else math.nan
    if not math.isfinite(value):
        raise InputError(f"{text!r} is not a frequency or a rate: write it like 868.1M, 868.1e6 or 868100000")
    return round(value, 3)  # 868.1 * 1e6 is not a whole number in binary


def format_hz(value: float, unit: str = "Hz") -> str:
    """868100000 as "868.1 MHz". With no unit it is "868.1M", ready for a command line."""
    prefix, scale = ("M", 1e6) if abs(value) >= 1e6 else ("k", 1e3) if abs(value) >= 1e3 else ("", 1.0)
    return f"{value / scale:.10g}{' ' if unit else ''}{prefix}{unit}"


def format_rate(value: float) -> str:
    return format_hz(value, "S/s")

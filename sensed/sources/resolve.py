"""Settle a recording's format, rate and centre, and hold them to their limits."""

import logging
from dataclasses import replace

from sensed.errors import InputError
from sensed.sources.formats import sample_format
from sensed.sources.layout import Layout, Segment
from sensed.sources.names import RTL_433_RATE_HZ, read_name
from sensed.stream import CHANNEL_RATE_HZ
from sensed.units import format_hz, format_rate

log = logging.getLogger(__name__)

MIN_RATE_HZ = CHANNEL_RATE_HZ
MAX_RATE_HZ = 100_000_000  # the front end's memory grows with the rate, and nears 300 MB here
MAX_CENTER_HZ = 300e9
_LAST_TIME_S = 2**35  # in the year 3058


def complete(layout: Layout, format: str | None, rate_hz: float | None, center_hz: float | None) -> Layout:
    """Each comes from the flags, or else the metadata, or else the name."""
    hints = read_name(layout.name)
    format = format or layout.format or hints.format
    rate_hz = rate_hz or layout.rate_hz or _only(hints.rates_hz, "rate", "--rate")
    if rate_hz is None and hints.old_rtl_433:
        rate_hz = RTL_433_RATE_HZ
        log.warning("%s: assuming rtl_433's default, 250 kS/s %s; --rate overrides that", layout.name, format)
    if format is None or rate_hz is None:
        missing = {"sample format": "--format (cu8, cs8, cs16, cf32, ...)"} if format is None else {}
        missing |= {"sample rate": "--rate (such as 2.4M)"} if rate_hz is None else {}
        raise InputError(f"nothing states its {' or '.join(missing)}: give {' and '.join(missing.values())}")
    check_rate(rate_hz)
    form = sample_format(format)

    segments = []
    for segment in layout.segments:
        stated = (center_hz, segment.center_hz)
        center = next((hz for hz in stated if hz is not None), None)
        center = _only(hints.centers_hz, "frequency", "--center") if center is None else center
        if not abs(center or 0) <= MAX_CENTER_HZ:
            raise InputError(f"its centre, {center:g} Hz, is not a radio frequency: give --center")
        segments.append(replace(segment, center_hz=center, n_bytes=_stored_bytes(segment, layout.size_bytes)))
    stride = form.sample_bytes * layout.n_channels
    segments = [segment for segment in segments if segment.n_bytes is None or segment.n_bytes >= stride]
    if not segments:
        raise InputError("it is empty: it holds no samples. Record it again")
    if segments[-1].first_sample / rate_hz > _LAST_TIME_S:
        raise InputError("its captures lie centuries apart; correct core:global_index in its metadata")
    times = (layout.start_time_s, hints.start_time_s)
    start_time_s = next((time_s for time_s in times if time_s is not None and 0 <= time_s < _LAST_TIME_S), None)
    return replace(layout, format=form.name, rate_hz=rate_hz, start_time_s=start_time_s, segments=tuple(segments))


def _stored_bytes(segment: Segment, size_bytes: int | None) -> int | None:
    if size_bytes is None:
        return segment.n_bytes
    left = size_bytes - segment.start_byte
    return left if segment.n_bytes is None else min(segment.n_bytes, left)


def _only(values: tuple[float, ...], what: str, flag: str) -> float | None:
    if len(values) > 1:
        raise InputError(
            f"its name has more than one {what} ({', '.join(format_hz(v, '') for v in values)}): give {flag}"
        )
    return values[0] if values else None


def check_rate(rate_hz: float) -> None:
    if rate_hz < MIN_RATE_HZ:
        raise InputError(
            f"at {format_rate(rate_hz)} it is audio, or IQ narrower than one channel: the lowest rate is "
            f"{format_rate(MIN_RATE_HZ)}. If that is not its rate, give --rate (such as 2.4M)"
        )
    if not rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"its rate, {format_rate(rate_hz)}, is over the limit of {format_rate(MAX_RATE_HZ)}: "
            "give the right --rate, or decimate it first"
        )

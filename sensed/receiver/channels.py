"""Which channels a source is watched on."""

import logging
from collections.abc import Sequence

from sensed.errors import InputError
from sensed.settings import TuningOptions
from sensed.sources.base import Source
from sensed.sources.plans import all_channels, plan_channels
from sensed.sources.recording import Recording
from sensed.stream import HALF_CHANNEL_HZ
from sensed.units import format_hz, format_rate

DEFAULT_RADIO_CHANNEL_HZ = 868_100_000

Wanted = Sequence[int | str]
"""Channels' centres in Hz, or "all" for the whole capture. None at all means the capture's own centre."""

log = logging.getLogger(__name__)


def wanted_channels(options: TuningOptions) -> Wanted:
    return [*options.channel, *(plan_channels(options.plan) if options.plan else [])]


def channels_in(wanted: Wanted, rate_hz: float, center_hz: float) -> tuple[int, ...]:
    """Those of `wanted` that a capture holds."""
    named = {hz for hz in wanted if isinstance(hz, int) and abs(hz - center_hz) <= rate_hz / 2 - HALF_CHANNEL_HZ + 0.5}
    whole = all_channels(rate_hz, center_hz) if "all" in wanted else []
    return tuple(sorted({*named, *whole})) if wanted else (round(center_hz),)


def channels_for_sources(options: TuningOptions, sources: Sequence[Source]) -> Wanted:
    """`wanted_channels`, once checked: each --channel must be in some source, and part of a --plan will do."""
    wanted = wanted_channels(options)
    covered = {
        hz
        for source in sources
        for center_hz in _centers_hz(source)
        for hz in channels_in(wanted, source.info.rate_hz, center_hz)
    }
    missing = [hz for hz in wanted if isinstance(hz, int) and hz not in covered]
    if not missing:
        return wanted
    info = sources[0].info
    capture = f"a capture of {format_rate(info.rate_hz)} around {format_hz(info.center_hz)}"
    if covered and not set(missing) & set(options.channel):
        log.warning("%s: %s holds only %d of the plan's channels", info.name, capture, len(covered))
        return wanted
    remedy = "choose another --channel, or `all`" if info.center_hz else "give the recording's centre with --center"
    raise InputError(f"{info.name}: channel {format_hz(missing[0])} is outside {capture}: {remedy}")


def _centers_hz(source: Source) -> set[float]:
    retunes = source.layout.segments if isinstance(source, Recording) else ()
    return {source.info.center_hz, *(segment.center_hz or 0.0 for segment in retunes)}

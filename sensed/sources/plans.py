"""Band plans, and the rate and centre at which one dongle hears a set of channels."""

import difflib
import logging
import re
from collections.abc import Sequence

import numpy as np

from sensed.errors import InputError
from sensed.stream import CHANNEL_RATE_HZ, HALF_CHANNEL_HZ
from sensed.units import format_hz, format_rate

log = logging.getLogger(__name__)

RATES_HZ = (1_200_000, 2_400_000)
"""Exact on a 28.8 MHz crystal and whole multiples of the channel rate. Above the last, dongles lose samples."""
WHOLE_CAPTURE_CENTER_HZ = 867_800_000
"""For `all` with no centre: the channels are then those of EU868 and their neighbours."""
SKIRT_HZ = 110_000  # half a channel, with room for its filter
FLAT_SHARE = 0.8  # of the capture; towards its edges a dongle's own filter rolls off and aliases
DC_CLEAR_HZ = 75_000  # half of a 125 kHz signal, plus a crystal's error
DC_FAR_HZ = 250_000  # further than this from DC gains nothing


def _raster(first_hz: int, count: int = 8) -> tuple[int, ...]:
    return tuple(range(first_hz, first_hz + count * CHANNEL_RATE_HZ, CHANNEL_RATE_HZ))


PLANS: dict[str, tuple[int, ...]] = {
    "EU868": _raster(867_100_000),
    "EU868-DOWNLINK": (869_525_000,),
    **{f"US915-{band + 1}": _raster(902_300_000 + band * 1_600_000) for band in range(8)},
    **{f"AU915-{band + 1}": _raster(915_200_000 + band * 1_600_000) for band in range(8)},
    "AS923-1": _raster(923_200_000),
    "AS923-2": _raster(921_400_000),
    "AS923-3": _raster(916_600_000),
    "AS923-4": _raster(917_300_000),
    "AS923-LOW": _raster(922_000_000),
    "IN865": (865_062_500, 865_402_500, 865_985_000),
    "EU433": _raster(433_175_000),
    "ISM433": _raster(433_120_000, 9),
}
_ALIASES = {"US915": "US915-2", "AU915": "AU915-2", "AS923": "AS923-1", "EU868-RX2": "EU868-DOWNLINK"}


def plan_channels(name: str) -> list[int]:
    key = re.sub(r"[-_:/ ]+(?:F?SB)?", "-", name.strip().upper())
    if key in _ALIASES:
        key = _ALIASES[key]
        log.info("plan %s is taken as %s", name, key)
    if key not in PLANS:
        nearest = difflib.get_close_matches(key, [*PLANS, *_ALIASES], n=1)
        raise InputError(
            f"there is no plan {name!r}{f' (did you mean {nearest[0]}?)' if nearest else ''}. The plans are EU868, "
            "EU868-downlink, US915-1 to -8, AU915-1 to -8, AS923-1 to -4, AS923-low, IN865, EU433 and ISM433"
        )
    return list(PLANS[key])


def all_channels(rate_hz: float, center_hz: float) -> list[int]:
    """Side-by-side channels that fill a capture: one on its centre, unless that lies between two of a plan's."""
    center = round(center_hz)
    beside = {center - HALF_CHANNEL_HZ, center + HALF_CHANNEL_HZ}
    between = rate_hz >= 2 * CHANNEL_RATE_HZ and any(beside <= set(plan) for plan in PLANS.values())
    offsets = range(HALF_CHANNEL_HZ if between else 0, int(rate_hz / 2) - HALF_CHANNEL_HZ + 1, CHANNEL_RATE_HZ)
    return sorted({center + side * offset for offset in offsets for side in (-1, 1)})


def tune(
    channels_hz: Sequence[int], rate_hz: float | None = None, center_hz: float | None = None
) -> tuple[float, float]:
    """Choose whichever of rate and centre is not given. No channels means the whole capture."""
    if not channels_hz:
        return rate_hz or RATES_HZ[-1], WHOLE_CAPTURE_CENTER_HZ if center_hz is None else center_hz
    channels = np.array(sorted(channels_hz), float)
    rates = (rate_hz,) if rate_hz else RATES_HZ
    # From the most comfortable fit to the tightest, as (rate, furthest that a channel's centre may lie from DC).
    fits = [(rate, FLAT_SHARE * rate / 2 - SKIRT_HZ) for rate in rates]
    fits += [(rates[-1], rates[-1] / 2 - edge_hz) for edge_hz in (SKIRT_HZ, HALF_CHANNEL_HZ)]
    choices = []
    for rate, reach_hz in fits:
        low, high = channels[-1] - reach_hz, channels[0] + reach_hz
        center = _best_center(channels, low, high) if center_hz is None else center_hz
        if low <= center <= high:
            choices.append((rate, center, float(np.abs(channels - center).min())))
    if not choices:
        raise InputError(_why_not(channels, rates[-1], center_hz))
    rate, center, clearance_hz = next((choice for choice in choices if choice[2] >= DC_CLEAR_HZ), choices[0])
    if clearance_hz < DC_CLEAR_HZ:
        log.warning(
            "the radio's DC spike at %s lies inside a channel, and may hide a narrow signal there. %s",
            format_hz(center),
            "Leave out --center and --rate to avoid that" if rate_hz or center_hz else "Watch fewer channels",
        )
    return float(rate), float(center)


def _best_center(channels: np.ndarray, low_hz: float, high_hz: float) -> float:
    """The centre in that range that is clearest of the channels, and among equals the nearest to their middle."""
    candidates = np.concatenate([(channels[1:] + channels[:-1]) / 2, channels - DC_FAR_HZ, channels + DC_FAR_HZ])
    candidates = np.rint(candidates).clip(np.ceil(low_hz), np.floor(high_hz))
    distances = np.abs(candidates[:, None] - channels)
    return float(candidates[np.lexsort((distances.max(axis=1), -distances.min(axis=1).clip(max=DC_FAR_HZ)))[0]])


def _why_not(channels: np.ndarray, rate_hz: float, center_hz: float | None) -> str:
    span_hz = channels[-1] - channels[0] + CHANNEL_RATE_HZ
    if center_hz is not None and span_hz <= rate_hz:
        furthest = channels[np.abs(channels - center_hz).argmax()]
        return (
            f"channel {format_hz(furthest)} is outside a capture of {format_rate(rate_hz)} around "
            f"{format_hz(center_hz)}: leave out --center, and a centre that fits is chosen"
        )
    remedy = "give some of them to a second receiver"
    if span_hz <= RATES_HZ[-1]:
        remedy = "leave out --rate, and a rate that fits is chosen"
    elif span_hz <= 2_880_000:
        remedy += ", or try --rate 2.88M, at which many dongles lose samples"
    return (
        f"the channels from {format_hz(channels[0])} to {format_hz(channels[-1])} take up {format_hz(span_hz)}, "
        f"more than a capture of {format_rate(rate_hz)} holds: {remedy}"
    )

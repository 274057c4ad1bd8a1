"""Open a dongle or an rtl_tcp server as a source."""

import logging
from collections.abc import Callable
from functools import partial

from sensed.errors import InputError
from sensed.settings import split_address
from sensed.sources.base import SourceInfo
from sensed.sources.dongle import DongleFeed, choose, find_again, list_dongles
from sensed.sources.formats import sample_format
from sensed.sources.live import Feed, LiveSource
from sensed.sources.plans import RATES_HZ
from sensed.sources.rtl_tcp import DEFAULT_PORT, RtlTcpFeed
from sensed.sources.tuners import Tuning
from sensed.units import format_hz, format_rate

log = logging.getLogger(__name__)


def open_radio(
    *,
    device: str | int | None = None,
    rtl_tcp: str | None = None,
    rate_hz: float,
    center_hz: float,
    gain_db: float | None = None,
    ppm: int = 0,
    bias_tee: bool = False,
) -> LiveSource:
    """Dongle 0 unless told otherwise. Whatever is wrong at first is an InputError; later faults are waited out."""
    if device is not None and rtl_tcp is not None:
        raise InputError("give --device or --rtl-tcp, not both")
    tuning = Tuning(rate_hz, center_hz, gain_db, ppm, bias_tee)
    feed: DongleFeed | RtlTcpFeed
    reopen: Callable[[], Feed]
    if rtl_tcp is not None:
        try:
            host, port = split_address(rtl_tcp if ":" in rtl_tcp else f"{rtl_tcp}:{DEFAULT_PORT}")
        except ValueError:
            raise InputError(f"--rtl-tcp takes HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}, not {rtl_tcp!r}") from None
        name, reopen = f"rtl_tcp {rtl_tcp}", partial(RtlTcpFeed, host, port, tuning)
        feed = RtlTcpFeed(host, port, tuning)
    else:
        present = list_dongles()
        dongle = choose("0" if device is None else str(device), present)
        name, feed = f"dongle {dongle.index} (serial {dongle.serial})", DongleFeed(dongle, tuning)

        def reopen() -> Feed:
            return DongleFeed(find_again(dongle, present, list_dongles()), tuning)

    log.info(
        "%s: %s tuner at %s, %s, gain fixed at %g dB%s, %+d ppm%s",
        name,
        feed.tuner.name,
        format_hz(center_hz),
        format_rate(rate_hz),
        feed.gain_db,
        " (the default; `sensed devices` recommends one)" if gain_db is None else "",
        ppm,
        ", bias tee on" if bias_tee else "",
    )
    if rate_hz > RATES_HZ[-1]:
        log.warning("above %s many dongles lose samples; losses are counted", format_rate(RATES_HZ[-1]))
    code_step = sample_format("cu8").code_step
    info = SourceInfo(name, rate_hz, center_hz, live=True, code_step=code_step, gain_db=feed.gain_db, format="cu8")
    return LiveSource(info, feed, reopen)

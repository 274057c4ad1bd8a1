"""Open the source that a command's options name."""

import socket
from pathlib import Path

from sensed.errors import InputError
from sensed.receiver.channels import DEFAULT_RADIO_CHANNEL_HZ, wanted_channels
from sensed.settings import RadioOptions, TuningOptions, as_receiver_id
from sensed.sources.base import Source
from sensed.sources.plans import RATES_HZ, tune
from sensed.sources.radio import open_radio
from sensed.sources.recording import open_recording


def default_id(device: str | None, rtl_tcp: str | None) -> str:
    """A radio's id where none is given. It stays the same from run to run, so that its calibration is found."""
    return as_receiver_id(f"{socket.gethostname().partition('.')[0][:32]}-{rtl_tcp or (device or '0').lstrip(':')}")


def radio_tuning(options: TuningOptions) -> tuple[float, float]:
    """The rate and centre at which a radio hears the wanted channels. A centre alone is taken as it is."""
    if options.format not in (None, "cu8"):
        raise InputError("--format is for recordings and pipes; an RTL-SDR always gives cu8. Leave it out")
    wanted = wanted_channels(options) or ([DEFAULT_RADIO_CHANNEL_HZ] if options.center is None else [])
    rate_hz = options.rate or (RATES_HZ[-1] if "all" in wanted else None)
    return tune([hz for hz in wanted if isinstance(hz, int)], rate_hz, options.center)


def open_source(
    tuning: TuningOptions, radio: RadioOptions, replay: str | Path | None, may_be_live: bool = True
) -> Source:
    if sum(choice is not None for choice in (radio.device, radio.rtl_tcp, replay)) > 1:
        raise InputError("give only one of --device, --rtl-tcp and --replay")
    if replay is not None:
        return open_recording(
            Path(replay).expanduser(),
            format=tuning.format,
            rate_hz=tuning.rate,
            center_hz=tuning.center,
            may_be_live=may_be_live,
        )
    rate_hz, center_hz = radio_tuning(tuning)
    return open_radio(
        device=radio.device,
        rtl_tcp=radio.rtl_tcp,
        rate_hz=rate_hz,
        center_hz=center_hz,
        gain_db=radio.gain,
        ppm=radio.ppm,
        bias_tee=radio.bias_tee,
    )

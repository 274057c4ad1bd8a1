"""`sensed check`: exit status 0 if the channel is free, and 1 if it is not or nobody knows."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from sensed.client import MAX_AGE_S, Client
from sensed.errors import InputError
from sensed.settings import Channel, HttpOptions, Hz, Positional


class Settings(HttpOptions):
    frequency: Annotated[Hz | None, Positional] = None
    """Centre of the channel. Default: 868.1M."""
    channel: list[Channel] = Field(default=[])
    """The same, as a flag."""
    max_age: float = Field(MAX_AGE_S, gt=0)
    """Seconds for which a decision counts as fresh."""


def main(settings: Settings) -> int:
    channels = [round(settings.frequency)] if settings.frequency is not None else settings.channel or [868_100_000]
    if len(channels) > 1 or channels[0] == "all":
        raise InputError("name one channel, as in `sensed check 868.1M`.")
    token = settings.http_token and settings.http_token.get_secret_value()
    answer = Client(settings.http, token or None).check(channels[0], settings.max_age)
    if sys.stdout.isatty():
        age = "" if answer.age_s is None else f" (decided {answer.age_s * 1e3:.0f} ms ago)"
        print(f"{'yes' if answer else 'no'}, {answer.channel_hz / 1e6:.3f} MHz: {answer.reason}{age}")
    else:
        print(json.dumps({"type": "check", **asdict(answer)}))
    return 0 if answer else 1

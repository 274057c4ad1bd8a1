"""The options of the centre's outputs, and of the commands that read its history."""

import math
import re
import sys
import time
import warnings
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from sensed.settings import Channel, Options, UserPath

_UNIT_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LAST_TIME_S = 1e11  # the year 5138; a larger number is in milliseconds, or a mistake

# The flag is --json, and pydantic's own method of that name is deprecated and unused here.
warnings.filterwarnings("ignore", 'Field name "json" in ')


class OutputOptions(Options):
    history: bool = True
    """Keep events and totals in the state folder."""
    history_days: int = Field(90, ge=1)
    """Days of history to keep. Days on which nothing was recorded do not count."""
    history_events: int = Field(5_000_000, ge=1)
    """Events to keep at most, at about 250 bytes each. Their totals stay."""
    publish: str | None = None
    """Publish the records on this local ZeroMQ address, such as tcp://127.0.0.1:5556."""
    mqtt: SecretStr | None = None
    """Broker, as mqtt://[USER@]HOST[:PORT][/TOPIC], or mqtts://... for TLS. The default topic is sensed/HOSTNAME."""
    mqtt_password: SecretStr | None = None
    """The broker's password. Prefer SENSED_MQTT_PASSWORD: flags show in `ps`."""
    mqtt_ca: UserPath | None = None
    """PEM file of the authority that signed the broker's certificate. Default: the system's authorities."""
    mqtt_merge_gap: float = Field(0.2, ge=0, le=60)
    """Events less than this many seconds apart reach MQTT as one."""
    mqtt_min_snr: float | None = None
    """Events weaker than this many dB do not reach MQTT."""
    mqtt_interval: float = Field(30, ge=1)
    """Seconds between updates of Home Assistant's entities."""
    mqtt_discovery: str = Field("homeassistant", pattern=r"^[^#+\x00]+$")
    """Home Assistant's discovery prefix, or "off"."""
    capture: UserPath | None = None
    """Save each event's samples in this folder, as SigMF."""
    capture_quota_mb: float = Field(1000, ge=1)
    """Megabytes of captures to keep. The oldest go first."""
    capture_lead: float = Field(0.5, ge=0.1, le=5)
    """Seconds of samples saved before each event."""
    capture_limit: float = Field(10, gt=0)
    """Seconds of one event that are saved at most."""


def parse_time(value: Any) -> float:
    """Unix time from `now`, an age such as `36h`, Unix seconds, or ISO 8601 (local time unless it names a zone)."""
    text = str(value).strip()
    age = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text)
    try:
        if text == "now":
            unix_s = time.time()
        elif age and age[2] in _UNIT_S:
            unix_s = max(time.time() - float(age[1]) * _UNIT_S[age[2]], 0)
        elif re.fullmatch(r"\d+(\.\d*)?(e\d+)?", text) and not re.fullmatch(r"20\d{6}", text):
            unix_s = float(text)
        else:
            unix_s = datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        unix_s = math.nan
    if not 0 <= unix_s < _LAST_TIME_S:
        raise ValueError("write an age (90m, 24h, 7d), an ISO time (2027-03-01T14:00) or Unix seconds")
    return unix_s


Time = Annotated[float, BeforeValidator(parse_time)]


class QueryOptions(Options):
    state_dir: list[UserPath] = []
    """A centre's state folder; repeat it to merge several. Default: $XDG_STATE_HOME/sensed."""
    since: Time | None = None
    """Start, as an age (90m, 24h, 7d), an ISO time or Unix seconds. Default: 24 hours before the end."""
    until: Time | None = None
    """End, written in the same way. Default: now."""
    channel: list[Channel] = []
    """Only this channel."""
    json: bool = False  # type: ignore[assignment]
    """JSON Lines, the default when standard output is not a terminal."""
    csv: bool = False
    """CSV."""
    table: bool = False
    """Readable text, the default on a terminal."""

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if self.json + self.csv + self.table > 1:
            raise ValueError("choose one of --json, --csv and --table")
        return self

    @property
    def layout(self) -> str:
        return "csv" if self.csv else "table" if self.table or (sys.stdout.isatty() and not self.json) else "json"

"""Home Assistant's MQTT discovery: a device for each channel, whose sensors read the channel's summary topic."""

import hashlib
import json
from collections.abc import Iterator

from sensed import __version__
from sensed.units import format_hz

_MEASURED = {"state_class": "measurement", "suggested_display_precision": 1}
_SENSORS: dict[str, dict[str, object]] = {
    "occupancy_percent": {"name": "Occupancy", "unit_of_measurement": "%", "icon": "mdi:chart-donut", **_MEASURED},
    "events_per_minute": {"name": "Events", "unit_of_measurement": "/min", "icon": "mdi:pulse", **_MEASURED},
    "floor_dbfs": {"name": "Noise floor", "unit_of_measurement": "dBFS", "icon": "mdi:waveform", **_MEASURED},
    "last_heard": {"name": "Last heard", "device_class": "timestamp"},
}


def node_id(root: str) -> str:
    """A centre's lasting name, in the few characters that discovery topics and client ids allow."""
    return f"sensed{hashlib.sha256(root.encode()).hexdigest()[:12]}"


def announcements(prefix: str, root: str, channel_hz: int, interval_s: float) -> Iterator[tuple[str, str]]:
    """(topic, payload) of each sensor. Home Assistant reads the `None` that a null renders as unknown."""
    device_id = f"{node_id(root)}_{channel_hz}"
    device = {
        "identifiers": [device_id],
        "name": f"{format_hz(channel_hz)} at {root.rpartition('/')[2]}",
        "model": "sensed channel",
        "sw_version": __version__,
    }
    for key, sensor in _SENSORS.items():
        config = sensor | {
            "unique_id": f"{device_id}_{key}",
            "device": device,
            "origin": {"name": "sensed", "sw_version": __version__},
            "state_topic": f"{root}/{channel_hz}/summary",
            "value_template": f"{{{{ value_json.{key} }}}}",
            "expire_after": round(3 * interval_s),
            "availability": [{"topic": f"{root}/availability"}, {"topic": f"{root}/{channel_hz}/availability"}],
            "availability_mode": "all",
        }
        yield f"{prefix}/sensor/{device_id}/{key}/config", json.dumps(config)

"""Records on standard output: JSON Lines for a program, readable lines for a terminal."""

import json
import logging
import math
import os
import sys
from datetime import UTC, datetime
from typing import Any

from sensed.fusion.updates import Output, Update
from sensed.records import Event, Frame, Notice, Record, State

log = logging.getLogger(__name__)


class Lines(Output):
    """A daemon's standard output."""

    name = "stdout"

    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty()

    def handle(self, update: Update) -> None:
        if self._terminal:
            text = "".join(readable(record) + "\n" for record in update.records)
        else:
            text = "".join(json_line(record_fields(record)) for record in update.records)
            for record in update.records:
                if isinstance(record, Notice):
                    log.warning("%s", readable(record))
        # Not through sys.stdout: if nobody reads, its lock would stay held, and Python aborts on that at exit.
        data = memoryview(text.encode())
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]


def iso_time(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def record_fields(record: Record, epoch_s: float | None = 0.0) -> dict[str, Any]:
    """A record as JSON's types. `epoch_s` is the Unix time at which `start_s` is 0, or None where that is unknown."""
    fields = {"type": record.type, **plain(record)}
    if epoch_s is not None and not isinstance(record, Notice):
        fields["time"] = iso_time(epoch_s + record.start_s)
    return fields


def plain(value: Any, name: str = "") -> Any:
    if isinstance(value, float):
        # Scores stay exact, so that `score >= threshold` can be checked. JSON has no infinity.
        digits = 6 if name.endswith("_s") else 2 if name.endswith(("_db", "_dbfs", "_hz")) else None
        return None if not math.isfinite(value) else value if digits is None else round(value, digits)
    if isinstance(value, tuple):
        return [plain(item, name) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {key: plain(item, key) for key in value.__match_args__ if _shown(key, item := getattr(value, key))}
    return value


def _shown(key: str, value: Any) -> bool:
    return value is not None or key in ("score", "threshold")


def readable(record: Record, epoch_s: float | None = 0.0) -> str:
    """One line for a person. With a known date, it starts with the local time."""
    if isinstance(record, Notice):
        return printable(f"{record.receiver}: {record.message}" if record.receiver else record.message)
    if epoch_s is None:
        when = f"{record.start_s:10.3f} s"
    else:
        when = datetime.fromtimestamp(epoch_s + record.start_s).time().isoformat(timespec="milliseconds")
    line = f"{when}  {record.channel_hz / 1e6:8.3f} MHz  "
    match record:
        case State():
            return line + record.state
        case Frame():
            return line + f"frame {record.state}" + ("" if record.score is None else f", score {record.score:.2f}")
        case Event():
            line += (
                f"{record.duration_s * 1e3:7.1f} ms  {record.snr_db:+5.1f} dB  "
                f"{record.bandwidth_hz / 1e3:3.0f} kHz wide at {record.offset_hz / 1e3:+4.0f} kHz"
            )
            if len(record.receivers) > 1:
                line += f"  heard by {', '.join(heard.id for heard in record.heard) or 'all together'}"
            if record.leakage_from_hz is not None:
                line += f"  (leakage from {record.leakage_from_hz / 1e6:.3f} MHz)"
            return line


def json_line(fields: dict[str, Any]) -> str:
    return json.dumps(fields) + "\n"


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else "?" for c in text)

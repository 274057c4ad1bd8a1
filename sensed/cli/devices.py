"""`sensed devices`: list the dongles, say what is wrong with their set-up, and recommend a gain for each."""

import logging
import sys
from dataclasses import asdict

from sensed.errors import InputError
from sensed.settings import TuningOptions

log = logging.getLogger(__name__)


class Settings(TuningOptions):
    device: str | None = None
    """Try only this dongle, as INDEX or :SERIAL."""
    ppm: int = 0
    """The crystal's error in parts per million."""
    bias_tee: bool = False
    """Power an amplifier through the antenna socket while measuring. Needs --device if there are several."""


def main(settings: Settings) -> int:
    from sensed.outputs.lines import json_line, printable
    from sensed.receiver.opening import radio_tuning
    from sensed.sources.dongle import choose, list_dongles, shared_serial
    from sensed.sources.survey import survey
    from sensed.sources.tuners import Tuning
    from sensed.units import format_hz

    rate_hz, center_hz = radio_tuning(settings)
    tuning = Tuning(rate_hz, center_hz, ppm=settings.ppm, bias_tee=settings.bias_tee)
    present = list_dongles()
    dongles = present if present and settings.device is None else [choose(settings.device or "0", present)]
    if settings.bias_tee and len(dongles) > 1:
        raise InputError("--bias-tee would put a voltage on every dongle's antenna: name one with --device")
    status = 0
    for dongle in dongles:
        found = survey(dongle, tuning)
        twins = [other for other in present if dongle.serial is not None and other.serial == dongle.serial]
        warning = shared_serial(twins) if len(twins) > 1 else None
        status |= found.problem is not None
        if sys.stdout.isatty():
            verdict = f"at {format_hz(center_hz)}, use --gain {found.recommended_gain_db}: {found.advice}"
            title = f"{dongle.product}, serial {dongle.serial or 'unreadable'}, {found.tuner or 'unknown'} tuner"
            lines = [f"--device {dongle.index}: {title}", f"  {found.problem or verdict}", warning and f"  {warning}"]
            print("\n".join(printable(line) for line in lines if line))
        else:
            fields = {"type": "device", **asdict(dongle), "center_hz": center_hz, "warning": warning, **asdict(found)}
            print(json_line(fields), end="", flush=True)
            for message in filter(None, (found.problem, warning)):
                log.warning("%s", printable(message))
    return status

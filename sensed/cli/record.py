"""`sensed record`: save a timed SigMF recording from a dongle, an rtl_tcp server or a pipe."""

import sys
from contextlib import closing
from typing import Annotated

from pydantic import Field

from sensed.settings import Positional, RadioOptions, TuningOptions, UserPath


class Settings(RadioOptions, TuningOptions):
    out: Annotated[UserPath, Positional]
    """Name of the recording; .sigmf-meta and .sigmf-data are added."""
    duration: float = Field(10.0, gt=0, le=10**7)
    """Seconds to record. Ctrl-C ends it sooner, and keeps what there is."""
    replay: str | None = None
    """Record from a file, or with - from a pipe, in place of a radio."""


def main(settings: Settings) -> None:
    from sensed.outputs.lines import json_line, printable
    from sensed.receiver.opening import open_source
    from sensed.service import signals
    from sensed.sources.recorder import record

    with closing(open_source(settings, settings, settings.replay)) as source, signals() as requests:
        saved = record(source, settings.out, settings.duration, requests)
    if sys.stdout.isatty():
        lost = f", with {saved.lost_s:.3f} s lost in gaps" if saved.lost_s else ""
        print(printable(f"saved {saved.duration_s:.3f} s in {saved.file}{lost}"))
    else:
        print(json_line({"type": "recording", **vars(saved)}), end="")

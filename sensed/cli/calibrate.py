"""`sensed calibrate`: store a site's noise model, spurs and τ*, or measure a model's own τ* on simulated noise."""

import logging
import math
import sys
from contextlib import closing
from typing import Annotated

from pydantic import Field

from sensed.cli.progress import progress
from sensed.settings import Positional, RadioOptions, ReceiverId, StateOptions, TuningOptions, UserPath

log = logging.getLogger(__name__)


class Settings(StateOptions, RadioOptions, TuningOptions):
    recording: Annotated[UserPath | None, Positional] = None
    """A recording with nothing on the air. Without one, the radio is used."""
    replay: str | None = None
    """The same as giving the recording, or - for a pipe."""
    id: ReceiverId | None = None
    """The receiver that this is for. Without it, the calibration serves every receiver that has none of its own."""
    detector: str = "bcam"
    """A detector's name, or the path of a model."""
    pf: float | None = Field(None, gt=0, lt=1)
    """The lowest chance of a false frame that you will ask for. Default: the detector's."""
    duration: float | None = Field(None, gt=0)
    """Seconds to listen. Default: all of a recording, or twice what --pf needs from a radio."""
    simulated: bool = False
    """Measure the detector's own thresholds on simulated noise, and store them with the model."""
    noise_frames: int | None = Field(None, ge=1000, le=10**8)
    """With --simulated: frames of Gaussian noise. Default: 600,000, or 40,000 for a paper's detector."""
    seed: int = Field(0, ge=0)
    """Seed of the simulation."""


def main(settings: Settings) -> None:
    if not settings.simulated:
        return _calibrate_site(settings)
    from sensed.lab.calibration import calibrate

    with progress("measuring thresholds") as show:
        path = calibrate(settings.detector, settings.noise_frames, settings.seed, on_step=lambda n, of: show(n, of, ""))
    log.info("wrote %s", path)


def _calibrate_site(settings: Settings) -> None:
    from sensed.detect.registry import load_detector
    from sensed.detect.site import ANY_RECEIVER, load_sites, site_path
    from sensed.outputs.lines import json_line
    from sensed.receiver.calibration import measure_site, needed_s
    from sensed.receiver.channels import DEFAULT_RADIO_CHANNEL_HZ, channels_for_sources, channels_in
    from sensed.receiver.opening import open_source
    from sensed.state import state_for_writing
    from sensed.units import format_hz

    replay = str(settings.recording) if settings.recording else settings.replay
    if replay is None and not (settings.channel or settings.plan):
        settings = settings.model_copy(update={"channel": [DEFAULT_RADIO_CHANNEL_HZ]})
    detector, folder = load_detector(settings.detector), state_for_writing(settings.state_dir)
    pf = settings.pf or detector.default_pf
    stored = load_sites(folder).get(receiver := settings.id or ANY_RECEIVER)
    with closing(open_source(settings, settings, replay)) as source, progress("listening") as show:
        info = source.info
        channels_hz = channels_in(channels_for_sources(settings, [source]), info.rate_hz, info.center_hz)
        duration_s = settings.duration or (2 * needed_s(pf) if info.live else math.inf)
        total_s = min(duration_s, info.total_samples / info.rate_hz if info.total_samples else math.inf)
        site = measure_site(source, channels_hz, detector, pf, receiver, duration_s, lambda s: show(s, total_s, ""))

    kept = stored.channels if stored and stored.tuned_to(site.rate_hz, site.center_hz) else {}
    path = site_path(folder, receiver)
    site.model_copy(update={"channels": kept | site.channels}).write(path)
    for hz, channel in site.channels.items():
        threshold, usual = channel.thresholds.at(pf, 1), detector.threshold(pf, 1)
        if sys.stdout.isatty():
            spurs = ", ".join(map(format_hz, channel.spurs_hz)) or "none"
            print(
                f"{format_hz(hz)}: floor {channel.floor_dbfs:.1f} dBFS,",
                f"τ* {threshold:.2f} (was {usual:.2f}), spurs: {spurs}",
            )
        else:
            fields = {
                "channel_hz": hz,
                "floor_dbfs": channel.floor_dbfs,
                "spurs_hz": channel.spurs_hz,
                "pf": pf,
            }
            print(json_line({"type": "calibration", **fields, "threshold": threshold, "file": str(path)}), end="")
    log.info("stored in %s; running daemons read it on SIGHUP", path)

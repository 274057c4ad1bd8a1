"""Measure one receiver's noise, spurs and τ* where it stands, from a source with nothing on the air."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sensed.detect.decider import Decider
from sensed.detect.detector import Detector
from sensed.detect.site import Site, SiteChannel
from sensed.detect.thresholds import FEWEST_EXCEEDING, HIGHEST_PF, MEASURED_PF, Thresholds, order_statistic
from sensed.dsp.frontend import Frontend
from sensed.dsp.learning import NoiseStatus
from sensed.errors import InputError, RunError
from sensed.records import Frame, State
from sensed.sources.base import Source
from sensed.stream import FRAME_S, FrameRun
from sensed.units import format_hz

_START_UP_S = 0.03
"""A radio's first samples are not its noise."""
_MOST_EMPTY_BLOCKS = 100


def needed_s(pf: float) -> float:
    """Of noise, for a threshold at that Pf."""
    return math.ceil(10 * (FEWEST_EXCEEDING / pf * FRAME_S + _START_UP_S + 2 * FRAME_S)) / 10


def measure_site(
    source: Source,
    channels_hz: Sequence[int],
    detector: Detector,
    pf: float,
    receiver: str,
    duration_s: float,
    on_progress: Callable[[float], None] = lambda read_s: None,
) -> Site:
    """Listen for `duration_s`, or to the end. Refuses a source that holds a transmission, or too little for `pf`."""
    info = source.info
    decider = Decider(detector, pf=pf, frames=True)
    if info.total_samples is not None:
        duration_s = min(duration_s, info.total_samples / info.rate_hz)
    if duration_s < FEWEST_EXCEEDING / pf * FRAME_S:
        raise _too_little(info.name, duration_s, pf)
    frontend = Frontend(info.rate_hz, info.center_hz, channels_hz, code_step=info.code_step, known_quiet=True)
    scores: dict[int, list[float]] = {hz: [] for hz in channels_hz}

    def take(runs: list[FrameRun]) -> None:
        for record in decider.process([run.alone(receiver) for run in runs]):
            if isinstance(record, Frame) and record.score is not None:
                scores[record.channel_hz].append(record.score)
            elif isinstance(record, State) and record.state == "occupied":
                raise InputError(
                    f"{info.name} holds a transmission at {format_hz(record.channel_hz)}, {record.start_s:.2f} s in,"
                    f" which would be learnt as noise. Calibrate on {needed_s(pf):g} s with nothing on the air"
                )

    empty_blocks = 0
    for block in source.blocks():
        empty_blocks = 0 if len(block.iq) else empty_blocks + 1
        if empty_blocks > _MOST_EMPTY_BLOCKS:
            raise RunError(f"{info.name} has stopped sending samples: check it with `sensed devices`")
        if block.center_hz != info.center_hz:
            raise InputError(f"{info.name} changes its centre frequency: calibrate on one tuning")
        skipped = max(0, round(_START_UP_S * info.rate_hz) - block.first_sample)
        take(frontend.process(block.iq[skipped:], block.first_sample + skipped))
        read_s = (block.first_sample + len(block.iq)) / info.rate_hz
        on_progress(read_s)
        if read_s >= duration_s:
            break
    take(frontend.flush())

    frames = min(map(len, scores.values()))
    if frames * pf < FEWEST_EXCEEDING:
        raise _too_little(info.name, frames * FRAME_S, pf)
    channels = {hz: _channel(status, scores[hz], detector, pf) for hz, status in frontend.status().items()}
    return Site(receiver=receiver, rate_hz=info.rate_hz, center_hz=info.center_hz, channels=channels)


def _too_little(name: str, noise_s: float, pf: float) -> InputError:
    return InputError(
        f"{name} gives {noise_s:.1f} s of noise, and a threshold for Pf {pf:g} needs {needed_s(pf):g} s:"
        " record for longer, or give a higher --pf"
    )


def _channel(status: NoiseStatus, scores: list[float], detector: Detector, pf: float) -> SiteChannel:
    levels = [level for level in {pf, *MEASURED_PF} if level <= HIGHEST_PF and level * len(scores) >= FEWEST_EXCEEDING]
    levels.sort(reverse=True)
    thresholds = Thresholds(
        model_sha256=detector.thresholds.model_sha256,
        pf=levels,
        receivers=[1],
        tau=[[order_statistic(np.array(scores), level) for level in levels]],
        method=f"order statistic of {len(scores)} frames at the site",
    )
    return SiteChannel(
        floor_dbfs=round(status.floor_dbfs, 2),
        spurs_hz=[round(hz, -2) for hz in status.spurs_hz],
        spectrum_db=(10 * np.log10(status.spectrum) - status.floor_dbfs).clip(-200, 200).round(2).tolist(),
        thresholds=thresholds,
    )

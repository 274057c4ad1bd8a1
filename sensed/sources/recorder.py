"""Save a source as SigMF, with its gaps and times."""

import logging
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sensed.errors import InputError, RunError
from sensed.service import Requests
from sensed.sources.base import Source
from sensed.sources.formats import sample_format
from sensed.sources.live import LiveSource
from sensed.sources.sigmf import SigmfWriter

log = logging.getLogger(__name__)

GRACE_S = 5.0
"""How long past its planned end a recording waits for a radio that has gone."""


@dataclass(frozen=True)
class Saved:
    file: str
    format: str
    rate_hz: float
    center_hz: float
    duration_s: float
    """Of the samples saved."""
    lost_s: float


def record(source: Source, out: Path, duration_s: float, requests: Requests) -> Saved:
    """Gaps count towards `duration_s`. The files are made with the first samples, so a failed start leaves none."""
    info = source.info
    format = "cs32" if info.format == "cs24" else info.format  # SigMF has no 24-bit type
    n_wanted = max(round(duration_s * info.rate_hz), 1)
    _check_room(out, min(n_wanted, info.total_samples or n_wanted) * sample_format(format).sample_bytes)
    hardware = info.name if info.gain_db is None else f"RTL-SDR, {info.name}, gain {info.gain_db:g} dB"
    deadline_s = time.monotonic() + duration_s + GRACE_S
    writer, origin, end = None, 0, 0
    try:
        with ExitStack() as stack:
            for block in source.blocks():
                if isinstance(source, LiveSource):
                    for notice in source.take_notices():
                        log.warning("%s", notice.message)
                if len(block.iq):
                    time_s = block.time_s
                    if time_s is None and info.start_time_s is not None:
                        time_s = info.start_time_s + block.first_sample / info.rate_hz
                    if writer is None:
                        origin = block.first_sample
                        writer = SigmfWriter(
                            out,
                            format=format,
                            rate_hz=info.rate_hz,
                            center_hz=block.center_hz,
                            start_time_s=time_s,
                            fields={"core:hw": hardware},
                        )
                        stack.enter_context(writer)
                    first = block.first_sample - origin
                    if first < n_wanted:
                        writer.write(block.iq[: n_wanted - first], first, time_s, block.center_hz)
                    end = min(first + len(block.iq), n_wanted)
                elif info.live and time.monotonic() > deadline_s:
                    kept = f"; what came is in {writer.data_path}" if writer else ""
                    raise RunError(f"{info.name} stopped sending samples{kept}. Check it, and record again")
                if end == n_wanted or requests.stop:
                    break
    except OSError as error:
        raise RunError(f"cannot write {out}: {error.strerror}. What was written can still be read") from None
    if writer is None:
        raise RunError(f"{info.name} sent no samples, so nothing was saved")
    if end < n_wanted:
        log.info("the recording ended after %.3f s of the %g s asked for", end / info.rate_hz, duration_s)
    saved_s, lost_s = writer.n_samples / info.rate_hz, (end - writer.n_samples) / info.rate_hz
    return Saved(str(writer.meta_path), format, info.rate_hz, info.center_hz, saved_s, lost_s)


def _check_room(out: Path, n_bytes: int) -> None:
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"{out}: give the recording a name of its own, in a folder that exists")
    free_bytes = shutil.disk_usage(out.parent).free
    if n_bytes > free_bytes:
        raise InputError(
            f"the recording would take {n_bytes / 1e6:,.0f} MB, and {out.parent} has {free_bytes / 1e6:,.0f} MB free: "
            "shorten --duration, or choose another disk"
        )

"""Samples from standard input or a named pipe: a recording from `cat`, or a live radio behind `rtl_sdr`."""

import logging
import math
import os
import select
import stat
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from sensed.errors import InputError
from sensed.sources.base import BLOCK_SAMPLES, IDLE_S, Block, Source, SourceInfo
from sensed.sources.formats import decode, sample_format
from sensed.sources.layout import Layout, open_data, reading
from sensed.sources.live import Deliver, LiveSource
from sensed.sources.mistyped import N_WINDOWS, WINDOW_BYTES, refuse_mistyped, refuse_other_files
from sensed.sources.resolve import complete

log = logging.getLogger(__name__)

HEAD_BYTES = N_WINDOWS * WINDOW_BYTES
FIRST_BYTE_S = 5.0  # a writer that takes longer to start is not reading a file
BACKLOG_S = 0.2  # for what the writer queued while this program was starting
PROBE_S = 1.0
WRITER_BUFFER_BYTES = 262_144  # rtl_sdr and hackrf_transfer write this much at a time
MAX_BACKLOG_BYTES = 32 * WRITER_BUFFER_BYTES

Arrivals = list[tuple[bytes, float]]


def is_pipe(path: str | Path) -> bool:
    try:
        return str(path) == "-" or stat.S_ISFIFO(Path(path).stat().st_mode)
    except (OSError, ValueError):
        return False


class PipeFeed:
    stall_s = math.inf  # there is nothing to reopen, so a silent writer is waited for

    def __init__(self, path: str | Path, read_bytes: int) -> None:
        self._file = open(0 if str(path) == "-" else path, "rb", 0, closefd=str(path) != "-")  # noqa: SIM115
        if self._file.isatty():
            raise InputError("it is a terminal. Pipe samples in, as with: rtl_sdr -f 867.8M -s 2.4M -g 30 - | sensed")
        self._read_bytes = read_bytes
        self._stopped = False

    def read(self) -> bytes | None:
        """What has come, which may be nothing after a short wait, or None at the end."""
        if self._stopped:
            return None
        if not select.select([self._file], [], [], IDLE_S)[0]:
            return b""
        return os.read(self._file.fileno(), self._read_bytes) or None

    def stream(self, deliver: Deliver) -> None:
        try:
            for data in iter(self.read, None):
                deliver(data)
        finally:
            self.close()

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        self.stop()
        self._file.close()


class PipedRecording:
    """A pipe that runs on sample time: it is read no faster than it is used, and only once."""

    def __init__(self, info: SourceInfo, feed: PipeFeed, already_read: list[bytes]) -> None:
        self.info, self._feed, self._already_read = info, feed, already_read

    def blocks(self) -> Iterator[Block]:
        sample_bytes = sample_format(self.info.format).sample_bytes
        already_read, self._already_read = self._already_read, []
        held, first_sample, checked = b"", 0, False
        with reading(self.info.name):
            for data in chain(already_read, iter(self._feed.read, None), [None]):
                held += data or b""
                if not checked and (len(held) >= HEAD_BYTES or data is None):
                    _check_head(held, self.info.format)
                    checked = True
                n_bytes = len(held) - len(held) % sample_bytes if checked else 0
                iq, held = decode(held[:n_bytes], self.info.format), held[n_bytes:]
                yield Block(iq, first_sample, self.info.center_hz)
                first_sample += len(iq)

    def close(self) -> None:
        self._feed.close()


def open_pipe(
    path: str | Path, format: str | None, rate_hz: float | None, center_hz: float | None, may_be_live: bool
) -> Source:
    name = "stdin" if str(path) == "-" else str(path)
    with reading(name):
        layout = complete(Layout(name, partial(open_data, Path(path)), None), format, rate_hz, center_hz)
        assert layout.format and layout.rate_hz
        form = sample_format(layout.format)
        center_hz = layout.segments[0].center_hz or 0.0
        info = SourceInfo(name, layout.rate_hz, center_hz, code_step=form.code_step, format=form.name)
        feed = PipeFeed(path, BLOCK_SAMPLES * form.sample_bytes)
        arrivals, live = _probe(feed, info.rate_hz * form.sample_bytes) if may_be_live else ([], False)
        if not live:
            return PipedRecording(info, feed, [data for data, _ in arrivals])
        if arrivals:
            _check_head(b"".join(data for data, _ in arrivals), form.name)
    log.info("%s comes in real time, so it is timed by this host's clock, as a radio is", name)
    return LiveSource(replace(info, live=True), feed, backlog=arrivals)


def _probe(feed: PipeFeed, bytes_per_s: float) -> tuple[Arrivals, bool]:
    """Read for a second, and say whether the writer keeps roughly to real time, which one with a file never does."""
    arrivals: Arrivals = []
    n_bytes = paced_bytes = 0
    opened_s = time.monotonic()
    while (data := feed.read()) is not None:
        now_s = time.monotonic()
        if data:
            arrivals.append((data, now_s))
        elif not arrivals:
            if now_s - opened_s > FIRST_BYTE_S:
                return arrivals, True
            continue
        elapsed_s = now_s - arrivals[0][1]
        n_bytes += len(data)
        paced_bytes += len(data) if elapsed_s > BACKLOG_S else 0
        if n_bytes > MAX_BACKLOG_BYTES + 2 * bytes_per_s * elapsed_s:
            break
        if elapsed_s >= PROBE_S:
            expected_bytes = bytes_per_s * (elapsed_s - BACKLOG_S)
            return arrivals, abs(paced_bytes - expected_bytes) < expected_bytes / 2 + WRITER_BUFFER_BYTES
    return arrivals, False


def _check_head(head: bytes, format: str) -> None:
    if len(head) < sample_format(format).sample_bytes:
        raise InputError("it is empty: the program that writes to it ended without a sample. See that one's message")
    refuse_other_files(head[:1024])
    refuse_mistyped([head[at : at + WINDOW_BYTES] for at in range(0, HEAD_BYTES, WINDOW_BYTES)], format)

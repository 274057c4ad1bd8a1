"""One event's recordings, one for each receiver, written as the frames come."""

import hashlib
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, groupby

import numpy as np

from sensed.outputs.captures.quota import META_BYTES, Quota
from sensed.outputs.following import end_of
from sensed.records import Event
from sensed.sources.sigmf import DATA, META, Annotation, SigmfWriter
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, FRAME_SAMPLES, AlignedRun, Samples

FRAME_BYTES = 8 * FRAME_SAMPLES


@dataclass
class _File:
    stem: str
    writer: SigmfWriter
    first_frame: int
    scale: float
    frames: list[range]
    """Of the capture, that the file holds."""


class Capture:
    """Frames count from `from_s`. Failures of the disk or the quota are OSErrors."""

    def __init__(self, quota: Quota, event: Event, from_s: float) -> None:
        self.event = event
        """As last known."""
        self._quota, self._from_s, self._named_s = quota, from_s, event.start_s
        self._next_frame = 0
        self._files: dict[str, _File] = {}

    @property
    def empty(self) -> bool:
        return not self._files

    def extend(self, runs: Iterable[AlignedRun], until_s: float) -> None:
        """Save what `runs` hold between the last frame saved and `until_s`."""
        saved_s = self._from_s + self._next_frame * FRAME_S
        pieces: dict[str, list[tuple[int, Samples, float]]] = {}
        for run in runs:
            if end_of(run) <= saved_s or run.start_s >= until_s:
                continue
            first = round((run.start_s - self._from_s) / FRAME_S)
            start = max(self._next_frame - first, 0)
            stop = min(math.ceil((until_s - run.start_s) / FRAME_S), len(run.frames))
            if start < stop:
                self._next_frame = first + stop
                floors_dbfs = run.notes["floor_dbfs"][start]
                for index, receiver in enumerate(run.receivers):
                    piece = (first + start, run.frames[start:stop, index], floors_dbfs[index])
                    pieces.setdefault(receiver, []).append(piece)
        for receiver, some in pieces.items():
            lengths = np.cumsum([0, *(len(frames) for _, frames, _ in some)])
            # Pieces without a hole between them lead the frames before them by the same count.
            for _, unbroken in groupby(zip(some, lengths, strict=False), key=lambda pair: pair[0][0] - pair[1]):
                joined = [piece for piece, _ in unbroken]
                self._write(receiver, joined[0][0], np.concatenate([piece[1] for piece in joined]), joined[0][2])

    def finish(self, *, cut: bool) -> None:
        event = self.event
        first, last = ((at_s - self._from_s) / FRAME_S for at_s in (event.start_s, event.start_s + event.duration_s))
        center_hz, snrs_db = event.channel_hz + event.offset_hz, {heard.id: heard.snr_db for heard in event.heard}
        for receiver, file in self._files.items():
            start, stop = (
                round(FRAME_SAMPLES * sum(min(max(edge - held.start, 0), len(held)) for held in file.frames))
                for edge in (first, last)
            )
            comment = f"SNR {snrs_db[receiver]:.1f} dB" if receiver in snrs_db else "not heard by this receiver alone"
            comment += "; cut at --capture-limit" if cut else ""
            edges_hz = (center_hz - event.bandwidth_hz / 2, center_hz + event.bandwidth_hz / 2)
            if stop > start:
                file.writer.annotate([Annotation(start, stop - start, "event", *edges_hz, comment, "sensed")])
            file.writer.close()
            self._quota.finish(file.stem)

    def discard(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                file.writer.close()
            with suppress(OSError):
                self._quota.delete(file.stem)

    def _write(self, receiver: str, first_frame: int, frames: Samples, floor_dbfs: float) -> None:
        time_s = self._from_s + first_frame * FRAME_S
        if receiver not in self._files:
            stem = self._free_stem(receiver)
            # The frames have noise of unit power. This gives them back their level in dBFS.
            scale = 10 ** (float(floor_dbfs) / 20)
            self._files[receiver] = _File(stem, self._open(stem, receiver, time_s), first_frame, scale, [])
        file = self._files[receiver]
        gap = bool(file.frames) and file.frames[-1].stop != first_frame
        self._quota.reserve(file.stem, len(frames) * FRAME_BYTES + 256 * gap)
        file.writer.write(frames.ravel() * file.scale, (first_frame - file.first_frame) * FRAME_SAMPLES, time_s)
        start = first_frame if gap or not file.frames else file.frames.pop().start
        file.frames.append(range(start, first_frame + len(frames)))

    def _open(self, stem: str, receiver: str, time_s: float) -> SigmfWriter:
        try:
            self._quota.reserve(stem, META_BYTES)
            return SigmfWriter(
                self._quota.folder / f"{stem}{DATA}",
                format="cf32",
                rate_hz=CHANNEL_RATE_HZ,
                center_hz=self.event.channel_hz,
                start_time_s=time_s,
                fields={"core:hw": receiver, "core:description": "One channel, with its noise whitened."},
            )
        except OSError:
            self._quota.delete(stem)
            raise

    def _free_stem(self, receiver: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", receiver)[:48]
        if name != receiver:
            name += "-" + hashlib.sha256(receiver.encode()).hexdigest()[:6]
        stamp = datetime.fromtimestamp(self._named_s, UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        # The same replay can be captured twice.
        stems = (f"{stamp}Z_{self.event.channel_hz}Hz_{name}{f'~{n}' if n else ''}" for n in count())
        folder = self._quota.folder
        return next(stem for stem in stems if not any((folder / f"{stem}{end}").exists() for end in (META, DATA)))

"""Scanning recordings: what `sensed scan`, `sensed.scan` and `sensed.frames` share."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationError

from sensed import offline
from sensed.detect.decider import Decider
from sensed.detect.detector import Detector
from sensed.detect.registry import load_detector
from sensed.detect.site import load_sites, site_for
from sensed.errors import InputError
from sensed.parallel import on_one_thread
from sensed.receiver.channels import channels_for_sources
from sensed.records import Event, Notice, Record
from sensed.settings import ScanOptions, as_receiver_id, nearest, recording_id
from sensed.sources.base import Block, Source
from sensed.sources.recording import find_recordings, open_streams
from sensed.state import find_state
from sensed.stream import FRAME_S, AlignedRun, Samples

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class FileEvent(Event):
    """An event, with the recording that it is in. `start_s` is seconds into that recording."""

    file: str = ""


@dataclass(slots=True)
class Summary:
    """One recording, summed up. Leakage is left out of `events` and `occupied_s`."""

    type: ClassVar[str] = "summary"
    duration_s: float = 0.0
    channels_hz: tuple[int, ...] = ()
    events: int = 0
    leakage_events: int = 0
    occupied_s: float = 0.0
    observed_s: float = 0.0
    """Like `occupied_s`, added over the channels. Unknown time is left out."""
    sensitivity_db: tuple[float | None, ...] = ()
    """For each channel, as it ended: the SNR at which nine in ten 46 ms packets are found."""


@dataclass
class Scan:
    """One pass over one recording, or over several as fused receivers."""

    sources: Sequence[Source]
    options: ScanOptions
    on_progress: Callable[[float], None] = lambda seconds: None
    summary: Summary = field(default_factory=Summary)

    def __post_init__(self) -> None:
        self._wanted = channels_for_sources(self.options, self.sources)
        self._sites = load_sites(folder := find_state(self.options.state_dir, holding="sites"))
        ids = self.options.id or _ids(self.sources)
        if len(ids) != len(self.sources) or len(set(ids)) < len(ids):
            raise InputError(f"give --id once for each fused recording ({len(self.sources)} here), each one different")
        if any(site_for(self._sites, name) for name in ids):
            log.info("%s: using the calibration in %s", self.file, folder)
        self._receivers = [
            (name, _Followed(source, self._note)) for name, source in zip(ids, self.sources, strict=True)
        ]

    @property
    def file(self) -> str:
        return self.sources[0].info.name

    def records(self, detector: Detector) -> Iterator[Record]:
        """Yield the records. `summary` is complete once they have ended."""
        options, summary = self.options, self.summary
        decider = Decider(
            detector,
            pf=options.pf,
            false_events_per_hour=options.false_events_per_hour,
            frames=options.frames,
            sites=self._sites,
            combine=options.combine,
        )
        for record in offline.decide(self._receivers, self._wanted, decider, **self._stages):
            if isinstance(record, Event) and record.leakage_from_hz is not None:
                summary.leakage_events += 1
            elif isinstance(record, Event):
                summary.events += 1
                summary.occupied_s += record.duration_s
            yield record
        status = decider.status()
        summary.channels_hz = tuple(sorted(status))
        summary.sensitivity_db = tuple(status[channel_hz].sensitivity_db for channel_hz in summary.channels_hz)
        counts = [channel.frame_counts for channel in status.values()]
        summary.observed_s = FRAME_S * sum(count["occupied"] + count["vacant"] for count in counts)

    def runs(self) -> Iterator[AlignedRun]:
        for step in offline.align(self._receivers, self._wanted, **self._stages):
            if not isinstance(step, Notice):
                yield from (item for item in step if isinstance(item, AlignedRun))

    @property
    def _stages(self) -> dict[str, Any]:
        return {"wire_bits": self.options.wire_bits, "spurs_hz": self.options.spur, "sites": self._sites}

    def _note(self, read_s: float) -> None:
        self.summary.duration_s = max(self.summary.duration_s, read_s)
        self.on_progress(self.summary.duration_s)


class _Followed:
    """A source that says how far it has been read."""

    def __init__(self, source: Source, note: Callable[[float], None]) -> None:
        self.info, self.close, self._source, self._note = source.info, source.close, source, note

    def blocks(self) -> Iterator[Block]:
        try:
            for block in self._source.blocks():
                self._note((block.first_sample + len(block.iq)) / self.info.rate_hz)
                yield block
        finally:
            self.close()


def open_scans(files: Sequence[Path], options: ScanOptions) -> list[Scan]:
    """One scan for each stream in `files`, or with `fuse` one for them all."""
    how: dict[str, Any] = {"format": options.format, "rate_hz": options.rate, "center_hz": options.center}
    sources = [source for file in files for source in open_streams(file, **how)]
    return [Scan(group, options) for group in ([sources] if options.fuse else [[source] for source in sources])]


def group_files(paths: Sequence[Path], fuse: bool) -> list[list[Path]]:
    """The files in `paths`, in the groups that are scanned together."""
    files = find_recordings(paths)
    return [files] if fuse else [[file] for file in files]


cached_detector = functools.lru_cache(maxsize=1)(load_detector)
"""For a worker process that scans one file after another."""


def scan(paths: Paths, detector: str | os.PathLike[str] | Detector = "bcam", **options: Any) -> Iterator[FileEvent]:
    """Yield the transmissions in recordings, as `sensed scan` finds them.

    `paths` is a file, a folder, or several. `options` are the command's: `rate="2M"`, `center=868.1e6`,
    `channel=[...]`, `plan="EU868"`, `fuse=True` and so on. Bad input raises `sensed.InputError`.
    """
    scans = _scans(paths, options)
    loaded = detector if isinstance(detector, Detector) else load_detector(os.fspath(detector))

    def events() -> Iterator[FileEvent]:
        for one in scans:
            for record in one.records(loaded):
                if isinstance(record, Event):
                    yield FileEvent(*(getattr(record, item.name) for item in fields(Event)), file=one.file)  # type: ignore[misc]
                elif isinstance(record, Notice):
                    log.info("%s: %s", one.file, record.message)

    return on_one_thread(events())


def frames(paths: Paths, **options: Any) -> Iterator[Samples]:
    """Yield one channel of a recording in batches of [frame, receiver, 256], normalised for `Detector.score`.

    It takes the arguments of `scan`. Frames that are unknown, as in a gap, are left out.
    """
    scans = _scans(paths, options)

    def batches() -> Iterator[Samples]:
        for one in scans:
            channels_hz = set()
            for run in one.runs():
                channels_hz.add(run.channel_hz)
                if len(channels_hz) > 1:
                    raise InputError(f"{one.file}: frames() gives one channel at a time. Name it with channel=")
                if run.receivers:
                    yield run.frames

    return on_one_thread(batches())


def _scans(paths: Paths, given: dict[str, Any]) -> list[Scan]:
    for name in given.keys() - ScanOptions.model_fields.keys():
        raise InputError(f"unknown option {name!r}. Did you mean {nearest(name, ScanOptions.model_fields)!r}?")
    try:
        options = ScanOptions.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    listed = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return [one for files in group_files(listed, options.fuse) for one in open_scans(files, options)]


def _ids(sources: Sequence[Source]) -> list[str]:
    ids = [recording_id(source.info.name) for source in sources]
    return ids if len(set(ids)) == len(ids) else [as_receiver_id(f"{i + 1}-{name}") for i, name in enumerate(ids)]

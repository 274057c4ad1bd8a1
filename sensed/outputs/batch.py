"""What `sensed scan` prints and writes for each recording of a batch."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensed.errors import InputError
from sensed.outputs.lines import json_line, plain, printable, readable, record_fields
from sensed.records import Event, Notice, State
from sensed.scanning import Scan, Summary, cached_detector, open_scans
from sensed.settings import ScanOptions

if TYPE_CHECKING:
    from rich.progress import Progress

ShowProgress = Callable[[str, float | None], None]
"""Takes the recording's name, and the share of it that is done if its length is known."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    options: ScanOptions
    annotate: bool
    plot: Path | None
    terminal: bool
    several: bool
    folder: Path
    """Where relative paths start, for a worker that was started elsewhere."""


@dataclass(frozen=True)
class Failure:
    message: str

    def report(self) -> None:
        print(f"sensed scan: error: {self.message}", file=sys.stderr)


def run_job(job: Job, files: Sequence[Path], show: ShowProgress = lambda name, done: None) -> Iterator[str | Failure]:
    """Yield the text for standard output as it comes. A bad recording ends with a `Failure`."""
    try:
        scans = open_scans(files, job.options)
        for scan in scans:
            yield from _scan(job, scan, job.several or len(scans) > 1 or len(scan.sources) > 1, show)
    except InputError as error:
        yield Failure(str(error))
    except OSError as error:
        yield Failure(f"{error.filename or files[0]}: {error.strerror or error}")


def run_job_whole(job: Job, files: Sequence[Path]) -> list[str | Failure]:
    if job.folder.is_dir():
        os.chdir(job.folder)
    return list(run_job(job, files))


def _scan(job: Job, scan: Scan, several: bool, show: ShowProgress) -> Iterator[str]:
    finishers = _finishers(job, scan, several)
    info = scan.sources[0].info
    total_s = info.total_samples / info.rate_hz if info.total_samples else None
    scan.on_progress = lambda read_s: show(scan.file, read_s / total_s if total_s else None)
    names: dict[str, Any] = {"file": scan.file}
    if len(scan.sources) > 1:
        names["files"] = [source.info.name for source in scan.sources]

    events = []
    for record in scan.records(cached_detector(job.options.detector)):
        if finishers and isinstance(record, Event):
            events.append(record)
        if not job.terminal:
            yield json_line(record_fields(record, info.start_time_s) | names)
            if isinstance(record, Notice):
                log.warning("%s: %s", printable(scan.file), record.message)
        elif not isinstance(record, State):
            yield readable(record, epoch_s=None) + "\n"
    summary = scan.summary
    if job.terminal:
        yield printable(f"{', '.join(names.get('files', [scan.file]))}: {_describe(summary)}") + "\n"
    else:
        yield json_line({"type": summary.type, **plain(summary), **names})
    for finish in finishers:
        finish(events)


def _finishers(job: Job, scan: Scan, several: bool) -> list[Callable[[list[Event]], object]]:
    """What to do with the events afterwards, checked now so that a long scan is not wasted."""
    finishers: list[Callable[[list[Event]], object]] = []
    for source in scan.sources:
        if job.annotate:
            from sensed.outputs import annotate

            annotate.check(source)
            finishers.append(partial(annotate.annotate, source))
        if job.plot:
            from sensed.outputs import plot

            out = plot.path_for(job.plot, source, several)
            plot.check(source, out)
            finishers.append(partial(plot.plot, source, out=out))
    return finishers


def _describe(summary: Summary) -> str:
    if not summary.observed_s:
        return f"unknown throughout its {summary.duration_s:.3g} s: no frame held usable samples"
    events = {0: "no events", 1: "1 event"}.get(summary.events, f"{summary.events} events")
    channels = f" on {len(summary.channels_hz)} channels" if len(summary.channels_hz) > 1 else ""
    occupied = f", {summary.occupied_s / summary.observed_s:.1%} occupied" if summary.events else ""
    known_db = [snr_db for snr_db in summary.sensitivity_db if snr_db is not None]
    reach = f"; sensitive to {max(known_db):.0f} dB" if known_db else ""
    return f"{events} in {summary.duration_s:.2f} s{channels}{occupied}{reach}"


class ProgressBar:
    def __init__(self, progress: "Progress | None", n_files: int) -> None:
        self._progress, self._done = progress, 0
        self._task = progress.add_task("", total=n_files) if progress else None

    def show(self, name: str, share: float | None) -> None:
        if self._progress and self._task is not None:
            self._progress.update(
                self._task, description=printable(Path(name).name), completed=self._done + (share or 0)
            )

    def next_file(self) -> None:
        self._done += 1
        self.show("", 0)


@contextmanager
def progress_bar(n_files: int) -> Iterator[ProgressBar]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield ProgressBar(None, n_files)
        return
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("{task.description}", markup=False)
    columns = name, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield ProgressBar(bar, n_files)

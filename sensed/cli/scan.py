"""`sensed scan`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from sensed.cli import loading
from sensed.settings import ParallelOptions, Positional, ScanOptions, UserPath


class Settings(ParallelOptions, ScanOptions):
    files: Annotated[list[UserPath], Positional, Field(min_length=1)]
    """Recordings, folders of them, or - for standard input."""
    annotate: bool = False
    """Write the events into each recording's SigMF metadata."""
    plot: UserPath | None = None
    """Draw the spectrogram, with the events on it, in this PNG file."""


def main(settings: Settings) -> int:
    with loading():
        from functools import partial

        from sensed import scanning
        from sensed.detect.voting import with_fusion
        from sensed.errors import InputError
        from sensed.outputs.batch import Failure, Job, progress_bar, run_job, run_job_whole
        from sensed.parallel import ordered_map

    scanning.cached_detector.cache_clear()
    detector = scanning.cached_detector(settings.detector)  # a bad model or rule is no file's fault
    with_fusion(detector, settings.combine).threshold(settings.pf, 1)
    failures: list[Failure] = []
    groups: list[list[Path]] = []
    for paths in [settings.files] if settings.fuse else [[path] for path in settings.files]:
        try:
            groups += scanning.group_files(paths, settings.fuse)
        except InputError as error:
            failures.append(Failure(str(error)))
    if not settings.fuse:
        groups = scanning.group_files([file for (file,) in groups], fuse=False)  # one named twice is scanned once
    job = Job(settings, settings.annotate, settings.plot, sys.stdout.isatty(), len(groups) > 1, Path.cwd())
    piped = any(str(file) == "-" for files in groups for file in files)

    with progress_bar(len(groups)) as progress:
        results: Iterator[Iterator[str | Failure] | list[str | Failure]]
        if (settings.jobs > 1 or settings.scheduler) and not piped:
            results = ordered_map(partial(run_job_whole, job), groups, jobs=settings.jobs, scheduler=settings.scheduler)
        else:
            results = (run_job(job, files, progress.show) for files in groups)
        for failure in failures:
            failure.report()
        for result in results:
            for piece in result:
                if isinstance(piece, Failure):
                    failures.append(piece)
                    piece.report()
                else:
                    sys.stdout.write(piece)
                    sys.stdout.flush()
            progress.next_file()
    return 2 if failures else 0

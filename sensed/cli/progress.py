"""Progress of a long command, on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
_LOG_EVERY_S = 30


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, float, str], None]]:
    """Yield `show(done, total, remark)`: a bar on a terminal, and elsewhere a line now and then."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), disable=not sys.stderr.isatty(), redirect_stdout=False, transient=True
    ) as bar:
        task, logged_s = bar.add_task(title), time.monotonic()

        def show(done: float, total: float, remark: str) -> None:
            nonlocal logged_s
            bar.update(task, completed=done, total=total, description=f"{title} {remark}")
            if bar.disable and time.monotonic() - logged_s > _LOG_EVERY_S:
                logged_s = time.monotonic()
                log.info("%s: %.0f%% %s", title, 100 * done / total, remark)

        yield show

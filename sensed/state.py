"""The state folder, which holds history, calibration and keys."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sensed.errors import InputError

SYSTEM_STATE_DIR = Path("/var/lib/sensed")

log = logging.getLogger(__name__)


def state_path(chosen: Path | None) -> Path:
    """The folder chosen, or else the user's own. It may not exist yet."""
    return chosen or Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "sensed"


def state_for_writing(chosen: Path | None) -> Path:
    folder = state_path(chosen)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}. Choose another --state-dir.") from error
    return folder


def find_state(chosen: Path | None, holding: str = ".") -> Path:
    """Like `state_path`, but the system service's folder where the user's own lacks the entry `holding`."""
    folder = state_path(chosen)
    return (
        SYSTEM_STATE_DIR if chosen is None and not (folder / holding).exists() and SYSTEM_STATE_DIR.exists() else folder
    )


def state_for_reading(chosen: Path | None, holding: str = ".") -> Path:
    folder = find_state(chosen, holding)
    log.info("using the state folder %s", folder)
    return folder


@contextmanager
def sole_centre(folder: Path) -> Iterator[None]:
    """Keep other centres out of `folder`. The kernel releases the lock however this process ends."""
    with (folder / "centre.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another centre is using {folder}. Stop it, or choose another --state-dir.") from None
        yield

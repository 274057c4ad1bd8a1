"""Keeps a folder of captures under its quota. Only files named like captures are counted or deleted."""

import errno
import re
import shutil
from collections import OrderedDict
from pathlib import Path

from sensed.sources.sigmf import DATA, META

META_BYTES = 4096
"""Charged for each capture's metadata."""
SPARE_BYTES, SPARE_SHARE = 100_000_000, 0.05
"""The smaller of these stays free on the disk, for the history and the system."""
_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z_-?\d+Hz_.+")


class Quota:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._open: dict[str, int] = {}
        self._finished: OrderedDict[str, int] = OrderedDict()
        files = [(path.stem, path.stat()) for path in folder.glob(f"*{DATA}") if _NAME.fullmatch(path.stem)]
        for stem, stat in sorted(files, key=lambda file: (file[1].st_mtime, file[0])):
            self._finished[stem] = stat.st_size + META_BYTES
        self._used_bytes = sum(self._finished.values())

    def reserve(self, stem: str, n_bytes: int) -> None:
        """Make room for more of an open capture by deleting the oldest finished ones, or raise OSError."""
        if sum(self._open.values()) + n_bytes > self.limit_bytes:
            raise OSError(errno.EDQUOT, "the captures in progress exceed --capture-quota-mb")
        while self._used_bytes + n_bytes > self.limit_bytes:
            self.delete(next(iter(self._finished)))
        disk = shutil.disk_usage(self.folder)
        if disk.free - n_bytes < min(SPARE_BYTES, SPARE_SHARE * disk.total):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self._open[stem] = self._open.get(stem, 0) + n_bytes
        self._used_bytes += n_bytes

    def finish(self, stem: str) -> None:
        self._finished[stem] = self._open.pop(stem)

    def delete(self, stem: str) -> None:
        for suffix in META, DATA:
            (self.folder / f"{stem}{suffix}").unlink(missing_ok=True)
        self._used_bytes -= self._open.pop(stem, 0) + self._finished.pop(stem, 0)

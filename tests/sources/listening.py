"""Follow a live source, and run the programs that feed one."""

import shutil
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

from sensed.sources.formats import encode

TIMEOUT_S = 40


class Listener:
    """Reads a source whose samples are the fake dongle's counter."""

    def __init__(self, source):
        self.source, self.blocks, self.notices = source, [], []
        self.n_empty = 0
        self._stream = source.blocks()

    def until(self, condition):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline_s, self.notices
            block = next(self._stream)
            self.notices += self.source.take_notices()
            self.n_empty += not len(block.iq)
            if len(block.iq):
                assert block.first_sample >= self.end
                self.blocks.append(block)
        return self

    def read(self, duration_s):
        end = self.end + duration_s * self.source.info.rate_hz
        return self.until(lambda: self.end >= end)

    def until_notice(self, kind):
        self.until(lambda: any(notice.kind == kind for notice in self.notices))
        return next(notice.message for notice in self.notices if notice.kind == kind)

    @property
    def end(self):
        return self.blocks[-1].first_sample + len(self.blocks[-1].iq) if self.blocks else 0

    def counter(self):
        return np.frombuffer(encode(np.concatenate([block.iq for block in self.blocks]), "cu8"), "<u2")

    def breaks(self):
        """How often the counter does not go up by one."""
        return np.count_nonzero(np.diff(self.counter()) != 1)

    def age_s(self):
        """How old the newest sample is said to be as it arrives. The least of many, since a busy host only adds."""
        ages_s, end = [], self.end + self.source.info.rate_hz
        while self.end < end:
            block = self.read(1e-6).blocks[-1]
            ages_s.append(time.time() - block.time_s - len(block.iq) / self.source.info.rate_hz)
        return min(ages_s)


@contextmanager
def running(*command, **how):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} (Debian package rtl-sdr) is not installed")
    with subprocess.Popen([str(part) for part in command], **how) as process:
        try:
            yield process
        finally:
            process.kill()

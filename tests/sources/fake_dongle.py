"""Build and steer fake_librtlsdr.c."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

R820T, E4000 = 5, 1
NO_PERMISSION, BUSY = -3, -6


@functools.cache
def _build():
    """The folder lives as long as the cache that holds it."""
    folder = tempfile.TemporaryDirectory(prefix="fake-librtlsdr-")
    library = Path(folder.name, "librtlsdr.so.0")
    source = Path(__file__).with_name("fake_librtlsdr.c")
    subprocess.run(["gcc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source, "-lm"], check=True)
    Path(folder.name, "librtlsdr.so").symlink_to(library)
    return folder


class FakeDongles:
    """Any process started with `env` added to its environment sees these dongles. One is plugged in at first."""

    def __init__(self, folder):
        if not shutil.which("gcc"):
            pytest.skip("gcc is needed to build the fake librtlsdr")
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.env = {"LD_LIBRARY_PATH": _build().name, "FAKE_RTLSDR_DIR": str(self.folder)}
        self.plug("00000001")

    def set(self, name, value):
        (self.folder / "next").write_text(str(value))
        (self.folder / "next").replace(self.folder / name)

    def plug(self, *serials, tuner=R820T, open_error=0):
        """Make these the dongles present. With none, all are unplugged."""
        self.set("dongles", "".join(f"{serial} {tuner} {open_error}\n" for serial in serials))

    def stream(self, cu8_path):
        """Loop this file from the next opening on. The first two buffers (14 ms) are discarded by the reader."""
        (self.folder / "samples").unlink(missing_ok=True)
        (self.folder / "samples").symlink_to(Path(cu8_path).resolve())

    def stall(self, stalled=True):
        (self.folder / "stall").touch() if stalled else (self.folder / "stall").unlink()

    def lose(self, n_samples):
        self.set("lose", n_samples)

    def calls(self, name, serial=None):
        """The values that a setting was given, in order. `start_us` is the monotonic time of each stream's sample 0."""
        log = self.folder / "log"
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [int(value) for who, what, value in lines if what == name and serial in (None, who)]

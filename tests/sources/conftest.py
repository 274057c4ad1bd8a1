import sys

import pytest

from sensed.sources import dongle
from tests.sources.fake_dongle import FakeDongles


def _unload_librtlsdr():
    dongle.bindings.cache_clear()
    for name in [name for name in sys.modules if name.startswith(("rtlsdr", "pyrtlsdrlib"))]:
        del sys.modules[name]


@pytest.fixture
def dongles(tmp_path, monkeypatch):
    """The fake library, under the real pyrtlsdr in this process and under any program that it starts."""
    fake = FakeDongles(tmp_path / "usb")
    for name, value in fake.env.items():
        monkeypatch.setenv(name, value)
    _unload_librtlsdr()
    yield fake
    _unload_librtlsdr()

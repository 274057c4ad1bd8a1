"""An RTL-SDR on USB, through pyrtlsdr."""

import ctypes
import functools
import importlib
import math
import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensed.errors import InputError
from sensed.sources.live import Deliver, settled
from sensed.sources.tuners import Tuning, tuner_of
from sensed.sources.usb import why_not_open

BUFFER_S = 0.007
N_BUFFERS = 64  # 0.4 s of slack in 2 MiB at most, so seven dongles fit in Linux's 16 MB for USB transfers
START_BUFFERS = 2  # the first samples after tuning are nearly empty
_LIBRARY_REMEDY = "Run `pip install pyrtlsdrlib`, or start `rtl_tcp` and use --rtl-tcp 127.0.0.1:1234"


@functools.cache
def bindings() -> Any:
    """pyrtlsdr's ctypes module. It loads librtlsdr as it is imported, so that waits until a dongle is wanted."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    for library in (Path(folder, "librtlsdr.so") for folder in folders):
        with suppress(OSError):
            if hasattr(ctypes.CDLL(str(library)), "rtlsdr_set_dithering"):
                # pyrtlsdr would prefer the bundled build to the one that the user has pointed at.
                sys.modules["pyrtlsdrlib"] = None  # type: ignore[assignment]
            break
    try:
        return importlib.import_module("rtlsdr.librtlsdr")
    except ImportError:
        raise InputError(f"the librtlsdr library, which drives dongles, is missing. {_LIBRARY_REMEDY}") from None
    except AttributeError as error:
        raise InputError(f"this librtlsdr library lacks what pyrtlsdr needs ({error}). {_LIBRARY_REMEDY}") from None


@dataclass(frozen=True)
class Dongle:
    index: int
    product: str
    serial: str | None
    """None where it cannot be read, usually for lack of permission."""


def list_dongles() -> list[Dongle]:
    library = bindings().librtlsdr
    dongles = []
    for index in range(library.rtlsdr_get_device_count()):
        buffers = [(ctypes.c_ubyte * 256)() for _ in range(3)]
        if library.rtlsdr_get_device_usb_strings(index, *buffers) == 0:
            maker, product, serial = (ctypes.string_at(text).decode("ascii", "replace") for text in buffers)
            dongles.append(Dongle(index, f"{maker} {product}".strip(), serial))
        else:
            dongles.append(Dongle(index, library.rtlsdr_get_device_name(index).decode("ascii", "replace"), None))
    return dongles


def choose(device: str, dongles: list[Dongle]) -> Dongle:
    """The dongle that INDEX or :SERIAL names."""
    by_serial = device.startswith(":")
    if not by_serial and not (device.isdecimal() and len(device) <= 3):
        raise InputError(f"--device takes an index, such as 0, or a colon and a serial: try --device :{device}")
    if not dongles:
        raise InputError(
            "no RTL-SDR dongle was found. Plug one in and check that `lsusb` lists it; a container or a virtual "
            "machine needs USB passed through. Without a dongle, use --replay FILE or --rtl-tcp HOST:PORT"
        )
    matches = [d for d in dongles if (d.serial == device[1:] if by_serial else d.index == int(device))]
    if len(matches) > 1:
        raise InputError(shared_serial(matches))
    if matches:
        return matches[0]
    if by_serial and (unreadable := [dongle for dongle in dongles if dongle.serial is None]):
        return _fail_to_open(unreadable[0])
    present = ", ".join(f"{dongle.index} (:{dongle.serial or '?'})" for dongle in dongles)
    raise InputError(f"there is no dongle {device}. Give --device one of those present: {present}")


def shared_serial(twins: list[Dongle]) -> str:
    return (
        f"dongles {' and '.join(str(dongle.index) for dongle in twins)} have the same serial, {twins[0].serial}. "
        f"Give one its own with `rtl_eeprom -d {twins[-1].index} -s NEW_SERIAL` and replug it, or use --device INDEX"
    )


def _fail_to_open(dongle: Dongle) -> Dongle:
    """librtlsdr does not say why a serial is unreadable, but opening the dongle does."""
    with suppress(OSError):
        _open(dongle).close()
    raise InputError(f"the serial of dongle {dongle.index} cannot be read: use --device {dongle.index}")


def find_again(dongle: Dongle, before: list[Dongle], now: list[Dongle]) -> Dongle:
    """Indices shift as dongles come and go, so a dongle is known again by its serial, and never mistaken for a twin."""
    twins_before, twins = ([d for d in dongles if d.serial == dongle.serial] for dongles in (before, now))
    if len(twins) > len(twins_before):
        raise InputError(shared_serial(twins))
    if len(twins) < len(twins_before):
        raise InputError(f"the dongle with serial {dongle.serial} is unplugged")
    return twins[twins_before.index(dongle)]


def _open(dongle: Dongle) -> Any:
    bindings()
    try:
        return importlib.import_module("rtlsdr").RtlSdr(dongle.index)
    except OSError as error:
        raise InputError(why_not_open(dongle.index, error.errno, str(error))) from None


class DongleFeed:
    stall_s = 1.0

    def __init__(self, dongle: Dongle, tuning: Tuning) -> None:
        self._tuning = tuning
        self._lock = threading.Lock()  # librtlsdr frees the handle on closing, and checks nothing afterwards
        self._stopped = False
        self._sdr = sdr = _open(dongle)
        try:
            self.tuner = tuner_of(sdr.get_tuner_type(), may_upconvert="V4" in dongle.product)
            self.tuner.check(tuning)
            self.gains_db: list[float] = sdr.valid_gains_db
            self.gain_db = min(self.gains_db, key=lambda step_db: abs(step_db - self.tuner.gain_db(tuning)))
            sdr.set_sample_rate(round(tuning.rate_hz))
            if tuning.ppm:  # setting it to what it already is counts as an error
                sdr.set_freq_correction(int(tuning.ppm))
            sdr.set_center_freq(round(tuning.center_hz))
            sdr.set_agc_mode(False)
            sdr.set_gain(self.gain_db)
            if tuning.bias_tee:
                sdr.set_bias_tee(True)
        except InputError:
            self.close()
            raise
        except OSError as error:
            self.close()
            raise InputError(why_not_open(dongle.index, None, str(error))) from None

    def stream(self, deliver: Deliver) -> None:
        buffer_bytes = 2 ** round(math.log2(2 * self._tuning.rate_hz * BUFFER_S))
        deliver = settled(deliver, START_BUFFERS * buffer_bytes, buffer_bytes, self._tuning.rate_hz)

        def on_buffer(buffer: Any, n_bytes: int, _context: object) -> None:
            deliver(ctypes.string_at(buffer, n_bytes))

        # pyrtlsdr's own wrappers close the handle when a read or a cancel fails, under the other thread's feet.
        library, callback = bindings().librtlsdr, bindings().rtlsdr_read_async_cb_t(on_buffer)
        try:
            library.rtlsdr_reset_buffer(self._sdr.dev_p)
            if not self._stopped:
                library.rtlsdr_read_async(self._sdr.dev_p, callback, None, N_BUFFERS, buffer_bytes)
        finally:
            self.close()
        if not self._stopped:
            raise OSError("the dongle stopped, as it does when unplugged or short of power")

    def stop(self) -> None:
        self._stopped = True
        if self._lock.acquire(blocking=False):  # if it is being closed, there is nothing to cancel
            try:
                if self._sdr.device_opened:
                    bindings().librtlsdr.rtlsdr_cancel_async(self._sdr.dev_p)
            finally:
                self._lock.release()

    def measure(self, gain_db: float, n_bytes: int) -> bytes:
        """A short capture at another gain. Not for use while streaming."""
        self._sdr.set_gain(gain_db)
        bindings().librtlsdr.rtlsdr_reset_buffer(self._sdr.dev_p)
        settling_bytes = 16_384
        return bytes(self._sdr.read_bytes(settling_bytes + n_bytes))[settling_bytes:]

    def close(self) -> None:
        with self._lock:
            if self._sdr.device_opened and self._tuning.bias_tee:
                with suppress(OSError):  # the pin would otherwise stay powered after the program has gone
                    self._sdr.set_bias_tee(False)
            self._sdr.close()

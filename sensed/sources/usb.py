"""Why a dongle will not open, as far as Linux shows it, and what to do."""

import os
from contextlib import suppress
from pathlib import Path

SYS_USB = Path("/sys/bus/usb")
PROC = Path("/proc")
DVB_DRIVER = "dvb_usb_rtl28xxu"
_NO_ACCESS, _BUSY = -3, -6  # libusb's error codes
_UNLOAD = (
    f"run `sudo modprobe -r rtl2832_sdr {DVB_DRIVER}`, and put the line `blacklist {DVB_DRIVER}` in "
    "/etc/modprobe.d/sensed.conf so that it stays away"
)


def why_not_open(index: int, code: int | None, detail: str) -> str:
    if code == _NO_ACCESS:
        return (
            f"no permission to open dongle {index}. Install the udev rule (Debian's rtl-sdr package has one), run "
            "`sudo usermod -aG plugdev $USER`, log in again and replug the dongle"
        )
    if code != _BUSY:
        return f"dongle {index} could not be set up ({detail}). Replug it, and try another port or a powered hub"
    if _bound_to(DVB_DRIVER):
        return f"dongle {index} is busy: the kernel's DVB television driver holds it. To free it, {_UNLOAD}"
    if holders := _holders():
        return f"dongle {index} is busy: {' and '.join(holders)} has a dongle open. Stop it, or change --device"
    return (
        f"dongle {index} is busy. If another program uses it (rtl_433, rtl_tcp, gqrx, a second sensed), stop that. "
        f"If the kernel's DVB driver holds it, {_UNLOAD}"
    )


def _bound_to(driver: str) -> list[Path]:
    """The devices of which a driver has claimed an interface. Programs claim theirs through `usbfs`."""
    return [SYS_USB / "devices" / link.name.partition(":")[0] for link in (SYS_USB / "drivers" / driver).glob("*-*:*")]


def _holders() -> list[str]:
    """The programs that have a Realtek device open. Those of other users cannot be seen."""
    nodes = set()
    for device in _bound_to("usbfs"):
        with suppress(OSError):
            vendor, bus, number = ((device / name).read_text().strip() for name in ("idVendor", "busnum", "devnum"))
            if vendor == "0bda":
                nodes.add(Path(f"/dev/bus/usb/{bus:0>3}/{number:0>3}"))
    holders = []
    for process in PROC.glob("[0-9]*") if nodes else []:
        with suppress(OSError):
            if process.name != str(os.getpid()) and any(fd.readlink() in nodes for fd in (process / "fd").iterdir()):
                holders.append(f"the program {(process / 'comm').read_text().strip()} (process {process.name})")
    return holders

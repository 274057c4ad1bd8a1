"""Arguments to settings, and one call.

Each command is a module here with a `Settings` model and `main(settings)`, which may return an exit status. The
modules import their heavy parts inside `main`, so that help and the checking of settings stay quick.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

COMMANDS = {
    "demo": "watch simulated LoRa traffic, with no hardware",
    "scan": "find the transmissions in recordings",
    "run": "run a receiver and a centre together",
    "su": "run a receiver, which sends its channels to a centre",
    "fusion": "run a centre, which decides on its receivers' samples",
    "check": "ask a running centre whether a channel is free",
    "events": "list stored events",
    "report": "sum up stored occupancy",
    "calibrate": "measure a site's noise, spurs and thresholds",
    "record": "save a SigMF recording from a radio",
    "devices": "list dongles and diagnose their set-up",
    "keygen": "make the keys for a link between hosts",
    "simulate": "write a labelled, simulated recording",
    "train": "train a detector",
    "evaluate": "measure detection on a scenario or on annotated recordings",
    "bench": "measure speed, and how many channels this machine can carry",
}


def load_command(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


@contextmanager
def loading() -> Iterator[None]:
    """Around imports. What they make stays for good, and searching it for garbage takes a tenth of the start-up."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

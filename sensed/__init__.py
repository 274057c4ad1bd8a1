"""Streaming, cooperative spectrum sensing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sensed.errors import InputError, RunError

if TYPE_CHECKING:
    from sensed.client import Client
    from sensed.detect.registry import load_detector
    from sensed.scanning import frames, scan

__version__ = "0.1.0"
__all__ = ["Client", "InputError", "RunError", "frames", "load_detector", "scan"]

_HOMES = {"Client": "client", "load_detector": "detect.registry", "frames": "scanning", "scan": "scanning"}


def __getattr__(name: str) -> Any:
    """Import NumPy and the rest on first use, so that the command starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'sensed' has no attribute {name!r}")
    return getattr(import_module(f"sensed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

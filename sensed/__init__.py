"""Streaming, cooperative spectrum sensing."""

__version__ = "0.1.0"

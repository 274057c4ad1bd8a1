"""Streaming, cooperative spectrum sensing."""

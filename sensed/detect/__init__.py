"""Detectors, thresholds and events."""

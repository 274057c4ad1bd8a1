"""Occupancy reports, made from the history."""

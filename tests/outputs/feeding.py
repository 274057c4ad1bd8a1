"""Updates as the centre would send them, for tests of one output at a time."""

import time

import numpy as np

from sensed.fusion.updates import ChannelHealth, ReceiverHealth, Update
from sensed.records import ChannelStatus, Event, Heard
from sensed.stream import FRAME_S, FRAME_SAMPLES, NOTE, AlignedRun

HZ = 868_100_000
T0_S = 1_800_000_000.0
"""The start of an hour."""


def event(start_s, duration_s=0.05, snr_db=10.0, *, hz=HZ, heard=("a",), leakage_from_hz=None):
    hearers = tuple(Heard(name, snr_db, snr_db - 40, False) for name in heard)
    return Event(hz, start_s, duration_s, snr_db, tuple(heard), hearers, 1000.0, 125e3, leakage_from_hz)


def status(until_s, state="vacant", *, hz=HZ, since_s=0.0, open_event=None, notice_s=0.04):
    receivers = () if state == "unknown" else ("a",)
    return ChannelStatus(hz, state, since_s, until_s, receivers, -11.0, notice_s, open_event, {})


def health(name="a", *, gain_db=30.0, replay=False, present=True, lag_s=0.01, dropped=None, **channel):
    channels = {HZ: ChannelHealth(**{"floor_dbfs": -40.0, "overload": False} | channel)}
    return ReceiverHealth(name, present, replay, time.time(), lag_s, 0.0, gain_db, channels, 9, 9, dropped or {})


def run(start_s, length_s, *, hz=HZ, receivers=("a",), floor_dbfs=-40.0, frames=None, leak_power=0.0):
    shape = (round(length_s / FRAME_S), len(receivers))
    notes = np.zeros(shape, NOTE)
    notes["floor_dbfs"], notes["leak_power"] = floor_dbfs, leak_power
    if frames is None:
        frames = np.broadcast_to(np.ones(FRAME_SAMPLES, np.complex64), (*shape, FRAME_SAMPLES))
    return AlignedRun(hz, start_s, receivers, frames.reshape(*shape, FRAME_SAMPLES), notes)


def noise(rng, *shape):
    return (rng.standard_normal((*shape, 2), np.float32) * np.float32(0.5**0.5)).view(np.complex64)[..., 0]


def update(*statuses, records=(), runs=(), receivers=None):
    receivers = [health()] if receivers is None else receivers
    channels = {one.channel_hz: one for one in statuses}
    return Update(time.time(), list(records), list(runs), channels, {one.id: one for one in receivers})

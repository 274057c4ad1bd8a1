import select
import threading
import time
from contextlib import closing
from itertools import count

import pytest

from sensed.lab.scenes import Scene
from sensed.receiver.pipeline import Pipeline
from sensed.sources.base import Block, SourceInfo
from sensed.sources.formats import decode, encode
from sensed.sources.live import LiveSource, settled

RATE_HZ, BUFFER_SAMPLES = 250_000, 2500


class SteadyRadio:
    stall_s = 60.0

    def __init__(self):
        self._stopped = threading.Event()

    def stream(self, deliver):
        began_s = time.monotonic()
        for sent in count(BUFFER_SAMPLES, BUFFER_SAMPLES):
            if self._stopped.wait(began_s + sent / RATE_HZ - time.monotonic()):
                return
            deliver(bytes(2 * BUFFER_SAMPLES))

    def stop(self):
        self._stopped.set()


def rings(source, within_s):
    return bool(select.select([source.alarm], [], [], within_s)[0])


def test_the_alarm_rings_when_the_sample_asked_for_has_come_and_not_before():
    with closing(LiveSource(SourceInfo("radio", RATE_HZ, 0, live=True, format="cu8"), SteadyRadio())) as source:
        assert not source.reached(RATE_HZ)
        assert rings(source, 10)
        assert source.reached(RATE_HZ)
        assert not source.reached(100 * RATE_HZ)
        assert not rings(source, 0.1)


@pytest.mark.parametrize("stale_bytes", [2 * 32_768, 1_440_000])
def test_a_band_plans_passes_fall_due_just_as_a_dongles_buffer_ends(stale_bytes):
    source = Scene(2.0, 2.4e6).source()
    data = b"".join(encode(block.iq, "cu8") for block in source.blocks())
    parts = []
    deliver = settled(parts.append, stale_bytes, 32_768, 2.4e6)
    for at in range(0, len(data), 32_768):
        deliver(data[at : at + 32_768])
    assert data.endswith(kept := b"".join(parts))
    assert stale_bytes <= len(data) - len(kept) < stale_bytes + 32_768

    pipeline = Pipeline("a", source.info, [round(source.info.center_hz) + n * 200_000 for n in range(4)])
    end, waits = 0, []
    for part in filter(None, parts):
        iq, due = decode(part, "cu8"), pipeline.due_sample()
        pipeline.process(Block(iq, end, source.info.center_hz))
        if (end := end + len(iq)) >= due and end > 2.4e6 * 1.1:
            waits.append(end - due)
    assert set(waits) == {0}

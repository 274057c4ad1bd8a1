import threading
import time

import numpy as np

from sensed import load_detector
from sensed.fusion.cores import on_cores
from sensed.fusion.updates import MAX_QUEUED_RECORDS, Feed, Output, Update
from sensed.records import State
from tests.helpers import noise_run


class Gated(Output):
    def __init__(self):
        self.gate, self.seen, self.closed = threading.Event(), [], False

    def handle(self, update):
        self.gate.wait()
        if any(record.state == "unknown" for record in update.records):
            raise OSError("the disk is full")
        self.seen += [record.start_s for record in update.records]

    def close(self):
        self.closed = True


def test_a_stuck_output_loses_the_oldest_records_and_they_are_counted():
    feed = Feed(output := Gated())
    for n in range(300):
        feed.put(Update(0.0, [State(1, n, "vacant")] * 1000))
    output.gate.set()
    feed.close(time.monotonic() + 60)
    assert len(output.seen) + feed.lost_records == 300_000
    assert feed.lost_records >= 300_000 - 2 * MAX_QUEUED_RECORDS
    assert output.seen == sorted(output.seen)
    assert (output.seen[-1], output.closed) == (299, True)


def test_an_output_that_fails_is_counted_and_still_closed():
    feed = Feed(output := Gated())
    output.gate.set()
    feed.put(Update(0.0, [State(1, 0, "unknown")] * 3))
    feed.close(time.monotonic() + 60)
    assert (feed.lost_records, output.closed) == (3, True)


def test_several_cores_give_the_same_scores():
    detector, frames = load_detector(), noise_run(0, 3 * 700).frames.reshape(-1, 3, 256)
    np.testing.assert_allclose(on_cores(detector, 3).score(frames), detector.score(frames), rtol=1e-5, atol=1e-5)

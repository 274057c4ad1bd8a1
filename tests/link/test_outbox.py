import numpy as np
import pytest

from sensed.link.clock import TOLERANCE_S, CentreClock
from sensed.link.outbox import LOSSLESS_WINDOW_BYTES, Outbox
from tests.helpers import noise_batch


def send_all(outbox, now_s):
    sent = []
    while message := outbox.next():
        sent.append((message[0].sequence, message[0].frames_before, message[0].dropped_before, len(message[1])))
        outbox.sent(now_s)
    return sent


def test_a_radio_gives_up_its_oldest_frames_and_says_how_many():
    outbox = Outbox("live")
    for n in range(30):
        outbox.put(noise_batch(10 * n, 10), 0.0, now_s=n / 10)
    outbox.expire(now_s=2.95)
    assert send_all(outbox, 3.0)[0][:3] == (20, 200, 200)


def test_a_lossless_replay_stops_at_its_window_and_sends_again_on_a_new_connection():
    outbox = Outbox("lossless")
    outbox.put(noise_batch(0, 6000), 0.0, now_s=0.0)
    first = send_all(outbox, 0.0)
    assert outbox.backed_up
    assert sum(size for *_, size in first[:-1]) < LOSSLESS_WINDOW_BYTES
    outbox.expire(now_s=1e6)
    outbox.acknowledge(3, hello_sent_s=1e6)
    outbox.rewind()
    assert send_all(outbox, 1e6)[0][:3] == (3, first[3][1], 0)


def test_messages_that_the_centre_could_not_read_do_not_close_the_window_for_good():
    outbox = Outbox("live")
    outbox.put(noise_batch(0, 2000), 0.0, now_s=0.0)
    send_all(outbox, 0.0)
    assert outbox.next() is None
    outbox.acknowledge(0, hello_sent_s=0.1)
    assert outbox.next()


@pytest.mark.parametrize("date_error_s", [0.0, 0.3, -86_400.0])
def test_the_centres_clock_is_found_whatever_the_date_and_the_delays(date_error_s):
    rng, clock, true_shift_s = np.random.default_rng(2), CentreClock(), 5000.0
    for sent_s in np.arange(40) / 4:
        there_s, back_s = 0.0005 + rng.exponential(0.004 if sent_s else 2.0, 2)
        clock.probe(sent_s, sent_s + there_s + true_shift_s, sent_s + there_s + back_s, true_shift_s + date_error_s)
    assert clock.shift_s == pytest.approx(true_shift_s, abs=2 * TOLERANCE_S if date_error_s else 0)
    assert clock.offset_s == pytest.approx(-date_error_s, abs=2 * TOLERANCE_S)


def test_a_step_of_the_date_moves_nothing():
    clock = CentreClock()
    clock.probe(0.0, 100.001, 0.002, by_dates_s=100.0)
    clock.probe(1.0, 101.001, 1.002, by_dates_s=3700.0)
    assert (clock.shift_s, clock.offset_s) == (100.0, -3600.0)

"""Well-formed messages in any order, with any values, from the link to the printed record."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensed import load_detector
from sensed.detect.decider import Decider
from sensed.fusion.aligner import Aligner, decide_aligned
from sensed.fusion.peer import MAX_MESSAGES_PER_S
from sensed.fusion.roster import MAX_CENTRE_CHANNELS, MAX_LISTED_PEERS, Roster
from sensed.fusion.settings import MAX_PEERS
from sensed.link import wire
from sensed.link.listener import Incoming
from sensed.link.packing import Batch
from sensed.outputs.lines import record_fields
from tests.helpers import noise_batch

T0 = 1.8e9


class Bench(Roster):
    """A roster on a simulated clock, which is its own listener."""

    def __init__(self, expect=0):
        self.clock_s, self.inbox, self.answers, self.aligner = T0, [], [], Aligner()
        self.connections = {}
        super().__init__(self, self.aligner, expect)

    def now_s(self):
        return self.clock_s

    def receive(self):
        while self.inbox:
            yield self.inbox.pop(0)

    def send(self, route, message):
        self.answers.append(wire.decode(wire.encode_control(message)))
        if isinstance(message, wire.Ack):
            self.connections[route] = message.connection
        return True

    def hear(self, route, data):
        self.inbox.append(Incoming(str(route).encode(), data, ""))
        self.read(1)

    def greet(self, route, name, session=1, pace="live", channels_hz=(1,)):
        hello = wire.Hello(id=name, session=session, pace=pace, channels_hz=channels_hz, sent_s=0)
        self.hear(route, wire.encode_control(hello))
        return self.answers[-1] if self.answers else None


@pytest.fixture(scope="module")
def detector():
    return load_detector("eigen")


ROUTES, CHANNELS = st.integers(0, 2), st.sampled_from([(1,), (1,), (1, 200_001), (-wire.MAX_HZ,), ()])
HELLOS = st.tuples(
    st.just("hello"),
    ROUTES,
    st.sampled_from("ab"),
    st.integers(0, 1),
    st.sampled_from(["live", "paced", "lossless"]),
    CHANNELS,
)
BATCHES = st.tuples(
    st.just("batch"),
    ROUTES,
    CHANNELS,
    st.sampled_from([0, 0, 0, 0, -9, 5, 2000, 10**6, 2**41]),
    st.sampled_from([T0, T0, T0, T0 - 1, T0 + 0.001, 0.0, -1e10, 1e10]),
    st.sampled_from([1, 1, 1, 0, 2**40]),
    st.sampled_from([False] * 7 + [True]),
)


@settings(max_examples=250)
@given(
    st.lists(HELLOS, min_size=2, max_size=4),
    st.lists(
        st.one_of(BATCHES, BATCHES, HELLOS, st.sampled_from([0.02, 0.02, 0.6, 2.0, 20.0])), min_size=10, max_size=40
    ),
)
def test_no_sequence_of_messages_breaks_the_centre_or_its_accounts(detector, hellos, steps):
    roster, decider, streams = Bench(), Decider(detector), {route: [0, 0, 0] for route in range(3)}

    def turn(seconds):
        roster.clock_s += seconds
        roster.tidy()
        for record in decide_aligned(decider, roster.aligner.take(roster.clock_s)) + roster.take_notices():
            json.dumps(record_fields(record), allow_nan=False)
        roster.feed_back([], decider.status())
        roster.acknowledge()

    for step in hellos + steps:
        if isinstance(step, float):
            turn(step)
        elif step[0] == "hello":
            roster.greet(*step[1:])
        else:
            _, route, channels_hz, jump, origin_s, stride, last = step
            sequence, frames, first = streams[route]
            first = min(max(first + jump, 0), 2**41)
            batch = noise_batch(first, 12, channels_hz)
            header = wire.Header(
                sequence,
                frames,
                0,
                origin_s,
                clock_epoch=sequence % 2,
                last=last,
                connection=roster.connections.get(str(route).encode(), 0),
            )
            streams[route] = [sequence + stride, frames + batch.n_frames * stride, first + 12]
            roster.hear(route, wire.encode_samples(header, wire.encode_body(batch)))
    turn(0.02)
    for peer in roster.peers.values():
        health = peer.health(roster.clock_s, 0.0)
        assert health.frames_sent == health.frames_used + sum(health.frames_dropped.values()) + peer.member.queued
    for _ in range(8):
        turn(50_000)
    assert not roster.peers
    assert not roster.aligner.grids


def test_receivers_and_channels_are_limited_and_the_list_stays_bounded():
    roster = Bench()
    answers = [roster.greet(n, f"r{n}", channels_hz=(n,)) for n in range(MAX_PEERS + 1)]
    assert [isinstance(answer, wire.Ack) for answer in answers] == [True] * MAX_PEERS + [False]
    wide = Bench()
    answers = [wide.greet(n, f"r{n}", channels_hz=range(64 * n, 64 * n + 64)) for n in range(5)]
    assert str(MAX_CENTRE_CHANNELS) in answers[4].reason
    for n in range(2 * MAX_LISTED_PEERS):
        roster.clock_s += 20
        roster.greet(f"again{n}", f"again{n}")
        roster.tidy()
    assert len(roster.peers) == MAX_LISTED_PEERS


@pytest.mark.parametrize(("pace", "limited"), [("live", True), ("paced", False)])
def test_only_a_radios_messages_are_limited_in_rate(pace, limited):
    roster = Bench()
    roster.greet(0, "a", pace=pace)
    for sequence in range(3 * MAX_MESSAGES_PER_S):
        roster.hear(
            0,
            wire.encode_samples(
                wire.Header(sequence, 0, 0, T0, connection=roster.connections[b"0"]),
                wire.encode_body(Batch((1,), 0, 0, [])),
            ),
        )
    assert roster.rejected["rate"] == limited * MAX_MESSAGES_PER_S

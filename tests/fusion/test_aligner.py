"""The aligner on a simulated clock. A frame's floor_dbfs note carries its index at its receiver."""

import heapq
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensed.fusion.aligner import MAX_QUEUED_FRAMES, Aligner
from sensed.fusion.grid import MAX_WAIT_S, ChannelEnd
from sensed.fusion.lanes import Member
from sensed.link.packing import Batch, PackedRun
from sensed.stream import FRAME_S, NOTE, AlignedRun
from tests.helpers import CHANNEL

T0 = 1.8e9


def batch(first, count, channels_hz=(CHANNEL,)):
    notes = np.zeros(count, NOTE)
    notes["floor_dbfs"] = first + np.arange(count)
    codes, peaks = np.broadcast_to(np.int16(1), (count, 512)), np.ones(count, np.float32)
    return Batch(channels_hz, first, first + count, [PackedRun(hz, first, codes, peaks, notes) for hz in channels_hz])


@dataclass
class Sender:
    id: str
    start_s: float = 0.0
    stop_s: float = 6.0
    lag_s: float = 0.01
    ppm: float = 0.0
    pace: str = "live"
    stamp_s: float = T0
    step: int = 8
    lost: range = range(0)
    sent: int = 0

    def messages(self):
        """(arrival, batch, origin), with the first second held back as a front end does."""
        period_s = FRAME_S * (1 + self.ppm * 1e-6)
        for first in range(0, int((self.stop_s - self.start_s) / period_s), self.step):
            if first not in self.lost:
                arrival_s = self.start_s + max((first + self.step) * period_s, 1.0) + self.lag_s
                yield arrival_s, batch(first, self.step), self.stamp_s + self.start_s + first * (period_s - FRAME_S)


@dataclass
class Played:
    members: dict = field(default_factory=dict)
    out: list = field(default_factory=list)
    """(when, item)"""

    @property
    def runs(self):
        return [item for _, item in self.out if isinstance(item, AlignedRun)]

    def delays_s(self, after_s):
        return [
            now_s - (run.start_s - T0) for now_s, run in self.out if getattr(run, "receivers", 0) and now_s > after_s
        ]


def play(senders, until_s=8.0, tick_s=0.01, stalled=lambda now_s: False):
    aligner, played = Aligner(), Played()
    queue = [(m[0], n, i, s, *m[1:]) for n, s in enumerate(senders) for i, m in enumerate(s.messages())]
    heapq.heapify(queue)
    for now_s in np.arange(0, until_s, tick_s):
        for sender in senders:
            if sender.start_s <= now_s and sender.id not in played.members:
                played.members[sender.id] = Member(sender.id, sender.pace, T0 + now_s)
                aligner.watch(played.members[sender.id], [CHANNEL])
            if sender.start_s <= now_s < sender.stop_s:
                played.members[sender.id].heard_s = T0 + now_s  # its hellos
        while queue and queue[0][0] <= now_s:
            *_, sender, frames, origin_s = heapq.heappop(queue)
            sender.sent += frames.n_frames
            aligner.put(played.members[sender.id], frames, origin_s, T0 + now_s)
        if not stalled(now_s):
            played.out += [(now_s, item) for item in aligner.take(T0 + now_s)]
    return played


def test_first_seconds_that_come_late_and_apart_are_decided_together():
    a, b = Sender("a"), Sender("b", start_s=0.4, lag_s=0.2)
    played = play([a, b])
    assert (played.runs[0].start_s, played.runs[0].receivers) == (T0, ("a",))
    assert next(run.start_s for run in played.runs if "b" in run.receivers) == pytest.approx(T0 + 0.4, abs=FRAME_S / 2)
    assert [(m.used, +m.dropped) for m in played.members.values()] == [(a.sent, {}), (b.sent, {})]


def test_one_that_joins_a_running_channel_does_not_hold_it_up():
    played = play([Sender("a"), Sender("b", start_s=3.0)])
    assert max(played.delays_s(after_s=1.2)) < 0.05
    assert played.members["b"].dropped["late"] == pytest.approx(1 / FRAME_S, abs=24)
    assert played.members["b"].used > 1500


@pytest.mark.parametrize(("lag_s", "longest_s"), [(0.01, 0.2), (0.4, 0.8)])
def test_a_dead_receiver_is_waited_for_only_as_long_as_its_lag_needs(lag_s, longest_s):
    a, b = Sender("a", stop_s=40), Sender("b", stop_s=37, lag_s=lag_s)
    played = play([a, b], until_s=41)
    assert max(played.delays_s(after_s=30)) < longest_s
    assert (played.members["a"].used, played.members["b"].used) == (a.sent, b.sent)


@pytest.mark.parametrize("lost", [range(0), range(1600, 1624)])
def test_while_a_receiver_is_awaited_batches_end_where_events_are_decided(lost):
    a, b = Sender("a", lost=lost), Sender("b", start_s=3 * FRAME_S, lag_s=0.03, lost=lost)
    played, since_gap, places = play([a, b], tick_s=0.002), 0, set()
    for (now_s, run), (next_s, _) in pairwise(played.out):
        since_gap = since_gap + len(run.frames) if getattr(run, "receivers", ()) else 0
        places |= {since_gap % 8} if since_gap and 1.5 < now_s < min(next_s, 5.9) and abs(now_s - 2.1) > 0.1 else set()
    assert places == {7}
    assert (played.members["a"].used, played.members["b"].used) == (a.sent, b.sent)


def test_a_hopelessly_late_receiver_is_dropped_and_delays_nothing():
    played = play([Sender("a"), Sender("b", lag_s=MAX_WAIT_S + 1)], until_s=6)
    assert max(played.delays_s(after_s=3.5)) < 0.05
    assert played.members["b"].used == 0


def test_drifting_crystals_stay_within_a_frame_and_the_senior_never_slips():
    a, b = Sender("a", stop_s=120, ppm=50, step=64), Sender("b", stop_s=120, ppm=-50, step=64)
    played = play([a, b], until_s=121, tick_s=0.05)
    both = [run for run in played.runs if len(run.receivers) == 2]
    apart_s = [(run.notes["floor_dbfs"][0] * FRAME_S * [1 + 50e-6, 1 - 50e-6]) @ [1, -1] for run in both]
    assert np.abs(apart_s).max() < 0.72 * FRAME_S
    assert played.members["a"].used == a.sent
    assert played.members["b"].dropped == {"clock": 9}  # 100 ppm of 120 s is 9.4 frames
    assert all("a" in run.receivers for run in played.runs if run.start_s < T0 + 119.9)


def test_jitter_about_the_midpoint_does_not_make_a_receiver_slip():
    aligner, a, b = Aligner(), Member("a", "live", T0), Member("b", "live", T0)
    for n in range(100):
        now_s = T0 + (n + 1) * 8 * FRAME_S
        aligner.put(a, batch(8 * n, 8), T0, now_s)
        aligner.put(b, batch(8 * n, 8), T0 + (0.5 + 0.08 * (-1) ** n) * FRAME_S, now_s)
        aligner.take(now_s)
    assert not +b.dropped


def test_lost_frames_are_a_gap_of_their_own_length():
    gaps = [run for run in play([Sender("a", lost=range(1600, 1680))], until_s=6).runs if not run.receivers]
    assert [(round((gap.start_s - T0) / FRAME_S), gap.frames.shape) for gap in gaps] == [(1600, (80, 0, 256))]


def test_silence_ends_the_channel_soon_and_a_newcomers_first_second_is_not_lost():
    b = Sender("b", start_s=9, stop_s=12)
    played = play([Sender("a", stop_s=2), b], until_s=12.5)
    assert 2 < next(now_s for now_s, item in played.out if isinstance(item, ChannelEnd)) < 3.2
    assert played.members["b"].used == b.sent
    ends_s = [run.start_s + len(run.frames) * FRAME_S for run in played.runs]
    np.testing.assert_allclose([run.start_s for run in played.runs[1:]], ends_s[:-1], rtol=0, atol=FRAME_S)


def test_a_slow_centre_drops_the_oldest_frames_and_keeps_its_delay_bounded():
    a = Sender("a", stop_s=30)
    played = play([a], until_s=45, stalled=lambda now_s: round(now_s * 100) % 100)  # a third of the speed needed
    member = played.members["a"]
    assert member.dropped["overrun"] > a.sent / 2
    assert member.used + member.dropped.total() == a.sent
    assert max(run.start_s for run in played.runs) > T0 + 29.6
    assert max(delay_s for delay_s in played.delays_s(after_s=0)[:-6]) < 4  # the last few drain what is left


@pytest.mark.parametrize("pace", ["paced", "lossless"])
@pytest.mark.parametrize("stamp_s", [0.0, T0 + 3600])
def test_a_replay_of_another_time_does_not_blind_a_radio(pace, stamp_s):
    radio = Sender("radio", start_s=2)
    assert play([Sender("replay", pace=pace, stamp_s=stamp_s), radio]).members["radio"].used == radio.sent


def test_a_replay_may_start_before_the_previous_one_ended():
    first, second = Sender("a", stop_s=2, pace="paced"), Sender("b", 4, 6, pace="paced", stamp_s=T0 - 4)
    played = play([first, second])
    assert [run.receivers for run in played.runs if run.start_s == T0] == [("a",), ("b",)]


def test_what_waits_is_bounded():
    aligner, member = Aligner(), Member("a", "paced", 0.0)
    aligner.holding = True
    for first in range(0, 2 * MAX_QUEUED_FRAMES, 4096):
        aligner.put(member, batch(first, 4096), 0.0, 0.0)
        assert not aligner.take(0.0)
    assert member.queued == member.dropped["overrun"] == MAX_QUEUED_FRAMES
    assert not aligner.wants(member)


@settings(max_examples=150)
@given(st.data())
def test_lossless_replays_give_the_same_frames_in_any_order_of_arrival(data):
    aligner, expected, pending = Aligner(), {}, []
    for name in "abc"[: data.draw(st.integers(1, 3))]:
        shift, end, batches = data.draw(st.integers(0, 30)), 0, []
        for gap, count in data.draw(st.lists(st.tuples(st.sampled_from([0, 0, 5]), st.integers(1, 300)), max_size=5)):
            batches.append(batch(end + gap, count))
            batches[-1].from_frame, end = end, end + gap + count
            expected |= {(shift + own, name): own for own in range(end - count, end)}
        pending.append((member := Member(name, "lossless", 0.0), shift, batches))
        aligner.watch(member, [CHANNEL])
    out = []
    while pending:
        member, shift, batches = pending[at := data.draw(st.integers(0, len(pending) - 1))]
        aligner.put(member, batches.pop(0), shift * FRAME_S, 0.0) if batches else aligner.watch(pending.pop(at)[0], ())
        while (not pending or data.draw(st.booleans())) and (step := aligner.take(0.0)):
            out += step
    runs = [item for item in out if isinstance(item, AlignedRun)]
    starts = [round(run.start_s / FRAME_S) for run in runs]
    got = {
        (start + n, name): own
        for start, run in zip(starts, runs, strict=True)
        for n, row in enumerate(run.notes["floor_dbfs"])
        for name, own in zip(run.receivers, row, strict=True)
    }
    assert got == expected
    assert starts[1:] == [start + len(run.frames) for start, run in zip(starts, runs, strict=True)][:-1]
    assert not aligner.grids


@settings(max_examples=25)
@given(
    st.lists(st.tuples(*[st.floats(0, 2)] * 3, st.sampled_from(["live", "paced", "lossless"])), min_size=1, max_size=3)
)
def test_every_frame_is_used_once_or_counted(draws):
    senders = [
        Sender(f"r{n}", start, start + 1 + length, lag, pace=pace, step=40)
        for n, (start, length, lag, pace) in enumerate(draws)
    ]
    played = play(senders, until_s=20, tick_s=0.05)
    for sender in senders:
        member = played.members[sender.id]
        assert member.used + member.dropped.total() == sender.sent
        own = [
            run.notes["floor_dbfs"][:, run.receivers.index(sender.id)]
            for run in played.runs
            if sender.id in run.receivers
        ]
        assert len(set(np.concatenate([[], *own]))) == member.used

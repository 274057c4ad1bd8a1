from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from sensed.detect.decider import Decider
from sensed.lab.evaluation.matching import events_in
from sensed.lab.evaluation.measures import detector_named
from sensed.lab.scenes import Packet, Radio, Scene, traffic
from sensed.lab.signals import gaussian_noise
from sensed.records import Frame, State
from sensed.stream import FRAME_S, NOTE, AlignedRun
from tests.detect.air import NARROW_HZ, listen


def aligned(frames, start_s=0.0, receivers=None, level_wander=0.003):
    notes = np.zeros(frames.shape[:2], NOTE)
    notes["spread"], notes["level_wander"], notes["floor_dbfs"] = 1, level_wander, -40
    return AlignedRun(7, start_s, receivers or tuple("abcd"[: frames.shape[1]]), frames, notes)


def part(run, first, end):
    return replace(run, start_s=run.start_s + first * FRAME_S, frames=run.frames[first:end], notes=run.notes[first:end])


def bursts(seed, count=3000, receivers=2):
    rng = np.random.default_rng(seed)
    frames = gaussian_noise(rng, (count, receivers, 256))
    for first in rng.integers(count, size=12):
        frames[first : first + int(2 ** rng.uniform(1, 9))] += 10 ** rng.uniform(-0.8, 1) * np.exp(
            1j * rng.random() * np.arange(256)
        )
    return frames


def decided(runs, **options):
    decider = Decider(detector_named("bcam"), **options)
    return [record for run in runs for record in decider.process([run])] + decider.flush()


@pytest.mark.parametrize("seed", range(4))
def test_events_do_not_depend_on_chunking_and_states_follow_them(seed):
    run = aligned(bursts(seed))
    cuts = sorted([0, 3000, *np.random.default_rng(seed).integers(3000, size=400)])
    whole, ragged = decided([run]), decided(part(run, first, end) for first, end in pairwise(cuts))
    assert len(events_in(whole)) > 2
    for one, other in zip(whole, ragged, strict=True):
        assert one.start_s == pytest.approx(other.start_s, abs=1e-9)
        assert (one.state == other.state) if isinstance(one, State) else (one.heard == other.heard)
    states = [record for record in whole if isinstance(record, State)]
    assert all(a.state != b.state and a.start_s <= b.start_s + 1e-9 for a, b in pairwise(states))
    assert [state.start_s for state in states if state.state == "occupied"] == [
        event.start_s for event in events_in(whole)
    ]


def test_a_gap_ends_the_event_and_reads_unknown():
    frames = gaussian_noise(np.random.default_rng(5), (200, 1, 256))
    frames[50:150] += 2
    run = aligned(frames)
    gap = AlignedRun(7, 99 * FRAME_S, (), frames[:11, :0], run.notes[:11, :0])
    records = decided([part(run, 0, 99), gap, part(run, 110, 200)], frames=True)
    states = [(record.state, round(record.start_s / FRAME_S)) for record in records if isinstance(record, State)]
    assert states == [("vacant", 0), ("occupied", 50), ("unknown", 99), ("occupied", 110), ("vacant", 150)]
    assert [event.duration_s / FRAME_S for event in events_in(records)] == pytest.approx([48.6, 39.6], abs=0.1)
    decisions = [record for record in records if isinstance(record, Frame)]
    assert [frame.state for frame in decisions[98:111]] == ["occupied", *["unknown"] * 11, "occupied"]
    assert all(
        (frame.state == "occupied") == (frame.score >= frame.threshold) for frame in decisions if frame.receivers
    )


def test_receivers_may_come_and_go_during_an_event():
    frames = gaussian_noise(np.random.default_rng(6), (9000, 2, 256))
    frames[20:8950] += 1
    teams = [("a", "b"), ("b", "c"), *((f"x{n}", "c") for n in range(28))]
    records = decided(aligned(frames[300 * n :][:300], 300 * n * FRAME_S, team) for n, team in enumerate(teams))
    (event,) = events_in(records)
    assert event.duration_s / FRAME_S == pytest.approx(8929.3, abs=0.1)
    assert len(event.receivers) == len(event.heard) == 31
    assert all(one.snr_db == pytest.approx(0, abs=0.2) for one in event.heard)


def test_the_status_has_the_open_event_and_a_sensitivity_that_follows_the_wander():
    frames = gaussian_noise(np.random.default_rng(7), (399, 4, 256))
    frames[96:] += 1
    reach = []
    for run in (aligned(frames), aligned(frames[:, :1]), aligned(frames[:, :1], level_wander=0.05)):
        decider = Decider(detector_named("bcam"))
        decider.process([run])
        status = decider.status()[7]
        assert (status.open_event.start_s, status.open_event.duration_s) == pytest.approx(
            (96.4 * FRAME_S, 302.6 * FRAME_S), abs=1e-4
        )
        reach.append((status.sensitivity_db, status.notice_s))
    assert np.all(np.diff(reach, axis=0) > 0)


@pytest.mark.parametrize(
    ("kind", "width_hz", "low_hz", "high_hz"),
    [("lora7", 125e3, 115e3, 135e3), ("noise", 40e3, 35e3, 48e3), ("tone", 0, 0, 7e3)],
)
@pytest.mark.parametrize("snr_db", [-3, 25])
def test_an_event_says_who_heard_it_how_strongly_and_where(kind, width_hz, low_hz, high_hz, snr_db):
    radios = [Radio(signal_db=-4, gain_db=6), Radio()]
    scene = Scene(1.2, NARROW_HZ, [Packet(0.5, 0.1, snr_db, kind, -22e3, width_hz)], 2, radios=radios, seed=8)
    (event,) = listen(scene.source(0), scene.source(1)).events
    assert [(one.id, one.snr_db) for one in event.heard] == [
        ("rx1", pytest.approx(snr_db, abs=0.5)),
        ("rx0", pytest.approx(snr_db - 4, abs=0.7)),
    ]
    assert event.heard[0].level_dbfs == pytest.approx(snr_db + 10 * np.log10(0.8 * 2 * (2 / 128) ** 2), abs=0.5)
    assert event.offset_hz == pytest.approx(-22e3, abs=3e3)
    assert low_hz <= event.bandwidth_hz <= high_hz


@pytest.mark.parametrize(("snr_db", "per_s"), [(-9, 10), (20, 14)])
def test_heavy_traffic_is_not_learnt_as_noise(snr_db, per_s):
    packets = traffic(np.random.default_rng(9), 12, ["lora7", "fsk"], snr_db, per_s=per_s)
    outcome = listen(Scene(12, NARROW_HZ, packets, noise_codes=3, seed=9).source())
    found, false = outcome.found_and_false(packets)
    assert found >= 0.95 * len(packets)
    assert false == 0
    assert len(outcome.events) >= 0.9 * len(packets)


@pytest.mark.parametrize("snr_db", [-2, 25])
def test_durations_are_unbiased_and_coherent_receivers_are_no_copies(snr_db):
    packets = traffic(np.random.default_rng(10), 5, ["fsk", "noise"], snr_db, packet_s=0.015, per_s=12)
    scene = Scene(5, NARROW_HZ, packets, noise_codes=2, seed=10)
    outcome = listen(scene.source(0), scene.source(1))
    assert len(outcome.events) == len(packets)
    assert np.mean([event.duration_s for event in outcome.events]) == pytest.approx(0.015, abs=0.0005)
    assert not outcome.notices("duplicate_receiver")


@pytest.mark.parametrize("nonsense", [1e30, -1e30, 0])
@pytest.mark.parametrize("note", ["level_wander", "band_wander", "spread", "leak_power"])
def test_one_receivers_nonsense_does_not_blind_another(note, nonsense):
    frames = gaussian_noise(np.random.default_rng(11), (200, 2, 256))
    frames[100:136, 0] += np.exp(1j * np.arange(256))
    run = aligned(frames)
    run.notes[note][:, 1] = nonsense
    records = decided([run], frames=True)
    assert [(round(event.start_s / FRAME_S), event.leakage_from_hz) for event in events_in(records)] == [(100, None)]
    assert {record.state for record in [r for r in records if isinstance(r, Frame)][100:136]} == {"occupied"}

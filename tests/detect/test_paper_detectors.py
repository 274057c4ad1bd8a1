"""The papers' detectors as shipped, hard fusion, and skipping frames to keep up."""

import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sensed.detect.decider import Decider
from sensed.detect.registry import detector_names, model_path, read_manifest
from sensed.detect.thinning import Thinning
from sensed.detect.voting import with_fusion
from sensed.errors import InputError
from sensed.lab.evaluation import first_paper, second_paper
from sensed.lab.evaluation.matching import events_in
from sensed.lab.evaluation.measures import detector_named
from sensed.lab.examples import paper_frames
from sensed.lab.processes import CentreDaemon, Daemon
from sensed.records import Frame, Notice
from sensed.stream import FRAME_S
from tests.detect.test_decider import aligned, part
from tests.helpers import comparable, of_type, run, write_packets

NETWORKS = sorted({*first_paper.ABLATIONS, *first_paper.NETWORKS})
FIRST, SECOND = [*NETWORKS, "ed-svm", "de-svm"], list(second_paper.DETECTORS)


def rate(detector, pf, count, snr_db, beta=2.0, receivers=4, samples=256):
    frames = paper_frames(np.random.default_rng(5), count, snr_db, beta, receivers, samples)
    return np.mean(detector.score(frames) >= detector.threshold(pf, receivers))


def test_all_ship_within_25_mb_and_the_networks_had_the_same_budget():
    assert set(detector_names()) == {*FIRST, *SECOND, "bcam", "eigen"}
    assert sum(path.stat().st_size for path in model_path("bcam").parent.iterdir()) < 25e6
    assert len({read_manifest(model_path(name)).recipe["examples"] for name in NETWORKS}) == 1


@pytest.mark.parametrize("name", FIRST + SECOND)
def test_each_has_learnt_and_holds_its_pf(name):
    detector, (beta, samples) = detector_named(name), (0.5, 256) if name in FIRST else (2.0, 64)
    assert detector.threshold(receivers=16) == detector.threshold(0.01, 16)
    assert rate(detector, 0.1, 200, -2, beta, 4, samples) >= 0.8
    for shape in {beta, 2.0}:
        assert rate(detector, 0.1, 200, None, shape, 4, samples) <= stats.binom.ppf(1 - 1e-5, 200, 0.1) / 200


@pytest.mark.parametrize("name", FIRST + SECOND)
def test_each_takes_any_receivers_and_extreme_frames(name):
    detector = detector_named(name)
    for receivers in (1, 3, 16):
        frames = paper_frames(np.random.default_rng(6), 3, -10, 2.0, receivers)
        np.testing.assert_allclose(detector.score(frames[1:2, ::-1]), detector.score(frames)[1], atol=0.02)
        assert np.isfinite(detector.score(frames * 0)).all()
        for amplitude in (30, 1e30):
            frames[:, 0] *= amplitude
            assert np.all(detector.score(frames) >= detector.threshold(0.01, receivers))


@pytest.mark.parametrize("name", SECOND)
def test_the_second_papers_threshold_holds_for_any_multiple_of_64_samples(name):
    low, high = np.array(stats.binom.interval(1 - 1e-5, 600, 0.1)) / 600
    for samples in (64, 448):
        assert low <= rate(detector_named(name), 0.1, 600, None, 2.0, 1, samples) <= high
    with pytest.raises(InputError, match="multiple of 64"):
        detector_named(name).score(np.ones((1, 1, 100)))


@pytest.mark.parametrize(("rule", "votes"), [("or", 1), ("AND", 5), ("majority", 3), (2, 2), (9, 5)])
def test_hard_fusion_counts_the_receivers_own_decisions_and_keeps_the_pf(rule, votes):
    alone = detector_named("energy")
    fused, frames = with_fusion(alone, rule), paper_frames(np.random.default_rng(7), 10_000, None, 2.0, 5, 64)
    threshold = fused.threshold(0.01, 5)
    agreeing = sum(alone.score(frames[:, n : n + 1]) >= threshold for n in range(5))
    np.testing.assert_array_equal(fused.score(frames) >= threshold, agreeing >= votes)
    assert np.mean(agreeing >= votes) == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize(("rule", "events"), [("soft", 3), ("or", 3), ("2", 2), ("and", 1)])
def test_events_need_the_votes_too(rule, events):
    frames = paper_frames(np.random.default_rng(8), 700, None, 2.0, 3)
    for hearing in (1, 2, 3):
        frames[200 * hearing - 100 : 200 * hearing, :hearing] += 2 * np.exp(0.5j * np.arange(256))
    found = events_in(Decider(detector_named("bcam"), combine=rule).process([aligned(frames)]))
    assert [len(event.heard) for event in found] == [1, 2, 3][-events:]


def test_an_unknown_rule_is_refused(tmp_path, capfd):
    status, _, log = run(capfd, "scan", *write_packets(tmp_path, duration_s=0.1, starts_s=()), "--combine", "xor")
    assert (status, "--combine must be" in log) == (2, True)


def test_k_settles_where_the_load_fits_and_comes_back():
    thinning, notices = Thinning("slow"), []
    for cost_s, every in ((3 * FRAME_S, 16), (FRAME_S / 100, 1)):
        for _ in range(5000):
            notices += thinning.note(2 * 8 * cost_s / thinning.every, {1: 8, 2: 8})
        assert thinning.every == every
    assert [(notice.kind, "one frame in 16" in notice.message) for notice in notices] == [("detector_slow", True)]


@pytest.mark.parametrize("paced", [True, False])
def test_a_slow_detector_skips_live_frames_only_and_events_go_on(paced):
    energy = detector_named("energy")

    def slow(frames):
        time.sleep(len(frames) * FRAME_S)
        return energy.scorer(frames)

    frames = paper_frames(np.random.default_rng(9), 500, None, 2.0, 1)
    frames[300:400] += np.exp(0.5j * np.arange(256))
    decider = Decider(replace(energy, scorer=slow, may_skip=True), frames=True, paced=lambda channel_hz: paced)
    records = [one for n in range(0, 500, 25) for one in decider.process([part(aligned(frames), n, n + 25)])]
    decided = [record for record in records if isinstance(record, Frame)]
    unknown = [n for n, frame in enumerate(decided) if frame.state == "unknown" and frame.score is None]
    assert len(decided) == 500
    assert decider.status()[7].frame_counts["unknown"] == len(unknown)
    assert (len(unknown) > 200, any(isinstance(record, Notice) for record in records)) == (paced, paced)
    assert all(n % 2 == 0 for n in set(range(300, 500)) - set(unknown)) == paced
    (event,) = events_in(records)
    assert event.duration_s == pytest.approx(100 * FRAME_S, abs=0.003)


def test_the_daemon_votes_as_a_scan_does_and_scores_every_frame_at_full_speed(tmp_path, capfd):
    paths = write_packets(tmp_path, "ab", duration_s=1.2, starts_s=(0.5,))
    deciding = "--detector", "rcam", "--combine", "and", "--frames"
    with CentreDaemon(tmp_path / "state", "--expect", 2, *deciding) as centre:
        options = "su", "--connect", centre.address, "--start-time", 1000, "--speed", "max", "--replay"
        with (
            Daemon(*options, paths[0], "--id", paths[0].stem) as a,
            Daemon(*options, paths[1], "--id", paths[1].stem) as b,
        ):
            assert (a.wait(), b.wait()) == (0, 0)
        assert centre.stop() == 0
    scanned = run(capfd, "scan", "--fuse", *paths, *deciding)[1]
    assert comparable(centre.records, 1000) == comparable(scanned)
    assert len(of_type(scanned, "event")) == 1
    assert all(frame["state"] != "unknown" for frame in centre.of_type("frame"))

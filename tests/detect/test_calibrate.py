import json
import os

import numpy as np
import pytest

import sensed
from sensed.cli.main import main
from sensed.detect.site import load_site
from sensed.lab.scenes import Packet, Scene

LINE = Packet(-1, 99, 16, "tone", 41e3)


@pytest.fixture
def calibrate(tmp_path, capsys):
    def run(packets, duration_s, *options):
        path = tmp_path / "quiet_868.1M_250k.cu8"
        Scene(duration_s, 250e3, packets, noise_codes=3, seed=1).write(path)
        status = main(["calibrate", str(path), "--state-dir", str(tmp_path / "state"), *options])
        return status, capsys.readouterr()

    return run


def test_a_calibrated_site_has_its_line_as_a_spur_and_its_own_threshold(calibrate, tmp_path, capsys):
    status, output = calibrate([LINE], 6, "--pf", "0.01")
    assert status == 0
    stored = json.loads(output.out)
    assert stored["spurs_hz"] == pytest.approx([868.141e6], abs=400)

    later = tmp_path / "later_868.1M_250k.cu8"
    Scene(4, 250e3, [LINE, Packet(3.5, 0.046, -8)], noise_codes=3, seed=2).write(later)
    assert [event.duration_s for event in sensed.scan(later, state_dir=tmp_path / "other")] == pytest.approx(
        [4], abs=0.01
    )
    assert main(["scan", str(later), "--state-dir", str(tmp_path / "state"), "--pf", "0.01", "--frames"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [record["start_s"] for record in records if record["type"] == "event"] == pytest.approx([3.5], abs=0.01)
    frames = [record for record in records if record["type"] == "frame" and record["start_s"] < 3.4]
    assert frames[0]["threshold"] == pytest.approx(stored["threshold"])
    assert 0.003 < np.mean([frame["state"] == "occupied" for frame in frames]) < 0.02


def test_a_receivers_id_stays_text_in_the_path(calibrate, tmp_path):
    assert calibrate([], 1, "--pf", "0.1", "--id", "../roof/1")[0] == 0
    assert len(list((tmp_path / "state" / "sites").iterdir())) == 1
    assert load_site(tmp_path / "state", "../roof/1").receiver == "../roof/1"
    assert load_site(tmp_path / "state", "cellar") is None


@pytest.mark.parametrize("packet", [Packet(0.4, 0.046, -6), Packet(2.5, 0.002, 15, "fsk"), Packet(-1, 9, 6, "qpsk")])
def test_transmissions_are_refused(calibrate, packet, tmp_path):
    status, output = calibrate([packet], 3, "--pf", "0.01")
    assert status == 2
    assert "holds a transmission" in output.err
    assert load_site(tmp_path / "state", "any") is None


def test_too_little_is_refused_with_the_length_needed(calibrate):
    status, output = calibrate([], 2)
    assert status == 2
    assert "needs 25.7 s" in output.err
    assert calibrate([], 25.7)[0] == 0


@pytest.mark.skipif("TEST_RECORDINGS" not in os.environ, reason="TEST_RECORDINGS is not set")
def test_a_real_noise_recording_calibrates(tmp_path):
    path = os.environ["TEST_RECORDINGS"] + "/hackrf-seguar/raw2.bin"
    assert (
        main(["calibrate", path, "--format", "cs8", "--rate", "2M", "--pf", "0.01", "--state-dir", str(tmp_path)]) == 0
    )
    site_threshold = load_site(tmp_path, "any").channels[0].thresholds.at(0.01, 1)
    assert site_threshold == pytest.approx(sensed.load_detector().threshold(0.01, 1), abs=1)

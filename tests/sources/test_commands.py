"""`sensed devices` and `sensed record`."""

import json
import resource
import signal
import subprocess
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import sigmf

from sensed.cli.main import main
from sensed.errors import RunError
from sensed.lab.processes import SENSED, free_port, wait_for
from sensed.service import Requests
from sensed.sources import recorder, survey
from sensed.sources.radio import open_radio
from sensed.sources.recording import open_recording
from tests.sources.fake_dongle import NO_PERMISSION
from tests.sources.listening import TIMEOUT_S, running
from tests.sources.saved import as_iq, noise_codes, read_all, sigmf_pair


def devices(capsys, *arguments):
    status = main(["devices", *arguments])
    return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("noise_codes", "gain_db", "words"),
    [(3, 32.8, "spans 4."), (30, 14.4, "spans 5."), (0.01, 49.6, "check the antenna"), (9000, 0, "attenuator")],
)
def test_devices_recommends_the_lowest_gain_that_lifts_the_noise(noise_codes, gain_db, words, dongles, capsys):
    dongles.set("noise", noise_codes * 1.01)
    status, (found,) = devices(capsys, "--plan", "US915")
    assert (status, found["type"], found["serial"], found["tuner"]) == (0, "device", "00000001", "R820T")
    assert found["recommended_gain_db"] == gain_db
    assert words in found["advice"]
    assert dongles.calls("frequency")[-1] == 904_600_000


def test_devices_diagnoses_each_dongle(dongles, capsys):
    dongles.plug("A", "A", "B")
    with closing(open_radio(device=":B", rate_hz=1.2e6, center_hz=868e6)):
        status, found = devices(capsys)
    assert status == 1
    assert ["rtl_eeprom" in (one["warning"] or "") for one in found] == [True, True, False]
    assert ["another program" in (one["problem"] or "") for one in found] == [False, False, True]
    assert devices(capsys, "--bias-tee") == (2, [])
    dongles.plug("A", open_error=NO_PERMISSION)
    assert "plugdev" in devices(capsys)[1][0]["problem"]
    dongles.plug()
    assert devices(capsys) == (2, [])


def test_devices_does_not_hang_on_a_wedged_dongle(dongles, capsys, monkeypatch):
    monkeypatch.setattr(survey, "TIMEOUT_S", 0.2)
    dongles.stall()
    before = set(threading.enumerate())
    assert "does not deliver" in devices(capsys)[1][0]["problem"]
    dongles.stall(False)
    for thread in set(threading.enumerate()) - before:
        thread.join(TIMEOUT_S)


def test_a_recording_is_valid_timed_exact_and_never_overwritten(dongles, tmp_path):
    before_s = time.time()
    command = [*SENSED, "record", tmp_path / "roof 1.5", "--duration", "0.5", "--plan", "EU868", "--gain", "20"]
    saved = json.loads(subprocess.check_output(command))
    assert (saved["duration_s"], saved["lost_s"]) == (0.5, 0)
    oracle = sigmf.fromfile(saved["file"])
    oracle.validate()
    assert (oracle.sample_count, oracle.get_global_field("core:datatype")) == (1_200_000, "cu8")
    assert "gain 19.7 dB" in oracle.get_global_field("core:hw")
    data = np.fromfile(tmp_path / "roof 1.5.sigmf-data", "<u2")
    assert np.all(np.diff(data) == 1)
    info = open_recording(saved["file"]).info
    assert (info.rate_hz, info.center_hz) == (2.4e6, 867.8e6)
    assert before_s < info.start_time_s < time.time()
    again = subprocess.run(command, capture_output=True, text=True)
    assert (again.returncode, "already exists" in again.stderr) == (2, True)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "roof 1.5.sigmf-data", "<u2"), data)


@pytest.mark.parametrize(("signum", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_recording_keeps_its_samples_and_its_gaps(signum, status, dongles, tmp_path):
    with running(*SENSED, "record", tmp_path / "x", "--duration", 60) as process:
        wait_for(lambda: any(path.stat().st_size > 3_000_000 for path in tmp_path.glob("x.sigmf-data")))
        dongles.lose(600_000)
        wait_for(lambda: open_recording(tmp_path / "x.sigmf-meta").layout.segments[-1].first_sample)
        process.send_signal(signum)
        assert process.wait(TIMEOUT_S) == status
    source = open_recording(tmp_path / "x.sigmf-meta")
    assert source.info.total_samples - len(read_all(source)) == pytest.approx(600_000, rel=0.3)


@pytest.mark.parametrize("through", ["rtl_sdr", "rtl_tcp"])
def test_recording_through_debians_programs(through, dongles, tmp_path):
    record = [*SENSED, "record", tmp_path / "x", "--duration", "0.3", "--rate", "2.4M", "--center", "433.92M"]
    if through == "rtl_sdr":
        with running("rtl_sdr", "-f", "433.92M", "-s", 2_400_000, "-", stdout=subprocess.PIPE) as rtl_sdr:
            subprocess.run([*record, "--replay", "-", "--format", "cu8"], stdin=rtl_sdr.stdout, check=True)
    else:
        port = free_port()
        with running("stdbuf", "-oL", "rtl_tcp", "-a", "127.0.0.1", "-p", port, stdout=subprocess.PIPE) as rtl_tcp:
            assert any(line.startswith(b"listening") for line in rtl_tcp.stdout)
            subprocess.run([*record, "--rtl-tcp", f"127.0.0.1:{port}"], check=True)
    source = open_recording(tmp_path / "x.sigmf-meta")
    assert (source.info.center_hz, source.info.total_samples) == (433.92e6, 720_000)
    assert source.info.start_time_s == pytest.approx(time.time(), abs=TIMEOUT_S)
    assert np.all(np.diff(np.fromfile(tmp_path / "x.sigmf-data", "<u2")) == 1)


def test_a_radio_that_never_comes_back_ends_the_recording(dongles, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "GRACE_S", 0.1)
    dongles.stall()
    with closing(open_radio(rate_hz=1.2e6, center_hz=868e6)) as source, pytest.raises(RunError, match="stopped"):
        recorder.record(source, tmp_path / "x", 0.1, Requests())
    assert not list(tmp_path.glob("x*"))


def test_a_disk_that_is_too_small_is_refused_and_one_that_fills_keeps_what_it_took(dongles, tmp_path, capsys):
    assert main(["record", str(tmp_path / "x"), "--duration", "1e7"]) == 2
    assert "MB free" in capsys.readouterr().err
    done = subprocess.run(
        [*SENSED, "record", tmp_path / "x"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "can still be read" in done.stderr) == (1, True)
    assert open_recording(tmp_path / "x.sigmf-meta").info.total_samples == 250_000


def test_a_file_is_copied_with_its_gaps_and_retunes(tmp_path):
    codes = noise_codes()
    captures = [{"frequency": 868e6}, {"sample_start": 5000, "frequency": 433e6}]
    captures.append({"sample_start": 9000, "global_index": 20_000})
    source = open_recording(sigmf_pair(tmp_path / "in", codes.tobytes(), captures=captures))
    copy = open_recording(recorder.record(source, tmp_path / "out", 10, Requests()).file)
    assert copy.layout.segments == source.layout.segments
    np.testing.assert_array_equal(read_all(copy), as_iq(codes))

import logging
import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from sensed.errors import InputError
from sensed.lab.processes import wait_for
from sensed.sources import live, usb
from sensed.sources.radio import open_radio
from tests.sources.fake_dongle import BUSY, E4000, NO_PERMISSION
from tests.sources.listening import Listener


def radio(**how):
    return closing(open_radio(**{"rate_hz": 1.2e6, "center_hz": 867.85e6} | how))


def refusal(**how):
    with pytest.raises(InputError) as raised:
        radio(**how)
    return str(raised.value)


def test_a_dongle_streams_every_sample_at_a_fixed_logged_gain(dongles, caplog):
    caplog.set_level(logging.INFO, "sensed")
    with radio(rate_hz=2.4e6) as source:
        heard = Listener(source).read(1.5)
        assert -0.005 < heard.age_s() < 0.02
    assert heard.counter()[0] == 3 * 16_384 - 3072  # three buffers after tuning are left out, but for a frame
    assert heard.breaks() == 0
    assert (source.info.live, source.info.gain_db) == (True, 29.7)
    assert "gain fixed at 29.7 dB (the default" in caplog.text
    last = {name: dongles.calls(name)[-1] for name in ("rate", "frequency", "gain", "tuner_gain_mode", "agc_mode")}
    assert last == {"rate": 2_400_000, "frequency": 867_850_000, "gain": 297, "tuner_gain_mode": 1, "agc_mode": 0}
    assert dongles.calls("buffer_bytes") == [32_768]
    assert dongles.calls("bias_tee") == dongles.calls("offset_tuning") == dongles.calls("ppm") == []
    assert dongles.calls("close") == [0]


def test_serial_gain_ppm_and_bias_tee_reach_the_right_dongle(dongles):
    dongles.plug("north", "0")
    with radio(device=":0", gain_db=40, ppm=-12, bias_tee=True) as source:
        Listener(source).read(0.02)
    assert source.info.gain_db == 40.2
    assert dongles.calls("open") == [1]
    assert (dongles.calls("gain"), dongles.calls("ppm"), dongles.calls("bias_tee")) == ([402], [-12], [1, 0])


def test_each_reason_for_not_opening_has_its_own_message(dongles):
    dongles.plug()
    assert "no RTL-SDR dongle was found" in refusal()
    dongles.plug("A", open_error=NO_PERMISSION)
    assert "plugdev" in refusal()
    assert "plugdev" in refusal(device=":A")
    dongles.plug("A", open_error=-1)
    assert "Replug" in refusal()
    dongles.plug("A", "A", "B")
    assert "dongles 0 and 1 have the same serial, A" in refusal(device=":A")
    assert "0 (:A), 1 (:A), 2 (:B)" in refusal(device="3")
    assert "no dongle :C" in refusal(device=":C")
    assert "--device :00000001" in refusal(device="00000001")
    with radio(device="1"):
        assert "another program" in refusal(device="1")


def test_a_busy_dongle_is_traced_to_the_dvb_driver_or_to_its_program(dongles, tmp_path, monkeypatch):
    monkeypatch.setattr(usb, "SYS_USB", tmp_path / "sys")
    monkeypatch.setattr(usb, "PROC", tmp_path / "proc")
    dongles.plug("A", open_error=BUSY)
    for folder in ("sys/drivers/usbfs/1-2:1.0", "sys/devices/1-2", "proc/77/fd"):
        (tmp_path / folder).mkdir(parents=True)
    for name, text in {"idVendor": "0bda", "busnum": "1", "devnum": "14"}.items():
        (tmp_path / "sys/devices/1-2" / name).write_text(f"{text}\n")
    (tmp_path / "proc/77/comm").write_text("rtl_433\n")
    (tmp_path / "proc/77/fd/5").symlink_to("/dev/bus/usb/001/014")
    assert "rtl_433 (process 77)" in refusal()
    (tmp_path / "sys/drivers/usbfs").rename(tmp_path / "sys/drivers/dvb_usb_rtl28xxu")
    assert "DVB television driver holds it" in refusal()


@pytest.mark.parametrize(("loader", "words"), [("raise OSError", "is missing"), ("return libc", "lacks what pyrtlsdr")])
def test_a_missing_or_unsuitable_library_is_named(loader, words):
    script = f"""
import ctypes, sys
import numpy
from sensed.cli.main import main
libc = ctypes.CDLL(None)
def load(name): {loader}
ctypes.CDLL, sys.modules["pyrtlsdrlib"] = load, None
sys.exit(main(["devices"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert words in done.stderr
    assert "pip install pyrtlsdrlib" in done.stderr


def test_the_bundled_library_loads_under_pyrtlsdr():
    pytest.importorskip("pyrtlsdrlib")
    script = "from sensed.sources.dongle import bindings; print(bindings().librtlsdr)"
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    assert "pyrtlsdrlib" in subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"rate_hz": 200e3}, "cannot sample at 200 kS/s"),
        ({"rate_hz": 900e3}, "cannot sample"),
        ({"rate_hz": 3.3e6}, "cannot sample"),
        ({"center_hz": 1.2e9}, "E4000 tuner cannot tune to 1200 MHz"),
        ({"center_hz": 868.1}, "need their unit"),
        ({"gain_db": 400}, "from -1 to 42"),
        ({"ppm": 5000}, "--ppm"),
    ],
)
def test_what_the_tuner_cannot_do_is_refused_before_streaming(how, words, dongles):
    dongles.plug("A", tuner=E4000)
    assert words in refusal(**how)
    assert dongles.calls("buffers") == []
    assert len(dongles.calls("open")) == len(dongles.calls("close"))


@pytest.mark.parametrize("fault", ["unplugged", "stalled"])
def test_a_lost_dongle_is_reported_and_reopened_with_time_still_right(fault, dongles):
    dongles.plug("A", "B")
    with radio(device="0", gain_db=20) as source:
        heard = Listener(source).read(0.3)
        dongles.plug("B") if fault == "unplugged" else dongles.stall()
        assert ("unplugged" if fault == "unplugged" else "nothing for 1 s") in heard.until_notice("radio_lost")
        n_empty = heard.n_empty
        heard.until(lambda: heard.n_empty > n_empty + 7)  # its reader keeps running meanwhile
        dongles.plug("B", "A") if fault == "unplugged" else dongles.stall(False)
        heard.until_notice("radio_back")
        assert -0.005 < heard.read(1.2).age_s() < 0.02
        first, last = heard.blocks[0], heard.blocks[-1]
        assert (last.first_sample - first.first_sample) / 1.2e6 == pytest.approx(last.time_s - first.time_s, abs=0.2)
    assert source.reopens == 1
    assert source.lost_samples["away"] > 0.5 * 1.2e6
    assert dongles.calls("open", "B") == []
    assert set(dongles.calls("gain")) == {197}


def test_a_twin_never_takes_an_unplugged_dongles_place(dongles):
    dongles.plug("A", "A")
    with radio(device="0") as source:
        heard = Listener(source).read(0.05)
        dongles.plug("A")
        assert "unplugged" in heard.until_notice("radio_absent")
    assert dongles.calls("open") == [0]


def test_silent_loss_is_counted_and_leaves_a_gap(dongles):
    with radio() as source:
        heard = Listener(source).read(1.5)
        dongles.lose(300_000)
        assert "were lost" in heard.until_notice("samples_lost")
        assert -0.005 < heard.read(0.5).age_s() < 0.02
    assert heard.breaks() == 1
    # The dongle's counter and our numbering agree again after the gap.
    slip = (int(heard.counter()[-1]) - int(heard.counter()[0]) - heard.end + 1 + 2**15) % 2**16 - 2**15
    assert abs(slip) < 0.005 * 1.2e6
    assert 294_000 < source.lost_samples["silent"] == heard.end - len(heard.counter())


def test_a_slow_reader_loses_the_oldest_samples_counted(dongles, monkeypatch):
    monkeypatch.setattr(live, "MAX_QUEUED_S", 0.1)
    with radio() as source:
        wait_for(lambda: source.lost_samples["overrun"] >= 200_000)
        heard = Listener(source).read(1e-6)
    assert 200_000 <= heard.blocks[0].first_sample <= sum(source.lost_samples.values())


def test_a_step_of_the_hosts_clock_moves_the_times_and_loses_nothing(dongles, monkeypatch):
    with radio() as source:
        heard = Listener(source).read(1.2)
        real_time = time.time
        monkeypatch.setattr(time, "time", lambda: real_time() + 3600)
        assert "+3600.0 s" in heard.until_notice("clock_step")
        assert -0.005 < heard.age_s() < 0.02
    assert heard.breaks() == 0

"""Each fault is judged by what the records say of the signal's own time, which a slow test machine does not change."""

import os
import signal
import socket
import time

import pytest

from sensed.lab.processes import free_port
from sensed.lab.proxy import Proxy
from sensed.lab.scenes import Packet, Scene
from tests.helpers import assert_balanced, write_packets
from tests.sources.fake_dongle import FakeDongles

TUNING = "--rate", "250k", "--center", "868.1M"


@pytest.fixture
def radio(tmp_path, su):
    """Start a receiver on a fake dongle of its own, which hears a packet every half second."""

    def start(address, name="a", env=None, packets=True):
        dongles, path = FakeDongles(tmp_path / f"usb-{name}"), tmp_path / f"{name}.cu8"
        Scene(4, 250e3, [Packet(0.2 + n / 2, 0.05, 8) for n in range(8 * packets)]).write(path, ord(name))
        dongles.stream(path)
        receiver = su(address, *TUNING, "--id", name, env=dongles.env | (env or {}))
        receiver.dongles = dongles
        return receiver

    return start


def next_event(centre, receivers, after_s=None):
    after_s = after_s or time.time()
    return centre.until(
        lambda: next(
            (e for e in centre.of_type("event") if e["start_s"] > after_s and e["receivers"] == receivers), None
        )
    )


def state(daemon):
    return (daemon.of_type("state") or [{"state": "unknown"}])[-1]["state"]


def assert_unknown_then_resumed(centre, mend):
    centre.until(lambda: state(centre) == "unknown")
    assert centre.metrics()("channel_state", state="unknown") == 1
    first = len(centre.of_type("state"))
    mended_s = mend() or time.time()
    next_event(centre, ["a"])
    assert centre.of_type("state")[first]["start_s"] < mended_s + 2


def test_killing_one_of_two_replays_does_not_stop_the_decisions(tmp_path, fusion, su):
    centre = fusion("--expect", 2)
    paths = write_packets(tmp_path, "ab", duration_s=2, starts_s=[0.4, 1.4])
    _, second = (su(centre.address, "--replay", p, "--loop", "--id", p.name[0], "--start-time", 1) for p in paths)
    assert len(next_event(centre, ["a", "b"], after_s=1)["heard"]) == 2
    second.kill()
    next_event(centre, ["a"], after_s=1)
    assert [record["state"] for record in centre.of_type("state")].count("unknown") == 0
    centre.until(lambda: centre.metrics()("receiver_present", receiver="b") == 0)


def test_a_receiver_that_is_killed_or_frozen_reads_unknown_and_comes_back(fusion, radio):
    centre = fusion()
    receivers = [radio(centre.address)]
    next_event(centre, ["a"])

    def restart():
        receivers.append(radio(centre.address))
        receivers[1].until(lambda: "joined" in receivers[1].log)

    receivers[0].kill()
    assert_unknown_then_resumed(centre, restart)
    receivers[1].signal(signal.SIGSTOP)
    assert_unknown_then_resumed(centre, lambda: receivers[1].signal(signal.SIGCONT))
    assert receivers[1].stop() == 0
    assert_balanced(centre)
    assert centre.metrics()("decisions_total", state="unknown") > 0


def test_an_unplugged_dongle_reads_unknown_and_its_loss_is_counted(fusion, radio):
    centre = fusion()
    receiver = radio(centre.address)
    next_event(centre, ["a"])
    receiver.dongles.plug()
    assert_unknown_then_resumed(centre, lambda: receiver.dongles.plug("00000001"))
    centre.until(lambda: centre.metrics()("receiver_lost_samples_total", receiver="a", cause="away") > 0)
    assert ("radio_lost", "a") in [(notice["kind"], notice["receiver"]) for notice in centre.of_type("notice")]


def test_a_centre_that_is_frozen_or_restarted_is_found_again(fusion, radio):
    address = f"tcp://127.0.0.1:{free_port()}"
    receiver, centre = radio(address), fusion("--bind", address)
    receiver.until(lambda: state(receiver) != "unknown")
    centre.signal(signal.SIGSTOP)
    frozen_s = time.time()
    receiver.until(lambda: state(receiver) == "unknown" and time.time() > frozen_s + 3)  # longer than its queues
    centre.signal(signal.SIGCONT)
    next_event(centre, ["a"])
    centre.until(lambda: centre.metrics()("frames_dropped_total", cause="receiver_queue") > 0)
    assert centre.metrics()("decisions_total", state="unknown") > 0
    centre.kill()
    centre, listening_s = fusion("--bind", address), time.time()
    next_event(centre, ["a"])
    assert centre.of_type("state")[0]["start_s"] < listening_s + 2
    assert receiver.stop() == 0
    assert_balanced(centre)


def test_a_cut_link_is_a_counted_gap_and_the_receivers_own_count_agrees(fusion, radio, running):
    centre = fusion()
    proxy = running(Proxy(centre.address))
    receiver = radio(proxy.address)
    next_event(centre, ["a"])
    dropped_before = centre.metrics()("frames_dropped_total")
    proxy.cut()
    receiver.until(lambda: state(receiver) == "unknown")
    assert_unknown_then_resumed(centre, proxy.mend)
    assert receiver.stop() == 0
    assert_balanced(centre)
    metrics = centre.metrics()
    assert metrics("frames_dropped_total") > dropped_before
    assert f"made {metrics('frames_sent_total'):.0f} frames" in receiver.log


def test_a_delayed_receiver_is_waited_for_once_its_lag_is_known(fusion, radio, running):
    centre = fusion()
    proxy = running(Proxy(centre.address))
    radio(centre.address, "a", packets=False), radio(proxy.address, "b")
    next_event(centre, ["a", "b"])
    proxy.delay_s = 0.3
    centre.until(lambda: centre.metrics()("receiver_lag_seconds", receiver="b") > 0.3)
    assert [heard["id"] for heard in next_event(centre, ["a", "b"])["heard"]] == ["b"]
    assert centre.metrics()("receiver_clock_offset_seconds") == 0


def test_a_lossless_replay_loses_nothing_to_cuts(tmp_path, fusion, su, running):
    (path,), centre = write_packets(tmp_path, duration_s=30, starts_s=range(1, 29)), fusion()
    proxy = running(Proxy(centre.address))
    proxy.delay_s = 0.1  # so that there is always something on its way
    receiver = su(proxy.address, "--replay", path, "--speed", "max")
    centre.until(lambda: proxy.sent_bytes > 6e6)
    proxy.cut()
    proxy.mend()
    assert receiver.wait() == 0
    assert receiver.log.count("joined") > 1
    assert_balanced(centre)
    assert centre.metrics()("frames_used_total") == int(30 / 0.00128)


@pytest.fixture
def wrong_date(tmp_path):
    """An environment whose Python reads the date as off by the seconds in a file."""
    (tmp_path / "site").mkdir()
    (error := tmp_path / "site/error").write_text("0")
    (tmp_path / "site/sitecustomize.py").write_text(
        f"import os, time\nreal = time.time\ntime.time = lambda: real() + os.stat({str(error)!r}).st_mtime - 1e9\n"
    )

    def set_error(seconds):
        os.utime(error, (0, 1e9 + seconds))
        return {"PYTHONPATH": str(tmp_path / "site")}

    return set_error


def test_a_receivers_wrong_and_stepping_date_is_corrected_and_named(fusion, radio, wrong_date):
    centre = fusion()
    radio(centre.address, "a", packets=False), radio(centre.address, "b", env=wrong_date(-86_400))
    next_event(centre, ["a", "b"])
    (notice,) = centre.until(lambda: [n for n in centre.of_type("notice") if n["kind"] == "clock_offset"])
    assert notice["receiver"] == "b"
    assert centre.metrics()("receiver_clock_offset_seconds", receiver="b") == pytest.approx(86_400, abs=0.2)
    wrong_date(0)
    assert next_event(centre, ["a", "b"])["start_s"] < time.time()
    centre.until(lambda: abs(centre.metrics()("receiver_clock_offset_seconds")) < 0.2)


def test_a_step_of_the_whole_hosts_date_moves_the_records_and_loses_nothing(fusion, radio, wrong_date):
    centre = fusion(env=wrong_date(-3600))
    radio(centre.address, env=wrong_date(-3600))
    assert next_event(centre, ["a"], after_s=1)["start_s"] < time.time() - 3590
    wrong_date(0)
    assert next_event(centre, ["a"])["start_s"] < time.time()
    assert centre.metrics()("frames_dropped_total", cause="stale") == 0
    assert "unknown" not in [record["state"] for record in centre.of_type("state")]


def test_two_receivers_with_one_id_are_never_mixed(tmp_path, fusion, su):
    centre, (path,) = fusion(), write_packets(tmp_path)
    first = su(centre.address, "--replay", path, "--loop", "--id", "same")
    first.until(lambda: "joined" in first.log)
    second = su(centre.address, "--replay", path, "--id", "same")
    assert second.wait() == 2
    assert "already running as 'same'. Give each its own --id" in second.log
    next_event(centre, ["same"])
    assert centre.metrics()("frames_dropped_total") == 0


def test_sensing_goes_on_when_nobody_reads_standard_output(tmp_path, fusion, su):
    centre, (path,) = fusion("--frames", read=False), write_packets(tmp_path)
    assert su(centre.address, "--replay", path, "--speed", "max").wait() == 0
    centre.until(lambda: centre.metrics()("events_total") == 3)
    centre.process.stdout.close()
    centre.until(lambda: centre.metrics()("output_lost_records_total", output="stdout") > 0)
    stuck = fusion("--frames", read=False, state="stuck")
    assert su(stuck.address, "--replay", path, "--speed", "max").wait() == 0
    assert (centre.stop(), stuck.stop()) == (0, 0)


@pytest.mark.parametrize("whom", ["receiver", "centre"])
def test_sighup_resets_the_floor(tmp_path, fusion, su, whom):
    Scene(20, 250e3, floor_db=lambda time_s: 15.0 * (time_s > 1.3)).write(path := tmp_path / "jam_868.1M_250k.cu8")
    daemons = {"centre": (centre := fusion()), "receiver": su(centre.address, "--replay", path, "--start-time", 0)}
    centre.until(lambda: centre.metrics()("channel_seconds_total", state="occupied") > 1.5)
    daemons[whom].signal(signal.SIGHUP)
    (event,) = centre.until(lambda: centre.of_type("event"))
    assert event["duration_s"] < 15
    assert "reloaded keys and calibration" in daemons["receiver"].log


@pytest.mark.parametrize("abstract", [False, True])
def test_both_daemons_speak_to_systemd(tmp_path, fusion, su, abstract):
    name = f"@sensed-test-{os.getpid()}" if abstract else str(tmp_path / "n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(60)
        env = {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "900000"}
        nowhere, (path,) = f"tcp://127.0.0.1:{free_port()}", write_packets(tmp_path)
        daemon = su(nowhere, "--replay", path, env=env) if abstract else fusion(env=env)
        assert [manager.recv(64) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.signal(signal.SIGTERM)
        assert set(iter(lambda: manager.recv(64), b"STOPPING=1")) <= {b"WATCHDOG=1"}
        assert daemon.wait() == 0

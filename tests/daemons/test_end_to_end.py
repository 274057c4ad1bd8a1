import shutil
import subprocess
import time

import pytest

import sensed
from sensed.lab.processes import CentreDaemon, Daemon, free_port
from sensed.lab.scenes import Packet, Scene
from sensed.lab.stand_ins import LiveFeeders, recorded_loop
from tests.helpers import CHANNEL, assert_balanced, comparable, of_type, run, write_packets
from tests.sources.fake_dongle import FakeDongles


def test_the_real_lora_packet_is_one_event_replayed_or_scanned(recordings, fusion, su, capfd):
    options = next(recordings.glob("lora-unicornteam/*.cs8")), "--rate", "2M", "--center", "868.1M", "--id", "lora"
    centre, start_s = fusion(), round(time.time())
    assert su(centre.address, "--start-time", start_s, "--replay", *options).wait() == 0
    assert centre.stop() == 0
    (event,) = centre.of_type("event")
    assert event["start_s"] - start_s == pytest.approx(662_784 / 2e6, abs=0.01)
    assert comparable(run(capfd, "scan", *options)[1]) == comparable([event], start_s)


@pytest.mark.parametrize(("speed", "bits"), [("1", 16), ("max", 8)])
def test_two_replays_decide_every_frame_as_a_fused_scan_does(tmp_path, fusion, su, capfd, speed, bits):
    paths, centre = write_packets(tmp_path, "ab"), fusion("--expect", 2, "--frames")
    options = "--start-time", 1000, "--speed", speed, "--wire-bits", bits
    receivers = []
    # A replay that ends while --expect holds the decisions leaves before any state, so the one checked joins last.
    for path in reversed(paths):
        receivers.insert(0, su(centre.address, "--replay", path, "--id", path.stem, *options))
        centre.until(lambda: f"receiver {paths[1].stem} joined" in centre.log)
    assert [receiver.wait() for receiver in receivers] == [0, 0]
    assert_balanced(centre)
    assert centre.metrics()("frames_dropped_total") == 0
    assert centre.stop() == 0
    scanned = run(capfd, "scan", "--fuse", *paths, "--frames", "--wire-bits", bits)[1]
    assert comparable(centre.records, 1000) == comparable(scanned)
    assert [len(event["heard"]) for event in centre.of_type("event")] == [2, 2, 2]
    assert [state["state"] for state in centre.of_type("state")] == ["vacant", *["occupied", "vacant"] * 3, "unknown"]
    assert receivers[0].of_type("state")[:7] == centre.of_type("state")[:7]


def test_a_dongle_gives_the_decisions_of_a_scan(tmp_path, running, capfd):
    path, dongles = tmp_path / "air_868.35M_1200k.cu8", FakeDongles(tmp_path / "usb")
    Scene(3, packets=[Packet(start_s, 0.1, 5, offset_hz=-250e3) for start_s in (0.4, 1.6)]).write(path)
    dongles.stream(path)
    both = running(CentreDaemon(tmp_path, "--center", "868.35M", command="run", env=dongles.env))
    both.until(lambda: len(both.of_type("event")) >= 2)
    assert both.stop() == 0
    live, scanned = both.of_type("event")[:2], list(sensed.scan(path, channel="868.1M"))
    assert live[0]["start_s"] == pytest.approx(
        dongles.calls("start_us")[0] / 1e6 + time.time() - time.monotonic() + 0.4, abs=0.05
    )
    for event, same in zip(live, scanned, strict=True):
        assert event["channel_hz"] == CHANNEL
        assert event["duration_s"] == pytest.approx(same.duration_s, abs=0.003)  # its frames start 14 ms further in
        assert event["snr_db"] == pytest.approx(same.snr_db, abs=0.3)


def test_run_plays_a_recording_and_ends_with_it(tmp_path, running):
    (path,) = write_packets(tmp_path)
    both = running(CentreDaemon(tmp_path, "--replay", path, "--speed", "max", "--start-time", 0, command="run"))
    assert both.wait() == 0
    assert [round(event["start_s"], 2) for event in both.of_type("event")] == [0.4, 1.5, 2.4]


def test_two_centres_decide_their_channels_as_one_does(tmp_path, fusion, su, capfd):
    path = tmp_path / "plan_868.2M_1200k.cu8"
    offsets_hz = -300e3, -100e3, 100e3, 300e3
    Scene(2, packets=[Packet(0.3 + 0.4 * n, 0.1, 8, offset_hz=hz) for n, hz in enumerate(offsets_hz)]).write(path)
    options = [path, "--id", "a", *(word for hz in offsets_hz for word in ("--channel", 868.2e6 + hz))]
    one, other = fusion("--frames"), fusion("--frames", state="other")
    receiver = su(
        one.address,
        "--connect",
        f"{other.address}=868.3M..869M",
        "--speed",
        "max",
        "--start-time",
        0,
        "--replay",
        *options,
    )
    assert (receiver.wait(), one.stop(), other.stop()) == (0, 0, 0)
    assert [event["channel_hz"] for event in other.of_type("event")] == [868_300_000, 868_500_000]
    assert comparable(one.records + other.records) == comparable(run(capfd, "scan", "--frames", *options)[1])
    assert receiver.log.count("needs 13.2 Mbit/s") == 2


def test_receivers_may_cover_different_channels(tmp_path, fusion, su):
    scene, centre = (
        Scene(1.5, packets=[Packet(0.3, 0.1, 8, offset_hz=-100e3), Packet(0.8, 0.1, 8, offset_hz=300e3)]),
        fusion("--expect", 2),
    )
    receivers = []
    for number, (name, channels) in enumerate({"a": ["868.1M"], "b": ["868.1M", "--channel", "868.5M"]}.items()):
        scene.write(path := tmp_path / f"{name}_868.2M_1200k.cu8", number)
        receivers.append(
            su(
                centre.address,
                "--replay",
                path,
                "--id",
                name,
                "--start-time",
                0,
                "--speed",
                "max",
                "--channel",
                *channels,
            )
        )
    assert [receiver.wait() for receiver in receivers] + [centre.stop()] == [0, 0, 0]
    assert {event["channel_hz"]: event["receivers"] for event in centre.of_type("event")} == {
        CHANNEL: ["a", "b"],
        868_500_000: ["b"],
    }


def test_four_radios_on_a_channel_lose_nothing_and_the_metrics_are_clean(fusion):
    if not shutil.which("promtool"):
        pytest.skip("promtool (Debian package prometheus) is not installed")
    centre = fusion("--expect", 4)
    with LiveFeeders(centre.address, [recorded_loop(n, busy=True) for n in range(4)], [CHANNEL]):
        centre.until(lambda: len(centre.of_type("event")) >= 20)
        text, metrics = centre.get("metrics"), centre.metrics()
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    assert all(line.startswith(("sensed_", "#")) for line in text.splitlines())
    assert metrics("frames_dropped_total") == metrics("messages_rejected_total") == 0
    assert metrics("receiver_present") == 4
    assert metrics("events_total") >= 20
    assert metrics("decision_latency_seconds_count") > 0
    assert metrics("receiver_floor_dbfs", receiver="r0") == pytest.approx(-21.1, abs=0.3)  # 8 codes of 128, on I and Q
    assert metrics("receiver_snr_db", receiver="r0") != 0
    occupied_s = metrics("channel_seconds_total", state="occupied")
    assert occupied_s / metrics("channel_seconds_total") == pytest.approx(0.5, abs=0.06)
    assert centre.get("healthz") == "ok\n"


def test_sigterm_closes_an_open_event_and_exits_0(tmp_path, fusion, su):
    Scene(20, 250e3, [Packet(1.2, 19, 10)]).write(path := tmp_path / "long_868.1M_250k.cu8")
    centre = fusion()
    receiver = su(centre.address, "--replay", path, "--start-time", 0)
    receiver.until(lambda: any(state["state"] == "occupied" for state in receiver.of_type("state")))
    assert (centre.stop(), receiver.stop()) == (0, 0)
    assert [round(event["start_s"], 2) for event in centre.of_type("event")] == [1.2]


def test_a_replay_waits_for_its_centre_and_for_its_start_time(tmp_path, fusion, su):
    address, (path,) = f"tcp://127.0.0.1:{free_port()}", write_packets(tmp_path, duration_s=1, starts_s=[0.4])
    start_s = time.time() + 4
    receiver = su(address, "--replay", path, "--start-time", start_s, "--speed", "max")
    receiver.until(lambda: "waiting for `sensed fusion`" in receiver.log)
    centre = fusion("--bind", address)
    assert receiver.wait() == 0
    assert time.time() > start_s
    assert centre.until(lambda: centre.of_type("event"))[0]["start_s"] == pytest.approx(start_s + 0.4, abs=0.005)


def test_the_demo_finds_what_it_sends():
    with Daemon("demo", "--duration", 4, "--http", "127.0.0.1:0") as demo:
        assert demo.wait(120) == 0
    sent = of_type(demo.records, "sent")
    assert len({packet["channel_hz"] for packet in sent}) == 4
    assert demo.records[-1] == {"type": "summary", "sent": len(sent), "found": len(sent), "false": 0}
    assert "live page: http://127.0.0.1:" in demo.log

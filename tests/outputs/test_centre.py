"""The outputs of a real centre, fed by real receivers."""

import json
import os
import resource
import signal
import time
from itertools import pairwise
from urllib.error import HTTPError

import numpy as np
import pytest
import sigmf
import zmq
from pytest import approx

import sensed
from sensed.cli.main import main
from sensed.errors import RunError
from sensed.lab.processes import Daemon, free_port, wait_for
from sensed.lab.scenes import Packet, Scene
from tests.outputs.feeding import HZ, T0_S
from tests.outputs.running import api, scene

FAST = ("--speed", "max")
BEEPS = scene(3, (1.2, 0.1, 15), (2.2, 0.1, 15))


def replay(start, centre, scene, *options, receivers=1):
    """Play a scene to its end at full speed, and stop the centre."""
    daemons = [start.receiver(centre, scene, *FAST, *options, name="abcd"[n], number=n) for n in range(receivers)]
    assert [daemon.wait(120) for daemon in daemons] == [0] * receivers
    assert centre.stop() == 0


@pytest.mark.parametrize(("packet_s", "kind"), [(0.046, "lora7"), (0.015, "fsk")])
def test_both_occupancies_match_a_known_duty(start, ask, packet_s, kind):
    length_s, rng = 120 if os.environ.get("SENSED_LONG_TESTS") else 12, np.random.default_rng(5)
    starts_s = np.arange(1, length_s - 0.3, 4 * packet_s)
    starts_s += rng.uniform(0, packet_s, len(starts_s))
    snrs_db = rng.choice([-2, 8, 25], len(starts_s))
    traffic = scene(
        length_s, *((at_s, packet_s, snr, kind) for at_s, snr in zip(starts_s, snrs_db, strict=True)), noise_codes=3
    )
    replay(start, start.centre("--expect", 2), traffic, "--start-time", 1_700_000_095, receivers=2)
    rows = [*ask("report", start.state_dir), *ask("report", start.state_dir, "--by", "receiver")]
    assert len(rows) == 3
    for row in rows:
        assert row["observed_s"] == approx(length_s, abs=0.02)
        assert row["occupancy"] == approx(len(starts_s) * packet_s / length_s, abs=0.01)
        assert row["occupancy_5db"] == approx(np.sum(snrs_db > 5) * packet_s / length_s, abs=0.01)
        assert row["events"] == approx(len(starts_s), abs=1)


def test_what_is_two_seconds_old_survives_a_kill(start, ask):
    centre = start.centre()
    start.receiver(centre, scene(30, (1.2, 0.1, 15), (2, 28, 15, "qpsk")))

    def elapsed_s():
        channels = api(centre, "status")["channels"]
        return ((channels and channels[0]["open_event"]) or {}).get("duration_s", 0)

    centre.until(lambda: elapsed_s() > 4)
    assert ask("report", start.state_dir)[0]["events"] == 2  # read while it runs
    decided_s = elapsed_s()
    centre.kill()
    for _ in "before a restart", "after":
        short, unfinished = ask("events", start.state_dir)
        (channel,) = ask("report", start.state_dir)
        assert short == centre.of_type("event")[0] | {"complete": True}
        assert not unfinished["complete"] and unfinished["duration_s"] > decided_s - 2
        assert channel["observed_s"] == approx(2 + unfinished["duration_s"], abs=0.1)
        assert channel["occupancy"] * channel["observed_s"] == approx(0.1 + unfinished["duration_s"], abs=0.02)
        restarted = start.centre()
        with Daemon(
            "fusion", "--state-dir", start.state_dir, "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0"
        ) as second:
            assert second.wait() == 2 and "another centre" in second.log
        assert restarted.stop() == 0


def test_may_i_transmit_through_a_receivers_life(start, capsys):
    token = "t" * 20
    centre = start.centre(env={"SENSED_HTTP_TOKEN": token})
    client = sensed.Client(centre.page, token)
    command = ["check", "868.1M", "--http", centre.page.split("/")[2], "--http-token", token]

    def answer_when(cause):
        return centre.until(lambda: (answer := client.check(868.1e6)).cause == cause and [answer])[0]

    assert not answer_when("unwatched")
    assert "token" in sensed.Client(centre.page).check(HZ).reason
    receiver = start.receiver(centre, scene(5, (3, 1.5, 10)), "--loop")
    assert not answer_when("occupied")
    yes = answer_when("vacant")
    assert yes.verdict is True and 0 <= yes.age_s <= 0.5
    centre.until(lambda: main(command) == 0)
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["verdict"] is True
    assert "868.1 MHz" in client.check("868.3M").reason

    receiver.kill()
    assert not answer_when("unknown")
    assert main(command) == 1
    late = client.records()
    assert next(late)["state"] == "unknown"
    assert centre.stop() == 0
    with pytest.raises(RunError, match="no answer"):
        list(late)
    assert client.check(HZ).cause == "unreachable"


def test_every_feed_carries_the_records_of_standard_output(start, mosquitto):
    mosquitto.start()
    messages, endpoint = mosquitto.listen(), f"tcp://127.0.0.1:{free_port()}"
    centre = start.centre("--publish", endpoint, "--mqtt", mosquitto.url)
    start.receiver(centre, scene(1.5), *FAST).wait()  # gives the centre a state to greet subscribers with
    centre.until(lambda: centre.records and centre.records[-1].get("state") == "unknown")
    wait_for(lambda: ("site/one/availability", "online") in messages)
    stream, earlier = sensed.Client(centre.page).records(), len(centre.records)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvtimeo = 30_000
        socket.connect(endpoint)
        socket.subscribe("")
        assert next(stream) | {"repeat": True} == json.loads(socket.recv_multipart()[1])

        start.receiver(centre, BEEPS, *FAST, name="b").wait()
        centre.until(lambda: len(centre.records) > earlier and centre.records[-1].get("state") == "unknown")
        records, events = centre.records[earlier:], centre.of_type("event")
        assert [next(stream) for _ in records] == records
        assert [json.loads(socket.recv_multipart()[1]) for _ in records] == [
            record | {"seq": seq} for seq, record in enumerate(records)
        ]
    assert len(events) == 2
    published = wait_for(
        lambda: len(found := [text for topic, text in messages if topic.endswith("/event")]) == 2 and found
    )
    assert [json.loads(text) for text in published] == [approx_times(event) | {"repeats": 1} for event in events]

    centre.until(lambda: len(api(centre, "events")["events"]) == 2 and api(centre, "events")["events"][1]["complete"])
    first = api(centre, "events?limit=1&channel=868.1M")
    second = api(centre, f"events?since={first['next_since']}")
    assert (first["events"] + second["events"], second["next_since"]) == (
        [e | {"complete": True} for e in events],
        None,
    )
    assert sum(period["events"] for period in api(centre, "periods")["periods"]) == 2
    for path in (
        "check",
        "check?channel=lora",
        "events?since=soon",
        "events?limit=1e9",
        "stream?types=all",
        "periods?x=1",
    ):
        with pytest.raises(HTTPError) as refusal:
            api(centre, path)
        assert refusal.value.code == 400 and json.load(refusal.value)["error"]


def approx_times(event):
    return event | {"duration_s": approx(event["duration_s"], abs=2e-6)}


def test_a_killed_centre_is_offline_and_its_successor_clears_its_states(start, mosquitto):
    mosquitto.start()
    messages, state = mosquitto.listen(), f"site/one/{HZ}/state"
    centre = start.centre("--mqtt", mosquitto.url)
    receiver = start.receiver(centre, scene(2), "--loop")
    wait_for(lambda: dict(messages).get(state) == "vacant")
    centre.kill()
    receiver.kill()
    wait_for(lambda: dict(messages)["site/one/availability"] == "offline")
    start.centre("--mqtt", mosquitto.url)
    wait_for(lambda: dict(messages)["site/one/availability"] == "online")
    assert dict(messages)[state] == "unknown"


def test_sensing_goes_on_while_the_broker_hangs_and_the_disk_is_full(start, mosquitto, ask, tmp_path):
    mosquitto.start()
    centre = start.centre("--mqtt", mosquitto.url, "--capture", tmp_path / "captures")
    start.receiver(centre, BEEPS, "--loop")
    centre.until(lambda: centre.of_type("event") and "publishing to" in centre.log)
    mosquitto.process.send_signal(signal.SIGSTOP)
    resource.prlimit(centre.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))  # every write now fails

    def lost(output):
        return centre.metrics()("output_lost_records_total", output=output)

    centre.until(lambda: lost("history") and lost("captures") >= 2)
    assert centre.log.count("cannot store history") == 1
    resource.prlimit(centre.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    freed_s = time.time()

    def stored_afresh():
        events = ask("events", start.state_dir, "--since", freed_s)
        return any(event["complete"] and event["start_s"] > freed_s + 0.2 for event in events)

    centre.until(stored_afresh)
    assert centre.stop() == 0
    starts_s = [event["start_s"] for event in centre.of_type("event")]
    assert max(later - earlier for earlier, later in pairwise(starts_s)) < 2.1  # none is missing
    saved = list((tmp_path / "captures").glob("*.sigmf-meta"))
    assert saved and all(sigmf.fromfile(path).sample_count for path in saved)


def test_scan_finds_each_event_in_its_captures(start, tmp_path):
    packets = [(1.5, 0.046, 25), (2.5, 0.046, -6), (3.5, 0.02, 5, "fsk"), (4.5, 1.3, -10, "lora12"), (7, 2, 10, "qpsk")]
    centre = start.centre("--expect", 2, "--capture", tmp_path / "captures")
    replay(start, centre, scene(10, *packets, noise_codes=3), "--start-time", T0_S - 2e8, receivers=2)
    paths = sorted((tmp_path / "captures").glob("*.sigmf-meta"))
    assert len(paths) == 2 * len(packets) == 2 * len(centre.of_type("event"))
    for path, (_, duration_s, snr_db, *_) in zip(paths, (packet for packet in packets for _ in "ab"), strict=True):
        recording = sigmf.fromfile(path)
        recording.validate()
        (found,) = sensed.scan(path)
        marked_s = recording.get_annotations()[0]["core:sample_start"] / 200e3
        slack_s = 0.003 if snr_db > 0 else duration_s / 4
        assert (found.channel_hz, marked_s) == (HZ, approx(0.5, abs=0.05))
        assert (found.start_s, found.duration_s) == approx((marked_s, duration_s), abs=slack_s)
        assert found.snr_db == approx(snr_db, abs=1.5)


def test_leakage_stays_out_of_the_report_and_the_captures(start, ask, tmp_path):
    loud = Scene(3, 1.2e6, [Packet(1.5, 0.3, 45, offset_hz=200e3)], noise_codes=2)
    centre = start.centre("--capture", tmp_path / "captures")
    replay(start, centre, loud, "--channel", "868.3M", "--channel", "868.5M")
    assert any("leakage_from_hz" in event for event in ask("events", start.state_dir, "--leakage"))
    sender, neighbour = ask("report", start.state_dir)
    assert (sender["events"], sender["occupancy"]) == (1, approx(0.1, abs=0.01))
    assert (neighbour["events"], neighbour["occupancy"], neighbour["occupancy_5db"]) == (0, 0, approx(0, abs=0.002))
    assert [path.name.split("_")[1] for path in (tmp_path / "captures").glob("*.sigmf-meta")] == ["868300000Hz"]

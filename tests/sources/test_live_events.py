"""From the fake dongle, by each route, to a real centre's events."""

import subprocess
import time
from contextlib import ExitStack

import pytest

from sensed.lab.processes import CentreDaemon, free_port
from sensed.lab.scenes import Packet, Scene
from sensed.service import unix_offset_s
from tests.sources.listening import running

LOOP_S, PACKET = 1.0, Packet(0.6, 0.046, 10, "lora7", 250e3)


@pytest.fixture
def on_air(dongles, tmp_path):
    Scene(LOOP_S, 1.2e6, [PACKET]).write(tmp_path / "air.cu8")
    dongles.stream(tmp_path / "air.cu8")
    return dongles


def next_event_error_s(centre, dongles):
    """How far from a packet the next events start. The best of three, since a busy host loses samples."""
    seen = len(centre.of_type("event"))
    centre.until(lambda: len(centre.of_type("event")) >= seen + 3)
    first_packet_s = dongles.calls("start_us")[-1] / 1e6 + unix_offset_s() + PACKET.start_s
    events = centre.of_type("event")[seen:]
    assert {event["channel_hz"] for event in events} == {868_100_000}
    return min(abs((event["start_s"] - first_packet_s + LOOP_S / 2) % LOOP_S - LOOP_S / 2) for event in events)


@pytest.mark.parametrize("route", ["rtl_tcp", "rtl_sdr"])
def test_packets_get_their_true_times(route, on_air, tmp_path):
    with ExitStack() as stack:
        stdin = None
        if route == "rtl_tcp":
            serve = "stdbuf", "-oL", "rtl_tcp", "-a", "127.0.0.1", "-p", (port := free_port()), "-s", 1_200_000
            assert any(
                b"listening" in line for line in stack.enter_context(running(*serve, stdout=subprocess.PIPE)).stdout
            )
            options = "--rtl-tcp", f"127.0.0.1:{port}"
        else:
            stdin = stack.enter_context(running("rtl_sdr", "-s", 1_200_000, "-", stdout=subprocess.PIPE)).stdout
            options = "--replay", "-", "--format", "cu8", "--rate", "1.2M", "--center", "867.85M", "--channel", "868.1M"
        centre = stack.enter_context(CentreDaemon(tmp_path, *options, command="run", stdin=stdin))
        assert next_event_error_s(centre, on_air) < 0.01
        assert centre.stop() == 0


def test_a_dongle_keeps_true_time_through_loss_and_reads_unknown_while_away(on_air, tmp_path):
    with CentreDaemon(tmp_path, command="run") as centre:
        assert next_event_error_s(centre, on_air) < 0.01
        on_air.lose(360_000)
        centre.until(lambda: any(notice["kind"] == "samples_lost" for notice in centre.of_type("notice")))
        assert next_event_error_s(centre, on_air) < 0.01

        on_air.plug()
        unplugged_s = time.time()
        centre.until(lambda: any(notice["kind"] == "radio_absent" for notice in centre.of_type("notice")))
        unknown = centre.until(lambda: (state := centre.of_type("state")[-1])["state"] == "unknown" and state)
        assert unknown["start_s"] < unplugged_s + 0.1
        on_air.plug("00000001")
        assert next_event_error_s(centre, on_air) < 0.01
        assert centre.stop() == 0
    assert len(on_air.calls("close")) == 2

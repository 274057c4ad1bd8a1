import http.client
import signal
import socket
import stat
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from sensed.cli.main import main
from sensed.lab.stand_ins import LiveFeeders, recorded_loop
from sensed.link import keys, wire
from sensed.link.address import is_local
from tests.helpers import CHANNEL, assert_balanced, noise_batch, raw_peer, run, write_packets

TOKEN = "a-token-long-enough"


@pytest.fixture
def keygen(tmp_path, capsys):
    """Run one step in a state folder, and give the arguments of the next step that it printed."""

    def step(folder, *arguments):
        assert main(["keygen", "--state-dir", str(tmp_path / folder), *arguments]) == 0
        return capsys.readouterr().out.split("sensed keygen")[-1].split()

    return step


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "*", "eth0", "[::]", "192.0.2.1", "127.0.0.1.example", "localhost.example"]
)
def test_only_loopback_is_local(host):
    assert not is_local(f"tcp://{host}:5555")
    assert all(map(is_local, ["tcp://127.0.0.1:5555", "tcp://[::1]:*", "tcp://localhost:1", "ipc:///run/s"]))


def test_leaving_loopback_without_keys_or_a_token_is_refused_with_the_remedy(tmp_path, capfd, monkeypatch):
    # Loopback stands in for the network, so that a broken guard would still reach nothing.
    for module in ("link.listener.is_local", "receiver.routes.is_local", "fusion.http.is_loopback"):
        monkeypatch.setattr(f"sensed.{module}", lambda address: address == "tcp://127.0.0.2:*")
    (path,) = write_packets(tmp_path)
    for arguments, remedy in [
        (["fusion", "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0"], "sensed keygen centre"),
        (["su", "--replay", path, "--connect", "ipc://" + str(tmp_path / "s")], "sensed keygen receiver"),
        (["fusion", "--bind", "tcp://127.0.0.2:*", "--http", "127.0.0.1:0"], "SENSED_HTTP_TOKEN"),
    ]:
        status, _, err = run(capfd, *arguments)
        assert status == 2
        assert remedy in err


def test_a_refused_receiver_says_why_joins_once_allowed_and_leaves_once_revoked(tmp_path, keygen, fusion, su):
    *_, centre_key = keygen("centre", "centre")
    _, _, receiver_key = keygen("pi", "receiver", "mine", centre_key)
    centre, (path,) = fusion("--curve"), write_packets(tmp_path)
    receiver = su(centre.address, "--curve", "--state-dir", tmp_path / "pi", "--replay", path, "--loop")
    receiver.until(lambda: f"sensed keygen allow mine {receiver_key}" in receiver.log)
    assert centre.metrics()("messages_rejected_total", cause="key") > 0

    keygen("centre", "allow", "roof", receiver_key)
    assert centre.until(lambda: centre.of_type("event"))[0]["receivers"] == ["roof"]  # its key names it, not its word
    keygen("centre", "revoke", "roof")
    centre.signal(signal.SIGHUP)
    centre.until(lambda: centre.of_type("state")[-1]["state"] == "unknown")

    said = centre.log + receiver.log + centre.get("metrics")
    secrets = (
        keys.CentreSecret.read(tmp_path / "centre").secret,
        keys.ReceiverSecrets.read(tmp_path / "pi").secrets["mine"],
    )
    assert not any(secret in said or keys.to_z85(secret).decode() in said for secret in secrets)
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*/keys/*.secret")] == [0o600, 0o600]


def test_no_key_or_the_wrong_centres_key_gets_nothing_in(tmp_path, keygen, fusion, su):
    keygen("centre", "centre")
    keygen("centre", *keygen("pi", "receiver", "roof", keygen("elsewhere", "centre")[-1]))
    centre, (path,) = fusion("--curve"), write_packets(tmp_path)
    plain = su(centre.address, "--replay", path)
    misled = su(centre.address, "--replay", path, "--curve", "--state-dir", tmp_path / "pi")
    plain.until(lambda: "--curve" in plain.log)
    misled.until(lambda: "wrong key" in misled.log)
    assert "joined" not in centre.log


def test_keygen_never_replaces_a_key_by_accident(tmp_path, keygen, capsys):
    step = keygen("c", "centre")
    assert step == keygen("c", "centre")
    allow = keygen("r", "receiver", "roof", step[-1])
    keygen("c", *allow)
    for arguments in (
        ["allow", "roof", "0" * 64],
        ["allow", "other", allow[-1]],
        ["allow", "x", "12"],
        ["revoke", "x"],
    ):
        assert main(["keygen", "--state-dir", str(tmp_path / "c"), *arguments]) == 2
    assert keygen("c", "list") == [allow[-1], "roof"]


def get(centre, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(centre.page).netloc, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse()


def test_http_checks_the_host_and_the_token(fusion):
    centre = fusion(env={"SENSED_HTTP_TOKEN": TOKEN})
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert get(centre, "/healthz").status == 200
    for path in ("/", "/metrics", "/api/status", "/healthz/../metrics", "/?token=wrong"):
        assert get(centre, path).status == get(centre, path, Authorization="Bearer é").status == 401
    assert get(centre, "/metrics", **bearer).status == get(centre, "/", Host="localhost:80", **bearer).status == 200
    for host in ("rebound.example", "127.0.0.1.rebound.example", "rebound.example@127.0.0.1", "["):
        assert get(centre, "/metrics", Host=host, **bearer).status == 403
    cookie = get(centre, f"/?token={TOKEN}").getheader("set-cookie")
    assert "HttpOnly" in cookie
    assert get(centre, "/metrics", Cookie=cookie.split(";")[0]).status == 200
    assert centre.stop() == 0
    assert TOKEN not in centre.log + cookie


@pytest.mark.parametrize("flag", ["--bind", "--http"])
def test_a_port_in_use_is_one_clear_message(capfd, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"{'tcp://' * (flag == '--bind')}127.0.0.1:{taken.getsockname()[1]}"
        status, _, err = run(capfd, "fusion", "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0", flag, address)
    assert (status, err.count("\n")) == (2, 1)
    assert all(word in err for word in (address, "in use", flag))


def test_a_second_centre_on_one_state_folder_is_refused(tmp_path, fusion, capfd):
    fusion()
    ports = "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0"
    status, _, err = run(capfd, "fusion", *ports, "--state-dir", tmp_path / "centre")
    assert status == 2
    assert "another centre" in err


def test_bad_messages_are_counted_by_cause_and_the_frames_still_balance(fusion):
    centre = fusion()
    with raw_peer(centre.address) as peer, raw_peer(centre.address, "radio", "live", (1,)) as radio:
        send = peer.socket.send
        send(peer.message(noise_batch(0, 8), 50.0))
        peer.greet()
        send(first := peer.message(noise_batch(8, 8), 50.0))
        send(first)
        overtaken = peer.message(noise_batch(16, 8), 50.0)
        send(peer.message(noise_batch(24, 8), 50.0))
        send(overtaken)
        send(peer.message(noise_batch(32, 8), 60.0))
        (infinite := noise_batch(40, 8)).runs[0].peaks[3] = np.inf
        send(peer.message(infinite, 50.0))
        send(peer.message(noise_batch(24, 8), 50.0))
        send(first + bytes(wire.MAX_MESSAGE_BYTES + 1 - len(first)))
        send(b"\x80\x04not a pickle")
        peer.socket.send_multipart([first, first])
        send(peer.message(noise_batch(48, 8), 50.0, last=True))
        peer.greet()
        send(first[:4] + b"\x09" + first[5:])
        assert "version" in peer.greet().reason

        now_s = radio.greet().now_s
        radio.socket.send(radio.message(noise_batch(0, 8, (1,)), now_s - 100))
        radio.socket.send(radio.message(noise_batch(8, 8, (1,)), now_s + 100, clock_epoch=1))
        radio.greet()
    assert_balanced(centre)
    centre.until(lambda: centre.metrics()("frames_sent_total", receiver="radio") == 16)
    metrics = centre.metrics()
    counts = {"stranger": 1, "out_of_order": 2, "time": 2, "stale": 1, "non_finite": 1, "oversized": 1, "malformed": 2}
    assert {cause: metrics("messages_rejected_total", cause=cause) for cause in counts} == counts
    assert metrics("frames_used_total") == 24


def test_the_seventeenth_receiver_of_a_channel_is_told_why(fusion):
    centre = fusion()
    with ExitStack() as stack:
        answers = [stack.enter_context(raw_peer(centre.address, f"r{n}", "lossless")).greet() for n in range(17)]
    assert [type(answer) for answer in answers] == [wire.Ack] * 16 + [wire.Refusal]
    assert "already has 16 receivers" in answers[-1].reason


@pytest.mark.parametrize("kind", ["garbage", "frames", "wild notes"])
def test_a_flood_neither_starves_nor_blinds_a_radio(fusion, kind):
    centre, stop = fusion(), threading.Event()
    channels_hz = (CHANNEL,) if kind == "frames" else (), tuple(range(0, 1_600_000, 200_000))

    def flood():
        with raw_peer(centre.address, "flood", "paced", sum(channels_hz, ())) as peer:
            origin_s = peer.greet().now_s
            batch, rng = noise_batch(0, 48, peer.hello.channels_hz), np.random.default_rng(4)
            while not stop.wait(0.002):
                batch.from_frame, batch.until_frame = batch.until_frame, batch.until_frame + 48
                for one in batch.runs:
                    one.first_frame = batch.from_frame
                    if kind == "wild notes":
                        one.peaks[:] = rng.choice([0, 1e-30, 1, 1e6])
                        one.notes[rng.choice(one.notes.dtype.names[1:5])] = rng.choice([0, 1e-30, 1, 3e38])
                for _ in range(20 if kind == "garbage" else 1):
                    peer.socket.send(b"SNSD\x01\x01{" if kind == "garbage" else peer.message(batch, origin_s))

    with LiveFeeders(centre.address, [recorded_loop(0, busy=True)], [CHANNEL]):
        centre.until(lambda: centre.of_type("event"))
        (flooder := threading.Thread(target=flood, daemon=True)).start()
        try:
            centre.until(lambda: len([e for e in centre.of_type("event") if e["channel_hz"] == CHANNEL]) > 25)
        finally:
            stop.set()
            flooder.join(10)
        metrics = centre.metrics()
    assert metrics("frames_sent_total", receiver="flood") + metrics("messages_rejected_total") > 500
    assert metrics("frames_dropped_total", receiver="r0") == 0
    assert centre.stop() == 0

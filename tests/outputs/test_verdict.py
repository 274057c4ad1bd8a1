import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sensed.cli.main import main
from sensed.client import Client
from sensed.outputs import verdict
from sensed.outputs.verdict import Verdicts
from tests.outputs.feeding import HZ, event, health, status, update

NOW_S = 1000.0
LEAK = event(NOW_S - 1, 1, leakage_from_hz=HZ + 200_000)


class Clock:
    wall_s, monotonic_s = NOW_S, 50.0

    def time(self):
        return self.wall_s

    def monotonic(self):
        return self.monotonic_s


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(verdict, "time", Clock())
    return verdict.time


def verdicts_after(*updates):
    verdicts = Verdicts(lambda: updates[-1])
    for one in updates:
        verdicts.handle(one)
    return verdicts


@pytest.mark.parametrize(
    ("latest", "cause"),
    [
        (status(NOW_S - 0.02, since_s=NOW_S - 0.07), "vacant"),
        (status(NOW_S - 0.02, since_s=NOW_S - 0.05), "too_soon"),
        (status(NOW_S, notice_s=float("inf")), "insensitive"),
        (status(NOW_S, "occupied", open_event=event(NOW_S - 1, 1)), "occupied"),
        (status(NOW_S, "occupied", open_event=LEAK), "leakage"),
        (status(NOW_S, "unknown"), "unknown"),
        (status(NOW_S - 0.6), "stale"),
        (status(NOW_S, hz=HZ + 1), "unwatched"),
    ],
)
def test_only_a_fresh_and_long_enough_quiet_is_a_yes(clock, latest, cause):
    answer = verdicts_after(update(latest)).check(HZ)
    assert (answer.cause, answer.verdict, bool(answer)) == (cause, cause == "vacant", cause == "vacant")
    assert answer.age_s == (None if cause == "unwatched" else pytest.approx(NOW_S - latest.decided_until_s))


@pytest.mark.parametrize("replay", [False, True])
def test_a_stall_is_stale_whatever_the_wall_clock_says(clock, replay):
    stuck = update(status(5.0 if replay else NOW_S + 3600), receivers=[health(replay=replay)])
    verdicts = verdicts_after(stuck)
    assert verdicts.check(HZ)
    clock.monotonic_s += 0.6
    verdicts.handle(stuck)
    assert verdicts.check(HZ).cause == "stale"
    assert verdicts.check(HZ, max_age_s=1)


@pytest.mark.parametrize("listening", [False, True], ids=["dead", "frozen"])
def test_a_centre_that_does_not_answer_is_a_no(listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        answer = Client(f"127.0.0.1:{server.getsockname()[1]}", timeout_s=0.2).check("868.1M")
    assert (answer.verdict, answer.cause, answer.age_s, answer.channel_hz) == (False, "unreachable", None, HZ)


@pytest.mark.parametrize(
    ("body", "delay_s", "cause"),
    [
        ({"channel_hz": HZ, "verdict": True, "age_s": 0.0, "cause": "vacant", "reason": ""}, 0.1, "stale"),
        ("<html>", 0, "unreachable"),
        ({"verdict": True}, 0, "unreachable"),
    ],
)
def test_a_late_or_foreign_yes_is_a_no(capsys, body, delay_s, cause):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(delay_s)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert main(["check", "868.1M", "--http", f"127.0.0.1:{server.server_port}", "--max-age", "0.05"]) == 1
    assert json.loads(capsys.readouterr().out)["cause"] == cause

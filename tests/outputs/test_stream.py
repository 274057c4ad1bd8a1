import asyncio
import json
from base64 import b64decode
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from sensed.outputs.history.recent import Recent
from sensed.outputs.web import stream as module
from sensed.outputs.web.status import Status
from sensed.outputs.web.stream import Stream
from sensed.outputs.web.waterfall import Waterfall
from sensed.stream import FRAME_S
from tests.outputs.feeding import T0_S, event, health, noise, run, status, update


def records_in(text):
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]


def test_frames_are_wanted_only_while_a_page_watches():
    async def scenario():
        stream = Stream(Status(Recent()))
        stream.handle(update(status(T0_S), records=[event(T0_S + i) for i in range(3)]))
        program, page = stream.subscribe({"event", "state"}, 2), stream.subscribe({"waterfall"}, 0)
        assert [(one["type"], one["start_s"]) for one in records_in(await anext(program))] == [
            *(("event", T0_S + 1), ("event", T0_S + 2), ("state", 0)),
        ]
        assert not stream.wants_runs
        await anext(page)
        assert stream.wants_runs
        await page.aclose()
        assert not stream.wants_runs

    asyncio.run(scenario())


def test_a_reader_that_stalls_is_cut_off_and_its_loss_counted(monkeypatch):
    monkeypatch.setattr(module, "MAX_BACKLOG", 10)

    async def scenario():
        stream = Stream(Status(Recent()))
        stalled, healthy = stream.subscribe({"event", "waterfall"}, 0), stream.subscribe({"event"}, 0)
        await anext(stalled), await anext(healthy)
        for second in range(50):
            stream.handle(update(records=[event(T0_S + second)]))
            assert [one["start_s"] for one in records_in(await anext(healthy))] == [T0_S + second]
        assert (stream.lost, stream.wants_runs, [text async for text in stalled]) == (12, False, [])

    asyncio.run(scenario())


@pytest.mark.parametrize("cuts", [[], [1, 2, 13, 40], range(1, 64)])
def test_the_waterfall_shows_the_strongest_receiver_over_the_floor(cuts):
    frames = noise(np.random.default_rng(2), 64, 2, 256)
    frames[32:, 1] += np.exp(2j * np.pi * -50e3 / 200e3 * np.arange(256)).astype(np.complex64)
    waterfall, edges, painted = Waterfall(), [0, *cuts, 64], []
    for first, last in pairwise(edges):
        piece = run(T0_S + first * FRAME_S, (last - first) * FRAME_S, receivers=("a", "b"), frames=frames[first:last])
        painted += waterfall.paint([piece])
    levels = np.frombuffer(b"".join(b64decode(one["levels"]) for one in painted), np.uint8).reshape(8, 64)
    db = painted[0]["low_db"] + painted[0]["step_db"] * levels
    assert abs(db[:4].mean()) < 0.3
    assert list(db[4:].argmax(axis=1)) == [16] * 4
    assert db[4:, 16] == pytest.approx(10 * np.log10(1 + 64 / 1.5), abs=0.7)  # a Hann bin is 1.5 bins wide


@pytest.mark.parametrize(
    ("receiver", "kinds", "remedy"),
    [
        (health(), [], ""),
        (health(present=False, overload=True), ["absent"], "Check its power"),
        (health(overload=True), ["overload"], "Lower --gain"),
        (health(low_gain=True), ["low_gain"], "Raise --gain"),
        (health(lag_s=1.0), ["lag"], "wired link"),
        (health(spurs_hz=(1e3,)), ["spur"], "move the dongle"),
        (health(dropped={"late": 5, "link": 0}), ["drops"], "(late)"),
    ],
)
def test_each_fault_comes_with_its_remedy(receiver, kinds, remedy):
    board, latest = Status(Recent()), update(status(T0_S, notice_s=float("inf")), receivers=[receiver])
    board.follow(latest)
    faults = json.loads(json.dumps(board.fields(latest), allow_nan=False))["receivers"][0]["faults"]
    assert [fault["kind"] for fault in faults] == kinds
    assert all(remedy in fault["message"] for fault in faults)


def test_old_drops_are_no_fault():
    board, latest = Status(Recent()), update(receivers=[health(dropped={"late": 5})])
    board.follow(latest)
    board.follow(later := replace(latest, time_s=latest.time_s + 601))
    assert board.fields(later)["receivers"][0]["faults"] == []

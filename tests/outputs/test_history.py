import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sensed.cli.main import main
from sensed.errors import InputError
from sensed.outputs.history import reader, recent
from sensed.outputs.history.output import History
from sensed.outputs.history.store import DAY_S, FILE_NAME, Store
from sensed.outputs.history.tally import Tally
from sensed.outputs.lines import iso_time
from sensed.outputs.settings import parse_time
from sensed.stream import FRAME_S
from tests.outputs.feeding import HZ, T0_S, event, health, noise, run, status, update


def batch_of(*updates):
    tally = Tally()
    for one in updates:
        tally.add(one)
    return tally.take()


@pytest.mark.parametrize("seed", range(10))
def test_totals_do_not_depend_on_how_an_event_looked_while_in_progress(seed):
    rng, tally = np.random.default_rng(seed), Tally()
    edges_s = T0_S + np.sort(rng.uniform(0, 600, 12)).reshape(-1, 2)
    occupied, counts, expected, expected_counts = Counter(), Counter(), Counter(), Counter()

    def guess(start_s, end_s):
        heard = [name for name in "ab" if rng.random() < 0.7]
        return event(start_s, end_s - start_s, heard=heard, leakage_from_hz=1 if rng.random() < 0.2 else None)

    def take():
        for key, totals in tally.take().totals.items():
            occupied[key.start_s, key.receiver] += totals.occupied_s
            counts[key.start_s, key.receiver] += totals.events

    for start_s, end_s in edges_s:
        for now_s in np.sort(rng.uniform(start_s, end_s + 1, 4)):
            tally.add(update(status(now_s, open_event=guess(start_s - rng.uniform(0, 2), now_s))))
            if rng.random() < 0.7:
                take()
        final = guess(start_s, end_s)
        tally.add(update(status(end_s), records=[final]))
        for name in [] if final.leakage_from_hz else ["", *(heard.id for heard in final.heard)]:
            expected_counts[start_s // 60 * 60, name] += 1
            for minute_s in np.arange(T0_S, T0_S + 600, 60):
                expected[minute_s, name] += max(min(end_s, minute_s + 60) - max(start_s, minute_s), 0)
    take()
    assert counts == expected_counts
    assert all(occupied[key] == approx(expected[key], abs=1e-5) for key in occupied.keys() | expected.keys())


def test_frames_are_split_between_minutes_and_gaps_are_not_observed():
    runs = [run(T0_S + 59, 2.56), run(T0_S + 61.56, 5.12, receivers=()), run(T0_S + 66.68, 1.28, receivers=("a", "b"))]
    observed = {
        (key.start_s - T0_S, key.receiver): t.observed_s for key, t in batch_of(update(runs=runs)).totals.items()
    }
    expected = {(0, ""): 1, (0, "a"): 1, (60, ""): 2.84, (60, "a"): 2.84, (60, "b"): 1.28}
    assert observed == approx(expected, abs=FRAME_S)


@pytest.mark.parametrize(("snr_db", "leak_power", "share"), [(20, 0, 0.3), (6, 0, 0.3), (0, 0, 0), (20, 200, 0)])
def test_the_second_occupancy_counts_only_what_is_5_db_over_the_floor(snr_db, leak_power, share):
    iq = noise(np.random.default_rng(1), 256_000)
    iq[np.arange(len(iq)) % 6670 < 2001] += 10 ** (snr_db / 20)  # packets of 10 ms
    totals = batch_of(update(runs=[run(T0_S, 1.28, frames=iq, leak_power=leak_power)])).at(T0_S, HZ, "")
    assert totals.survey_s / totals.observed_s == approx(share * 39 * 6670 / 256_000, abs=0.01)


def test_an_event_comes_back_as_it_was_printed(store, ask):
    name = 'a"; DROP TABLE events; --é'
    (stored,) = ask("events", store(update(records=[event(T0_S + 1.5, 0.25, -7.5, heard=[name])])), "--until", 2e9)
    assert stored == {
        **{"type": "event", "channel_hz": HZ, "start_s": T0_S + 1.5, "duration_s": 0.25, "snr_db": -7.5},
        **{"receivers": [name], "heard": [{"id": name, "snr_db": -7.5, "level_dbfs": -47.5, "overload": False}]},
        **{"offset_hz": 1000, "bandwidth_hz": 125e3, "time": "2027-01-15T08:00:01.500Z", "complete": True},
    }


def test_events_are_chosen_by_time_channel_strength_and_leakage(store, ask, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_EVENTS", 3)
    events = [event(T0_S + second, 0.5, second, hz=hz) for second in range(10) for hz in (HZ + 200_000, HZ)]
    folder = store(update(records=[*events, event(T0_S + 3.6, 0.1, leakage_from_hz=1)]))

    def seconds(*options):
        return [round(found["start_s"] - T0_S, 1) for found in ask("events", folder, *options)]

    assert seconds() == sorted([*range(10)] * 2)
    assert seconds("--since", T0_S + 2.2, "--until", T0_S + 5, "--channel", "868.1M") == [2, 3, 4]
    assert seconds("--since", T0_S + 2.7, "--until", "2027-01-15T09:00:04+01:00", "--leakage") == [3, 3, 3.6]
    assert seconds("--min-snr", 9) == [9, 9]


def test_an_unfinished_event_is_stored_once_and_outlives_its_centre(tmp_path, ask):
    tally, first = Tally(), Store(tmp_path / FILE_NAME)
    for seconds in 1, 2, 3:
        tally.add(update(status(T0_S + seconds, open_event=event(T0_S, seconds)), runs=[run(T0_S + seconds - 1, 1)]))
        first.write(tally.take())
    Store(tmp_path / FILE_NAME).write(batch_of(update(records=[event(T0_S + 9, 0.0)])))
    assert [(found["duration_s"], found["complete"]) for found in ask("events", tmp_path)] == [(3, False), (0, True)]
    (channel,) = ask("report", tmp_path)
    assert (channel["events"], channel["occupancy"]) == (2, 1)


def test_retention_keeps_the_latest_days_that_hold_data_and_the_latest_events(tmp_path, ask, monkeypatch):
    monkeypatch.setattr("sensed.outputs.history.store.FORGET_ROWS", 2)
    history, days = Store(tmp_path / FILE_NAME), [0, 1, 2, 3, 9000]  # the last is a clock gone wrong
    for start_s in T0_S + DAY_S * np.array(days):
        history.write(batch_of(update(runs=[run(start_s, 1)], records=[event(start_s + i / 4) for i in range(3)])))
    while history.forget(keep_days=3, keep_events=100):
        pass
    (channel,) = ask("report", tmp_path)
    assert [(period["start_s"] - T0_S) / DAY_S for period in channel["periods"]] == [2, 3, 9000]
    assert len(ask("events", tmp_path)) == 9
    assert history.connect().execute("SELECT count(*) FROM totals").fetchone() == (3 * 2 * 2,)
    while history.forget(keep_days=3, keep_events=4):
        pass
    assert len(ask("events", tmp_path)) == 4
    assert ask("report", tmp_path)[0]["events"] == 9


def test_the_centre_applies_the_retention_limit(store, ask):
    store(update(runs=[run(T0_S, 1)], records=[event(T0_S)]))
    folder = store(update(runs=[run(T0_S + DAY_S, 1)], records=[event(T0_S + DAY_S)]), keep_days=1)
    assert [found["start_s"] for found in ask("events", folder)] == [T0_S + DAY_S]


def test_floors_at_different_gains_are_never_averaged(store, ask):
    store(update(runs=[run(T0_S, 2, floor_dbfs=-50)], receivers=[health(gain_db=20)]))
    folder = store(update(runs=[run(T0_S + 5, 1, floor_dbfs=-30)], receivers=[health(gain_db=40)]))
    (channel,) = ask("report", folder)
    assert (channel["floor_dbfs"], channel["gain_db"], channel["observed_s"]) == (-30, 40, approx(3, abs=0.01))


def test_a_write_waits_out_another_program_that_holds_the_file(tmp_path, ask):
    history = History(tmp_path / FILE_NAME, 90, 100)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.execute("BEGIN IMMEDIATE")
        history.handle(update(records=[event(T0_S)]))
        history._take()
        with pytest.raises(sqlite3.OperationalError, match="locked"):  # as long as the writer's own first try
            sqlite3.connect(tmp_path / FILE_NAME, timeout=1.3).execute("BEGIN IMMEDIATE")
    history.close()
    assert (len(ask("events", tmp_path)), history.lost) == (1, 0)


def test_a_closed_history_is_one_file(store):
    assert [path.name for path in store(update(records=[event(T0_S)])).iterdir()] == [FILE_NAME]


@pytest.mark.parametrize(("damage", "words"), [("junk", "not a database"), ("version", "schema version 99")])
def test_a_file_that_is_not_this_history_is_refused_and_left_alone(store, capsys, damage, words):
    path = store(update(records=[event(T0_S)])) / FILE_NAME
    if damage == "junk":
        path.write_bytes(b"junk" * 1000)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(InputError, match=words):
        History(path, 90, 100)
    assert main(["report", "--state-dir", str(path.parent)]) == 2
    assert words in capsys.readouterr().err
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--state-dir", "nowhere"], "holds no history"),
        (["--since", "last week"], "write an age"),
        (["--since", "1800000000000"], "Unix seconds"),
        (["--since", "1h", "--until", "2h"], "earlier than --until"),
        (["--json", "--csv"], "choose one"),
    ],
)
def test_a_bad_query_gets_one_message(store, capsys, options, words):
    assert main(["events", "--state-dir", str(store()), *options]) == 2
    assert words in capsys.readouterr().err


def test_times_read_as_people_write_them():
    assert parse_time("2027-01-15T08:00Z") == parse_time("1.8e9") == parse_time(1800000000) == T0_S
    assert parse_time("20270115") == parse_time("2027-01-15") == parse_time("2027-01-15 00:00")
    assert parse_time("now") - parse_time("1.5h") == approx(5400, abs=60)


def test_recent_activity_covers_five_minutes_and_then_lapses(monkeypatch):
    activity = recent.Recent()
    for minute in range(10):
        start_s = T0_S + 60 * minute
        activity.add(
            batch_of(update(runs=[run(start_s, 1.28)], records=[event(start_s, 1.28 if minute < 4 else 0.32)]))
        )
    assert astuple(activity.of(HZ)) == approx((0.25, 60 / 1.28, start_s + 0.32), abs=1e-3)
    monkeypatch.setattr(recent, "RECENT_S", 0)
    assert astuple(activity.of(HZ)) == (None, None, start_s + 0.32)


@given(st.text() | st.text("0123456789.:-+eTZ dhw", max_size=30) | st.datetimes().map(str) | st.floats())
def test_any_text_is_a_usable_time_or_gets_the_remedy(text):
    try:
        assert iso_time(parse_time(text))
    except ValueError as error:
        assert "write an age" in str(error)

import csv
import io
import time
from html.parser import HTMLParser

import numpy as np
import pytest
from pytest import approx

from sensed.cli.main import main
from sensed.outputs.report import summary
from tests.outputs.feeding import HZ, T0_S, event, health, run, update
from tests.outputs.month import NOISY_HZ, write_history

OTHER_HZ = HZ + 200_000


def test_unknown_time_is_coverage_and_not_vacancy(store, ask):
    runs = [run(T0_S, 6), run(T0_S + 6, 48, receivers=()), run(T0_S + 54, 6)]
    folder = store(update(runs=runs, records=[event(T0_S + 1, 3), event(T0_S + 55, 2, leakage_from_hz=OTHER_HZ)]))
    (channel,) = ask("report", folder, "--since", T0_S, "--until", T0_S + 60)
    assert (channel["type"], channel["channel_hz"], channel["events"]) == ("channel", HZ, 1)
    assert [channel[name] for name in ("observed_s", "occupancy", "coverage")] == approx([12, 0.25, 0.2], rel=1e-3)


def test_the_default_span_is_the_last_day_and_anything_ahead_of_the_clock(store, capsys):
    starts_s = time.time() + 3600 * np.array([-25.0, -23, 2])
    folder = store(update(runs=[run(at_s, 1) for at_s in starts_s], records=[event(at_s) for at_s in starts_s]))
    assert main(["report", "--state-dir", str(folder)]) == 0
    assert '"events": 2, ' in capsys.readouterr().out


def test_a_span_may_start_and_end_inside_periods(store, ask):
    starts_s = T0_S + 60 * np.arange(50.0)
    folder = store(update(runs=[run(at_s, 0.128) for at_s in starts_s], records=[event(at_s) for at_s in starts_s]))
    for first, last, counts in (7, 41, [8, 15, 11]), (2, 5, [3]), (15, 30, [15]), (14, 16, [1, 1]):
        (channel,) = ask("report", folder, "--since", T0_S + 60 * first, "--until", T0_S + 60 * last)
        assert [period["events"] for period in channel["periods"]] == counts


def test_busy_hour_trend_durations_and_strengths(store, ask):
    duties = [0.1, 0.1, 0.1, 0.5, 0.6, 0.5, 0.4, 0.1, 0.1, 0.1]
    runs = [run(T0_S + 900 * i, 1.28, floor_dbfs=-40 + i / 3) for i in range(10)]
    events = [event(T0_S + 900 * i, 1.28 * duty, i) for i, duty in enumerate(duties)]
    # A moment that is wholly occupied, hours later, is too little to be the busy hour.
    runs.append(run(T0_S + 900 * 27, 0.0128, floor_dbfs=-31))
    (channel,) = ask("report", store(update(runs=runs, records=[*events, event(T0_S + 900 * 27, 0.0128, 30)])))
    assert (channel["busy_hour"], channel["busy_hour_occupancy"]) == ("2027-01-15T08:45:00.000Z", approx(0.5, abs=1e-4))
    assert (channel["floor_trend_db"], channel["gain_db"]) == (approx(9, abs=0.01), 30)
    assert (channel["duration_median_s"], channel["duration_max_s"]) == (0.128, 0.768)
    assert (channel["snr_p10_db"], channel["snr_median_db"], channel["snr_max_db"]) == (1, 5, 30)


@pytest.mark.parametrize("pattern", ["periodic", "bursts"])
@pytest.mark.parametrize("sample", [5000, 150])
def test_the_collision_chance_is_that_of_packets_thrown_at_the_traffic(store, ask, monkeypatch, pattern, sample):
    monkeypatch.setattr(summary, "SAMPLE_EVENTS", sample)
    index = np.arange(1, 400)
    starts_s = index * 0.15 if pattern == "periodic" else index // 10 * 1.5 + index % 10 * 0.02
    folder = store(update(runs=[run(T0_S, 60)], records=[event(T0_S + at_s, 0.005) for at_s in starts_s]))
    sent_s = np.arange(0, 60, 0.003)[:, None]
    met = ((sent_s < starts_s + 0.005) & (sent_s + 0.1 > starts_s)).any(axis=1).mean()
    (channel,) = ask("report", folder, "--airtime", 0.1)
    assert channel["collision_chance"] == approx(met, abs=0.003 if sample > 400 else 0.02)


@pytest.mark.parametrize("noisy_receiver", ["a", "b"], ids=["one receiver", "a receiver each"])
def test_an_empty_channel_under_steady_noise_never_ranks_first(store, ask, noisy_receiver):
    runs = [run(T0_S, 2), run(T0_S, 2, hz=OTHER_HZ, floor_dbfs=-36, receivers=(noisy_receiver,))]
    folder = store(update(runs=runs, records=[event(T0_S, 1)], receivers=[health("a"), health("b")]))
    busy, noisy = ask("report", folder)
    assert (busy["rank"], noisy["rank"], noisy["occupancy"]) == (1, 2, 0)
    assert "steady noise: the floor is 4.0 dB over" in noisy["reasons"][0]


def test_ranking_is_not_misled_by_gain_filter_droop_or_a_brief_look(store, ask):
    channels = [HZ + 200_000 * i for i in range(6)]
    floors_dbfs = np.array([-42.5, -40, -40, -40, -40, -40])
    runs = [run(T0_S, 5, hz=hz, floor_dbfs=floor) for hz, floor in zip(channels[:5], floors_dbfs, strict=False)]
    runs += [run(T0_S, 0.1, hz=channels[5]), run(T0_S + 5, 5, hz=channels[1], floor_dbfs=-25, receivers=("loud",))]
    events = [event(T0_S, 1 if hz != channels[1] else 0.1, hz=hz) for hz in channels[:5]]
    report = ask("report", store(update(runs=runs, records=events, receivers=[health(), health("loud", gain_db=45)])))
    assert (report[1]["rank"], report[5]["rank"]) == (1, 6)
    assert not any("steady noise" in reason for channel in report for reason in channel["reasons"])


def test_by_receiver_splits_by_who_heard(store, ask):
    events = [event(T0_S, 0.5, 20, heard="ab"), event(T0_S + 1, 0.5, 5, heard="b")]
    folder = store(update(runs=[run(T0_S, 2, receivers=("a", "b"), floor_dbfs=[-40, -30])], records=events))
    rows = ask("report", folder, "--by", "receiver")
    assert [(row["receiver"], row["events"], row["floor_dbfs"]) for row in rows] == [("a", 1, -40), ("b", 2, -30)]
    assert [row["occupancy"] for row in rows] == approx([0.25, 0.5], abs=0.001)


def test_folders_merge_and_stay_apart_by_receiver(store, ask):
    north = store(update(runs=[run(T0_S, 6)], records=[event(T0_S + 2, 3)]), folder="north/sensed")
    south = store(update(runs=[run(T0_S, 12)], records=[event(T0_S + 1, 1.5)]), folder="south #?/sensed")
    more = ("--state-dir", south, "--state-dir", south, "--since", T0_S, "--until", T0_S + 60)
    (channel,) = ask("report", north, *more)
    assert [channel[name] for name in ("events", "occupancy", "coverage")] == approx([2, 0.25, 0.15], rel=1e-3)
    places = [row["receiver"] for row in ask("report", north, *more, "--by", "receiver")]
    assert places == ["north/sensed/a", "south #?/sensed/a"]
    assert [found["site"] for found in ask("events", north, *more)] == ["south #?/sensed", "north/sensed"]


def test_names_stay_text_in_csv_and_html(store, ask, tmp_path):
    name = '=1+1,"<script src=x>'
    folder = store(update(runs=[run(T0_S, 1, receivers=(name,))], records=[event(T0_S, 0.5, -3, heard=[name])]))
    (row,) = csv.DictReader(io.StringIO(ask("report", folder, "--csv", "--by", "receiver")))
    assert (row["receiver"], row["snr_median_db"], float(row["occupancy"])) == (f"'{name}", "-3.0", approx(0.5, 0.01))
    (row,) = csv.DictReader(io.StringIO(ask("events", folder, "--csv")))
    assert row["heard"] == f"'{name}"

    ask("report", folder, "--by", "receiver", "--html", tmp_path / "report.html")
    tags, links, texts = [], [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: (
        tags.append(tag),
        links.extend(value for key, value in attributes if key in ("src", "href")),
    )
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert ("script" in tags, tags.count("svg"), links, name in texts) == (False, 3, ["data:,"], True)


def test_two_days_of_eight_channels_in_every_layout(tmp_path, ask):
    write_history(tmp_path, T0_S, days=2, events_a_day=3000)
    report = ask("report", tmp_path)
    assert sum(channel["events"] for channel in report) == len(ask("events", tmp_path))
    assert max(report, key=lambda channel: channel["rank"])["channel_hz"] == NOISY_HZ
    assert len(ask("report", tmp_path, "--csv", "--periods").splitlines()) == 1 + 8 * 2 * 96
    table = ask("report", tmp_path, "--table")
    assert "8. 867.500 MHz: steady noise" in table
    assert f"{report[0]['occupancy']:.2%}" in table


def test_an_empty_span_says_where_the_data_is(store, ask, caplog, tmp_path):
    folder = store(update(runs=[run(T0_S, 1)]))
    assert ask("report", folder, "--until", 1000, "--html", tmp_path / "empty.html", "--json") == []
    assert "runs from 2027-01-15T08:00" in caplog.text

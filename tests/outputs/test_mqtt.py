import json
import re
import signal
import subprocess

import pytest
from pytest import approx

from sensed.errors import InputError
from sensed.lab.processes import free_port, wait_for
from sensed.outputs.history.recent import Recent
from sensed.outputs.history.tally import Tally
from sensed.outputs.mqtt import output
from sensed.outputs.mqtt.repeats import Repeats
from sensed.outputs.settings import OutputOptions
from tests.outputs.feeding import HZ, T0_S, event, run, status, update

TOPIC = f"site/one/{HZ}"
QUIET = update(status(T0_S + 100))


@pytest.fixture
def connect():
    opened = []

    def connect(url, **options):
        tally, recent = Tally(), Recent()
        tally.add(update(runs=[run(T0_S, 6.4)], records=[event(T0_S + 1, 1.6)]))
        recent.add(tally.take())
        opened.append(output.Mqtt(url, OutputOptions(**options), recent))
        return opened[-1]

    yield connect
    for mqtt in opened:
        mqtt.close()


def feed_until(mqtt, latest, condition):
    wait_for(lambda: mqtt.handle(latest) or condition())


def starts_s(messages):
    return [json.loads(text)["start_s"] - T0_S for topic, text in messages if topic == f"{TOPIC}/event"]


def bursts_of(events, gap_s=0.2, min_snr_db=None, length_s=30):
    repeats, bursts, waiting = Repeats(gap_s, min_snr_db), [], list(events)
    for step in range(100 * length_s):
        now_s = step / 100
        ended = [one for one in waiting if one.start_s + one.duration_s <= now_s]
        waiting = waiting[len(ended) :]
        ongoing = waiting[0] if waiting and waiting[0].start_s + 0.02 < now_s else None
        bursts += repeats.process(update(status(now_s, open_event=ongoing), records=ended))
    at_once = Repeats(gap_s, min_snr_db).process(update(status(length_s), records=events))
    assert bursts == at_once
    return [(approx(one.event.start_s), approx(one.event.duration_s), one.repeats, one.event.snr_db) for one in bursts]


def test_a_remotes_repeats_are_one_message():
    press = [event(1 + 0.25 * i, 0.06, 10 + i % 4) for i in range(10)]
    assert bursts_of([*press, event(5, 1), event(6.1, 2)]) == [(1, 2.31, 10, 13), (5, 3.1, 2, 10)]
    assert len(bursts_of(press, gap_s=0)) == 10


def test_weak_events_and_leakage_neither_count_nor_join():
    events = [event(1), event(1.15, snr_db=2), event(1.3, leakage_from_hz=1), event(1.45)]
    assert bursts_of(events, min_snr_db=5) == [(1, 0.05, 1, 10), (1.45, 0.05, 1, 10)]


def test_a_channel_that_is_never_quiet_still_gives_messages():
    assert [repeats for _, _, repeats, _ in bursts_of([event(i / 8) for i in range(200)])] == [80, 80, 40]


def test_home_assistant_finds_sensors_whose_topics_and_keys_exist(mosquitto, connect):
    mosquitto.start()
    messages, mqtt = mosquitto.listen(), connect(mosquitto.url)
    feed_until(mqtt, QUIET, lambda: ("site/one/availability", "online") in messages)
    configs = {topic: json.loads(text) for topic, text in mosquitto.listen() if topic.startswith("homeassistant/")}
    values = {}
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
        assert [dict(messages)[entry["topic"]] for entry in config["availability"]] == ["online", "online"]
        key = re.fullmatch(r"{{ value_json\.(\w+) }}", config["value_template"])[1]
        values[config["name"]] = json.loads(dict(messages)[config["state_topic"]])[key]
    assert values == {"Occupancy": 25, "Events": 9.38, "Noise floor": -40, "Last heard": "2027-01-15T08:00:02.600Z"}
    assert len({config["unique_id"] for config in configs.values()}) == 4

    for state in ["occupied", "vacant"] * 10:
        feed_until(mqtt, update(status(T0_S, state)), lambda state=state: dict(messages)[f"{TOPIC}/state"] == state)
    assert [topic for topic, _ in messages].count(f"{TOPIC}/summary") == 1


def test_unknown_is_unavailable_and_so_is_a_centre_that_has_left(mosquitto, connect, monkeypatch):
    monkeypatch.setattr(output, "UNAVAILABLE_AFTER_S", 0.1)
    mosquitto.start()
    messages, mqtt = mosquitto.listen(), connect(mosquitto.url, mqtt_discovery="off")
    for state, availability in ("vacant", "online"), ("unknown", "offline"), ("vacant", "online"):
        wanted = {f"{TOPIC}/state": state, f"{TOPIC}/availability": availability}
        feed_until(mqtt, update(status(T0_S, state)), lambda wanted=wanted: wanted.items() <= dict(messages).items())
    mqtt.close()
    wait_for(lambda: dict(messages)["site/one/availability"] == "offline")
    assert dict(mosquitto.listen()) == {
        **{"ready": "", "site/one/availability": "offline"},
        **{f"{TOPIC}/state": "unknown", f"{TOPIC}/availability": "offline"},
    }


def test_a_broker_that_starts_late_and_restarts_is_told_everything_again(mosquitto, connect):
    mqtt = connect(mosquitto.url)
    for round_ in range(2):
        mqtt.handle(update(status(T0_S + 100), records=[event(T0_S + round_)]))
        mosquitto.start()
        messages = mosquitto.listen()
        feed_until(mqtt, QUIET, lambda messages=messages: ("site/one/availability", "online") in messages)
        assert starts_s(messages) == [round_]
        retained = dict(mosquitto.listen())
        assert (retained[f"{TOPIC}/state"], sum(topic.endswith("/config") for topic in retained)) == ("vacant", 4)
        wait_for(lambda: mqtt._broker.accepting and not mqtt._broker._unacknowledged)
        mosquitto.stop()
        wait_for(lambda: not mqtt._broker.accepting)
    assert mqtt.lost == 0


def test_a_broker_that_hangs_gets_a_bounded_backlog_and_the_rest_is_counted(mosquitto, connect, monkeypatch):
    monkeypatch.setattr(output, "MAX_WAITING_EVENTS", 50)
    mosquitto.start()
    messages, mqtt = mosquitto.listen(), connect(mosquitto.url, mqtt_merge_gap=0)
    feed_until(mqtt, QUIET, lambda: ("site/one/availability", "online") in messages)
    mosquitto.process.send_signal(signal.SIGSTOP)
    for second in range(1000):
        mqtt.handle(update(status(T0_S + second), records=[event(T0_S + second)]))
    assert mqtt.lost == 1000 - 50 - 100
    mosquitto.process.send_signal(signal.SIGCONT)
    feed_until(mqtt, QUIET, lambda: 999 in starts_s(messages))
    assert len(set(starts_s(messages))) + mqtt.lost == 1000


def test_an_event_is_not_delivered_long_after_its_time(connect, monkeypatch):
    monkeypatch.setattr(output, "MAX_EVENT_AGE_S", 0.05)
    mqtt = connect(f"mqtt://127.0.0.1:{free_port()}")
    mqtt.handle(update(records=[event(T0_S)]))
    feed_until(mqtt, QUIET, lambda: mqtt.lost)
    assert mqtt.lost == 1


def test_tls_and_credentials(mosquitto, connect, tmp_path, caplog):
    port, password = free_port(), "s3cr@t/#"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker -keyout key -out ca"
    )
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "me", password], check=True)
    files = {"certfile": "ca", "keyfile": "key", "password_file": "users"}
    mosquitto.start(f"listener {port} 127.0.0.1", *(f"{key} {tmp_path / name}" for key, name in files.items()))
    messages, where, ca = mosquitto.listen(), f"127.0.0.1:{port}", tmp_path / "ca"

    connect(f"mqtts://me@{where}/untrusted", mqtt_password=password)
    connect(f"mqtts://me:s3crumb@{where}/wrong", mqtt_ca=ca)
    wait_for(lambda: "Check --mqtt-ca" in caplog.text and "Check the user" in caplog.text)
    for root, mqtt in {
        "apart": connect(f"mqtts://me@{where}/apart", mqtt_password=password, mqtt_ca=ca),
        "inside": connect(f"mqtts://me:s3cr%40t%2F%23@{where}/inside", mqtt_ca=ca),
    }.items():
        feed_until(mqtt, QUIET, lambda root=root: (f"{root}/availability", "online") in messages)
    assert {topic.partition("/")[0] for topic, _ in messages} == {"ready", "homeassistant", "apart", "inside"}
    assert "s3cr" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        *("127.0.0.1:1883", "http://127.0.0.1", "mqtt://", "mqtt://127.0.0.1:port", "mqtt://127.0.0.1/a/+"),
        *("mqtt://me:s3cret/x@127.0.0.1", "mqtt://me:12/s3cret@127.0.0.1", "mqtt://me:s3cret#@127.0.0.1"),
    ],
)
def test_a_bad_url_is_refused_without_showing_it(connect, url):
    with pytest.raises(InputError, match="--mqtt") as refusal:
        connect(url)
    assert "s3cret" not in str(refusal.value)

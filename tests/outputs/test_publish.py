import json

import pytest
import zmq

from sensed.errors import InputError
from sensed.outputs import publish
from sensed.records import State
from tests.outputs.feeding import HZ, T0_S, event, status, update


@pytest.fixture
def endpoint(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('pub')}/s"


@pytest.fixture
def publisher(endpoint, monkeypatch):
    monkeypatch.setattr(publish, "MAX_BACKLOG", 50)
    publisher = publish.Publisher(endpoint)
    yield publisher
    publisher.close()


@pytest.fixture
def subscribe(publisher, endpoint):
    """Join, and give the socket with the first record that it gets."""
    context = zmq.Context()

    def subscribe(topic=""):
        socket = context.socket(zmq.SUB)
        socket.rcvtimeo, socket.rcvhwm = 30_000, 50
        socket.subscribe(topic)
        socket.connect(endpoint)
        for _ in range(3000):
            publisher.handle(update(status(T0_S + 9, "occupied", since_s=T0_S)))
            if socket.poll(10):
                break
        return socket, json.loads(socket.recv_multipart()[1])

    yield subscribe
    context.destroy(linger=0)


def test_each_late_subscriber_gets_the_present_state_and_then_its_topics(publisher, subscribe):
    sockets = []
    for _ in range(2):
        socket, first = subscribe("state")
        sockets.append(socket)
        assert (first["state"], first["start_s"], first["repeat"]) == ("occupied", T0_S, True)
    publisher.handle(update(records=[event(T0_S), State(HZ, T0_S + 10, "vacant")]))
    topic, body = socket.recv_multipart()
    assert (topic, json.loads(body)["state"], json.loads(body)["seq"]) == (b"state 868100000", "vacant", 1)


def test_a_subscriber_that_stops_reading_costs_the_others_nothing(publisher, subscribe):
    stalled, _ = subscribe()
    healthy, _ = subscribe()
    for batch in range(500):
        publisher.handle(update(records=[event(T0_S)] * 10))
        assert [json.loads(healthy.recv_multipart()[1])["seq"] for _ in range(10)][-1] == 10 * batch + 9
    assert publisher.lost > 0
    stalled.close()


def test_an_address_that_is_open_to_others_or_taken_is_refused():
    with pytest.raises(InputError, match="only loopback"):
        publish.Publisher("tcp://*:5556")
    with zmq.Context() as context, context.socket(zmq.PUB) as other:
        port = other.bind_to_random_port("tcp://127.0.0.1")
        with pytest.raises(InputError, match="Choose another --publish"):
            publish.Publisher(f"tcp://127.0.0.1:{port}")

"""Debian's own rtl_tcp, on the fake library."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

from sensed.errors import InputError
from sensed.lab.processes import free_port
from sensed.sources import clock, rtl_tcp
from sensed.sources.radio import open_radio
from tests.sources.listening import TIMEOUT_S, Listener, running


def radio(port, **how):
    return closing(open_radio(**{"rtl_tcp": f"127.0.0.1:{port}", "rate_hz": 2.4e6, "center_hz": 867.8e6} | how))


def once_listening(port, **how):
    deadline_s = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return radio(port, **how)
        except InputError as error:
            if "cannot reach" not in str(error) or time.monotonic() > deadline_s:
                raise
            time.sleep(0.02)


def server(port):
    return running("rtl_tcp", "-a", "127.0.0.1", "-p", port)


@contextmanager
def imitation(serve):
    """For peers that the real one cannot be made to be."""

    def accept():
        with listening.accept()[0] as client:
            serve(client)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        yield listening.getsockname()[1]
        thread.join(TIMEOUT_S)


def test_it_is_tuned_streams_unbroken_and_is_rejoined_after_a_restart(dongles):
    port = free_port()
    with server(port) as first, once_listening(port, gain_db=40.2, ppm=-7, bias_tee=True) as source:
        heard = Listener(source).read(1.5)
        assert heard.breaks() == 0
        last = {name: dongles.calls(name)[-1] for name in ("rate", "frequency", "gain", "ppm", "bias_tee")}
        assert last == {"rate": 2_400_000, "frequency": 867_800_000, "gain": 402, "ppm": -7, "bias_tee": 1}
        assert (dongles.calls("tuner_gain_mode")[-1], dongles.calls("agc_mode")[-1]) == (1, 0)
        first.kill()
        heard.until_notice("radio_lost")
        assert "cannot reach" in heard.until_notice("radio_absent")
        with server(port):
            heard.until_notice("radio_back")
            heard.read(0.3)
    assert heard.breaks() == 1
    assert dongles.calls("gain").count(402) == 2


def test_a_second_client_and_an_impossible_frequency_are_refused(dongles, monkeypatch):
    port = free_port()
    with server(port), once_listening(port), monkeypatch.context() as patch:
        patch.setattr(rtl_tcp, "CONNECT_S", 0.3)
        with pytest.raises(InputError, match="one client at a time"):
            radio(port)
    with server(port := free_port()), pytest.raises(InputError, match="R820T tuner cannot tune"):
        once_listening(port, center_hz=2.4e9)


def test_a_wrong_address_is_named():
    web_server = imitation(lambda client: client.sendall(b"HTTP/1.1 400 Bad Request\r\n"))
    with web_server as port, pytest.raises(InputError, match="is not rtl_tcp"):
        radio(port)
    with pytest.raises(InputError, match="takes HOST:PORT"):
        radio("port")


def test_a_server_that_ignores_the_rate_is_found_out_and_odd_reads_keep_i_and_q_apart(monkeypatch):
    monkeypatch.setattr(clock, "RATE_SPAN_S", 1.0)

    def serve(client):
        data = b"RTL0" + bytes(8) + b"\0\xff" * 20_000_000
        with suppress(OSError):
            for at in range(0, len(data), 10_001):
                client.sendall(data[at : at + 10_001])
                time.sleep(0.01)

    with imitation(serve) as port, radio(port, rate_hz=960e3) as source:
        heard = Listener(source)
        assert "not 960 kS/s" in heard.until_notice("wrong_rate")
    assert set(heard.counter()) == {0xFF00}

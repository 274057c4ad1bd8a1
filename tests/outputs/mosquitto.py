"""Debian's broker on a free loopback port, and a client that keeps all that it is sent."""

import os
import shutil
import socket
import subprocess

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from sensed.lab.processes import free_port, wait_for


class Mosquitto:
    def __init__(self, folder):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            pytest.skip("mosquitto is not installed")
        self.port, self.process = free_port(), None
        self._config, self._listeners = folder / "mosquitto.conf", []
        self.url = f"mqtt://127.0.0.1:{self.port}/site/one"

    def start(self, *more_config):
        lines = ["user root", "per_listener_settings true", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        self._config.write_text("\n".join([*lines, *more_config, ""]))
        self.process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_for(self._answers)

    def listen(self):
        """A growing list of (topic, text), in which the retained messages come first."""
        messages, client = [], Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        client.subscribe("#")
        client.publish("ready", "")
        wait_for(lambda: ("ready", "") in messages)
        self._listeners.append(client)
        return messages

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        while self._listeners:
            self._listeners.pop().disconnect()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

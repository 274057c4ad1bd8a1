"""The connection to a broker. It reconnects by itself, and nothing here waits for the network but `close`."""

import logging
import queue
import socket
import ssl
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from sensed.errors import InputError
from sensed.outputs.mqtt.discovery import node_id
from sensed.outputs.settings import OutputOptions

KEEPALIVE_S = 10
MAX_UNACKNOWLEDGED = 100
_PORTS = {"mqtt": 1883, "mqtts": 8883}

log = logging.getLogger(__name__)


class Broker:
    def __init__(self, url_text: str, settings: OutputOptions) -> None:
        try:
            url = urlsplit(url_text)
            host, port = url.hostname or "", url.port or _PORTS[url.scheme]
            if url.scheme not in _PORTS or not host.encode("idna") or url.query or "#" in url_text or "@" in url.path:
                raise ValueError
        except (ValueError, KeyError):
            # Not the URL itself, which may hold a password.
            raise InputError(
                "write --mqtt as mqtt://[USER@]HOST[:PORT][/TOPIC] or mqtts://..., with the password in "
                "SENSED_MQTT_PASSWORD."
            ) from None
        self.root = unquote(url.path).strip("/") or f"sensed/{socket.gethostname()}"
        if set(self.root) & set("+#") or not self.root.isprintable():
            raise InputError("the topic in --mqtt may not hold + or #. Choose another.")
        self.connections = 0
        self._caught_up = False
        self.left_behind: queue.SimpleQueue[str] = queue.SimpleQueue()
        """Channels for which the broker holds a retained state, perhaps from a centre that was killed."""
        self._where, self._trouble = f"{host}:{port}", ""
        self._unacknowledged: list[MQTTMessageInfo] = []

        # A lasting id makes a restarted centre replace its old session, whose will might otherwise come after "online".
        client = self._client = Client(CallbackAPIVersion.VERSION2, node_id(self.root))
        password = settings.mqtt_password.get_secret_value() if settings.mqtt_password else unquote(url.password or "")
        if url.username:
            client.username_pw_set(unquote(url.username), password or None)
        elif password:
            raise InputError("an MQTT password needs a user. Write --mqtt as mqtt://USER@HOST.")
        if url.scheme == "mqtts":
            try:
                client.tls_set_context(ssl.create_default_context(cafile=settings.mqtt_ca))
            except OSError as error:
                raise InputError(f"--mqtt-ca {settings.mqtt_ca}: {error.strerror}. Give a PEM certificate.") from None
        elif settings.mqtt_ca:
            raise InputError("--mqtt-ca is for TLS. Write --mqtt as mqtts://HOST.")
        client.will_set(f"{self.root}/availability", "offline", qos=1, retain=True)
        client.max_inflight_messages_set(MAX_UNACKNOWLEDGED)
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_message = self._on_disconnect, self._on_message
        client.on_unsubscribe = self._on_unsubscribe
        client.connect_async(host, port, KEEPALIVE_S)
        client.loop_start()

    @property
    def ready(self) -> bool:
        """Connected, and all that was sent has left: a broker that hangs gets no more."""
        return self._caught_up and self._client.is_connected() and not self._client.want_write()

    def send(self, topic: str, payload: str, *, retain: bool) -> None:
        """At most once. paho would repeat a QoS 1 message after reconnecting, perhaps over a newer retained one."""
        self._client.publish(topic, payload, retain=retain)

    @property
    def accepting(self) -> bool:
        """Connected, and acknowledging what `deliver` sends."""
        self._unacknowledged = [info for info in self._unacknowledged if not info.is_published()]
        return len(self._unacknowledged) < MAX_UNACKNOWLEDGED and self._client.is_connected()

    def deliver(self, topic: str, payload: str) -> None:
        """At least once: if the connection breaks, paho keeps the message for the next."""
        info = self._client.publish(topic, payload, qos=1)
        if info.rc == MQTTErrorCode.MQTT_ERR_SUCCESS:
            self._unacknowledged.append(info)

    def close(self) -> None:
        """A clean disconnection cancels the will, so say "offline" first."""
        self._client.on_disconnect = self._client.on_connect_fail = None
        with suppress(RuntimeError):
            goodbye = self._client.publish(f"{self.root}/availability", "offline", qos=1, retain=True)
            goodbye.wait_for_publish(1.0)
        self._client.disconnect()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure:
            self._complain(f"refused the connection ({reason}). Check the user and SENSED_MQTT_PASSWORD")
            return
        log.info("publishing to the MQTT broker at %s, under %s", self._where, self.root)
        self._trouble = ""
        # The broker answers in order, so its retained states are all here once it confirms the second request.
        client.subscribe(f"{self.root}/+/state")
        client.unsubscribe(f"{self.root}/+/state")

    def _on_unsubscribe(self, *_: Any) -> None:
        self.connections += 1
        self._caught_up = True

    def _on_connect_fail(self, _client: Client, _data: Any) -> None:
        # paho calls this while it handles the error.
        error = sys.exception()
        remedy = "Check --mqtt-ca and the host's name" if isinstance(error, ssl.SSLError) else "Check --mqtt"
        self._complain(f"cannot be reached ({error}). {remedy}")

    def _on_disconnect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        self._caught_up = False
        if not self._trouble:
            self._complain(f"is gone ({reason}). Check it, and that no other centre uses the topic {self.root}")

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        if message.retain:
            self.left_behind.put(message.topic.split("/")[-2])

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("the MQTT broker at %s %s. Sensing goes on, and so do the attempts.", self._where, trouble)
        self._trouble = trouble

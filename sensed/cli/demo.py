"""`sensed demo`."""

import socket

from pydantic import Field

from sensed.settings import HttpOptions, split_address


class Settings(HttpOptions):
    duration: float = Field(20, ge=2, le=86_400)
    """Seconds to run for."""


def main(settings: Settings) -> None:
    from sensed.lab import demo
    from sensed.service import signals

    http = settings.http
    if "http" not in settings.model_fields_set:
        try:
            socket.create_server(split_address(http)).close()
        except OSError:  # a real centre may be running
            http = "127.0.0.1:0"
    token = {"SENSED_HTTP_TOKEN": settings.http_token.get_secret_value()} if settings.http_token else {}
    with signals() as requests:
        demo.run(settings.duration, http, token, requests)

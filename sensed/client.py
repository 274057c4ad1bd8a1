"""Ask a running centre. This module needs only the standard library."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from sensed.errors import InputError, RunError
from sensed.units import parse_hz

MAX_AGE_S = 0.5
"""The oldest decision that may give a yes, unless the caller says otherwise."""
KEEPALIVE_S = 5.0
"""The longest silence on a healthy event stream."""


@dataclass(frozen=True, slots=True)
class Answer:
    """May I transmit? True or false like its verdict."""

    channel_hz: int
    verdict: bool
    age_s: float | None
    """Of the decision behind the verdict, or None where there is none."""
    cause: str
    """vacant, occupied, leakage, too_soon, insensitive, stale, unknown, unwatched or unreachable."""
    reason: str

    def __bool__(self) -> bool:
        return self.verdict


class Client:
    """`address` is HOST:PORT or a URL. It and the token default to SENSED_HTTP and SENSED_HTTP_TOKEN."""

    def __init__(self, address: str | None = None, token: str | None = None, timeout_s: float = 2.0) -> None:
        address = address or os.environ.get("SENSED_HTTP") or "127.0.0.1:9555"
        self._url = urlsplit(address if "://" in address else f"http://{address}")
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise InputError("give the centre's HTTP address, such as 127.0.0.1:9555")
        token = token or os.environ.get("SENSED_HTTP_TOKEN")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout_s = timeout_s

    def check(self, channel: float | str, max_age_s: float = MAX_AGE_S) -> Answer:
        """Whether the channel centred on `channel` is free now. A centre that does not answer is a no, not an error."""
        channel_hz, asked_s = round(parse_hz(str(channel))), time.monotonic()
        try:
            with self._get("check", self._timeout_s, channel=channel_hz, max_age=max_age_s) as response:
                fields = json.load(response)
                answer = Answer(*(fields[name] for name in Answer.__match_args__))
        except RunError as error:
            return Answer(channel_hz, False, None, "unreachable", str(error))
        if answer.age_s is None:
            return answer
        # The answer has aged on its way here, by the round trip at most.
        answer = replace(answer, age_s=round(answer.age_s + time.monotonic() - asked_s, 4))
        if answer and (answer.age_s or 0) > max_age_s:
            return replace(answer, verdict=False, cause="stale", reason="the centre's answer came too late")
        return answer

    def status(self) -> dict[str, Any]:
        """Every channel and receiver as of now. Raises RunError if the centre does not answer."""
        with self._get("status", self._timeout_s) as response:
            return dict(json.load(response))

    def records(self) -> Iterator[dict[str, Any]]:
        """Each channel's present state, then records as they come. Raises RunError when the centre goes away."""
        with self._get("stream", 3 * KEEPALIVE_S) as response:
            for line in response:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])
            raise ConnectionError("it closed the stream")

    @contextmanager
    def _get(self, name: str, timeout_s: float, **query: float) -> Iterator[HTTPResponse]:
        # Not urllib.request, which would send a question for the loopback address to the environment's proxy.
        url = self._url
        where = url.netloc.rpartition("@")[2]
        try:
            connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
            with closing(connect(where, timeout=timeout_s)) as connection:
                connection.request(
                    "GET", f"{url.path.rstrip('/')}/api/{name}?{urlencode(query)}", headers=self._headers
                )
                response = connection.getresponse()
                if response.status == 401:
                    raise RunError(f"the centre at {where} wants its token; set SENSED_HTTP_TOKEN")
                if response.status != 200:
                    raise RunError(f"{where} answered {response.status} {response.reason}")
                yield response
        except OSError as error:
            cause = error.strerror or error
            raise RunError(f"no answer from a centre at {where} ({cause}); is `sensed fusion` running?") from error
        except (HTTPException, ValueError, LookupError, TypeError) as error:
            raise RunError(f"{where} does not answer like a centre's --http address") from error

"""The live page and the API. Everything here only reads."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from sensed.client import MAX_AGE_S
from sensed.errors import InputError
from sensed.fusion.updates import Update
from sensed.outputs.history.reader import Reader, Window, choose_window, open_history
from sensed.outputs.history.store import DAY_S
from sensed.outputs.settings import Time
from sensed.outputs.verdict import Verdicts
from sensed.outputs.web.status import Status
from sensed.outputs.web.stream import MAX_SUBSCRIBERS, RECENT_EVENTS, TYPES, Stream
from sensed.settings import Hz, Options

MAX_EVENTS = 1000
MAX_DAYS = 32
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

Query = TypeVar("Query", bound=Options)


class _CheckQuery(Options):
    channel: Hz
    max_age: float = Field(MAX_AGE_S, gt=0)


class _StreamQuery(Options):
    types: Annotated[frozenset[str], BeforeValidator(lambda text: text.split(","))] = frozenset(
        {"event", "state", "notice"}
    )
    recent: int = Field(0, ge=0, le=RECENT_EVENTS)


class _HistoryQuery(Options):
    since: Time | None = None
    until: Time | None = None
    channel: Annotated[Hz, Field(ge=-1e15, le=1e15)] | None = None


class _EventsQuery(_HistoryQuery):
    limit: int = Field(MAX_EVENTS, ge=1, le=MAX_EVENTS)
    leakage: bool = False


class Api:
    def __init__(
        self, latest: Callable[[], Update], verdicts: Verdicts, status: Status, stream: Stream, history: Path | None
    ) -> None:
        self._latest, self._verdicts, self._status, self._stream = latest, verdicts, status, stream
        self._history = history
        self._reading = threading.Lock()

    def routes(self) -> list[BaseRoute]:
        routes: list[BaseRoute] = [
            Route("/api/check", self.check),
            Route("/api/status", self.status),
            Route("/api/stream", self.stream),
            Route("/api/events", self.events),
            Route("/api/periods", self.periods),
        ]
        for file in (files(__package__) / "static").iterdir():
            page = Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[Path(file.name).suffix])
            routes.append(Route("/" if file.name == "index.html" else f"/static/{file.name}", page, methods=["GET"]))
        return routes

    async def check(self, request: Request) -> Response:
        query = _parse(_CheckQuery, request)
        answer = self._verdicts.check(round(query.channel), query.max_age)
        return JSONResponse({"type": "check", **asdict(answer)}, headers=_HEADERS)

    async def status(self, request: Request) -> Response:
        return JSONResponse(self._status.fields(self._latest()), headers=_HEADERS)

    async def stream(self, request: Request) -> Response:
        query = _parse(_StreamQuery, request)
        if not query.types <= TYPES:
            raise _refusal(400, f"types: choose among {', '.join(sorted(TYPES))}")
        if self._stream.full:
            raise _refusal(503, f"{MAX_SUBSCRIBERS} streams are open, which is the limit; use --publish or --mqtt")
        messages = self._stream.subscribe(query.types, query.recent)
        return StreamingResponse(
            messages, headers=_HEADERS | {"X-Accel-Buffering": "no"}, media_type="text/event-stream"
        )

    # These two wait for the disk, so they are plain functions, which Starlette runs on its own threads.
    def events(self, request: Request) -> Response:
        query = _parse(_EventsQuery, request)
        with self._read(query) as (reader, window):
            found = list(islice(reader.events(window, leakage=query.leakage), query.limit + 1))
        events: list[dict[str, Any]] = [stored.fields() for stored in found[: query.limit]]
        next_since = found[-1].event.start_s if len(found) > query.limit else None
        return JSONResponse({"events": events, "next_since": next_since}, headers=_HEADERS)

    def periods(self, request: Request) -> Response:
        query = _parse(_HistoryQuery, request)
        with self._read(query) as (reader, window):
            until_s = min(window.until_s, window.since_s + MAX_DAYS * DAY_S)
            periods = reader.periods_json(Window(window.since_s, until_s, window.channels_hz))
        next_since = json.dumps(until_s if until_s < window.until_s else None)
        body = f'{{"periods":{periods},"next_since":{next_since}}}'
        return Response(body, headers=_HEADERS, media_type="application/json")

    @contextmanager
    def _read(self, query: _HistoryQuery) -> Iterator[tuple[Reader, Window]]:
        if self._history is None:
            raise _refusal(404, "this centre runs with --no-history")
        channels = [] if query.channel is None else [round(query.channel)]
        try:
            # One query at a time, so that many readers cannot crowd out the decisions.
            with self._reading, open_history(self._history) as reader:
                yield reader, choose_window([reader], query.since, query.until, channels)
        except InputError as error:
            raise _refusal(400, str(error)) from error


def _parse(model: type[Query], request: Request) -> Query:
    try:
        return model.model_validate({name: text for name, text in request.query_params.items() if name != "token"})
    except ValidationError as error:
        first = error.errors()[0]
        raise _refusal(400, f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None


def _refusal(status: int, message: str) -> HTTPException:
    return HTTPException(status, json.dumps({"error": message}), _HEADERS | {"Content-Type": "application/json"})

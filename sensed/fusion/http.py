"""The centre's HTTP server, and who may use it."""

import errno
import hashlib
import hmac
import logging
import socket
import threading
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import uvicorn
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sensed.errors import InputError
from sensed.link.address import is_loopback
from sensed.settings import HttpOptions, split_address

MIN_TOKEN_LENGTH = 16
MAX_CONNECTIONS = 256

_MAKE_TOKEN = "export SENSED_HTTP_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(16))')"


class Guard:
    """Checks the Host header on loopback, against DNS rebinding, and the token wherever there is one."""

    def __init__(self, app: ASGIApp, loopback: bool, token: str | None, port: int) -> None:
        self._app, self._loopback = app, loopback
        self._digest = _digest(token) if token else None
        self._cookie = f"sensed_{port}"  # cookies are shared between a host's ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        app = self._app
        if self._loopback and not is_loopback(_host_name(request.headers.get("host", "localhost"))):
            app = PlainTextResponse("This server answers only to localhost and 127.0.0.1.\n", 403)
        elif self._digest and scope["path"] != "/healthz":
            scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
            if self._matches(_digest(request.query_params.get("token", ""))):
                send = self._with_cookie(send)
                app = RedirectResponse("./", 303) if scope["path"] == "/" else app  # out of the address bar
            elif not (
                (scheme.lower() == "bearer" and self._matches(_digest(bearer)))
                or self._matches(request.cookies.get(self._cookie, ""))
            ):
                text = "This centre needs its token: open /?token=TOKEN, or send `Authorization: Bearer TOKEN`.\n"
                app = PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _matches(self, digest: str) -> bool:
        return hmac.compare_digest(digest.encode(), (self._digest or "").encode())

    def _with_cookie(self, send: Send) -> Send:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = f"{self._cookie}={self._digest}; Path=/; Max-Age=31536000; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        return sending


class HttpServer:
    """The constructor takes the port, so that a mistake shows before anything else has started."""

    def __init__(self, options: HttpOptions) -> None:
        host, port = split_address(options.http)
        self._loopback = is_loopback(host)
        self._token = options.http_token.get_secret_value() if options.http_token else None
        if not self._loopback and not self._token:
            raise InputError(f"--http {options.http} is open to the network, so it needs a token: {_MAKE_TOKEN}")
        if self._token and not (len(self._token) >= MIN_TOKEN_LENGTH and self._token.isascii()):
            raise InputError(f"the HTTP token needs {MIN_TOKEN_LENGTH} ASCII characters or more: {_MAKE_TOKEN}")
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (while")[0]
            remedy = "Stop what is using it, or choose" if error.errno == errno.EADDRINUSE else "Choose"
            raise InputError(f"cannot serve HTTP on {options.http}: {reason}. {remedy} another --http") from None
        self._port = self._socket.getsockname()[1]
        self.url = f"http://{options.http.rpartition(':')[0]}:{self._port}/"
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None

    def serve(self, routes: Sequence[BaseRoute], registry: CollectorRegistry, healthy: Callable[[], bool]) -> None:
        def metrics(request: Request) -> Response:
            encode, content_type = choose_encoder(request.headers.get("accept", ""))
            return Response(encode(registry), headers={"content-type": content_type})

        async def healthz(_request: Request) -> Response:
            return PlainTextResponse("ok\n") if healthy() else PlainTextResponse("the decision loop is stuck\n", 503)

        app = Starlette(routes=[Route("/metrics", metrics), Route("/healthz", healthz), *routes])
        config = uvicorn.Config(
            Guard(app, self._loopback, self._token, self._port),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,  # an address may hold the token
            server_header=False,
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self._socket],), name="http", daemon=True)
        thread.start()
        self._running = server, thread

    def close(self) -> None:
        if self._running is None:
            self._socket.close()
            return
        server, thread = self._running
        logging.getLogger("uvicorn.error").disabled = True  # it would report each open stream that it cuts
        server.should_exit = server.force_exit = True
        thread.join(1.0)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""

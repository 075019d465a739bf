"""The live page's server. It listens on loopback, and answers only its own page.

The URL contains a random secret, which other pages and other users cannot guess. The Host header must name this
server, which prevents DNS rebinding, and cross-origin requests are refused.
"""

import contextlib
import hmac
import re
import secrets
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import orjson

from hil.errors import InputError
from hil.report.live.view import LiveView
from hil.report.page import to_json

_MAX_REQUEST_BYTES = 1000
_FINAL_POLL_TIMEOUT_S = 15.0  # After the run, wait this long since the last poll for the page to fetch the result.
_UPDATES_ROUTE = re.compile(r"updates\?after=([0-9]{1,9})")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Server(ThreadingHTTPServer):
    def __init__(self, view: LiveView, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.view = view
        self.secret = secrets.token_urlsafe(16)
        self.hosts = [f"{name}:{self.server_port}" for name in ("127.0.0.1", "localhost")]


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The browser tab was closed.
            super().handle()

    def do_GET(self) -> None:
        route = self._parse_route()
        view = self.server.view
        if route == "":
            self._send_reply(HTTPStatus.OK, view.page.encode(), "text/html")
            return
        match = _UPDATES_ROUTE.fullmatch(route or "")
        if match is None:
            self._send_forbidden()
            return
        updates = view.get_updates(int(match[1]))
        self._send_reply(HTTPStatus.OK, to_json(updates), "application/json")
        if updates["result"]:
            view.result_delivered.set()

    def do_POST(self) -> None:
        if self._parse_route() != "override" or self.headers.get_content_type() != "application/json":
            self._send_forbidden()
            return
        try:
            size = int(self.headers.get("Content-Length", ""))
            if not 0 <= size <= _MAX_REQUEST_BYTES:
                raise ValueError(f"Content-Length is {size}; it must be from 0 to {_MAX_REQUEST_BYTES} bytes")
            self.server.view.overrides.request_override(orjson.loads(self.rfile.read(size)))
        except (ValueError, InputError) as error:
            self._send_reply(HTTPStatus.BAD_REQUEST, str(error).encode())
        else:
            self._send_reply(HTTPStatus.OK, b"")

    def log_message(self, format: str, *args: Any) -> None:
        """Disable request logging, which would disturb the run's terminal output and reveal the secret."""

    def _parse_route(self) -> str | None:
        """Return the path after the secret, or None if the host, the origin or the secret is wrong."""
        host = self.headers.get("Host")
        secret, slash, route = self.path[1:].partition("/")
        is_same_origin = host in self.server.hosts and self.headers.get("Origin") in (None, f"http://{host}")
        if is_same_origin and slash and hmac.compare_digest(secret.encode(), self.server.secret.encode()):
            return route
        return None

    def _send_forbidden(self) -> None:
        self._send_reply(HTTPStatus.FORBIDDEN, b"Open the whole address that hil run printed.")

    def _send_reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        for name, value in {
            **_HEADERS,
            "Content-Type": f"{content_type}; charset=utf-8",
            "Content-Length": len(body),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def serve_live_view(view: LiveView, port: int) -> Iterator[str]:
    """Serve `view` on loopback for the duration of the block, and yield its URL. `port` 0 selects a free port."""
    try:
        server = _Server(view, port)
    except OSError as error:
        raise InputError(f"`live_port=`: {port} cannot be used: {error.strerror}. Name another") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{server.hosts[0]}/{server.secret}/"
            view.result_delivered.wait(max(view.last_poll_time + _FINAL_POLL_TIMEOUT_S - time.monotonic(), 0))
        finally:
            server.shutdown()

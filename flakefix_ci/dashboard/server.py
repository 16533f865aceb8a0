"""Serves a board, or a finished report, on loopback, to whoever has its address and to nobody else.

The secret is the address's first segment. A cookie would not do: browsers send those to every port of a host, and so
to other users' servers.
"""

import contextlib
import json
import re
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import parse_qsl

from flakefix_ci.dashboard.board import Board
from flakefix_ci.domain.errors import FlakefixError, UsageError
from flakefix_ci.report.html import asset, report_policy

# Any port, so that a forwarded one works. It is the name that gives away a site which points its DNS at loopback.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "copy.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingTCPServer):
    """Serves in the background while it is entered. A text in place of a board is the one page. Port 0 is any."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, board: Board | str, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error.strerror}. Give another with --port, or none for any free one."
            ) from error
        self.board, self.token = board, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a tab was closed or reloaded
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Request lines hold the secret, and are not logged."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if not self._admits(token):
            return self._send(HTTPStatus.FORBIDDEN, "Open the whole address that flakefix printed.")
        if not slash:
            return self._send(HTTPStatus.FOUND, "", Location=f"/{token}/")
        try:
            self._route(name, dict(parse_qsl(query)))
        except (LookupError, ValueError):
            self._send(HTTPStatus.BAD_REQUEST, "There is no such run. Open the address that flakefix printed.")
        except FlakefixError as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    do_POST = do_GET

    def _admits(self, token: str) -> bool:
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        return (
            _OUR_HOST.fullmatch(host) is not None
            and (origin == f"http://{host}" or (origin is None and self.command == "GET"))
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        )

    def _route(self, name: str, query: dict[str, str]) -> None:
        board, wanted = self.server.board, int(query["run"]) if "run" in query else None
        if isinstance(board, str):
            return self._report(name, board)
        match self.command, name:
            case "GET", "":
                self._send(HTTPStatus.OK, board.page(wanted), "text/html")
            case "GET", "news":
                run, lines, state = query["seen"].split(".")
                news = board.news(wanted, int(run), int(lines), state)
                self._send(HTTPStatus.OK, json.dumps(news), "application/json")
            case "GET", _ if name in _ASSETS:
                self._send(HTTPStatus.OK, asset(name), _ASSETS[name])
            case "POST", "kill":
                if refusal := board.kill(-1 if wanted is None else wanted):
                    self._send(HTTPStatus.CONFLICT, refusal)
                else:
                    self._send(HTTPStatus.ACCEPTED, "Stopping.")
            case "GET", _ if (text := board.file(wanted, name)) is not None:
                self._send(HTTPStatus.OK, text)
            case _:
                self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _report(self, name: str, page: str) -> None:
        if (self.command, name) != ("GET", ""):
            return self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        policy = f"{report_policy()}; frame-ancestors 'none'"
        self._send(HTTPStatus.OK, page, "text/html", **{"Content-Security-Policy": policy})

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain", **more: str) -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body)), **_HEADERS, **more}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

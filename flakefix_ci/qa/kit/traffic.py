"""What a session's pages ask for and complain of."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.sync_api import BrowserContext, Dialog, Error, Page, Request, Response, Route, WebError, WebSocket

from .site import Site, origin

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_CREDENTIAL = re.compile(r"authorization|x-(csrf-?token|xsrf-token|api-key|auth-token|access-token)")
_AWAITED = ("document", "fetch", "xhr", "script", "stylesheet")
_MOST = 200
_NO_NETWORK = re.compile(r"Failed to fetch|Network ?Error|Failed to load|Loading (CSS )?chunk", re.IGNORECASE)
_PLACE = re.compile(r"(https?://\S+):(\d+):(\d+)\)?$", re.MULTILINE)


class Traffic:
    def __init__(self, context: BrowserContext, site: Site) -> None:
        self._context, self._site = context, site
        self.pending: set[Request] = set()
        self.stranded: set[Page] = set()
        """Tabs whose navigation failed."""
        self.credentials: dict[str, dict[str, str]] = {}
        """The headers by which the front end proves who it is, for each origin to which it sent them."""
        self.faults: list[str] = []
        """Server errors and uncaught exceptions."""
        self.doubts: list[str] = []
        """Uncaught exceptions that a script which we refused might have prevented."""
        self.refused: list[str] = []
        self.news: list[str] = []
        """All of that and more, until someone has read it."""
        self._denied_data = self._denied_script = False
        self._sources: dict[str, Response] = {}
        context.on("request", self._asked)
        context.on("response", self._answered)
        context.on("requestfinished", lambda request: self.pending.discard(request))
        context.on("requestfailed", self._failed)
        context.on("weberror", self._raised)
        context.on("dialog", self._prompted)
        context.on("page", self._opened)

    def forbid_writes(self) -> None:
        def gate(route: Route) -> None:
            if route.request.method in SAFE_METHODS:
                route.continue_()
            else:
                self._refuse(f"{route.request.method} {urlsplit(route.request.url).path}, as this run is read-only")
                route.abort()

        self._context.route("**/*", gate)
        # A socket with a handler that does not connect it never reaches the server.
        self._context.route_web_socket("**/*", lambda _: self._refuse("a WebSocket, as this run is read-only"))

    def _opened(self, page: Page) -> None:
        page.on("websocket", self._connected)
        page.on("console", lambda line: self._tell(f"Console error: {line.text}") if line.type == "error" else None)

    def _connected(self, socket: WebSocket) -> None:
        if not self._site.holds(socket.url):
            self._refuse(f"{origin(socket.url)}, which is outside the app")

    def _asked(self, request: Request) -> None:
        if not (where := origin(request.url)):
            return
        if where not in self._site.origins:
            self._refuse(f"{where}, which is outside the app")
            self._denied_script |= request.resource_type == "script"
            if request.is_navigation_request():
                self.pending.add(request)
        elif request.resource_type in _AWAITED:
            self.pending.add(request)
            sent = {name: value for name, value in request.headers.items() if _CREDENTIAL.fullmatch(name)}
            self.credentials.setdefault(where, {}).update(sent)

    def _failed(self, request: Request) -> None:
        self.pending.discard(request)
        with suppress(Error):  # a popup's first request has no frame yet
            navigation = request.is_navigation_request() and request.frame.parent_frame is None
            if navigation and request.failure != "net::ERR_ABORTED":
                self.stranded.add(request.frame.page)

    def _answered(self, response: Response) -> None:
        if response.request.resource_type in ("document", "script"):
            self._sources[response.url] = response
        if response.status >= 500:
            self._fault(f"{response.request.method} {urlsplit(response.url).path} answered {response.status}")

    def _raised(self, event: WebError) -> None:
        line = f"Uncaught {event.error.name or 'error'}: {event.error.message}"
        if self._denied_data and _NO_NETWORK.search(event.error.message):  # it fails through our doing
            self._tell(line)
        elif self._denied_script and self._lacks_a_global(event.error):
            _add(self.doubts, line)
            self._tell(line)
        else:
            self._fault(line)

    def _lacks_a_global(self, error: Error) -> bool:
        if error.name != "TypeError" or not re.search("undefined|not a (function|constructor)", error.message):
            return error.name == "ReferenceError"
        place = _PLACE.search(error.stack or "")
        with suppress(Error, LookupError):
            if place:
                line, column = self._sources[place[1]].body().split(b"\n")[int(place[2]) - 1], int(place[3]) - 1
                before = line.decode(errors="replace")[:column][-200:]
                return bool(re.search(r"\b(window|self|globalThis)\.([\w$]+\.)?$", before))
        return False

    def _prompted(self, dialog: Dialog) -> None:
        self._tell(f"Accepted a {dialog.type} dialog: {dialog.message}")
        dialog.accept()

    def _refuse(self, what: str) -> None:
        self._denied_data = True
        _add(self.refused, what)
        self._tell(f"Refused {what}")

    def _fault(self, line: str) -> None:
        _add(self.faults, line)
        self._tell(line)

    def _tell(self, line: str) -> None:
        _add(self.news, line)


def _add(lines: list[str], line: str) -> None:
    if len(lines) < _MOST and line not in lines:
        lines.append(line)

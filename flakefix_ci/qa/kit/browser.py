"""A Chromium that can reach nothing but the app.

Its proxy is a port on which nothing listens, and only the app's origins bypass it. That holds in the network stack,
below every page and worker. Intercepting requests would miss redirects, WebSockets and service workers.
"""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from urllib.parse import urlsplit

from playwright.sync_api import Browser, BrowserContext, Error, sync_playwright

from .driver import Driver
from .site import PASSWORD_VARIABLE, Site

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    # WebRTC's datagrams would otherwise go round the proxy. The two builds of Chromium spell it differently.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")
_Thing = TypeVar("_Thing", Browser, BrowserContext)


@contextmanager
def _closing(thing: _Thing) -> Iterator[_Thing]:
    """After Ctrl-C any call to Playwright hangs, so nothing is closed then. Its own exit ends the browser."""
    interrupted = False
    try:
        yield thing
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        if not interrupted:
            with suppress(Error):
                thing.close()


class Chromium:
    def __init__(self, browser: Browser, site: Site, dead_end: str) -> None:
        self._browser, self.site, self._dead_end = browser, site, dead_end

    @contextmanager
    def session(self, *, signed_in: bool = True) -> Iterator[Driver]:
        """A visitor with empty storage, on the app's first page."""
        site = self.site
        direct = [scheme + each.removeprefix("http") for each in sorted(site.origins) for scheme in ("http", "ws")]
        context = self._browser.new_context(
            # Without the first rule, all of this machine would bypass the proxy.
            proxy={"server": self._dead_end, "bypass": ",".join(["<-loopback>", *direct])},
            viewport={"width": 1280, "height": 800},
            locale="en-US",
            reduced_motion="reduce",
            accept_downloads=False,
            service_workers="allow" if site.writes else "block",
        )
        with _closing(context):
            driver = Driver(context, site)
            driver.begin(os.environ.get(PASSWORD_VARIABLE, "").strip(), signed_in)
            yield driver


@contextmanager
def launch(site: Site, program: str | None = None) -> Iterator[Chromium]:
    """`program` is by default the system's Chromium, or else Playwright's own."""
    hosts = sorted({"127.0.0.1", *(urlsplit(each).hostname or "" for each in site.origins)})
    names = ", ".join(["MAP * ~NOTFOUND", *(f"EXCLUDE {host}" for host in hosts)])
    with socket.socket() as reserved, sync_playwright() as playwright:
        reserved.bind(("127.0.0.1", 0))
        dead_end = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        browser = playwright.chromium.launch(
            executable_path=program or shutil.which("chromium") or shutil.which("chromium-browser"),
            args=[*_FLAGS, f"--host-resolver-rules={names}"],
            proxy={"server": dead_end, "bypass": "<-loopback>"},
            env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        )
        with _closing(browser):
            yield Chromium(browser, site, dead_end)


@contextmanager
def visit(site: Site, *, signed_in: bool = True) -> Iterator[Driver]:
    """One session in a browser of its own. The variable QA_BROWSER may name the program."""
    with launch(site, os.environ.get("QA_BROWSER")) as chromium, chromium.session(signed_in=signed_in) as driver:
        yield driver

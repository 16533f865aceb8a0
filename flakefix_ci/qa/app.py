"""The app under test: started, reset and stopped by us, or already running somewhere."""

import ipaddress
import os
import socket
import tempfile
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import requests

from flakefix_ci import process, secrets
from flakefix_ci.config import Qa
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.journal import Journal
from flakefix_ci.qa.kit import Login, Site, StepError
from flakefix_ci.qa.kit.site import PASSWORD_VARIABLE, origin

_SHORTEST_PASSWORD = 8
_RESET_TIMEOUT = 600.0


def site_of(qa: Qa) -> Site:
    """The settings, checked before anything is spent. With only `start`, a free port is picked."""
    if not (qa.url or qa.start):
        raise UsageError("Say where the app is: give --url, or set `start` or `url` under [qa] in .flakefix.toml.")
    url = qa.url or f"http://127.0.0.1:{_free_port()}/"
    for name, address in (("url", url), *(("origins", each) for each in qa.origins)):
        if not (address.lower().startswith("http") and origin(address)) or urlsplit(address).username is not None:
            raise UsageError(
                f"`qa.{name}` holds {address!r}. Give an address such as http://localhost:8000, "
                "with no wildcard and no login."
            )
    login = Login(**vars(qa.login)) if qa.login.path or qa.login.api == "basic" else None
    if qa.login.user and not login:
        raise UsageError("`qa.login.user` is set, but not `qa.login.path`. Name the page that has the form.")
    if login and len(os.environ.get(PASSWORD_VARIABLE, "").strip()) < _SHORTEST_PASSWORD:
        raise UsageError(
            f"Put the test account's password in {PASSWORD_VARIABLE}. It needs {_SHORTEST_PASSWORD} characters or "
            "more, or it could not be told from ordinary text and kept out of the records."
        )
    writes = all(map(_is_local, (url, *qa.origins))) if qa.writes is None else qa.writes
    site = Site(url, qa.origins, writes, login, qa.patience)
    try:
        site.address(qa.ready), site.address(qa.login.path)
    except StepError as error:
        raise UsageError(f"In `qa.ready` or `qa.login.path`: {error}") from None
    return site


class App:
    """Up from `with` to the end of the block. Only processes that it started are ever stopped."""

    def __init__(self, qa: Qa, site: Site, root: Path, pass_env: Collection[str], journal: Journal) -> None:
        self._qa, self.site, self._journal = qa, site, journal
        self.folder = root / qa.folder
        address = urlsplit(origin(site.url))
        self._endpoint = (address.hostname or "", address.port or 0)
        self.variables = {"PORT": str(address.port), "QA_URL": site.url}
        self._env = secrets.untrusted_environment(pass_env) | self.variables
        self._child: process.Child | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._log = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flakefix-qa-")), "app.log")
            stack.callback(self._stop)
            self._bring_up()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def reset(self) -> None:
        """Restore its data, and start it again if it has died."""
        if self._child and self._child.wait(0) is not None and not self._answers():
            self._stop()
            self._bring_up()
        if line := self._qa.reset:
            done = process.run(["sh", "-c", line], cwd=self.folder, env=self._env, timeout=_RESET_TIMEOUT)
            if done.status != 0:
                raise InfrastructureError(f"`qa.reset` failed. Check the command. Its output:\n{done.output[-2000:]}")

    def _bring_up(self) -> None:
        qa = self._qa
        if not qa.start:
            if not self._answers():
                raise InfrastructureError(f"Nothing answers at {self.site.url}. Start the app, or set `qa.start`.")
            return
        if self._listens():
            raise InfrastructureError(
                f"Something already listens at {self.site.url}, so the app was not started. "
                "Stop it, or test it as it is with --url."
            )
        self._child = child = process.Child(["sh", "-c", qa.start], cwd=self.folder, env=self._env, log=self._log)
        end = time.monotonic() + qa.start_timeout
        while not self._answers():
            # A command that puts the app in the background ends with 0.
            if (status := child.wait(0)) or time.monotonic() > end:
                what = f"ended with status {status}" if status else f"did not answer in {qa.start_timeout:g} s"
                raise InfrastructureError(
                    f"The app {what}. Check that `qa.start` serves {self.site.url} (without `qa.url`, on $PORT), "
                    f"or raise `qa.start_timeout`. Its output:\n{child.output()[-2000:]}"
                )
            time.sleep(0.1)

    def _stop(self) -> None:
        if child := self._child:
            child.stop()
            self._child = None
            self._journal.write("app.log", child.output())

    def _listens(self) -> bool:
        with suppress(OSError), socket.create_connection(self._endpoint, timeout=5):
            return True
        return False

    def _answers(self) -> bool:
        with suppress(requests.RequestException), requests.Session() as session:
            session.trust_env = False  # the browser uses no proxy or .netrc either
            with session.get(self.site.address(self._qa.ready), timeout=30, allow_redirects=False, stream=True) as got:
                return got.status_code < 500
        return False


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])

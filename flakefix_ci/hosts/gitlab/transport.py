"""Requests to GitLab: only those on the allowlist, with the token kept to GitLab, and no write ever repeated."""

import itertools
import json
import re
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import gitlab
import requests

from flakefix_ci import __version__
from flakefix_ci.domain.errors import InfrastructureError, UsageError
from flakefix_ci.domain.text import one_line
from flakefix_ci.hosts.gitlab.context import TOKEN_VARIABLE, Clock, Context
from flakefix_ci.workspace import BRANCH_PREFIX

MAX_DOWNLOAD = 256 * 2**20
_TRIES = 5
_LONGEST_WAIT = 120.0
_RATE_WAIT = 30.0
"""GitLab counts new notes, issues and pipelines by the minute, and need not say when to come back."""
_TIMEOUT = 60.0
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Rule:
    """One kind of request that may be sent."""

    method: str
    path: str
    """A regex, below the project unless it starts with a slash."""
    fields: str = ""
    """The names that a write's body may hold."""
    reads: bool = False
    """Whether it changes nothing, although it is no GET."""
    any_branch: bool = False
    """Whether it may name a branch that is not ours."""


_TEXT = "title description labels"
ALLOWLIST = (
    Rule("GET", r"|/user|/users|/version|/personal_access_tokens/self"),
    Rule("GET", r"pipelines(/\d+(/(jobs|bridges|trigger_jobs|test_report))?)?"),
    Rule("GET", r"jobs(/\d+(/(trace|artifacts))?)?"),
    Rule("GET", r"repository/(compare|branches/[^/]+|commits/[^/]+)"),
    Rule("GET", r"(merge_requests|issues)(/\d+(/(notes|pipelines|diffs))?)?"),
    Rule("GET", r"ci/lint"),
    Rule("POST", r"ci/lint", "content dry_run include_jobs ref", reads=True, any_branch=True),
    Rule("GET", r"packages(/generic/flakefix[\w.-]*/[^/]+/[^/]+)?"),
    Rule("POST", r"trigger/pipeline", "ref token"),
    Rule("POST", r"pipeline", "ref"),
    Rule("POST", r"pipelines/\d+/cancel|jobs/\d+/retry|merge_requests/\d+/pipelines"),
    Rule("POST", r"merge_requests", f"{_TEXT} source_branch target_branch reviewer_ids remove_source_branch"),
    Rule("POST", r"issues", _TEXT),
    Rule("PUT", r"(merge_requests|issues)/\d+", "title description state_event reviewer_ids"),
    Rule("POST", r"(merge_requests|issues)/\d+/notes", "body"),
    Rule("PUT", r"(merge_requests|issues)/\d+/notes/\d+", "body"),
    Rule("GET", r"repository/commits/\w+/discussions"),
    Rule("POST", r"repository/commits/\w+/discussions", "body"),
    Rule("PUT", r"repository/commits/\w+/discussions/\w+/notes/\d+", "body"),
    Rule("PUT", r"packages/generic/flakefix[\w.-]*/[^/]+/[^/]+"),
)


class Forbidden(Exception):
    """We were about to send a request that we must never send. That is a bug of ours."""


class ApiError(InfrastructureError):
    def __init__(self, message: str, status: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        """0 if no answer came."""
        self.reason = reason
        """GitLab's own words."""

    @property
    def uncertain(self) -> bool:
        """Whether a write may have taken effect all the same."""
        return not 0 < self.status < 500

    @property
    def throttled(self) -> bool:
        return self.status == 429 or "Too many pipelines" in self.reason


def or_none(get: Callable[[], _Value], statuses: Collection[int] = (404,)) -> _Value | None:
    """None if GitLab answers with one of those statuses."""
    try:
        return get()
    except ApiError as error:
        if error.status in statuses:
            return None
        raise


class _Session(requests.Session):
    retry_after = ""
    """Of the latest answer. python-gitlab's errors do not carry headers."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        # A 307 would carry a write's body, and any token in it, to wherever it points.
        options["allow_redirects"] = options.get("allow_redirects", True) and request.method == "GET"
        response = super().send(request, **options)
        self.retry_after = response.headers.get("Retry-After", "")
        return response

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        for header in ("PRIVATE-TOKEN", "JOB-TOKEN", "Authorization"):
            prepared_request.headers.pop(header, None)


class Transport:
    def __init__(self, context: Context, clock: Clock, *, read_only: bool, also: Sequence[Rule]) -> None:
        self._context, self._clock = context, clock
        self._rules = [rule for rule in (*ALLOWLIST, *also) if rule.method == "GET" or rule.reads or not read_only]
        self._session, self._tries = _Session(), _TRIES
        self._gitlab = gitlab.Gitlab(
            context.server,
            private_token=context.token or None,
            job_token=None if context.token else context.job_token or None,
            ssl_verify=self._bundle(context.ca_file) if context.ca_file else True,
            timeout=_TIMEOUT,
            user_agent=f"flakefix/{__version__}",
            session=self._session,
        )

    def _bundle(self, ca_file: str) -> str:
        """The runner's file holds only GitLab's own chain, and artifacts may come from a public cloud."""
        try:
            content = Path(requests.utils.DEFAULT_CA_BUNDLE_PATH).read_bytes() + b"\n" + Path(ca_file).read_bytes()
        except OSError as error:
            raise UsageError(f"Cannot read {ca_file}: {error.strerror}. Correct CI_SERVER_TLS_CA_FILE.") from None
        descriptor, path = tempfile.mkstemp(prefix="flakefix-ca-")
        weakref.finalize(self, Path(path).unlink, missing_ok=True)
        with open(descriptor, "wb") as file:
            file.write(content)
        return path

    def hurry(self) -> None:
        """The job is being stopped, and has seconds left: from now on, one short try for each request."""
        self._tries, self._gitlab.timeout = 1, 5.0

    def get(self, path: str, **query: object) -> Any:
        return _json(self._fetch("GET", path, query)[1])

    def pages(self, path: str, **query: object) -> Iterator[Any]:
        """Each item of a list. A page is asked for only when it is reached, and never at an address GitLab names."""
        page = "1"
        while page:
            headers, content = self._fetch("GET", path, {"per_page": 100, **query, "page": page})
            yield from _json(content)
            page = headers.get("X-Next-Page", "")

    def download(self, path: str, **query: object) -> bytes:
        return self._fetch("GET", path, query)[1]

    def write(self, method: str, path: str, body: dict[str, Any] | bytes | None = None) -> Any:
        return _json(self._fetch(method, path, {}, body)[1])

    def _fetch(
        self, method: str, path: str, query: Mapping[str, object], body: dict[str, Any] | bytes | None = None
    ) -> tuple[Mapping[str, str], bytes]:
        self._permit(method, path, body if isinstance(body, dict) else {})
        for attempt in itertools.count(1):
            try:
                return self._once(method, path, query, body)
            except ApiError as error:
                # A throttled one was not acted on. After a 5xx, only one that can safely happen twice is sent again.
                again = error.throttled or (error.uncertain and method != "POST")
                told = self._session.retry_after if error.throttled else ""
                wait = float(told) if told.isdecimal() else _RATE_WAIT if error.throttled else 2.0**attempt
                late = wait > min(_LONGEST_WAIT, self._context.ends - self._clock.now())
                if not again or late or attempt >= self._tries:
                    raise
                self._clock.sleep(wait)
        raise AssertionError

    def _permit(self, method: str, path: str, body: Mapping[str, object]) -> None:
        listed = [
            rule
            for rule in self._rules
            if rule.method == method and re.fullmatch(rule.path, path) and set(body) <= set(rule.fields.split())
        ]
        anywhere = any(rule.any_branch for rule in listed)
        branches = [str(body[name]) for name in ("ref", "branch", "source_branch") if name in body and not anywhere]
        escapes = ".." in unquote(path).split("/") or re.search(r"[?#\\]", path)
        if not listed or escapes or not all(branch.startswith(BRANCH_PREFIX) for branch in branches):
            raise Forbidden(f"{method} {path} with {sorted(body)} is not among the requests that flakefix may send.")

    def _once(
        self, method: str, path: str, query: Mapping[str, object], body: dict[str, Any] | bytes | None
    ) -> tuple[Mapping[str, str], bytes]:
        what = f"{method} {path or 'the project'}"
        if not path.startswith("/"):
            path = f"/projects/{quote(self._context.project, safe='')}/{path}".rstrip("/")
        try:
            with self._gitlab.http_request(
                method,
                path,
                query_data={name: value for name, value in query.items() if value is not None},
                post_data=body,
                raw=isinstance(body, bytes),
                streamed=True,
                obey_rate_limit=False,
            ) as response:
                content = bytearray()
                for chunk in response.iter_content(2**16):
                    content += chunk
                    if len(content) > MAX_DOWNLOAD:
                        raise ApiError(f"The answer to {what} is over {MAX_DOWNLOAD >> 20} MiB. Keep less in it.", 413)
                return response.headers, bytes(content)
        except gitlab.GitlabError as error:
            status, reason = error.response_code or 0, one_line(" ".join(_words(error.error_message)), 300)
            raise ApiError(
                f"GitLab answered {status} to {what}: {reason.rstrip('.')}. {_remedy(status)}", status, reason
            ) from None
        except requests.exceptions.SSLError:
            raise ApiError(
                f"The certificate of {self._context.server} is not trusted. Give the runner its CA (`tls-ca-file`), "
                "or set CI_SERVER_TLS_CA_FILE to the CA's file.",
                495,
            ) from None
        except OSError as error:  # The error's own text may hold a signed address.
            raise ApiError(
                f"{self._context.server} did not answer {what} ({type(error).__name__}). "
                "Check that the runner can reach it, and run the job again."
            ) from None


def _json(content: bytes) -> Any:
    try:
        return json.loads(content or b"null")
    except (ValueError, RecursionError):
        raise ApiError("GitLab's answer is not JSON. Check CI_API_V4_URL, and any proxy in front of it.") from None


def _words(message: object) -> list[str]:
    """GitLab's error is a text, a list of them, or a table of such lists."""
    if isinstance(message, dict):
        return [
            word for name, each in message.items() for word in (*([str(name)] if name != "base" else []), *_words(each))
        ]
    return [word for each in message for word in _words(each)] if isinstance(message, list) else [str(message)]


def _remedy(status: int) -> str:
    if status == 401:
        return f"Check that {TOKEN_VARIABLE} holds an access token that has not expired."
    if status in (403, 404):
        return f"{TOKEN_VARIABLE} needs the scopes `api` and `write_repository`, and the Developer role here."
    return "Run the job again later." if status == 429 or status >= 500 else "`flakefix doctor` checks the set-up."

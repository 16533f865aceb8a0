"""One visitor's steps: what they do on a page, ask of the API, and check.

A *target* finds elements by `role` and `name`, `label`, `text`, `placeholder`, `test_id` or `css`, narrowed by
`has_text`, `nth` and `inside`. A *reading* is a value: see `Driver.read`. In any text, `{{unique}}` stands for a word
that differs in each session, and `{{name}}` for what `remember` kept under that name.
"""

import base64
import html
import json
import re
import secrets
import string
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlencode, urlsplit

from playwright.sync_api import BrowserContext, Error, Locator, Page

from .site import PASSWORD_VARIABLE, Login, Site, StepError, origin
from .traffic import SAFE_METHODS, Traffic
from .values import ABSENT, Outcome, agree, as_text, number, pointed

Spec = Mapping[str, Any]

HIDDEN = "[redacted]"
UNIQUE = "{{unique}}"
_LOADING, _ACTING = 30.0, 15.0
"""Seconds for a page to load and for an element to be ready, even on a busy CI runner."""
_PAUSE_MS = 50
_MAX_REPLY = 2_000_000
_CSRF_COOKIES = {"csrftoken": "x-csrftoken", "XSRF-TOKEN": "x-xsrf-token"}
_USER_FIELD = "input:is([type=text], [type=email], [type=tel], :not([type]))"
_TEXT = """node => node.matches('input[type=checkbox], input[type=radio]') ? String(node.checked)
    : node.matches('select') ? [...node.selectedOptions].map(option => option.label).join(', ')
    : node.matches('input, textarea') ? node.value : node.innerText ?? node.textContent"""
_FETCH = """async (_, {url, options, patience, most}) => {
    const reply = await fetch(url, {...options, cache: 'no-store', signal: AbortSignal.timeout(patience)});
    let text = '';
    const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let part; reader && !(part = await reader.read()).done; ) {
        if ((text += part.value).length > most) { await reader.cancel(); throw new Error('the reply is too long'); }
    }
    return [reply.status, text];
}"""


@dataclass(frozen=True)
class Reply:
    method: str
    path: str
    status: int
    body: Any
    """Parsed, if it is JSON."""


def _texts(data: Any) -> set[str]:
    if isinstance(data, dict | list):
        return {text for each in (data.values() if isinstance(data, dict) else data) for text in _texts(each)}
    return {data} if isinstance(data, str) else set()


def _holds(values: tuple[str, str], comparison: str, expected: Spec) -> bool:
    """A pointer that leads to nothing may be mistyped, so it lets no check pass."""
    if expected["from"] == "literal" and values[1] == ABSENT:
        return values[0] == ABSENT
    if values[1] == ABSENT or (values[0] == ABSENT and comparison == "lacks"):
        raise StepError(
            "That pointer leads to nothing, so the check would say nothing. Read the reply, and correct it."
        )
    return values[0] != ABSENT and agree(values[0], comparison, values[1])


class Driver:
    def __init__(self, context: BrowserContext, site: Site) -> None:
        self.site, self._context = site, context
        self.traffic = Traffic(context, site)
        self.reply: Reply | None = None
        """That of the latest `api_request`."""
        self.redact: Callable[[Any], Any] = lambda data: data
        """Hides the secret fields of JSON or text. A saved test shows nothing to a model, and goes without."""
        self._unique = "q" + "".join(secrets.choice(string.ascii_lowercase) for _ in range(8))
        self._remembered: dict[str, str] = {}
        self._secrets: set[str] = set()
        self._basic: dict[str, str] = {}
        self._last_address = site.url
        context.set_default_timeout(max(_ACTING, site.patience) * 1000)
        context.set_default_navigation_timeout(self._loading_ms)
        self.page: Page = context.new_page()

    def begin(self, password: str, signed_in: bool) -> None:
        login = self.site.login
        pair = base64.b64encode(f"{login.user if login else ''}:{password}".encode()).decode()
        if password:
            escaped = (json.dumps(password, ensure_ascii=only)[1:-1] for only in (True, False))
            encoded = (quote(password), quote(password, safe=""), quote_plus(password), html.escape(password))
            self._secrets |= {password, as_text(password), password.replace("'", "''"), pair, *escaped, *encoded}
        if login and signed_in:
            if not password:
                raise StepError(f"{PASSWORD_VARIABLE} is not set.")
            self._basic = {"authorization": f"Basic {pair}"} if login.api == "basic" else {}
            if login.path:
                self._sign_in(login, password)
        if not self.site.writes:
            self.traffic.forbid_writes()
        # Sockets that the page opened while signing in are not yet held to the ban on writes.
        if not (self.site.writes and self.site.holds(self.page.url)):
            self.open(self._last_address)

    def _sign_in(self, login: Login, password: str) -> None:
        with self._step():
            self.page.goto(self.site.address(login.path))
            field = self.page.locator(login.password_field or "input[type=password]").filter(visible=True).first
            field.wait_for(timeout=self._loading_ms)
            if login.user:
                form = field.locator("xpath=ancestor::form[1]")
                scope = form if form.count() and not login.user_field else self.page
                scope.locator(login.user_field or _USER_FIELD).filter(visible=True).first.fill(login.user)
            field.fill(password)
            field.press("Enter")
        with self._step():
            try:
                field.wait_for(state="hidden")
            except Error:
                raise StepError(f"The form at {login.path} still asks for a password after it was sent.") from None

    # Steps

    def open(self, path: str) -> None:
        with self._step():
            self.page.goto(self.site.address(self._expand(path)))

    def click(self, target: Spec) -> None:
        with self._step():
            self._ready(target).click(timeout=self._loading_ms)

    def hover(self, target: Spec) -> None:
        with self._step():
            self._find(target).hover()

    def fill(self, target: Spec, text: str) -> None:
        with self._step():
            self._find(target).fill(self._expand(text))

    def select(self, target: Spec, options: list[str]) -> None:
        with self._step():
            self._find(target).select_option(self._expand(options))

    def press(self, key: str, target: Spec | None = None) -> None:
        with self._step():
            # An element's `press` waits for a navigation that it starts, and the keyboard's does not.
            if target or self.page.locator(":focus").count():
                element = self._ready(target) if target else self.page.locator(":focus").last
                element.press(key, timeout=self._loading_ms)
            else:
                self.page.keyboard.press(key)

    def api_request(
        self, method: str, path: str, body: Any = None, form: bool = False, anonymous: bool = False
    ) -> Reply:
        with self._step():
            self.reply = self._fetch(method, path, self._expand(body), form, anonymous)
        return self.reply

    def remember(self, name: str, reading: Spec) -> str:
        with self._guarded():
            value = self.read(reading)
        if value == ABSENT:
            raise StepError("That pointer leads to nothing, so there is nothing to remember.")
        self._remembered[name] = value
        return value

    def compare(self, actual: Spec, comparison: str, expected: Spec) -> Outcome:
        """Read both values again and again, until they agree or patience ends."""
        end = time.monotonic() + self.site.patience
        settled = {actual["from"], expected["from"]} <= {"literal", "reply", "status", "errors"}
        while True:
            last = settled or time.monotonic() >= end
            try:
                with self._guarded():
                    values = self.read(actual), self.read(expected)
                outcome = Outcome(_holds(values, comparison, expected), *values)
                if outcome.holds or last:
                    return outcome
            except StepError:
                if last:
                    raise
            with self._guarded():
                self.page.wait_for_timeout(5 * _PAUSE_MS)

    def check(self, claim: str, actual: Spec, comparison: str, expected: Spec) -> None:
        outcome = self.compare(actual, comparison, expected)
        if not outcome.holds:
            raise AssertionError(f"{claim}: {outcome.actual!r} {comparison} {outcome.expected!r} does not hold")

    def wait(self) -> None:
        """Let what the last step began come to its end."""
        with self._step():
            pass

    def await_fault(self, fault: str) -> None:
        """Give an error that was seen in another session the time to happen in this one."""
        end = time.monotonic() + self.site.patience
        with self._guarded():
            while fault not in self.faults and time.monotonic() < end:
                self.page.wait_for_timeout(_PAUSE_MS)

    # Observations

    def read(self, reading: Spec) -> str:
        """By its `from`: a `literal` value; a target's `text` or `count`; the `url`; a pointer into a fresh `api`
        GET or into the last `reply`; that reply's `status`; or the session's `errors`."""
        match reading:
            case {"from": "literal", "value": value}:
                text = as_text(self._expand(value))
            case {"from": "text", "target": target}:
                text = as_text(self.redact(self._find(target).evaluate(_TEXT)))
            case {"from": "count", "target": target}:
                text = str(self._find(target).count())
            case {"from": "url"}:
                text = self.path.split("/")[reading["segment"] :][0] if "segment" in reading else self.path
            case {"from": "api", "path": path}:
                reply = self._fetch("GET", path, None, False, False)
                if reply.status >= 400:
                    raise StepError(f"GET {path} answered {reply.status}. To check that, use api_request and `status`.")
                text = pointed(reply.body, self._expand(reading.get("pointer", "")))
            case {"from": "reply"} if self.reply:
                text = pointed(self.reply.body, self._expand(reading.get("pointer", "")))
            case {"from": "status"} if self.reply:
                text = str(self.reply.status)
            case {"from": "errors"}:
                text = "\n".join(self.faults)
            case _:
                raise StepError(f"A reading from {reading['from']} lacks its value, target, path or earlier request.")
        text = self.conceal(text)
        return f"{number(text).scaleb(-reading['decimals']):f}" if "decimals" in reading and text != ABSENT else text

    @property
    def path(self) -> str:
        return self.conceal(self.redact(urlsplit(self.page.url)._replace(scheme="", netloc="").geturl()))

    @property
    def faults(self) -> list[str]:
        """Server errors and uncaught exceptions, without the ids that differ from one session to the next."""
        lines = (self.conceal(self.redact(as_text(each)))[:300] for each in self.traffic.faults)
        return list(dict.fromkeys(re.sub(r"(?<=/)(\d+|[\da-f-]{16,})(?=[/ ])", ":id", each) for each in lines))

    def outline(self, target: Spec | None = None) -> str:
        """The accessibility tree, which holds the page's text as well as its controls."""
        with self._guarded():
            return self.conceal(self.redact(self._find(target or {"css": "body"}).aria_snapshot()))

    def picture(self) -> bytes:
        """A JPEG of the viewport, with whatever shows a credential painted over."""
        with self._guarded():
            fields = self.page.locator("input:not([type=password]), textarea")
            contents = fields.evaluate_all("all => all.map(each => each.value)")
            masks = [fields.nth(at) for at, text in enumerate(contents) if any(each in text for each in self._secrets)]
            if self._secrets:
                pattern = re.compile("|".join(map(re.escape, self._secrets)))
                masks += [frame.get_by_text(pattern) for frame in self.page.frames]
            for frame in self.page.frames:
                with suppress(Error):  # a frame may go away
                    lines = frame.evaluate("() => document.body?.innerText ?? ''").splitlines()
                    masks += [frame.get_by_text(line[:200]) for line in set(lines) if self.redact(line) != line]
            return self.page.screenshot(type="jpeg", quality=80, mask=masks, timeout=self._loading_ms)

    def conceal(self, text: str) -> str:
        """The text without credentials, and with this session's own word as `{{unique}}`."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return re.sub(self._unique, UNIQUE, text, flags=re.IGNORECASE)

    # The rest

    @property
    def _loading_ms(self) -> float:
        return max(_LOADING, self.site.patience) * 1000

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (Error, IndexError) as error:
            # Playwright's errors quote what was typed.
            raise StepError(self.conceal(self.redact(str(error)))[:1500]) from None

    @contextmanager
    def _step(self) -> Iterator[None]:
        with self._guarded():
            try:
                yield
            except (Error, StepError):
                self._settle()
                raise
            self._settle()

    def _settle(self) -> None:
        """Wait for the network to go quiet, then turn to the newest tab that shows the app."""
        end, quiet = time.monotonic() + self.site.patience, 0
        while quiet < 2 and self._context.pages:
            with suppress(Error):  # the tab may close itself
                self._context.pages[0].wait_for_timeout(_PAUSE_MS)
            quiet = 0 if self.traffic.pending else quiet + 1
            loading = any(each.is_navigation_request() for each in self.traffic.pending)
            if time.monotonic() > end + loading * _LOADING:
                self.traffic.pending.clear()  # a long poll never ends
        while self.traffic.stranded:
            with suppress(Error):  # Chromium's error page comes a moment after the failure
                self.traffic.stranded.pop().wait_for_url(lambda url: not self.site.holds(url), wait_until="commit")
        inside = [page for page in self._context.pages if self.site.holds(page.url)]
        if inside:
            self.page = inside[-1]
            self.page.wait_for_load_state("domcontentloaded")
        else:
            # The same tab, if it is still there, since its session storage may hold the login.
            self.page = self._context.new_page() if self.page.is_closed() else self.page
            self.page.goto(self._last_address)
        if origin(self.page.url):
            self._last_address = self.page.url
        sent = (value for headers in self.traffic.credentials.values() for value in headers.values())
        kept = (cookie.get("value", "") for cookie in self._context.cookies())
        self._secrets |= {word for value in (*sent, *kept) for word in value.split() if len(word) >= 16}

    def _expand(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self._expand(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._expand(each) for each in value]
        if not isinstance(value, str):
            return value
        text = re.sub(r"\{\{(\w+)\}\}", lambda found: self._remembered.get(found[1], found[0]), value)
        return text.replace(UNIQUE, self._unique)

    def _ready(self, target: Spec) -> Locator:
        """A wrong target fails sooner than a slow page that the element leads to."""
        found = self._find(target)
        found.wait_for()
        return found

    def _find(self, target: Spec) -> Locator:
        scope = self._find(target["inside"]) if "inside" in target else self.page
        target = self._expand(target)
        match target:
            case {"role": role}:
                found = scope.get_by_role(role, name=target.get("name"), exact=True)
            case {"label": label}:
                found = scope.get_by_label(label, exact=True)
            case {"placeholder": placeholder}:
                found = scope.get_by_placeholder(placeholder, exact=True)
            case {"text": text}:
                found = scope.get_by_text(text)
            case {"test_id": name}:
                found = scope.get_by_test_id(name)
            case {"css": css}:
                found = scope.locator(f"css={css}")
            case _:
                raise StepError("A target needs one of role, label, placeholder, text, test_id and css.")
        found = found.filter(has_text=target.get("has_text"), visible=True)
        return found.nth(target["nth"]) if "nth" in target else found

    def _fetch(self, method: str, path: str, body: Any, form: bool, anonymous: bool) -> Reply:
        url = self.site.address(self._expand(path))
        if not self.site.writes and method not in SAFE_METHODS:
            raise StepError(f"This run is read-only, so {method} is refused.")
        headers = {"accept": "application/json, */*;q=0.5", **({} if anonymous else self._credentials(url))}
        options = {"method": method, "headers": headers, "credentials": "omit" if anonymous else "include"}
        if body is not None:
            if form and not isinstance(body, Mapping):
                raise StepError("A form's body must be an object.")
            headers["content-type"] = "application/x-www-form-urlencoded" if form else "application/json"
            options["body"] = urlencode(body, doseq=True) if form else json.dumps(body)
        call = {"url": url, "options": options, "patience": self._loading_ms, "most": _MAX_REPLY}
        status, text = self.page.locator(":root").evaluate(_FETCH, call)
        try:
            return Reply(method, path, status, self._without_secrets(json.loads(text)))
        except (ValueError, RecursionError):
            return Reply(method, path, status, self.redact(text))

    def _without_secrets(self, body: Any) -> Any:
        """A long value of a secret field is from now on hidden wherever the app shows it."""
        hidden = self.redact(body)
        self._secrets |= {each for each in _texts(body) - _texts(hidden) if len(each) >= 16 and " " not in each}
        return hidden

    def _credentials(self, url: str) -> dict[str, str]:
        cookies = {each.get("name"): unquote(each.get("value", "")) for each in self._context.cookies(url)}
        echoed = {header: cookies[name] for name, header in _CSRF_COOKIES.items() if name in cookies}
        basic = self._basic if origin(url) == origin(self.site.url) else {}
        return self.traffic.credentials.get(origin(url), {}) | echoed | basic

"""What one `testcase` element says."""

import re
from dataclasses import dataclass
from sys import intern
from xml.etree.ElementTree import Element

from junitparser import Error, Failure, Skipped
from junitparser.xunit2 import InterimResult, TestCase

from flakefix_ci.domain.reports import Verdict
from flakefix_ci.junit.logs import plain

MAX_MESSAGE = 2_000
MAX_DETAILS = 20_000

# How pytest and Surefire spell a colour code to keep their XML valid.
_SPELLED_COLOUR = re.compile(r"(?:#x1B|&amp#27;)\[[0-9;]*m")
_NOT_RUN = frozenset({"notrun", "disabled", "skipped", "ignored", "suppressed"})
_FAILED = frozenset({"fail", "failed", "error"})


@dataclass(slots=True)
class Record:
    """One element at first; then one test, as its other elements, reports and logs are folded in."""

    classname: str
    name: str
    file: str
    seconds: float
    suite: str = ""
    scope: tuple[str, ...] = ()
    """The enclosing suites, as far as they identify the test."""
    project: str = ""
    outcome: Verdict = "passed"
    message: str = ""
    details: str = ""
    attempts: int = 1
    reason: str = ""
    """Why it was skipped."""
    reports: int = 1

    @property
    def key(self) -> tuple[object, ...]:
        return self.classname, self.name, self.file, self.project, self.scope

    def explain(self, message: str, details: str) -> None:
        """Keep the first failure that says anything."""
        if not (self.message or self.details):
            self.message, self.details = message, details

    def absorb(self, other: "Record") -> None:
        self.explain(other.message, other.details)
        self.seconds += other.seconds
        self.attempts += other.attempts


def read_case(element: Element) -> Record:
    get = element.get
    record = Record(intern(get("classname", "")), get("name", ""), intern(get("file", "")), _seconds(get("time")))
    status = get("status", "").lower()
    failed, skipped, retries = status in _FAILED, status in _NOT_RUN or get("result") in _NOT_RUN, 0
    if len(element):
        case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
        for result in case:
            if isinstance(result, Skipped):
                skipped, record.reason = True, result.message or ""
            elif isinstance(result, Failure | Error):
                failed = True
                record.explain(*describe(result.message, result.text))
            elif isinstance(result, InterimResult):
                retries += 1
                record.explain(*describe(result.message, result.stack_trace or result.text))
        for each in case.properties():
            if each.name == "invocations" and re.fullmatch(r"[0-9]{1,6}", each.value or ""):
                retries = max(retries, int(each.value) - 1)
    record.attempts += retries
    if failed:
        record.outcome = "failed"
    elif skipped:
        record.outcome = "skipped"
    elif retries:
        record.outcome = "flaky"
    return record


def describe(message: str | None, details: str | None) -> tuple[str, str]:
    """A failure's message and details as plain, bounded text. A missing message is taken from the details."""
    message, details = _tidy(message), _tidy(details)
    if message in ("", "Failed"):  # Go's reporters say only this.
        lines = (line.strip() for line in details[:MAX_DETAILS].splitlines())
        message = next((line for line in lines if line and not line.startswith(("===", "---"))), message)
    if len(details) > MAX_DETAILS:
        half = MAX_DETAILS // 2
        details = f"{details[:half]}\n[{len(details) - 2 * half} characters left out]\n{details[-half:]}"
    return message[:MAX_MESSAGE], details


def _tidy(text: str | None) -> str:
    return _SPELLED_COLOUR.sub("", plain(text)).strip() if text else ""


def _seconds(text: str | None) -> float:
    if not text:
        return 0.0
    if "," in text:
        # The last separator is the decimal one: 1,234.5 and 1.234,5 and 0,5.
        whole, fraction = re.split(r"[.,](?=[^.,]*$)", text, maxsplit=1)
        text = f"{re.sub('[.,]', '', whole)}.{fraction}"
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < 1e12 else 0.0

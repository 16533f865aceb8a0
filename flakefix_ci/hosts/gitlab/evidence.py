"""What a CI job left behind: its tests, from the best source that still exists, and its log."""

import io
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from flakefix_ci.domain.reports import Refusal, Report
from flakefix_ci.domain.text import printable
from flakefix_ci.hosts.gitlab.client import Client
from flakefix_ci.hosts.gitlab.transport import MAX_DOWNLOAD, or_none
from flakefix_ci.hosts.gitlab.values import Build, family
from flakefix_ci.junit import looks_like_junit, parse_reports
from flakefix_ci.junit.logs import clean
from flakefix_ci.secrets import redact

Source = Literal["report", "summary", "log"]
_Files = list[tuple[str, bytes]]
_Case = tuple[str, str, str, str]
"""A class name, a name, a status as GitLab words it, and the failure's text."""

_OUT_OF_REACH = (401, 403, 404, 413)
"""What this token may not read, or what is too large."""
_MOST_FILES = 20_000
_MOST_DOWNSTREAM = 20
_CHUNK = 2**16
_NODE = r"(?P<file>[^\s:]+)\.py::(?P<names>[^\s\[]+)(?P<parameters>\[.*?\])?"
_PYTEST_LINES = (
    re.compile(rf"(?:\[gw\d+\] \[[ \d%]+\] )?(?P<word>FAILED|ERROR|PASSED) {_NODE}(?: - (?P<text>.*)| *)"),
    re.compile(rf"{_NODE} (?P<word>FAILED|ERROR|PASSED)(?P<text>)(?: .*)?"),
)
_GO_LINE = re.compile(r" *--- FAIL: (\S+) \(|FAIL\t(\S+)")
_OUTAGE = re.compile(
    r"No space left on device|Could not resolve host|Temporary failure in name resolution|\bEAI_AGAIN\b"
    r"|Cannot allocate memory|Cannot connect to the Docker daemon|toomanyrequests|TLS handshake timeout"
    r"|Job failed \(system failure\)|Job failed: (?:command terminated with )?exit code 137|OOMKilled"
    r"|npm (?:ERR!|error) network|Could not fetch URL|Failed to fetch http|fatal: unable to access"
)
_DENIAL = re.compile(
    r"clone of '[^'\n]*' into submodule path|HTTP Basic: Access denied|pull access denied for \S+"
    r"|could not be found or you don't have permission to view it"
)


@dataclass(frozen=True)
class Evidence:
    build: Build
    report: Report
    log: str
    source: Source
    """`summary` is GitLab's own reading: it joins shards and drops repeats. A `log` names few tests that passed."""

    @property
    def outage(self) -> str:
        """The fault of the infrastructure that failed this job, if one did."""
        build, failed = self.build, self.report.having("failed")
        if build.status != "failed":
            return ""
        if self.denial:
            return self.denial
        if not failed and build.failure_reason not in ("script_failure", "unknown_failure", ""):
            return build.failure_reason.replace("_", " ")
        # Beside failed tests, such words in the log may be a passing test's own output.
        found = [_OUTAGE.search(entry.message) for entry in failed] or [_OUTAGE.search(self.log[-20_000:])]
        return found[0][0] if found[0] and all(found) else ""

    @property
    def denial(self) -> str:
        """What the job's user was not allowed to fetch, such as a private submodule, if that failed it."""
        found = self.build.status == "failed" and not self.report.tests and _DENIAL.search(self.log[-20_000:])
        return found[0] if found else ""


class Reader:
    """Reads finished jobs. `read` remembers its answers; a sweep over many jobs should call `fetch`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[int, Evidence] = {}

    def read(self, build: Build, *, latest: bool) -> Evidence:
        """`latest` says that GitLab's summary of the pipeline describes this attempt."""
        known = self._known.get(build.id)
        if known is None or (latest and known.source == "log" and "junit" in build.artifacts):
            known = self._known[build.id] = self.fetch(build, latest=latest)
        return known

    def fetch(self, build: Build, *, latest: bool) -> Evidence:
        log = redact(clean(or_none(lambda: self._client.log(build.id), _OUT_OF_REACH) or b""))
        refused: list[Refusal] = []
        report = parse_reports(self._files(build, refused), [log])
        source: Source = "report"
        if not (report.tests or report.errors):
            refused += report.refused
            cases = self._summary(build) if latest and "junit" in build.artifacts else []
            source = "summary" if cases else "log"
            cases = cases or list(_logged(log))
            report = parse_reports([(source, _junit(cases))] if cases else [], [log])
        return Evidence(build, replace(report, refused=(*refused, *report.refused)), log, source)

    def _files(self, build: Build, refused: list[Refusal]) -> _Files:
        for file_type in (each for each in ("junit", "archive") if each in build.artifacts):
            asked = "junit" if file_type == "junit" else None
            try:
                content = or_none(partial(self._client.artifacts, build.id, asked), _OUT_OF_REACH)
                if content:
                    return list(_members(content) if content.startswith(b"\x1f\x8b") else _zipped(content))
            except (ValueError, zlib.error, zipfile.BadZipFile, EOFError, RuntimeError) as error:
                refused.append(Refusal(f"The {file_type} of job {build.id}", f"cannot be unpacked: {error}."))
        return []

    def _summary(self, build: Build) -> list[_Case]:
        """GitLab adds the results of downstream pipelines, ours among them. Where they differ, those are taken out."""
        cases = list(self._listed(build, build.pipeline.id))
        counts = Counter(case[:2] for case in cases)
        if len(counts) == len(cases):
            return cases
        below = itertools.islice(self._client.downstream(build.pipeline.id), _MOST_DOWNSTREAM)
        theirs = {case[:3] for each in below for case in self._listed(build, each.id)}
        return [case for case in cases if counts[case[:2]] == 1 or case[:3] not in theirs]

    def _listed(self, build: Build, pipeline: int) -> Iterator[_Case]:
        names = (build.name, family(build.name), build.name.partition(": [")[0])
        for suite in or_none(lambda: self._client.test_suites(pipeline), _OUT_OF_REACH) or ():
            for case in suite["test_cases"] if suite["name"] in names else ():
                # A shard that passed holds none of the failures that GitLab lists for all shards together.
                if build.status == "failed" or suite["name"] == build.name or case["status"] in ("success", "skipped"):
                    text = case.get("system_output") or case.get("stack_trace") or ""
                    yield case.get("classname") or "", case.get("name") or "", case["status"], text


def _members(content: bytes) -> Iterator[tuple[str, bytes]]:
    """The runner writes one gzip member for each report."""
    position, room = 0, MAX_DOWNLOAD
    for number in range(1, _MOST_FILES):
        member, parts = zlib.decompressobj(wbits=31), []
        while not member.eof:
            if not (chunk := content[position : position + _CHUNK]):
                raise ValueError("it is cut short")
            parts.append(member.decompress(chunk))
            position += len(chunk) - len(member.unused_data)
            if (room := room - len(parts[-1])) < 0:
                raise ValueError(f"it holds over {MAX_DOWNLOAD >> 20} MiB")
        yield f"report {number}", b"".join(parts)
        if position >= len(content):
            return
    raise ValueError(f"it holds over {_MOST_FILES:,} files")


def _zipped(content: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = [
            each
            for each in archive.infolist()
            if each.filename.lower().endswith(".xml") and not re.search("node_modules/|site-packages/", each.filename)
        ]
        if len(files) > _MOST_FILES or sum(each.file_size for each in files) > MAX_DOWNLOAD:
            raise ValueError(f"it holds over {MAX_DOWNLOAD >> 20} MiB of XML, or over {_MOST_FILES:,} such files")
        for each in files:
            if looks_like_junit(raw := archive.read(each)):
                yield each.filename, raw


def _logged(log: str) -> Iterator[_Case]:
    """The results that pytest and `go test` print."""
    cases: dict[tuple[str, str], tuple[str, str]] = {}
    go_tests: list[str] = []
    for line in (line[:2000] for line in log.splitlines()):
        if found := next(filter(None, (pattern.fullmatch(line) for pattern in _PYTEST_LINES)), None):
            *classes, name = found["names"].split("::")
            key = (".".join([found["file"].replace("/", "."), *classes]), name + (found["parameters"] or ""))
            if found["word"] != "PASSED" or key not in cases:
                cases[key] = ("success" if found["word"] == "PASSED" else "failed", found["text"] or "")
        elif (found := _GO_LINE.match(line)) and found[1]:
            go_tests.append(found[1])
        elif found:
            cases |= {(found[2], name): ("failed", "") for name in go_tests}
            go_tests = []
    return ((*key, *result) for key, result in cases.items())


def _junit(cases: Iterable[_Case]) -> bytes:
    """A report of the cases, so that the one reader gives them their ids and joins them with the log's retries."""
    suite = Element("testsuite")
    for classname, name, status, text in cases:
        case = SubElement(suite, "testcase", classname=printable(classname), name=printable(name))
        if status != "success":
            SubElement(case, "skipped" if status == "skipped" else "failure").text = printable(clean(text), "\n\t")
    return tostring(suite)

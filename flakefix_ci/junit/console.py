"""What a console log shows and the XML hides: retries, seeds, workers and files that did not load."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from textwrap import dedent

from flakefix_ci.junit.logs import clean

_MAX_LINE = 2_000
_MAX_EXCERPT = 60

_SEED = re.compile(
    r'(?:--randomly-seed[= ]|--random-order-seed[= ]|\nSeed: +|Running tests with seed "|-test\.shuffle[= ]'
    r"|Randomized with seed )(-?[0-9]{1,20})\b"
)
_HASH_SEED = re.compile(r"""PYTHONHASHSEED ?[=:] ?['"]?([0-9]{1,10})\b""")
_TROUBLE = re.compile(r"\b(?:FAIL|FAILED|RERUN|RETRY|[1-9][0-9]{0,9} (?:failed|failures?|errors?|flaky|rerun))\b")

_WORDS = "PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN"
_PYTEST_WORKER = re.compile(rf"\[(gw\d+)\](?: \[[^\]]*\])? ({_WORDS}) (\S.*?::.*?)(?: <- \S+)?$")
_PYTEST_START = re.compile(rf"([^\s:]+::[^\s\[]+(?:\[.*?\](?= (?:{_WORDS}|<- )|$)|\[.*?\](?= ))?)(?: |$)")
_PYTEST_RERUN = re.compile(r"RERUN(?: +\[[ \d%/]+\]| +[\d.]+[mu]?s)?$")
_PYTEST_SUMMARY_END = re.compile(rf"(?:{_WORDS}) |===")
_PYTEST_TOTAL = re.compile(r"\b(\d{1,9}) rerun in \d")
_PYTEST_PLUGIN = re.compile(r"\t?(\w+(?:\[.*\])?) failed (?:\(\d+ runs remaining out of|on attempt \d+! Retrying)")

_JEST_FILE = re.compile(r" ?(?:PASS|FAIL) +(?:\S+ +)?(\S+\.[cm]?[jt]sx?)(?: \(.*\))?$")
_JEST_RETRY = re.compile(r" ?RETRY (\d{1,6})$")
_JEST_END = re.compile(r" ?(?:RETRY \d|LOGGING RETRY|PASS |FAIL |Test Suites:|Summary of all)")

_VITEST_RETRY = re.compile(r" *\S (?:(?:\|[^|]+\| | \S+  )?(\S+\.[cm]?[jt]sx?)(?::\d+:\d+)? > )?(.+)")
_VITEST_TAIL = re.compile(r"(?: \d+ms)? \(retry x(\d{1,6})\)")

_ARROW = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
_PLAYWRIGHT_TEST = re.compile(
    rf" *(?:(?P<header>\d+\) )|(?P<mark>\S|ok) +\d+ )?(?:\[(?P<project>[^\]]+)\] {_ARROW} )?"
    rf"(?P<file>\S[^:]*):\d+:\d+ {_ARROW} (?P<title>.+)"
)
_PLAYWRIGHT_TAIL = re.compile(r"(?: \(retry #(\d{1,6})\))?(?: \([\d.]+(?:ms|s|m|h)\))?$")
_PLAYWRIGHT_END = re.compile(r" {0,2}\S| +Retry #")

_CTEST = re.compile(r" *(?:\d+/\d+ +)?Test +#\d+: (.+?) \.+ *(Passed|\*\*\*.*)")
_GO_TEST = re.compile(r" *--- (PASS|FAIL): (\S+) \(")
_GO_PACKAGE = re.compile(r"(?:ok|FAIL)\s+(\S+)\s")


@dataclass(frozen=True)
class Retry:
    """A test that failed at least once and was run again."""

    name: str
    attempts: int
    classname: str = ""
    file: str = ""
    project: str = ""
    details: str = ""


@dataclass
class Console:
    retries: list[Retry] = field(default_factory=list)
    unloaded: dict[str, str] = field(default_factory=dict)
    """Test files or programs that never ran, each with its error."""
    last_results: dict[tuple[str, str], str] = field(default_factory=dict)
    """Go's PASS or FAIL, by package and test."""
    workers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unnamed_reruns: int = 0
    seed: int | None = None
    hash_seed: int | None = None
    troubled: bool = False
    cut_off: bool = False


def read_console(log: str) -> Console:
    text = "\n" + clean(log)
    console = Console(troubled=bool(_TROUBLE.search(text)), cut_off="Job's log exceeded limit of" in text)
    if seed := _SEED.search(text):
        console.seed = int(seed[1])
    if (seed := _HASH_SEED.search(text)) and int(seed[1]) < 2**32:
        console.hash_seed = int(seed[1])
    lines = [line[:_MAX_LINE].rstrip() for line in text.split("\n")]
    for signs, reader in _READERS:
        if any(sign in text for sign in signs):
            reader(lines, console)
    return console


def _excerpt(lines: list[str], after: int, end: re.Pattern[str]) -> str:
    following = lines[after + 1 : after + 1 + _MAX_EXCERPT]
    return dedent("\n".join(takewhile(lambda line: not end.match(line), following))).strip()


def _pytest(lines: list[str], console: Console) -> None:
    live: Counter[str] = Counter()
    listed: Counter[str] = Counter()
    details: dict[str, str] = {}
    workers: dict[str, dict[str, None]] = {}
    running, total = "", 0
    for index, line in enumerate(lines):
        if found := _PYTEST_WORKER.match(line):
            workers.setdefault(found[1], {})[found[3]] = None
            live[found[3]] += found[2] == "RERUN"
        elif line.startswith("RERUN ") and (found := _PYTEST_START.match(line, len("RERUN "))):
            listed[found[1]] += 1
            details.setdefault(found[1], _excerpt(lines, index, _PYTEST_SUMMARY_END))
        elif found := _PYTEST_PLUGIN.match(line):
            listed[found[1]] += 1
        elif " rerun in " in line and (found := _PYTEST_TOTAL.search(line)):
            total += int(found[1])
        else:
            # With -s or live logging, the test's output stands between its id and its result.
            if found := _PYTEST_START.match(line):
                running = found[1]
            if running and "RERUN" in line and _PYTEST_RERUN.search(line):
                live[running] += 1
    reruns = live | listed
    for node, count in reruns.items():
        address, bracket, parameters = node.partition("[")
        *parents, name = address.split("::")
        if parents:
            parents[0] = re.sub(r"[/\\]", ".", parents[0].removesuffix(".py")).lstrip(".")
        console.retries.append(
            Retry(name + bracket + parameters, count + 1, classname=".".join(parents), details=details.get(node, ""))
        )
    console.unnamed_reruns = 0 if reruns else total
    console.workers = {worker: tuple(order) for worker, order in sorted(workers.items())}


def _jest(lines: list[str], console: Console) -> None:
    # A file's retries are printed before the line that names it.
    pending: dict[str, tuple[int, str]] = {}
    title = file = ""

    def flush(file: str) -> None:
        console.retries += [Retry(name, n + 1, file=file, details=text) for name, (n, text) in pending.items()]
        pending.clear()

    for index, line in enumerate(lines):
        if line.lstrip().startswith("LOGGING RETRY ERRORS"):
            title = line.partition("ERRORS")[2].strip()
        elif title and (found := _JEST_RETRY.match(line)):
            pending[title] = int(found[1]), pending[title][1] if title in pending else _excerpt(lines, index, _JEST_END)
        elif found := _JEST_FILE.match(line):
            file = found[1]
            flush(file)
        elif file and line.strip() == "● Test suite failed to run":
            console.unloaded.setdefault(file, f"Test suite failed to run\n{_excerpt(lines, index, _JEST_END)}")
    flush("")


def _vitest(lines: list[str], console: Console) -> None:
    for line in lines:
        if "(retry x" in line and (tail := _VITEST_TAIL.search(line)):
            found = _VITEST_RETRY.match(line[: tail.start()])
            if found and int(tail[1]):
                console.retries.append(Retry(found[2].strip(), int(tail[1]) + 1, file=found[1] or ""))


def _playwright(lines: list[str], console: Console) -> None:
    failed: set[tuple[str, str, str]] = set()
    attempts: dict[tuple[str, str, str], int] = {}
    details: dict[tuple[str, str, str], str] = {}
    in_flaky_list = False
    for index, line in enumerate(lines):
        found = _PLAYWRIGHT_TEST.match(line) if _ARROW in line else None
        if not found:
            in_flaky_list = bool(re.fullmatch(r" *\d+ flaky", line))
            continue
        title = found["title"].rstrip("─ ")
        tail = _PLAYWRIGHT_TAIL.search(title) if found["mark"] else None
        test = found["project"] or "", found["file"], title[: tail.start()] if tail else title
        if found["header"]:
            details.setdefault(test, _excerpt(lines, index, _PLAYWRIGHT_END))
        if in_flaky_list or found["mark"] in ("✘", "x"):
            failed.add(test)
        if in_flaky_list or (tail and tail[1]):
            attempts[test] = max(attempts.get(test, 2), int(tail[1]) + 1 if tail and tail[1] else 2)
    # A serial group retries its passing tests too, and an expected failure has a cross but no retry.
    for test, count in attempts.items():
        if test in failed:
            console.retries.append(Retry(test[2], count, file=test[1], project=test[0], details=details.get(test, "")))


def _ctest(lines: list[str], console: Console) -> None:
    results: dict[str, list[str]] = {}
    for line in lines:
        if found := _CTEST.match(line):
            results.setdefault(found[1], []).append(found[2])
    for name, seen in results.items():
        if any(each.startswith("***Not Run") and "(Disabled)" not in each for each in seen):
            console.unloaded[name] = "CTest could not run it"
        elif len(seen) > 1 and any(each.startswith(("***Failed", "***Timeout", "***Exception")) for each in seen):
            console.retries.append(Retry(name, len(seen)))


def _go(lines: list[str], console: Console) -> None:
    pending: dict[str, str] = {}
    for line in lines:
        if found := _GO_TEST.match(line):
            pending[found[2]] = found[1]
        elif found := _GO_PACKAGE.match(line):
            console.last_results.update({(found[1], name): result for name, result in pending.items()})
            pending.clear()


_READERS: tuple[tuple[tuple[str, ...], Callable[[list[str], Console], None]], ...] = (
    (("RERUN", "[gw", " rerun in ", " runs remaining ", "! Retrying"), _pytest),
    (("LOGGING RETRY ERRORS", "Test suite failed to run"), _jest),
    (("(retry x",), _vitest),
    (("(retry #", " flaky\n"), _playwright),
    (("***",), _ctest),
    # Without -v, Go prints no passes, and the last result shown need not be the last.
    (("--- PASS: ",), _go),
)

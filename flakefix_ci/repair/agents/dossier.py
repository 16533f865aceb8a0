"""Recon: the dossier that every agent starts from. No model is involved, and its size is bounded."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from flakefix_ci.agents import quoted
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.text import one_line
from flakefix_ci.domain.trials import Watch
from flakefix_ci.lab.recording import record
from flakefix_ci.languages import rules_for
from flakefix_ci.repair.agents.checkout import Checkout
from flakefix_ci.repair.agents.excerpts import around, excerpt, failure_text, log_excerpt
from flakefix_ci.repair.agents.lab_report import findings
from flakefix_ci.repair.job import Job
from flakefix_ci.workspace.history import History

_SOURCE_LIMIT = 50_000
_FILE_LIMIT = 14_000
_OTHER_FILE_LIMIT = 6_000
_LOG_LIMIT = 12_000
_SUPPORT = ("conftest.py", "setupTests.*", "*.setup.[jt]s", "main_test.go", "*_helper.rb", "playwright.config.*")
"""Files that runners load for every test in their folder and below."""
_MENTION = re.compile(r'(?<![\w./@-])([\w./@-]{1,300}\.\w{1,6})(?::|", line )(\d{1,7})')
_SEARCHED_FILES, _NAMED_FILES, _FILES_WITH_HISTORY = 2_000, 6, 4


def recon(job: Job, result: Result, checkout: Checkout) -> str:
    failure = job.failure
    found = result.diagnosis.reproduction if result.diagnosis else None
    log = log_excerpt(failure.log, _short_name(job, failure.test), failure.message, _LOG_LIMIT)
    seen = failure_text(found.failure.message, found.failure.details) if found else ""
    ran = _ran(job, found.failing if found else Condition(order=(failure.test,)))
    ran = {path: lines for path, lines in ran.items() if path in checkout.files}
    functions = (f"{path}: {', '.join(filter(None, dict.fromkeys(lines.values())))}" for path, lines in ran.items())
    mentioned = _mentions(f"{seen}\n{failure.details}\n{log}", checkout)
    for pause in found.failing.edits if found else ():
        mentioned = {pause.before.path: [], **mentioned}
        mentioned[pause.before.path].insert(0, pause.before.line)
    tests = (failure.test, *(found.culprits[:3] if found else ()))
    places: dict[str, list[int]] = mentioned | {
        file: [] for test in tests if (file := _file_of(job, checkout, test)) not in mentioned
    }
    sections = [
        ("the flaky test", f"{failure.test}\nRun in {job.bench.suite.folder} by: {_command(job)}", 2_000),
        ("the failure as reported", failure_text(failure.message, failure.details), 6_000),
        ("the failure in the lab", seen, 6_000),
        ("the failing job's log, in excerpts", log if failure.log else "", _LOG_LIMIT),
        ("tests that ran just before it in the reported run", "\n".join(failure.order[-15:]), 3_000),
        ("earlier fixes of this test, which did not hold", failure.earlier, 12_000),
        ("the lab's findings", "\n".join(findings(job, result)), 12_000),
        ("the functions that ran, by file", "\n".join(functions), 4_000),
        ("the history of those lines", "\n".join(_history(job, checkout, places)), 4_000),
        ("product code that may be edited, beside tests", "\n".join(job.bench.suite.allowlist) or "none", 2_000),
    ]
    sources = _sources(job, checkout, tests, mentioned, ran)
    return "\n\n".join(["# Dossier", *(quoted(*each) for each in sections if each[1].strip()), *sources])


def _command(job: Job) -> str:
    return " ".join(job.bench.suite.command if job.obstacle else job.bench.launcher.command) or "an unknown command"


def _ran(job: Job, condition: Condition) -> dict[str, dict[int, str]]:
    """By file, the lines that ran, each with its function where that is known."""
    bench, ran = job.bench, dict[str, dict[int, str]]()
    if job.obstacle:
        return ran
    with bench.within(bench.ample), contextlib.suppress(OutOfTime):
        if "pause" in bench.abilities and condition.order[-1:] != (OUTSIDE,):
            for each in record(bench, condition).visits:
                ran.setdefault(each.statement.path, {})[each.statement.line] = each.statement.function.strip(".")
        if "lines" in bench.runner.abilities:  # it also sees code that takes no hook, such as a page's
            for path, numbers in bench.run(condition, watch=Watch(lines=True), fresh=False).lines.items():
                ran[path] = dict.fromkeys(numbers, "") | ran.get(path, {})
    return ran


def _history(job: Job, checkout: Checkout, places: Mapping[str, list[int]]) -> Iterator[str]:
    history = History(job.repository)
    for path, lines in list(places.items())[:_FILES_WITH_HISTORY]:
        if path not in checkout.files:
            continue
        blamed = {line: found for line in lines[:3] if (found := history.blame(job.base, path, line))}
        for line, change in blamed.items():
            date = f"{change.date} or before" if change.is_oldest else change.date
            yield f"{path}:{line} last changed on {date}, in {change.commit}: {one_line(change.message, 400)}"
        for change in history.changes(job.base, path, 4):
            if change not in blamed.values():
                yield f"{path} changed on {change.date}, in {change.commit}: {one_line(change.message, 150)}"


def _short_name(job: Job, test: str) -> str:
    """What the test is called in its source."""
    case = None if job.obstacle else job.bench.inventory.by_id.get(test)
    return case.names[-1] if case and case.names else re.split("::| > ", test.partition("[")[0])[-1]


def _mentions(text: str, checkout: Checkout) -> dict[str, list[int]]:
    """The project's files and lines in a stack trace. CI names them from other roots, and Java by name alone."""
    by_name: dict[str, list[str]] = {}
    for path in sorted(checkout.files):
        by_name.setdefault(path.rpartition("/")[2], []).append(path)
    found: dict[str, list[int]] = {}
    for given, line in _MENTION.findall(text[:100_000]):
        if re.search("site-packages/|node_modules/|/gems/|/pkg/mod/", given):
            continue
        given = "/" + given.removeprefix("./")
        named = by_name.get(given.rpartition("/")[2], [])
        whole = sorted((path for path in named if given.endswith(f"/{path}")), key=len)[-1:]
        if len(fitting := whole or [path for path in named if path.endswith(given)]) == 1:
            found.setdefault(fitting[0], []).append(int(line))
    return found


def _file_of(job: Job, checkout: Checkout, test: str) -> str:
    if not job.obstacle:
        case = job.bench.inventory.by_id.get(test)
        return case.file if case else ""
    if job.failure.file in checkout.files:
        return job.failure.file
    # The report does not say. Of the test files that hold its name, take the one whose path is most like its id.
    words, name = set(re.findall(r"\w+", test)), _short_name(job, test)
    candidates = sorted(filter(job.allowlist.is_test, checkout.files))
    candidates.sort(key=lambda path: -len(words.intersection(re.findall(r"\w+", path))))
    return next((path for path in candidates[:_SEARCHED_FILES] if name in checkout.text(path)), "")


def _named_by(file: str, checkout: Checkout) -> list[str]:
    """Sources that a test's file names, such as classes, fixtures and page objects; and in Go, those of its package."""
    words, test = set(re.findall(r"\w+", checkout.text(file).lower())), PurePosixPath(file)
    sources = [each for each in map(PurePosixPath, sorted(checkout.files)) if rules_for(str(each)) or _is_page(each)]
    if test.suffix == ".go":
        found = [each for each in sources if each.parent == test.parent and not each.stem.endswith("_test")]
    else:
        found = [each for each in sources if set(re.findall(r"\w+", each.stem.lower())) <= words]
    return list(map(str, found[:_NAMED_FILES]))


def _is_page(path: PurePosixPath) -> bool:
    return path.suffix in (".html", ".vue", ".svelte")


def _sources(
    job: Job,
    checkout: Checkout,
    tests: Sequence[str],
    mentioned: Mapping[str, list[int]],
    executed: Mapping[str, Iterable[int]],
) -> Iterator[str]:
    """The test, its culprits, the stack's files, their set-up files, the code that ran, then what the test names."""
    homes = {test: _file_of(job, checkout, test) for test in tests}
    folders = {folder for path in homes.values() for folder in PurePosixPath(path).parents}
    beside = (path for path in map(PurePosixPath, checkout.files) if path.parent in folders)
    support = sorted((str(path) for path in beside if any(fnmatchcase(path.name, each) for each in _SUPPORT)), key=len)
    left, named = _SOURCE_LIMIT, _named_by(homes[tests[0]], checkout)
    for path in dict.fromkeys([*homes.values(), *list(mentioned)[:4], *reversed(support), *executed, *named]):
        if left < 1_000:
            return
        if not (text := checkout.text(path)):
            continue
        lines = text.split("\n")
        names = [_short_name(job, test) for test, home in homes.items() if home == path]
        defined = [index for index, line in enumerate(lines) if any(name in line for name in names)]
        wanted = itertools.chain(
            around((line - 1 for line in mentioned.get(path, [])[:5]), 12, 5),
            around(defined[:4], 8, 50),
            around((line - 1 for line in sorted(executed.get(path, ()))), 4, 3),
            range(len(lines)),
        )
        shown = quoted(path, excerpt(lines, wanted, min(left, _FILE_LIMIT if names else _OTHER_FILE_LIMIT)))
        left -= len(shown)
        yield shown

"""Recon: the dossier that every agent starts from. No model is involved, and its size is bounded."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from flakefix_ci.agents import quoted
from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.findings import Result
from flakefix_ci.domain.trials import Uses, Watch
from flakefix_ci.lab.wording import describe
from flakefix_ci.repair.agents.checkout import Checkout
from flakefix_ci.repair.agents.excerpts import around, excerpt, log_excerpt
from flakefix_ci.repair.job import Job

_SOURCE_LIMIT = 50_000
_FILE_LIMIT = 14_000
_OTHER_FILE_LIMIT = 6_000
_LOG_LIMIT = 12_000
_SUPPORT = ("conftest.py", "setupTests.*", "*.setup.[jt]s", "main_test.go", "*_helper.rb")
"""Files that runners load for every test in their folder and below."""
_MENTION = re.compile(r'(?<![\w./@-])([\w./@-]{1,300}\.\w{1,6})(?::|", line )(\d{1,7})')
_SEARCHED_FILES = 2_000


def recon(job: Job, result: Result, checkout: Checkout) -> str:
    failure = job.failure
    found = result.diagnosis.reproduction if result.diagnosis else None
    log = log_excerpt(failure.log, _short_name(job, failure.test), failure.message, _LOG_LIMIT)
    seen = f"{found.failure.message}\n{found.failure.details}" if found else ""
    executed = _executed(job, found.failing if found else Condition(order=(failure.test,)))
    sections = [
        ("the flaky test", f"{failure.test}\nRun in {job.bench.suite.folder} by: {_command(job)}", 2_000),
        ("the failure as reported", f"{failure.message}\n{failure.details}", 6_000),
        ("the failure in the lab", seen, 6_000),
        ("the failing job's log, in excerpts", log if failure.log else "", _LOG_LIMIT),
        ("tests that ran just before it in the reported run", "\n".join(failure.order[-15:]), 3_000),
        ("earlier fixes of this test, which did not hold", failure.earlier, 12_000),
        ("the lab's findings", "\n".join(_findings(job, result)), 8_000),
        ("files whose code ran during the test", "\n".join(executed), 3_000),
        ("product code that may be edited, beside tests", "\n".join(job.bench.suite.allowlist) or "none", 2_000),
    ]
    mentioned = _mentions(f"{seen}\n{failure.details}\n{log}", checkout)
    sources = _sources(job, checkout, (failure.test, *(found.culprits[:3] if found else ())), mentioned, executed)
    return "\n\n".join(["# Dossier", *(quoted(*each) for each in sections if each[1].strip()), *sources])


def _command(job: Job) -> str:
    return " ".join(job.bench.suite.command if job.obstacle else job.bench.launcher.command) or "an unknown command"


def _findings(job: Job, result: Result) -> Iterator[str]:
    if job.obstacle:
        yield f"No experiment was possible, and no trigger can be tried: {job.obstacle}"
        return
    if diagnosis := result.diagnosis:
        found = diagnosis.reproduction
        yield f"Reproduced, as kind `{found.kind}`. {found.summary}"
        for run, steps in (
            (("passing", found.timing.passing), ("failing", found.timing.failing)) if found.timing else ()
        ):
            yield f"In a {run} run: " + "; ".join(f"{x.ms} ms, {x.actor}, {x.place} `{x.text}`" for x in steps)
        for leak in diagnosis.leaks:
            yield f"Undoing this flips the test: {leak.label} was {leak.change} ({leak.before} -> {leak.after})"
        if diagnosis.writers:
            yield f"Tests seen to write that state: {', '.join(diagnosis.writers[:20])}"
        if used := [f"{key}={value}" for key, value in vars(found.uses).items() if value != getattr(Uses(), key)]:
            yield f"The test was seen to use: {', '.join(used)}"
        yield f"A fix must pass {describe(found.failing)}."
    else:
        yield f"Not reproduced. {result.summary}"
    yield "Experiments (those that found nothing are evidence too):"
    for each in result.experiments:
        yield f"- {each.name}: failed {each.tally.failures} of {each.tally.runs}. {each.note}"


def _executed(job: Job, condition: Condition) -> Mapping[str, frozenset[int]]:
    if not job.obstacle and "uses" in job.bench.runner.abilities:  # a runner without a probe sees no lines
        with job.bench.within(job.bench.ample), contextlib.suppress(OutOfTime):
            return job.bench.run(condition, watch=Watch(lines=True)).lines
    return {}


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


def _sources(
    job: Job,
    checkout: Checkout,
    tests: Sequence[str],
    mentioned: Mapping[str, list[int]],
    executed: Mapping[str, frozenset[int]],
) -> Iterator[str]:
    """The test, its culprits, the stack trace's files, their set-up files, then the code that ran."""
    homes = {test: _file_of(job, checkout, test) for test in tests}
    folders = {folder for path in homes.values() for folder in PurePosixPath(path).parents}
    beside = (path for path in map(PurePosixPath, checkout.files) if path.parent in folders)
    support = sorted((str(path) for path in beside if any(fnmatchcase(path.name, each) for each in _SUPPORT)), key=len)
    left = _SOURCE_LIMIT
    for path in dict.fromkeys([*homes.values(), *list(mentioned)[:4], *reversed(support), *executed]):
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
            around((line - 1 for line in sorted(executed.get(path, ()))), 2, 1),
            range(len(lines)),
        )
        shown = quoted(path, excerpt(lines, wanted, min(left, _FILE_LIMIT if names else _OTHER_FILE_LIMIT)))
        left -= len(shown)
        yield shown

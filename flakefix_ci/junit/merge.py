"""Reports and logs of one commit, joined into one account of each test."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from flakefix_ci.domain.reports import Entry, Refusal, Report
from flakefix_ci.junit.cases import Record, describe
from flakefix_ci.junit.console import Console, Retry
from flakefix_ci.junit.dialects import Run

_RACE_OR_LEAK = re.compile(r"WARNING: DATA RACE|race detected during|found unexpected goroutines")


def merge(runs: Sequence[Run], consoles: Sequence[Console], refused: Sequence[Refusal]) -> Report:
    # Whoever reproduces a failure wants the order, time and seed of a run that failed.
    telling = sorted(runs, key=lambda run: not run.troubled)
    consoles = sorted(consoles, key=lambda console: not console.troubled)
    repeated = len(runs) > 1 and len({t.key for run in runs for t in run.tests}) < sum(len(run.tests) for run in runs)
    sources: list[Run | Console] = [*telling, *consoles]
    sources.sort(key=lambda source: not source.troubled)
    tests = _join(telling if repeated else runs)
    errors = [error for run in runs for error in run.errors]
    notes = [note for run in runs for note in run.notes]
    for console in consoles:
        notes += _apply(console, tests)
        if console.unloaded:
            failed = {test.name for test in tests if test.outcome == "failed"}
            errors += [f"{name}: {error}" for name, error in console.unloaded.items() if name not in failed]
    entries = tuple(map(_entry, _ids(tests), tests))
    notes += [
        f"{entry.id}: a retry hid a data race or a goroutine leak, which may be a bug anywhere in {entry.classname}."
        for entry in entries
        if entry.outcome == "flaky" and _RACE_OR_LEAK.search(entry.details)
    ]
    return Report(
        tests=entries,
        errors=tuple(dict.fromkeys(errors)),
        refused=tuple(refused),
        notes=tuple(dict.fromkeys(notes)),
        time=next((run.time for run in telling if run.time), None),
        seed=next((source.seed for source in sources if source.seed is not None), None),
        hash_seed=next((source.hash_seed for source in sources if source.hash_seed is not None), None),
        workers=next((console.workers for console in consoles if console.workers), {}),
        files=tuple(run.file for run in runs),
    )


def _join(runs: Sequence[Run]) -> list[Record]:
    """Files have no reliable order, so a pass in one and a failure in another is flaky either way round."""
    if len(runs) == 1:
        return runs[0].tests
    tests: dict[tuple[object, ...], Record] = {}
    for run in runs:
        for again in run.tests:
            test = tests.setdefault(again.key, again)
            if test is again:
                continue
            test.absorb(again)
            test.reports += 1
            if test.outcome == "skipped":
                test.outcome = again.outcome
            elif again.outcome not in ("skipped", test.outcome):
                test.outcome = "flaky"
    return list(tests.values())


def _apply(console: Console, tests: list[Record]) -> list[str]:
    """Correct the tests by what the log shows. Returns notes."""
    notes = []
    titles = _by_title(tests) if console.retries else {}
    for retry in console.retries:
        matches = _matches(retry, titles)
        if len(matches) != 1:
            fit = f"{len(matches)} tests fit" if matches else "no test fits"
            notes.append(f"The log shows a retry of {retry.name}, but {fit} that name in the reports.")
            continue
        test = matches[0]
        if test.attempts == test.reports:  # Otherwise the XML has counted them.
            test.attempts += retry.attempts - 1
        if test.outcome == "passed":
            test.outcome = "flaky"
        raised = re.search(r"^E +(.+)", retry.details, re.MULTILINE)  # How pytest marks the exception.
        test.explain(*describe(raised[1] if raised else "", retry.details))
    for test in tests if console.last_results else ():
        # gotestsum writes failures first, so a pass and then a failure looks like a successful retry.
        last = console.last_results.get((test.classname, test.name))
        if test.outcome == "flaky" and test.reports == 1 and last == "FAIL":
            test.outcome = "failed"
    if console.unnamed_reruns:
        notes.append(f"The log counts {console.unnamed_reruns} rerun(s) but names no test. Run pytest with -rR or -v.")
    if console.cut_off:
        notes.append("GitLab cut the log at its size limit, so later retries may be missing.")
    return notes


def _by_title(tests: list[Record]) -> dict[str, list[Record]]:
    """Each test under every name that a console may print for it."""
    titles = defaultdict(list)
    for test in tests:
        name = test.name.removeprefix(f"[{test.project}] ").strip()
        for title in {name, f"{test.classname} {name}".strip(), name.rpartition(" > ")[2]}:
            titles[title].append(test)
    return titles


def _matches(retry: Retry, titles: dict[str, list[Record]]) -> list[Record]:
    # Playwright prints a test's tags after its title.
    named = titles.get(retry.name) or titles.get(retry.name.partition(" @")[0], [])
    found = [
        test
        for test in named
        if _same_tail(test.classname, retry.classname, ".")
        and _same_tail(test.file.replace("\\", "/"), retry.file.replace("\\", "/"), "/")
        and (not retry.project or test.project == retry.project)
    ]
    if retry.classname:
        return [test for test in found if test.classname == retry.classname] or found
    if retry.file:
        return [test for test in found if (test.file, test.name) == (retry.file, retry.name)] or found
    return found


def _same_tail(one: str, other: str, separator: str) -> bool:
    """Whether two paths can be the same, seen from different folders. An unknown one fits any."""
    shorter, longer = sorted((one, other), key=len)
    return not shorter or shorter == longer or longer.endswith(separator + shorter)


def _ids(tests: list[Record]) -> list[str]:
    ids = [_id(test) for test in tests]
    qualifiers: tuple[Callable[[int], str], ...] = (
        lambda index: tests[index].file,
        lambda index: "/".join(tests[index].scope),
        lambda index: f"#{index + 1}",
    )
    for qualifier in qualifiers:
        counts = Counter(ids)
        if len(counts) == len(ids):
            break
        extras = {index: qualifier(index) for index, each in enumerate(ids) if counts[each] > 1}
        variety = Counter(each for each, _ in {(ids[index], extra) for index, extra in extras.items()})
        for index, extra in extras.items():
            if extra and variety[ids[index]] > 1:
                ids[index] += f" ({extra})"
    return ids


def _id(test: Record) -> str:
    name, owner = test.name.strip(), test.classname.strip()
    if owner in ("", name):
        owner = test.file
    label = f"{owner}::{name}" if owner and owner != name else name
    return f"{label} [{test.project}]" if test.project and not name.startswith(f"[{test.project}]") else label


def _entry(id: str, test: Record) -> Entry:
    troubled = test.outcome in ("failed", "flaky")
    return Entry(
        id=id,
        classname=test.classname,
        name=test.name,
        file=test.file,
        suite=test.suite,
        outcome=test.outcome,
        message=test.message if troubled else "",
        details=test.details if troubled else "",
        attempts=test.attempts,
        seconds=round(test.seconds, 6),
        project=test.project,
    )

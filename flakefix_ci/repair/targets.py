"""Turns what the user named, or what a report shows, into the failures to work on."""

import difflib
import os
import posixpath
from datetime import UTC, datetime

from flakefix_ci.domain.errors import InfrastructureError, UnknownTest, UsageError
from flakefix_ci.domain.findings import Failure
from flakefix_ci.domain.reports import Entry, Report
from flakefix_ci.domain.suites import OUTSIDE, Inventory
from flakefix_ci.lab.bench import Bench
from flakefix_ci.languages import language_of

_SHOWN = 8


def failures(bench: Bench, name: str | None, report: Report) -> list[Failure]:
    """The named test; or else the report's flaky tests, then its failed ones, each in the order they ran."""
    if name and bench.forker:
        _announce(bench, name, report)
    inventory = bench.inventory
    entries = {test: entry for entry in report.tests if (test := bench.runner.identify(entry, inventory))}
    if name is not None:
        test = next((test for test, entry in entries.items() if entry.id == name), None) or resolve(name, inventory)
        return [_failure(test, entries, report, inventory)]
    wanted = [test for outcome in ("flaky", "failed") for test, entry in entries.items() if entry.outcome == outcome]
    wanted += [OUTSIDE] if report.errors and inventory.outside else []
    if not wanted and (unknown := report.having("flaky", "failed")):
        raise UnknownTest(
            f"The report's failures, such as {unknown[0].id}, are not among the {len(inventory.ids)} tests that "
            f"the command collects. Give the command that wrote the report.{_what_is_missing(inventory)}"
        )
    return [_failure(test, entries, report, inventory) for test in wanted]


def _announce(bench: Bench, name: str, report: Report) -> None:
    """The test's file, if the name gives it, or only one file has a function of that name."""
    file = posixpath.normpath(posixpath.join(bench.suite.folder, name.strip().partition("::")[0]))
    if bench.read(file):
        bench.expect(file, only=not report.tests)  # a report's messages need all their values to be recognised
        return
    definition = b" %s(" % os.fsencode(name.partition("[")[0].rpartition("::")[2].strip())
    tests = (path for path in bench.files if language_of(path) and "test" in posixpath.basename(path))
    if len(found := [path for path in tests if definition in (bench.read(path) or b"")]) == 1:
        bench.expect(found[0], only=False)


def resolve(name: str, inventory: Inventory) -> str:
    """The one test that `name` is the id of, or a part of."""
    if not inventory.ids:
        said = f" It said:\n{inventory.errors[0]}" if inventory.errors else ""
        raise InfrastructureError(f"The test command collects no tests. Check its paths.{said}")
    name = name.strip().removeprefix("./").removeprefix("::")
    if name in inventory.by_id:
        return name
    # A Go subtest, after the slash, runs only as part of its parent.
    if len(known := [case.id for case in inventory.cases if {name, name.split("/")[0]} & set(case.aliases)]) == 1:
        return known[0]
    # An id may have been typed from another folder than the one that the runner's ids start from.
    from_root = {test: f"{case.file}::{test.partition('::')[2]}" for test, case in inventory.by_id.items()}
    found = [test for test in inventory.ids if name in test or name in from_root[test]]
    whole = [test for test in found if from_root[test].endswith((f"::{name}", f"/{name}")) or from_root[test] == name]
    if len(found := whole or found) == 1:
        return found[0]
    if found:
        listed = "".join(f"\n  {test}" for test in found[:_SHOWN]) + ("\n  ..." if len(found) > _SHOWN else "")
        raise UsageError(f"{name!r} matches {len(found)} tests. Give more of the id:{listed}")
    by_ending = {test[-len(name) - 10 :]: test for test in inventory.ids}
    near = difflib.get_close_matches(name[-200:], by_ending, n=1)
    hint = f"The nearest is {by_ending[near[0]]}." if near else "Check the name, and that the command selects it."
    raise UnknownTest(
        f"None of the {len(inventory.ids)} tests collected matches {name!r}. {hint}{_what_is_missing(inventory)}"
    )


def _what_is_missing(inventory: Inventory) -> str:
    reasons = (*(f"This did not load: {error}" for error in inventory.errors[:1]), *inventory.notes)
    return "".join(f"\n{reason}" for reason in reasons)


def _failure(test: str, entries: dict[str, Entry], report: Report, inventory: Inventory) -> Failure:
    if test == OUTSIDE:
        return Failure(test, details="\n".join(report.errors))
    if test not in entries:
        return Failure(test)
    # Under xdist only the tests of the same worker shared its process.
    ran = next((order for order in report.workers.values() if test in order), tuple(entries))
    order = tuple(dict.fromkeys(each for each in ran[: ran.index(test)] if each in inventory.by_id))
    time = None
    if report.time:
        started = datetime.fromisoformat(report.time)
        elapsed = sum(entries[each].seconds for each in order if each in entries)
        time = datetime.fromtimestamp(
            started.replace(tzinfo=started.tzinfo or UTC).timestamp() + elapsed, UTC
        ).isoformat()
    entry = entries[test]
    return Failure(test, entry.message, entry.details, order, report.seed, report.hash_seed, time, entry.seconds)

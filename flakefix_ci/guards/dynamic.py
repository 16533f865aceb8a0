"""The guards on what really ran."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import HASH_SEED, TIMES
from flakefix_ci.domain.findings import Check, Reproduction
from flakefix_ci.domain.patches import UNPATCHED, Edit, Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.domain.rules import Tracked, excerpt
from flakefix_ci.domain.suites import OUTSIDE
from flakefix_ci.domain.trials import Trial
from flakefix_ci.guards.allowlist import Allowlist
from flakefix_ci.guards.concurrency import still_concurrent
from flakefix_ci.guards.faults import Allowance, sweep
from flakefix_ci.guards.involved import patched_tests
from flakefix_ci.guards.reach import Reach, names_in
from flakefix_ci.guards.static import pins
from flakefix_ci.guards.subject import Cache, Subject, ending_with
from flakefix_ci.guards.written_answer import written_answer
from flakefix_ci.lab.changing_ids import comparable, family
from flakefix_ci.languages import rules_for

_FOR_TARGET = Allowance(mutants=25, seconds=20, values=5)
_FOR_OTHERS = Allowance(mutants=6, seconds=4, values=1)
_MOST_OTHERS = 5
_SUPPLIED = "the patch supplies the value that the test checks"
_CONTROL_COLLECTIONS = 2

IsTest = Callable[[str], bool]


def exercise_patch(
    bench: Bench, patch: Patch, *, test: str, passing: Condition | None, failing: Condition | None, cache: Cache
) -> tuple[Check, ...]:
    """The dynamic guards, cheapest first, up to the first that fails. Keep one `cache` for all patches of a flake."""
    checks = []
    for check in _checks(bench, patch, test, passing, failing, cache):
        checks.append(check)
        if check.status == "failed":
            break
    return tuple(checks)


def _checks(
    bench: Bench, patch: Patch, test: str, passing: Condition | None, failing: Condition | None, cache: Cache
) -> Iterator[Check]:
    yield _collection(bench, patch)

    is_test = Allowlist(test_files=(case.file for case in bench.inventory.cases if case.names)).is_test
    good, bad, alone = _subjects(bench, patch, test, passing, failing, cache)
    if good and bad and good.hashed and _ignores_order(patch) and (failure := bad.before(passing=False).of(test)):
        good = replace(good, excused=failure.signature)
    others = [each for each in alone if each.passes()]

    yield _assertions_run(patch, good, bad, others, is_test)
    for group in ([*filter(None, (good, bad))], *([each] for each in others)):
        if group and _may_be_concurrent(group[0], is_test):
            yield from still_concurrent(group, patch, tuple(filter(is_test, bench.files)))
    yield _faults_caught(patch, good, bad, others, is_test)


def start_watching(bench: Bench, patch: Patch, found: Reproduction) -> None:
    """Start the watched trials of that code which `exercise_patch` will ask for."""
    good, bad, others = _subjects(bench, patch, found.test, found.passing, found.failing, {})
    for subject in filter(None, (good, bad, *others)):
        subject.start(patch)


def _subjects(
    bench: Bench, patch: Patch, test: str, passing: Condition | None, failing: Condition | None, cache: Cache
) -> tuple[Subject | None, Subject | None, list[Subject]]:
    """The test under its passing and its failing condition, and the other tests that are involved."""
    failing = None if failing and failing.sets(TIMES) else failing
    noisy = failing is None or failing == passing
    hashed = bool(passing and failing and passing[HASH_SEED] != failing[HASH_SEED])
    good = bad = None
    if passing:
        good = Subject(bench, cache, test, ending_with(test, passing, bench), noisy, hashed, seen_fresh="old")
    if failing and failing != passing:
        bad = Subject(bench, cache, test, ending_with(test, failing, bench), seen_fresh="both")
    others = [
        Subject(bench, cache, other, replace(passing or Condition(), order=(other,), imports=()))
        for other in _involved(bench, patch, test, failing)
    ]
    return good, bad, others


def _may_be_concurrent(subject: Subject, is_test: IsTest) -> bool:
    """In a way that the runner can measure. In other languages, a guard on the text sees to it."""
    if not subject.bench.inventory.by_id[subject.test].file.endswith(".py"):
        return False
    return subject.before().uses.threads or "Process" in names_in(_reach(subject, is_test).own)


def _ignores_order(patch: Patch) -> bool:
    return any(rules.ignores_order(edit) for edit in patch.edits if (rules := rules_for(edit.path)))


def _collection(bench: Bench, patch: Patch) -> Check:
    before, after = bench.inventory, bench.collect(patch)
    broken = after.errors if len(after.errors) > len(before.errors) else ()
    if error := next((each for each in broken if each not in before.errors), None):
        return Check("collection", "failed", f"a file no longer loads: {excerpt(error, 300)}")
    steady, ordered = set(before.ids), True
    objection = _roster_change(before.ids, after.ids, ordered)
    # The old code, collected again, shows which ids change by themselves.
    for _ in range(_CONTROL_COLLECTIONS):
        if objection:
            again = bench.collect(UNPATCHED).ids
            steady &= set(again)
            ordered &= [x for x in again if x in steady] == [x for x in before.ids if x in steady]
            objection = _roster_change(comparable(before.ids, steady), comparable(after.ids, steady), ordered)
    if objection:
        return Check("collection", "failed", objection)
    if len(before.ids) == 1:
        return Check("collection", "passed", "the only test is collected")
    order = ", in the same order" if ordered else ""
    return Check("collection", "passed", f"all {len(before.ids)} tests are collected{order}")


def _roster_change(before: Sequence[str], after: Sequence[str], ordered: bool) -> str:
    old, new = set(before), set(after)
    if lost := [test for test in before if test not in new]:
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        return f"no longer collected: {excerpt(lost[0], 200)}{more}"
    for expected, found in zip(before, (test for test in after if test in old), strict=True):
        if expected != found and (ordered or family(expected) != family(found)):
            return f"{excerpt(found, 200)} now runs before {excerpt(expected, 200)}"
    return ""


def _involved(bench: Bench, patch: Patch, test: str, failing: Condition | None) -> list[str]:
    polluters = failing.order if failing and len(failing.order) <= _MOST_OTHERS else ()
    return [other for other in patched_tests(bench, patch, (test, *polluters)) if other != test][:_MOST_OTHERS]


def _ran(trial: Trial, path: str, lines: range) -> bool:
    return not trial.lines.get(path, frozenset()).isdisjoint(lines)


def _executed(subject: Subject, trial: Trial, patch: Patch, is_test: IsTest) -> list[tuple[str, Tracked]]:
    """The old assertions that a trial of the old code ran."""
    edits = {edit.path: edit for edit in patch.edits}
    found = []
    for path in sorted(filter(is_test, trial.lines)):
        if (rules := rules_for(path)) and (source := subject.bench.read(path)):
            tracked = rules.track(edits.get(path, Edit(path, source, source)))
            found += [(path, each) for each in tracked if _ran(trial, path, each.before)]
    return found


def _duties(
    patch: Patch, good: Subject | None, bad: Subject | None, others: Sequence[Subject], is_test: IsTest
) -> Iterator[tuple[Subject, str, list[tuple[str, Tracked]]]]:
    """Each run of the patched code, with the assertions that it owes."""
    # Another seed or time may rightly take another branch, and so may a test that is flaky by chance.
    steady = not pins(patch) and not (good and good.noisy)

    def owed(subject: Subject, trial: Trial) -> list[tuple[str, Tracked]]:
        case = subject.bench.inventory.by_id.get(subject.test)
        return [
            (path, each)
            for path, each in _executed(subject, trial, patch, is_test)
            if steady or (not each.conditional and case and each.owner == case.names)
        ]

    usual = owed(good, good.before()) if good else []
    if good:
        yield good, "under the passing condition", usual
    if bad and good and not good.before().lines:  # this runner records none
        yield bad, "under the formerly failing condition", []
    elif bad:
        failed = bad.before(passing=False)
        case = bad.bench.inventory.by_id.get(bad.test)
        # The old test stopped at its failure, so what it would have gone on to run is known from its passing run.
        due = [
            (path, each)
            for path, each in (usual if good else owed(bad, failed))
            if (not each.conditional and case and each.owner == case.names)
            or (good and _ran(failed, path, each.before))
        ]
        yield bad, "under the formerly failing condition", due
    for other in others:
        yield other, f"in {excerpt(other.test, 200)}", owed(other, other.before())


def _assertions_run(
    patch: Patch, good: Subject | None, bad: Subject | None, others: Sequence[Subject], is_test: IsTest
) -> Check:
    name = "assertions-run"
    seen, unwatchable = set(), ""
    for subject, where, due in _duties(patch, good, bad, others, is_test):
        trial = subject.after(patch)
        if not subject.passes(patch):
            execution = trial.of(subject.test)
            reason = excerpt(execution.message or execution.status, 200) if execution else "it did not run"
            return Check(name, "failed", f"the patched test does not pass {where}: {reason}")
        if not trial.passed(subject.test):
            unwatchable = f"the patched test failed {where} while its lines were recorded, and passed without that"
            continue
        for path, each in due:
            if not _ran(trial, path, each.after):
                line = (each.after or each.before)[0]
                return Check(name, "failed", f"{path}:{line}: {each.text} is no longer executed {where}")
            seen.add((path, each.before))
    if unwatchable or not seen:
        return Check(name, "not-run", unwatchable or "the old test was not seen to execute an assertion")
    return Check(name, "passed", f"every assertion that ran before still runs ({len(seen)})")


def _runs_product(trial: Trial, is_test: IsTest) -> bool:
    return any(lines and not is_test(path) for path, lines in trial.lines.items())


def _reach(subject: Subject, is_test: IsTest) -> Reach:
    bench = subject.bench
    case = bench.inventory.by_id[subject.test]
    return subject.remember("reach", lambda: Reach(case, subject.before().lines, bench.files, bench.read, is_test))


def _faults_caught(
    patch: Patch, good: Subject | None, bad: Subject | None, others: Sequence[Subject], is_test: IsTest
) -> Check:
    name = "faults-caught"
    subjects = [*([(good, _FOR_TARGET)] if good else []), *((each, _FOR_OTHERS) for each in others)]
    sweeps = []
    for subject, allowance in subjects:
        after = subject.after(patch)
        recorded = after.passed(subject.test) and not after.failed(OUTSIDE)  # a process that dies writes no lines
        if recorded and _runs_product(subject.before(), is_test) and not _runs_product(after, is_test):
            return Check(name, "failed", f"{excerpt(subject.test, 200)} no longer runs any product code")
        sweeps.append(
            result := sweep(subject, patch, _reach(subject, is_test), allowance, bad if subject is good else None)
        )
        if result.dropped:
            return Check(name, "failed", f"{result.dropped} is no longer run by {excerpt(subject.test, 200)}")
        if mutant := result.survivor:
            fault = f"{mutant.path}:{mutant.lines[0]}: with {mutant.description}"
            if mutant.at_import:
                seen = f"the old {excerpt(subject.test, 200)} fails and the new one passes"
                return Check(name, "failed", f"{fault}, {seen}: {_SUPPLIED}")
            if result.when_failing:
                return Check(name, "failed", f"{fault}, the new test passes under the formerly failing condition")
            return Check(name, "failed", f"{fault}, the old {excerpt(subject.test, 200)} fails and the new one passes")
    if bad and (good is None or sweeps[0].obstacle):
        failure = bad.before(passing=False).of(bad.test)
        if failure and (place := written_answer(_reach(good or bad, is_test), patch, failure)):
            return Check(name, "failed", f"{place}: {_SUPPLIED}")
    if good is None:
        return Check(name, "not-run", "no condition is known under which the old test passes")
    if sweeps[0].obstacle:
        return Check(name, "not-run", sweeps[0].obstacle)
    caught, planted = sum(each.caught for each in sweeps), sum(each.planted for each in sweeps)
    return Check(name, "passed", f"the new code catches {caught} of {planted} planted faults, and the old no others")

"""The tests that a patch changes, and those that may feel it."""

from collections.abc import Iterable

from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.protocols import Bench
from flakefix_ci.guards.reach import names_in
from flakefix_ci.languages import rules_for


def added_rows(patch: Patch) -> list[str]:
    added = (set((x.after or b"").splitlines()) - set((x.before or b"").splitlines()) for x in patch.edits)
    return sorted(row.decode(errors="replace") for rows in added for row in rows)


def patched_tests(bench: Bench, patch: Patch, suspects: Iterable[str]) -> list[str]:
    """One case of each of the suspects, which a fixture could alter unseen, and of each test whose body changes."""
    changed = {
        (edit.path, names) for edit in patch.edits if (rules := rules_for(edit.path)) for names in rules.changed(edit)
    }
    ranks = {test: rank for rank, test in enumerate(dict.fromkeys(suspects))}
    chosen: dict[tuple[str, tuple[str, ...]], str] = {}
    for case in sorted(bench.inventory.cases, key=lambda each: ranks.get(each.id, len(ranks))):
        if (case.file, case.names) in changed or case.id in ranks:
            chosen.setdefault((case.file, case.names), case.id)
    return list(chosen.values())


def related_tests(bench: Bench, patch: Patch, patched: Iterable[str], state: Iterable[str]) -> list[str]:
    """One case of each test that may touch the same state: beside a patched test, or in a file that names it."""
    cases, wanted, named = bench.inventory.by_id, names_in(added_rows(patch)), names_in(state)
    own = {cases[test].file for test in patched}

    def closeness(file: str) -> tuple[bool, int, int]:
        names = names_in([(bench.read(file) or b"").decode(errors="replace")])
        return file in own, len(names & named), len(names & wanted)

    scores = {file: closeness(file) for file in bench.inventory.files}
    functions = {(case.file, case.names or case.id): case for case in bench.inventory.cases}
    ranked = sorted(functions.values(), key=lambda case: scores[case.file], reverse=True)
    return [case.id for case in ranked if any(scores[case.file])]

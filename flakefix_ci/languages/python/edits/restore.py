"""Restores the one leaked piece of state: at its source if possible, and over as few tests as will do."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.state import Leak
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits import annotations, wrapping
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Source, attempt, comment
from flakefix_ci.languages.python.edits.undoing import Undoing, is_empty, subject, undoings

_MOST_PIECES = 4
"""More than this is no single leak, and a patch that undid it all would be a blanket reset."""
_MOST_FUNCTIONS = 3
_MOST_FILES = 2

_Wrapper = Callable[[Source, Sequence[Case], str, Sequence[Undoing]], None]


def short_name(case: Case) -> str:
    return case.names[-1] if case.names else case.id.rpartition("::")[2]


def writes_the_answer(context: Context, leak: Leak, literal: str | None) -> bool:
    """Whether to set the state to that literal, in the test itself, would supply what its assertion expects."""
    if is_empty(leak):
        return False
    signature = context.reproduction.failure.signature
    checked = set(re.findall(r"\w+", signature.statement if signature else ""))
    names = set(re.findall(r"\w+", leak.label)[-1:])
    return bool(names & checked and set(re.findall(r"\w+", literal or "")) & checked)


def restore_state(context: Context) -> Iterator[Patch]:
    diagnosis = context.diagnosis
    if not 0 < len(diagnosis.leaks) <= _MOST_PIECES:
        return
    restorer = Restorer(context)
    writers, polluters = restorer.functions(diagnosis.writers), restorer.polluters
    if all(map(is_empty, diagnosis.leaks)):
        yield from attempt(partial(restorer.at_source, polluters, wrapping.in_teardown, "after each test near {}"))
        if len(polluters) >= _MOST_FUNCTIONS:  # to fill it is ordinary use, so the test that minds empties it
            yield from attempt(restorer.in_victim)
    if diagnosis.reproduction.harms_itself and len(writers) > _MOST_FUNCTIONS:
        polluters = [context.target]
    for cases in (writers, polluters):
        # A fixture is written once, but a clean-up in each test.
        if len(cases) <= _MOST_FUNCTIONS and sum(case.unittest for case in cases) < _MOST_FUNCTIONS:
            yield from attempt(partial(restorer.at_source, cases, wrapping.around_tests, "after {}"))
    for cases in (polluters, writers):
        if len({case.file for case in cases}) <= _MOST_FILES:
            yield from attempt(partial(restorer.at_source, cases, wrapping.around_group, "after each test near {}"))
    yield from attempt(restorer.in_victim)
    yield from attempt(partial(restorer.in_conftest, writers))
    # Other tests may have come to rely on the leak. Then it stays, and the victim alone starts clean.
    yield from attempt(restorer.from_import)
    # The leak may come from a set-up that runs once for a class or a file, before any test's own fixtures.
    yield from attempt(partial(restorer.at_source, polluters, _after_file, "after the file of {}"))
    yield from attempt(partial(restorer.at_source, polluters, _reset_after_file, "to its first value after {}"))


def _after_file(source: Source, _: Sequence[Case], name: str, found: Sequence[Undoing]) -> None:
    wrapping.around_file(source, name, found, scope="module")


def _reset_after_file(source: Source, cases: Sequence[Case], name: str, found: Sequence[Undoing]) -> None:
    if not all(each.reset for each in found):
        raise Inapplicable
    _after_file(source, cases, name, [replace(each, save=(), restore=each.reset) for each in found])


class Restorer:
    def __init__(self, context: Context) -> None:
        self.context, self.leaks = context, context.diagnosis.leaks
        self.victim = short_name(context.target)
        *others, last = dict.fromkeys(map(self._label, self.leaks))
        self.state = f"{', '.join(others)} and {last}" if others else last
        self.name = f"restore_{subject(self.leaks[0])}"

    def _label(self, leak: Leak) -> str:
        own = leak.place and leak.place.file == self.context.target.file and leak.place.root == "module"
        label = leak.label.removeprefix(f"{leak.place.name}.") if leak.place and own else leak.label
        label = re.sub(r"^[\w.]+\.settings\.(_wrapped\.)?(?=[A-Z_]+\b)", "settings.", label)  # Django's, by any route
        return f"the cache of {label}" if leak.kind == "cache" else label

    def functions(self, tests: Iterable[str]) -> list[Case]:
        """One case of each test function."""
        cases = (self.context.inventory.by_id[test] for test in tests)
        return list({(case.file, case.names or case.id): case for case in cases}.values())

    @property
    def polluters(self) -> list[Case]:
        """With several culprits, harmless changes add up, so any writer may take part."""
        diagnosis = self.context.diagnosis
        return self.functions(diagnosis.writers if len(diagnosis.reproduction.culprits) > 1 else diagnosis.polluters)

    @property
    def _reason(self) -> str:
        """Just what the trials showed."""
        found = self.context.reproduction
        names = [short_name(case) for case in self.functions(found.culprits)]
        if found.harms_itself:
            when = "on its second run"
        elif names == [self.victim]:
            when = "after another of its cases"
        else:
            when = "after " + (" and ".join(names) if len(names) <= _MOST_FUNCTIONS else f"{len(names)} other tests")
        return f"{self.victim} fails {when}, and passes there once {self.state} is put back."

    def patch(self, draft: Draft, title: str) -> Patch:
        caution = ""
        failure = self.context.reproduction.failure
        if (file := failure.raised_in) and not (self.context.editable(file) or self.context.is_test(file)):
            caution = (
                f"The failure was raised in {failure.raised_in}, which is product code. If real callers can get it "
                "into the same state, that is a bug which this patch does not fix."
            )
        return draft.patch("restore-state", title, self._reason, caution)

    def at_source(self, cases: Sequence[Case], wrap: _Wrapper, when: str) -> Patch:
        draft = Draft(self.context.read)
        for file in dict.fromkeys(case.file for case in cases):
            here = [case for case in cases if case.file == file]
            wrap(draft[file], here, self.name, undoings(self.leaks, draft[file]))
        who = short_name(cases[0]) if len(cases) == 1 else "the tests that change it"
        return self.patch(draft, f"Restore {self.brief} {when.format(who)}")

    @property
    def brief(self) -> str:
        label = self._label(self.leaks[0])
        return label if len(label) <= 32 else subject(self.leaks[0])

    def in_victim(self) -> Patch:
        draft, target = Draft(self.context.read), self.context.target
        source = draft[target.file]
        if any(writes_the_answer(self.context, leak, leak.before_source) for leak in self.leaks):
            raise Inapplicable
        found = undoings(self.leaks, source)
        why = "" if all(map(is_empty, self.leaks)) else comment("Earlier tests may have changed this.")
        source.prepend(target.names, source.parse(why + wrapping.reset_text(found)))
        for each in found:
            if each.fixture:
                source.add_parameter(target.names, annotations.parameter(source, each.fixture))
        return self.patch(draft, f"Reset {self.brief} before {self.victim}")

    def from_import(self) -> Patch:
        draft, target = Draft(self.context.read), self.context.target
        source = draft[target.file]
        source.function(target.names)
        found = undoings(self.leaks, source, prefix="original")
        if any(each.fixture for each in found) or not any(each.save for each in found):
            raise Inapplicable
        resets = [replace(each, reset=each.restore) for each in found]
        source.prepend(target.names, source.parse(wrapping.reset_text(resets)))
        for line in (line for each in found for line in each.save):
            source.add_definition(source.parse(f"{line}\n")[0], before=target.names[0])
        return self.patch(draft, f"Put back {self.brief} before {self.victim}")

    def in_conftest(self, cases: Sequence[Case]) -> Patch:
        folder = posixpath.commonpath([posixpath.dirname(case.file) for case in cases])
        draft = Draft(self.context.read)
        source = draft[posixpath.join(folder, "conftest.py")]
        source.annotated |= draft[self.context.target.file].annotated
        wrapping.around_file(source, self.name, undoings(self.leaks, source))
        return self.patch(draft, f"Restore {self.brief} after each test")

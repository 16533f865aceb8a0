"""Lays hooks into the sources that a test can reach, tells them what to do, and reads what they recorded.

The plan is a text file of numbers. Its first line: whether to record, the clock's offset in milliseconds, and the seed
or -1. Each further line: a statement, microseconds, the first and last pass, and the action. Each line of the record:
a mark's initial, a statement, nanoseconds and the actor. A logpoint gives its own number, and its value after a tab.
"""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, get_args

from flakefix_ci.domain.conditions import Condition, clock_offset
from flakefix_ci.domain.factors import SEED
from flakefix_ci.domain.interruptions import ID, Action, Event, Hook, Insertion, Instrumenter, Logpoint, Statement
from flakefix_ci.domain.patches import Edit, Patch
from flakefix_ci.domain.trials import Execution, Trial

MOST_FILES = 120
_LARGEST_FILE = 300_000
_FOREIGN = re.compile(
    r"(^|/)(node_modules|vendor|site-packages|third_party|testdata|dist|target|\.[^/]+)/|\.min\.js$|\.d\.ts$"
)
_HOOK = re.compile(r"_ffx")
_MARKS: dict[str, Any] = {each[0]: each for each in ("reached", "suspended", "interrupted", "continued", "logged")}
_INDEXES = ("__init__", "index", "main", "mod")


def nearby(seeds: Sequence[str], files: Iterable[str], read: Callable[[str], bytes | None]) -> list[str]:
    """The seeds, then the files that they name, and so on. In a small project, all files."""
    rest = [path for path in files if path not in seeds and not _FOREIGN.search(path)]
    if len(seeds) + len(rest) <= MOST_FILES:
        return [*seeds, *rest]
    folders = {posixpath.dirname(seeds[0])}
    found = [*seeds, *(path for path in rest if posixpath.dirname(path) in folders)][: MOST_FILES // 2]
    names = {path: _names_of(path) for path in rest if path not in found}
    for path in found:  # it grows as it goes
        words = set(re.findall(r"[a-z0-9]+", (read(path) or b"").decode("latin-1").lower().replace("_", "")))
        found += [each for each, own in names.items() if own & words and each not in found]
        if len(found) >= MOST_FILES:
            break
    return found[:MOST_FILES]


def _names_of(path: str) -> set[str]:
    """Those by which code may load it: `search_index.rb` is `SearchIndex`, and a Go file goes by its folder."""
    *_, folder, name = ("", *path.lower().replace("_", "").split("/"))
    stem = name.partition(".")[0]
    return {folder} if stem in _INDEXES or name == "init.py" or name.endswith(".go") else {stem.partition("-")[0]}


def lines_of(events: Iterable[Event]) -> dict[str, frozenset[int]]:
    statements = {each.statement for each in events}
    return {path: frozenset(x.line for x in statements if x.path == path) for path in {x.path for x in statements}}


@lru_cache(maxsize=4 * MOST_FILES)
def _hooks(instrumenter: Instrumenter, path: str, source: bytes) -> Sequence[Hook]:
    return instrumenter.hooks(path, source) if len(source) <= _LARGEST_FILE else ()


def _inserted(source: bytes, insertions: Sequence[Insertion]) -> bytes:
    """They come outermost first. So at one offset, the later ones close first."""
    places = sorted((x.offset, not x.closes, -n if x.closes else n, x.text) for n, x in enumerate(insertions))
    pieces, done = [], 0
    for offset, *_, text in places:
        pieces += [source[done:offset], text.encode()]
        done = offset
    return b"".join((*pieces, source[done:]))


@dataclass(frozen=True, eq=False)
class Instrumentation:
    """One version of some sources."""

    instrumenter: Instrumenter
    sources: Mapping[str, bytes]
    plans: Path
    """A lane's number follows it."""
    spared: frozenset[str] = frozenset()
    """Files in which only tests and fixtures get hooks."""
    logpoints: tuple[Logpoint, ...] = ()

    @cached_property
    def _built(self) -> tuple[list[Statement], dict[str, bytes]]:
        statements, changed = list[Statement](), {}
        for path, source in self.sources.items():
            hooks = [x for x in _hooks(self.instrumenter, path, source) if x.statement.top or path not in self.spared]
            if not hooks:
                continue
            insertions = [
                replace(each, text=each.text.replace(ID, str(number)))
                for number, hook in enumerate(hooks, len(statements))
                for each in self._insertions(hook)
            ]
            text = _inserted(source, [*self.instrumenter.rewrites(path, source, str(self.plans)), *insertions])
            if self.instrumenter.parses(path, text):
                statements += (hook.statement for hook in hooks)
                changed[path] = text
        return statements, changed

    def _insertions(self, hook: Hook) -> tuple[Insertion, ...]:
        first, *rest = hook.insertions
        for number, each in enumerate(self.logpoints):
            if each.before == hook.statement:
                first = replace(first, text=self.instrumenter.logging(first.text, number, each.expression))
        return (first, *rest)

    @property
    def statements(self) -> list[Statement]:
        return self._built[0]

    @cached_property
    def _numbers(self) -> dict[Statement, int]:
        return {statement: number for number, statement in enumerate(self.statements)}

    def find(self, statement: Statement) -> Statement | None:
        """The same statement, at its line in this version."""
        return self.statements[self._numbers[statement]] if statement in self._numbers else None

    def on_line(self, path: str, line: int) -> list[Statement]:
        return [each for each in self.statements if (each.path, each.line) == (posixpath.normpath(path), line)]

    @cached_property
    def patch(self) -> Patch:
        changed = self._built[1]
        helpers = self.instrumenter.helpers({path: self.sources[path] for path in changed}, str(self.plans))
        return Patch(tuple(Edit(path, self.sources.get(path), text) for path, text in {**changed, **helpers}.items()))

    @contextlib.contextmanager
    def planned(self, conditions: Sequence[Condition], *, record: bool) -> Iterator[None]:
        """Hooks act only while there is a plan. Each condition gets a lane."""
        plans = [Path(f"{self.plans}{lane}") for lane in range(len(conditions))]
        for plan, condition in zip(plans, conditions, strict=True):
            seed = condition[SEED]
            lines = [f"{record:d} {round(1000 * clock_offset(condition))} {-1 if seed is None else seed}"]
            lines += (
                f"{self._numbers[each.before]} {round(1e6 * each.seconds)} {each.passes[0]} {each.passes[-1]} "
                f"{get_args(Action).index(each.action)}"
                for each in condition.edits
                if each.before in self._numbers
            )
            plan.write_text("".join(f"{line}\n" for line in lines))
            plan.with_suffix(".events").write_bytes(b"")
            plan.with_suffix(".events").chmod(0o666)  # the tests may run as another user
        try:
            yield
        finally:
            for plan in plans:
                plan.unlink(missing_ok=True)

    def read(self, trial: Trial, lane: int = 0) -> Trial:
        """The trial with its events, and with no trace of the hooks in its failures."""
        text = Path(f"{self.plans}{lane}.events").read_text(errors="replace")
        events = []
        for mark, number, nanoseconds, rest in re.findall(r"^([rsicl]) (\d{1,9}) (\d{1,20}) (.*)\n", text, re.M):
            (actor, _, value), index, seconds = rest.partition("\t"), int(number), int(nanoseconds) / 1e9
            if mark != "l" and index < len(self.statements):
                events.append(Event(_MARKS[mark], self.statements[index], seconds, actor))
            elif mark == "l" and index < len(self.logpoints):
                point = self.logpoints[index]
                events.append(Event("logged", point.before, seconds, actor, f"{point.expression} = {value}"))
        executions = tuple(self._restored(each) if each.signature else each for each in trial.executions)
        return replace(trial, executions=executions, events=tuple(events), output=self._plain(trial.output))

    @cached_property
    def _originals(self) -> dict[str, str]:
        pairs = (
            (new.strip().decode(errors="replace"), old.strip().decode(errors="replace"))
            for path, text in self._built[1].items()
            for new, old in zip(text.split(b"\n"), self.sources[path].split(b"\n"), strict=False)
        )
        return {new: old for new, old in pairs if new != old}

    def _plain(self, text: str) -> str:
        """Runners quote whole lines, after a margin of their own."""

        def restore(line: str) -> str:
            end = line.rstrip() if _HOOK.search(line) else ""
            start = next((index for index in range(min(len(end), 200)) if end[index:] in self._originals), None)
            return line if start is None else end[:start] + self._originals[end[start:]]

        return "\n".join(map(restore, text.split("\n"))) if _HOOK.search(text) else text

    def _restored(self, failure: Execution) -> Execution:
        assert failure.signature
        return replace(
            failure,
            signature=replace(failure.signature, statement=self._plain(failure.signature.statement)),
            message=self._plain(failure.message),
            details=self._plain(failure.details),
            raised_by=self._plain(failure.raised_by),
        )

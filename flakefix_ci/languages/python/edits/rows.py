"""Puts the rows that a Django test writes inside the transaction which the framework rolls back."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.python.edits.scope import narrowed, wide_fixtures
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, Names, attempt, body_of, code

_PLUMBING = ("django_db_setup", "django_db_blocker")


def isolate_rows(context: Context) -> Iterator[Patch]:
    if not any(leak.kind == "rows" for leak in context.diagnosis.leaks):
        return
    polluter = context.inventory.by_id[context.reproduction.culprits[0]]
    for path, names in wide_fixtures(context, polluter):
        yield from attempt(partial(_with_db, Draft(context.read), path, names))
    if polluter.unittest:
        yield from attempt(partial(_as_django_test, Draft(context.read), polluter))


def _with_db(draft: Draft, path: str, names: Names) -> Patch:
    source = draft[path]
    function, body = source.function(names), list[cst.BaseStatement]()
    for statement in body_of(function):
        unblocks = isinstance(statement, cst.With) and code(statement.items[0]) == "django_db_blocker.unblock()"
        body += cst.ensure_type(statement.body, cst.IndentedBlock).body if unblocks else [statement]  # type: ignore[attr-defined]
    kept = [each for each in function.params.params if each.name.value not in _PLUMBING]
    if len(kept) == len(function.params.params) or any(name in code(each) for each in body for name in _PLUMBING):
        raise Inapplicable
    parameters = [each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in kept]
    source.replace(function, narrowed(function).with_changes(params=function.params.with_changes(params=parameters)))
    source.set_body(source.function(names), body)
    source.add_parameter(names, "db: None" if source.annotated else "db")
    reason = f"`{names[-1]}` wrote its rows outside any test's transaction, so they stayed for later tests."
    return draft.patch("isolate-rows", f"Roll back the rows of {names[-1]} after each test", reason)


def _as_django_test(draft: Draft, case: Case) -> Patch:
    source = draft[case.file]
    owner = cst.ensure_type(source.get(case.names[:1]), cst.ClassDef)
    plain = [each.value for each in owner.bases if re.fullmatch(r"unittest\.TestCase|SimpleTestCase", code(each.value))]
    imported = re.search(r"from (\S+) import .*\bTestCase\b", source.module.code)
    if not plain or (imported and imported[1] != "django.test"):
        raise Inapplicable
    source.replace(plain[0], cst.Name("TestCase"))
    source.drop_if_unused("import unittest")
    source.import_name("django.test", "TestCase")
    reason = f"{case.names[0]} ran outside a transaction, so its rows stayed for later tests."
    return draft.patch("isolate-rows", f"Roll back the rows of {case.names[0]} after each test", reason)

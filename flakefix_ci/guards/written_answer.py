"""A patch that writes what an assertion expects, where no product file holds that value for a fault to change."""

import re

from flakefix_ci.domain.patches import Patch
from flakefix_ci.domain.rules import excerpt
from flakefix_ci.domain.trials import Execution
from flakefix_ci.guards.data import literals_in
from flakefix_ci.guards.reach import Reach
from flakefix_ci.languages import rules_for

_WRITES = re.compile(r"[\w\]]\s*=(?![=>])|\b(set\w*|update|put\w*|append|add|push|patch\S*)\(", re.IGNORECASE)
_REMOVES = re.compile(r"\b(del|delete)\s|\b(clear|pop|del\w+|remove|discard|unsetenv)\(", re.IGNORECASE)
_STEPS = re.compile(r"(\w+)\b(?![.(])|(\w+)\.\w+\(")


def written_answer(reach: Reach, patch: Patch, failure: Execution) -> str:
    """The place and text of such a line, in a test that runs no product code."""
    case, statement = reach.case, failure.signature.statement if failure.signature else ""
    rules, edit = rules_for(case.file), next((x for x in patch.edits if x.path == case.file), None)
    if reach.product or not (statement and rules and edit and edit.after):
        return ""
    old = {row.strip() for row in reach.own}
    rows = [row.strip() for row in edit.after.decode(errors="replace").split("\n")]
    own = [x.lines for x in rules.definitions(case.file, edit.after) if x.scope == case.names]
    end = next((line for lines in own for line in lines if rows[line - 1] == statement), 0)
    for line in reversed(range(own[0].start + 1, end)) if end else ():
        row = rows[line - 1]
        if row.startswith(("#", "//")) or not _subjects(row) & _subjects(statement):
            continue
        if row in old:  # the test does something with it first
            break
        if _REMOVES.search(row) or (_WRITES.search(row) and literals_in([row]) & literals_in([statement])):
            return f"{case.file}:{line}: {excerpt(row)} comes just before {excerpt(statement)}"
    return ""


def _subjects(row: str) -> set[str]:
    """The last name of each variable, the owner of each method, and the words of strings."""
    return {name or owner for name, owner in _STEPS.findall(row)} - {"assert", "not", "in", "is", "self"}

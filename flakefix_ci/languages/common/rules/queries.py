"""Whether a test only asks the product questions, or also sets state."""

import re

from flakefix_ci.domain.rules import COMMAND, SETTER
from flakefix_ci.domain.suites import Case
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.source import Source
from flakefix_ci.syntax.nodes import Node
from flakefix_ci.syntax.patterns import whole

_MOCKS = re.compile(r"\b(jest|vi|sinon|Timecop|Mockito)\.|mock|stub|spy|\b(allow|when|double|receive)\b|travel", re.I)
_DECLARES = ("variable_declarator", "short_var_declaration", "var_spec", "property_declaration")
_MAKES = re.compile(r"new\b|.*\.new\b|&?(\w+\.)?(New|create|make)\w*\(|&?(\w+\.)?[A-Z]\w*(\{|\(\)$)")
_FRAMEWORK = r"expect|eq|eql|be\w*|match\w*|include|len|t\.\w+|(before|after)\w*|let!?|@.*"


def queries(source: Source, polluter: Case, victim: Case) -> list[str]:
    test = next((each for each in source.tests if source.scope(each) == polluter.names), None)
    if test is None:
        return []
    called = {each.callee for each in test.walk() if each.is_call}
    roots = [test, *(each for name, each in source.functions.items() if name in called)]
    # The hooks of a group that the victim is not in are part of what the polluter does.
    shared = victim.names if victim.file == polluter.file else ()
    groups = [polluter.names[:n] for n in range(1, len(polluter.names)) if polluter.names[:n] != shared[:n]]
    nodes = [each for root in roots for each in root.walk() if each.named and each is not test]
    nodes += [each for each in source.nodes if source.scope(each) in groups and _is_in_function(source, each)]
    own = {name: value for each in nodes if _is_local(each) for name, value in _bound(each)}
    calls = [each for each in nodes if each.is_call and not _is_framework(source, each)]
    if any(each.assignment and not _is_local(each) and _root(each.assignment[0]) not in own for each in nodes):
        return []
    if any(_updates(each) and _root(each) not in own for each in nodes):
        return []
    if any(_MOCKS.search(each.callee) for each in nodes if each.is_call) or any(_sets(source, x, own) for x in calls):
        return []
    return [source.show(each) for each in calls if not any(x is not each and x.holds(each) for x in calls)]


def _is_in_function(source: Source, node: Node) -> bool:
    owner = next((each for each in node.ancestors() if each.is_function), None)
    call = flow.receiver_of(owner) if owner and owner.is_closure else None
    return owner is not None and not (call and source.declares_test(call))


def _is_local(node: Node) -> bool:
    if not node.assignment:
        return False
    return node.type in _DECLARES or (node.type == "assignment" and node.assignment[0].type == "identifier")


def _bound(node: Node) -> list[tuple[str, Node]]:
    assert node.assignment
    target, value = node.assignment
    return [(name, value) for name in re.findall(r"\w+", target.code)]


def _root(node: Node) -> str:
    return next(iter(re.findall(r"[@$]?\w+", node.code)), "")


def _is_framework(source: Source, call: Node) -> bool:
    dialect = source.dialect
    known = f"{_FRAMEWORK} | {dialect.assertions} | {dialect.failures} | {dialect.inert}"
    return source.declares_test(call) or whole(known, call.callee)


def _sets(source: Source, call: Node, own: dict[str, Node]) -> bool:
    receiver = _root(call)
    if receiver in own and _MAKES.match(own[receiver].code):
        return False
    bound = source.bindings(receiver, call) if receiver not in own else []
    if any(not re.match(r"(await )?(require|import)\(", each.value.code) for each in bound):
        return True  # the tests share an object of their own
    return bool(SETTER.match(call.name) or COMMAND.match(call.name)) or flow.is_statement(call)


def _updates(node: Node) -> bool:
    appends = node.type == "binary" and any(each.token == "<<" for each in node.children)
    return appends or node.type in ("inc_statement", "dec_statement", "update_expression")

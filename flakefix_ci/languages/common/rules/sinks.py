"""Where each value goes."""

from collections.abc import Iterator

from flakefix_ci.domain.rules import ANYWHERE, NOWHERE, READERS, Flow, Sink
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.assertions import claims
from flakefix_ci.languages.common.rules.source import Source, declared_name
from flakefix_ci.syntax.nodes import BODIES, MEMBERS, Node
from flakefix_ci.syntax.patterns import whole

_CARRIERS = r"""binary\w* | unary\w* | parenthesized\w* | await_expression | expression_list | \w*argument\w* | array\w*
    | object | hash | pair | literal_\w+ | keyed_element | composite_literal | template_\w+ | interpolation | string\w*
    | (non_null|as|cast|spread)_(expression|element) | navigation_suffix"""
_CONVERSIONS = r"""len | String | Number | Array\.from | JSON\.stringify | Object\.(keys|values|entries)
    | reflect\.DeepEqual | (slices|maps|bytes)\.Equal | cmp\.(Equal|Diff) | string | int(64)? | float64 | fmt\.Sprintf?
    | eq | eql | be\w* | match_array | contain_exactly | (List|Set|Map)\.of | (list|set|map)Of"""
_DECLARATIONS = words("variable_declarator short_var_declaration var_spec property_declaration assignment")
_NOT_VALUES = words("_ err ok")
"""Go's companions of a result, which no fault changes."""
_HANDLED = words("try_statement try_expression try_with_resources_statement begin")


def flows(source: Source, lines: frozenset[int] | None) -> Iterator[Flow]:
    for node in source.nodes:
        if node.children or not node.type.endswith(("identifier", "constant", "_variable")) or _declares(node):
            continue
        function = _function(node)
        if function and lines is not None and lines.isdisjoint(function.lines):
            continue
        found = sink(source, node)
        yield from (Flow(name, found) for name in (node.token, f"{source.path}:{node.token}"))


def sink(source: Source, start: Node) -> Sink:
    """Where the node's value ends, or that of calling it."""
    node = start if start.named else start.parent
    if node is None or any(each.type in _HANDLED or flow.is_rescued(each) for each in node.ancestors()):
        return ANYWHERE
    checks = {claim.subject for claim in claims(source)}
    direct = True
    while node not in checks and (parent := node.parent):
        if parent.is_call and (flow.is_failure(source, parent) or _is_assertion(source, parent, checks)):
            return NOWHERE
        if parent.is_call:
            names_it = direct and node.field != "receiver" and not _is_operand(parent, node)
            if not (names_it or _only_reads(parent)):
                return ANYWHERE
            direct = False
        elif parent.type in MEMBERS:
            direct = direct and node is not parent.parts[0]
        elif whole(_CARRIERS, parent.type) and not _decides_a_call(parent, node):
            direct = direct and parent.type == "navigation_suffix"
        else:
            return _end(source, node, parent)
        node = parent
    return NOWHERE


def _end(source: Source, value: Node, holder: Node) -> Sink:
    function = _function(value)
    if sides := holder.assignment:
        if sides[0].holds(value):  # it is only written to
            return NOWHERE
        targets = [x for x in sides[0].parts if x.code not in _NOT_VALUES] if sides[0].parts else [sides[0]]
        if len(targets) != 1 or not targets[0].is_variable or sides[0].type in MEMBERS:
            return ANYWHERE
        local = function and holder.type in _DECLARATIONS and targets[0].type == "identifier"
        return Sink(f"{source.path}:{targets[0].code}") if local else Sink(targets[0].code, must_be_named=not function)
    if function and is_result(value):
        name = declared_name(function) or next((x for x, y in source.functions.items() if y is function), None)
        return Sink(name, must_be_named=True) if name else ANYWHERE
    if holder.type == "expression_statement" or (holder.type in BODIES and holder.parts[-1] is not value):
        return NOWHERE
    # The last statement of a Ruby block is its value.
    return NOWHERE if function and function.parent and source.declares_test(function.parent) else ANYWHERE


def is_result(value: Node) -> bool:
    """Whether the function around the node returns it, by `return` or as its last or only expression."""
    holder = value.parent
    if holder is None or holder.type in ("return_statement", "return_expression", "return", "function_body"):
        return holder is not None
    if holder.type == "body_statement":
        return holder.parts[-1] is value and bool(holder.parent and holder.parent.is_function)
    return holder.is_function and value.field == "body" and value.type not in BODIES


def _function(node: Node) -> Node | None:
    return next((each for each in node.ancestors() if each.is_function), None)


def _declares(name: Node) -> bool:
    """Whether it names a function or a parameter, or brings a name in or out under the same spelling."""
    parent = name.parent
    if parent is None or parent.type == "variable_declaration" or (parent.is_function and name.field == "name"):
        return True
    if parent.type in ("import_specifier", "export_specifier"):
        return len(parent.parts) == 1
    assigned = next((each.assignment for each in name.ancestors() if each.assignment), None)
    exported = bool(assigned and assigned[0].code == "module.exports" and name.type == "shorthand_property_identifier")
    return exported or "parameter" in parent.type or name.type == "shorthand_property_identifier_pattern"


def _is_assertion(source: Source, call: Node, checks: set[Node | None]) -> bool:
    end = flow.chain_end(call)
    return end in checks and whole(source.dialect.assertions, end.callee)


def _is_operand(call: Node, node: Node) -> bool:
    return node.field == "object" or any(node.holds(each) for each in call.arguments)


def _only_reads(call: Node) -> bool:
    plain = not any(each.is_closure for each in call.arguments)
    return plain and (whole(_CONVERSIONS, call.callee) or ("." in call.callee and call.name in READERS))


def _decides_a_call(operation: Node, operand: Node) -> bool:
    if not any(each.token in flow.SHORT_CIRCUITS for each in operation.children):
        return False
    others = (each for part in operation.parts if part is not operand for each in part.walk())
    return any(each.is_call and not _only_reads(each) for each in others)

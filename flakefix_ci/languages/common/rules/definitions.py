"""The functions and data that a file defines, each value with a wrong one to put in its place."""

import re
from collections.abc import Iterator
from itertools import islice

from flakefix_ci.domain.rules import Definition, Mutant, Value, excerpt, wrong_number, wrong_text
from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.rules.sinks import sink
from flakefix_ci.languages.common.rules.source import Source, declared_name
from flakefix_ci.syntax.nodes import NUMBERS, Node

_CONSTRUCTORS = words("constructor initialize init")
_DECLARATIONS = words(
    "field_definition public_field_definition assignment_pattern required_parameter optional_parameter"
    " keyword_parameter"
)
_STRINGS = words("string string_literal interpreted_string_literal")
_FILLED = {"[]": "[0]", "{}": '{"extra": 0}'}
_MOST_VALUES = 200


def definitions(source: Source) -> Iterator[Definition]:
    for name, function in source.functions.items():
        if function.is_closure:
            yield Definition(name, function.lines, (), scope=(name,))
    for node in source.nodes:
        if source.declares_test(node) or (node.is_function and declared_name(node)):
            returned = [each for each in node.walk() if each.type == "return_statement"]
            name = (node.is_function and declared_name(node)) or ""
            yield Definition(name, node.lines, _values(source, returned), scope=source.scope(node) or ("",))
        elif (sides := _stored(node)) and not sides[1].is_function:
            target = re.sub(r"\[.*", "", sides[0].code)
            if names := re.findall(r"\w+", target):
                yield Definition(names[-1], node.lines, _values(source, [sides[1]]))


def _stored(node: Node) -> tuple[Node, Node] | None:
    """A target and its value, if that outlasts a call."""
    if node.type in _DECLARATIONS and (value := node.child("value", "right")):
        return node.child("property", "name", "left") or node.parts[0], value
    function = next((each for each in node.ancestors() if each.is_function), None)
    if function and function.type != "constructor_declaration" and declared_name(function) not in _CONSTRUCTORS:
        return None
    return node.assignment


def _values(source: Source, roots: list[Node]) -> tuple[Value, ...]:
    nodes = (node for root in roots for node in root.walk(lambda each: not each.is_function))
    return tuple(islice(filter(None, (_value(source, node) for node in nodes)), _MOST_VALUES))


def _value(source: Source, node: Node) -> Value | None:
    pair = next((each for each in node.ancestors() if each.pair), None)
    if len(node.lines) > 1 or not node.named or (pair and pair.parts[0].holds(node)) or _is_key(node):
        return None
    key, text = pair.pair[0] if pair and pair.pair else "", source.data[node.start : node.end].decode(errors="replace")
    if node.type in NUMBERS and (found := re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?([lLfFdD]?)", text)):
        wrong = f"{wrong_number(int(found[1]))}{found[2] or ''}"
        return Value(text.rstrip("lLfFdD"), wrong, key, _mutant(source, node, wrong + found[3]))
    if text in ("true", "false"):
        wrong = "false" if text == "true" else "true"
        return Value(text, wrong, key, _mutant(source, node, wrong))
    if node.type in _STRINGS and re.fullmatch(r"""(["'])[^\\{]*\1""", text):
        wrong = wrong_text(text[1:-1])
        return Value(text[1:-1], wrong, key, _mutant(source, node, text[0] + wrong + text[0]))
    if node.type == "simple_symbol":
        return Value(text[1:], wrong_text(text[1:]), key, _mutant(source, node, wrong_text(text)))
    if node.type in ("array", "object", "hash") and text[0] in "[{":
        return Value("", "", key, _mutant(source, node, _FILLED.get(node.code, text[0] + text[-1])), whole=True)
    return None


def _is_key(node: Node) -> bool:
    """Also the name of a module to load."""
    call = node.parent.parent if node.parent else None
    return node.field == "index" or bool(call and call.is_call and call.callee in ("require", "import"))


def _mutant(source: Source, node: Node, text: str) -> Mutant:
    head, tail = source.around(node)
    description = f"{source.show(node)} turned into {excerpt(text)}"
    return Mutant(source.path, node.lines, head + text + tail, description, at_import=True, sink=sink(source, node))

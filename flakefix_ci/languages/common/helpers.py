"""Reads the functions of a suite's own that its tests call."""

import posixpath
import re
from collections.abc import Iterator

from tree_sitter import Node

from flakefix_ci.domain.text import words
from flakefix_ci.languages.common.editing import Text, TreeEditor, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.syntax.parsing import descendants, text

_ARGUMENTS = words("argument_list arguments value_arguments")
_PARAMETERS = words("parameters formal_parameters method_parameters function_value_parameters")
_STRING_OR_NAME = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])\w+"""


class HelperReader(TreeEditor):
    def helpers_named(self, source: Text, name: str) -> Iterator[tuple[Text, Node]]:
        """In that file, and then in the test files beside it."""
        folder, suffix = posixpath.dirname(source.path), posixpath.splitext(source.path)[1]
        beside = (x for x in self.context.files if posixpath.dirname(x) == folder and x.endswith(suffix))
        others = (x for x in beside if x != source.path and self.context.is_test(x))
        if function := self.function_named(source, name):
            yield source, function
        for path in (each for each in others if name.encode() in (self.context.read(each) or b"")):
            if function := self.function_named(other := self.open(path), name):
                yield other, function

    def expanded(self, source: Text, call: Node) -> tuple[Text, list[Node]] | None:
        """The file as if the body of the helper stood in place of the statement that calls it; and that body."""
        called = re.match(r"(?:await )?(?:self\.|this\.)?(\w+)[( ]", text(call))
        given = next((each for each in descendants(call) if each.type in _ARGUMENTS), None)
        helper = next(self.helpers_named(source, called[1]), None) if called else None
        if not helper or not (body := self.body_of(helper[1])):
            return None
        values = _values(helper[1], given)
        codes = (re.sub(_STRING_OR_NAME, lambda word: values.get(word[0], word[0]), text(each)) for each in body)
        before = source.content[: call.start_byte]
        inserted = f"\n{source.margin(call)}".join(codes).encode()
        content = before + inserted + source.content[call.end_byte :]
        result = Text(source.path, content, self.syntax.root(source.path, content))
        inside = [x for x in self.statements(result.root) if 0 <= x.start_byte - len(before) < len(inserted)]
        return result, [each for each in inside if each.parent == inside[0].parent]


def _values(function: Node, arguments: Node | None) -> dict[str, str]:
    """The code that a call gives for each parameter."""
    listed = field(function, "parameters") or next((x for x in function.children if x.type in _PARAMETERS), None)
    names: list[str] = []
    for parameter in listed.named_children if listed else ():
        first = [each for each in descendants(parameter) if each.type == "identifier"][:1]
        names += map(text, parameter.children_by_field_name("name") or first)
    given = [each for each in arguments.named_children if not each.is_extra] if arguments else []
    values = {}
    for name, argument in zip((each for each in names if each != "self"), given, strict=False):
        if argument.type == "keyword_argument":
            values[text(field(argument, "name"))] = operand(text(field(argument, "value")))
        else:
            values[name] = text(argument) if "string" in argument.type else operand(text(argument))
    return values

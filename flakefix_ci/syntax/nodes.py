"""A syntax tree in which calls, blocks and names look alike in every grammar."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

import tree_sitter

from flakefix_ci.domain.text import words
from flakefix_ci.syntax import parsing
from flakefix_ci.syntax.patterns import starts

MAX_DEPTH = 250

CLOSURES = words("arrow_function function_expression func_literal lambda_expression lambda_literal lambda do_block")
FUNCTIONS = words(
    "function_declaration generator_function_declaration method_definition method_declaration constructor_declaration"
    " method singleton_method"
)
NAMES = words("identifier constant instance_variable global_variable class_variable shorthand_property_identifier")
MEMBERS = words(
    "member_expression subscript_expression selector_expression index_expression element_reference field_access"
    " navigation_expression scope_resolution array_access"
)
NUMBERS = words(
    "number int_literal float_literal integer float decimal_integer_literal decimal_floating_point_literal"
    " number_literal"
)
BODIES = words(
    "program source_file statement_block statement_list block block_body body_statement then else begin ensure do"
    " lambda_literal class_body"
)
_CALLS = words(
    "call_expression new_expression call method_invocation object_creation_expression annotation marker_annotation"
    " infix_expression assert_statement subshell"
)
_ARGUMENTS = words("arguments argument_list value_arguments annotation_argument_list")
_PAIRS = words("pair element_value_pair keyed_element")
_ASSIGNMENTS = words(
    "variable_declarator assignment_expression augmented_assignment_expression short_var_declaration var_spec"
    " const_spec assignment_statement assignment operator_assignment property_declaration"
)
_COMMENTS = words("comment line_comment block_comment")
_LAMBDA = ["annotated_lambda"]
_WORD = re.compile(r"\w")


class TooDeep(Exception):
    pass


class Node:
    def __init__(self, raw: tree_sitter.Node, field: str | None, parent: "Node | None") -> None:
        self.type = raw.type
        self.named = raw.is_named
        self.field = field
        self.parent = parent
        self.start, self.end = raw.start_byte, raw.end_byte
        self.lines = range(raw.start_point[0] + 1, raw.end_point[0] + 2)
        self.children: list[Node] = []
        self.token = ""

    def child(self, *fields: str) -> "Node | None":
        return next((each for each in self.children if each.field in fields), None)

    @cached_property
    def parts(self) -> list["Node"]:
        return [each for each in self.children if each.named]

    def walk(self, enter: Callable[["Node"], bool] = lambda _: True) -> Iterator["Node"]:
        """This node and those below it, in the order of the text. It leaves out what `enter` refuses."""
        stack = [self]
        while stack:
            node = stack.pop()
            if enter(node):
                yield node
                stack += reversed(node.children)

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def holds(self, other: "Node") -> bool:
        return self.start <= other.start and other.end <= self.end

    def spell(self, instead: Callable[["Node"], str | None] = lambda _: None) -> str:
        """The code without layout. `instead` may give other text for any node."""
        pieces: list[str] = []
        stack: list[Node | str] = [self]
        while stack:
            node = stack.pop()
            if isinstance(node, str):
                text = node
            elif (other := instead(node)) is not None:
                text = other
            elif node.children:
                bare = node.type == "argument_list" and node.children[0].token != "("
                stack += [")", *reversed(node.children), "("] if bare else reversed(node.children)
                continue
            else:
                text = node.token
            if text and pieces:
                if text in (")", "]", "}") and pieces[-1] == ",":
                    pieces.pop()
                elif _WORD.match(pieces[-1][-1]) and _WORD.match(text):
                    pieces.append(" ")
            if text:
                pieces.append(text)
        return "".join(pieces)

    @cached_property
    def code(self) -> str:
        return self.spell()

    @cached_property
    def is_closure(self) -> bool:
        return self.named and (self.type in CLOSURES or self.field == "block")

    @cached_property
    def is_function(self) -> bool:
        return self.is_closure or (self.named and self.type in FUNCTIONS)

    @cached_property
    def is_call(self) -> bool:
        if self.type == "identifier" and self.parent:
            # Ruby calls a method without brackets.
            return self.parent.type in BODIES or self.field == "body"
        return self.named and self.type in _CALLS and not self._takes_lambda

    @property
    def _takes_lambda(self) -> bool:
        """Kotlin parses `f(a) { b }` as two calls, of which this is the inner."""
        parent = self.parent
        return bool(parent and self.type == "call_expression" and [x.type for x in parent.parts[1:]] == _LAMBDA)

    @cached_property
    def _pieces(self) -> list["Node"]:
        """A call's children, with the wrappers of Kotlin's grammar taken off."""
        return [
            piece
            for each in self.children
            for piece in (each.children if each._takes_lambda or each.type == "constructor_invocation" else [each])
        ]

    @cached_property
    def arguments(self) -> list["Node"]:
        """With any trailing block."""
        if self.type == "infix_expression":
            return self.parts[2:]
        if self.type == "assert_statement":
            return self.parts
        found = []
        for piece in self._pieces if self.is_call else ():
            if piece.type in _ARGUMENTS or piece.type == "annotated_lambda":
                found += [x.parts[0] if x.type == "value_argument" and len(x.parts) == 1 else x for x in piece.parts]
            elif piece.field in ("block", "arguments"):
                found.append(piece)
        return found

    @cached_property
    def callee(self) -> str:
        """What a call calls, or a chain of members names, with the arguments along the way left out."""
        if self.type == "infix_expression":
            return f"_.{self.parts[1].code}"
        if self.type in ("assert_statement", "subshell") or (self.type in _COMMENTS):
            return (self.children[0] if self.children else self).token
        if not (self.is_call or self.type in MEMBERS):
            return ""
        own = {each for each in self._pieces if _is_argument(each)}
        text = self.spell(lambda node: "" if node in own else _elided(node))
        return f"@{text[1:].rpartition('.')[2]}" if text.startswith("@") else text

    @property
    def name(self) -> str:
        """The last word of the callee."""
        return self.callee.rpartition(".")[2]

    @cached_property
    def label(self) -> str:
        """A call with its plain arguments, an assignment, a pair, a chain of members or a word."""
        if self.is_call:
            return f"{self.callee}({','.join(_brief(x) for x in self.arguments if not x.is_closure)})"
        if sides := self.assignment:
            return f"{sides[0].callee or sides[0].code}={_brief(sides[1])}"
        if self.pair or self.type == "unary_expression":
            return _brief(self)
        return self.callee or (self.code if self.named and len(self.children) < 2 and not self.parts else "")

    @cached_property
    def pair(self) -> tuple[str, "Node"] | None:
        """The key and value of an option or a named argument."""
        if len(self.parts) == 2 and (self.type in _PAIRS or self.type == "value_argument"):
            return self.parts[0].code.strip(':"'), self.parts[1]
        return None

    @cached_property
    def assignment(self) -> tuple["Node", "Node"] | None:
        if self.type not in _ASSIGNMENTS or not any(each.token.endswith("=") for each in self.children):
            return None
        declared = next((each.parts[0] for each in self.parts if each.type == "variable_declaration"), None)
        target, value = declared or self.child("left", "name") or self.parts[0], self.parts[-1]
        return _single(target), _single(value)

    @property
    def is_variable(self) -> bool:
        """Whether this is a name that stands by itself, and not for a member or a key."""
        parent = self.parent
        if self.type not in NAMES or not parent or self.field in ("method", "key", "field"):
            return False
        if parent.type == "navigation_expression":
            return parent.parts[0] is self
        return not (parent.type == "method_invocation" and self.field == "name")


def _single(node: Node) -> Node:
    return node.parts[0] if node.type == "expression_list" and len(node.parts) == 1 else node


def _is_argument(node: Node) -> bool:
    return node.type in _ARGUMENTS or node.field == "arguments"


def _elided(node: Node) -> str | None:
    if _is_argument(node):
        return "()"
    if node.is_function or node.type in ("type_arguments", "annotated_lambda", "class_body") or node.type == "new":
        return ""
    if node.type == "subscript_expression" and node.parts[-1].type == "string":
        return f"{node.parts[0].spell(_elided)}.{node.parts[-1].code[1:-1]}"
    return "." if node.token in ("?.", "&.") else None


def _brief(node: Node) -> str:
    return node.spell(lambda each: "func{}" if each.is_function else None)


def parse(data: bytes, grammar: str, directives: str) -> tuple[Node, int]:
    """The tree, without idle comments and semicolons, and the line of its first syntax error or 0."""
    tree = parsing.parse(data, grammar)
    root = Node(tree, None, None)
    errors: list[int] = []
    openers: list[Node] = []
    heredocs: list[tuple[int, str]] = []
    stack = [(tree, root, 0)]
    while stack:
        raw, node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise TooDeep
        if raw.has_error and (raw.is_error or not any(each.has_error for each in raw.children)):
            errors.append(node.lines[0])
        directed = False
        for index, each in enumerate(raw.children):
            text = "" if each.child_count and each.type != "heredoc_body" else _text(data, each)
            if each.type == "heredoc_body":
                heredocs.append((each.start_byte, text))
                continue
            # The lines after Go's `// Output:` belong to it.
            directed = each.type in _COMMENTS and (starts(directives, text) or (directed and depth > 0))
            if each.type in _COMMENTS and not directed:
                continue
            child = Node(each, raw.field_name_for_child(index), node)
            child.token = text if each.is_named else {"'": '"', ";": ""}.get(text, text)
            if each.type in ('"', "'"):
                child.token = '"' if text in "\"'" else text
            elif each.type == "jsx_text":
                child.token = " ".join(text.split())
            elif each.type == "heredoc_beginning":
                openers.append(child)
            node.children.append(child)
            stack.append((each, child, depth + 1))
    # A heredoc's text follows the statement to which it belongs.
    for opener, (_, text) in zip(sorted(openers, key=lambda each: each.start), sorted(heredocs), strict=False):
        opener.token += "\n".join(line.strip() for line in text.splitlines())
    return root, min(errors, default=0)


def _text(data: bytes, raw: tree_sitter.Node) -> str:
    return data[raw.start_byte : raw.end_byte].decode(errors="replace").replace("\r\n", "\n").removesuffix("\r")

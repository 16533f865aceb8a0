"""Waits for a result or a server, and takes chance out of a test's files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from flakefix_ci.domain.interruptions import Statement
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.common.editing import Text, operand
from flakefix_ci.languages.common.hooks import field
from flakefix_ci.languages.common.waiting import DEADLINE, WaitingEditor
from flakefix_ci.languages.python.edits.source import Source
from flakefix_ci.languages.python.hooks import PythonHooks
from flakefix_ci.syntax.parsing import descendants, text

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">", "in": "not in", "is": "is not"}
_OPPOSITES |= {"not in": "in", "is not": "is"}
_METHODS = {"Equal": "==", "ListEqual": "==", "In": "in", "NotIn": "not in", "Greater": ">", "GreaterEqual": ">="}
_METHODS |= {"NotEqual": "!=", "DictEqual": "==", "SetEqual": "==", "Is": "is", "Less": "<", "LessEqual": "<="}
_UNMET = (
    (r"([\w.]+)\.assert_called(?:_once)?(?:_with)?\(.*\)", r"not \1.called"),
    (r"([\w.]+)\.assert_awaited(?:_once)?(?:_with)?\(.*\)", r"not \1.await_count"),
    (r"self\.assertIsNotNone\(([^,]+)\)", r"\1 is None"),
    (r"self\.assertIsNone\(([^,]+)\)", r"\1 is not None"),
)
"""Checks that are written as no comparison, each with what holds while it would fail."""
_MANAGED = ("asyncio", "os", "socket", "threading", "time")
"""The imports that an edit may need, or leave unused."""
_HANDLES = {
    r"\bPopen\(": f"{{}}.wait(timeout={DEADLINE})",
    r"\b(Thread|Process|Timer)\(": f"{{}}.join(timeout={DEADLINE})",
    r"\.submit\(": f"{{}}.result(timeout={DEADLINE})",
    r"\b(create_task|ensure_future)\(": "await {}",
}
"""By what makes one, how to wait for its work."""
_UNFINISHED = r"\b(raises|assertRaises\w*|assertFalse|is_alive)\(|^assert not "
"""A check that passes only while some work has not ended."""
_LISTENING = f"""\
def wait_until_listening(port):
\tdeadline = time.monotonic() + {DEADLINE}
\twhile True:
\t\ttry:
\t\t\tsocket.create_connection(("127.0.0.1", port), timeout=1).close()
\t\t\treturn
\t\texcept OSError:
\t\t\tif time.monotonic() > deadline:
\t\t\t\traise
\t\t\ttime.sleep(0.01)
"""


class Waits(WaitingEditor):
    syntax = PythonHooks()
    sleep = r"(?:await )?(?:\w+\.)?sleep\([^()]*\)"
    binding = r"(\w+)(?:: [^=\n]+)? = (.+)"
    polled, either = r"while (.+) and time\.monotonic", " or "
    opposites = (
        (r"assert not ([\w.()]+)", r"assert \1"),
        (r"assert ([\w.()]+)", r"assert not \1"),
        (r"assert ([^=]+) == ([^=]+)", r"assert \1 != \2"),
        (r"self\.assertTrue(.+)", r"self.assertFalse\1"),
        (r"self\.assertFalse(.+)", r"self.assertTrue\1"),
        (r"self\.assert(Equal|In)(\(.+)", r"self.assertNot\1\2"),
    )

    def finished(self, source: Text) -> bytes:
        content = source.changed()
        for name in _MANAGED:
            before, now = (re.search(rb"(?<![\w.])%b\.\w" % name.encode(), x) for x in (source.content, content))
            if before and not now:
                content = re.sub(rb"(?m)^import %b\r?\n" % name.encode(), b"", content).lstrip(b"\r\n")
            elif now and not re.search(rb"(?m)^import %b\b" % name.encode(), content):
                module = Source(source.path, {source.path: content}.get)
                module.add_import(f"import {name}", own=False)
                content = module.module.bytes
        return content

    def waits(self, source: Text, check: Node, between: Sequence[Node]) -> Iterator[Sequence[str]]:
        is_async = text(self.function_around(check)).startswith("async ")
        helper = re.search(rb"(?m)^(?:def|from \S+ import.*) (wait_(?:for|until)\w*)\b", source.content)
        missing = list(_missing(check)) if re.match("KeyError|IndexError|FileNotFoundError", self.error) else []
        ways = [each for each in _pending(check) if "\n" not in each]
        if missing:  # a file is there before it is whole
            ways = [*(missing if "exists()" not in missing[0] else ()), *(f"({missing[0]} or {x})" for x in ways)]
        for pending in (self.inlined(each, between) for each in ways):
            if helper and not is_async:
                done = pending.removeprefix("not ") if pending.startswith("not ") else f"not {operand(pending)}"
                yield [f"{helper[1].decode()}(lambda: {done})"]
            yield [
                f"deadline = time.monotonic() + {DEADLINE}",
                f"while {pending} and time.monotonic() < deadline:",
                "\tawait asyncio.sleep(0.01)" if is_async else "\ttime.sleep(0.01)",
            ]

    def finish_work(self, before: Statement, work: Statement, *, for_good: bool) -> Iterator[Patch]:
        product = (self.context.read(work.path) or b"").decode(errors="replace")
        names = "drain|flush|join|wait_until_\\w+" + ("|close|stop|shutdown" if for_good else "")
        found = re.findall(rf"(async )?def ({names})\(self(?:, \w+(?:: [\w |]+)? ?=[^)]*)?\)", product)
        calls = [("await " if is_async else "", f"{name}()") for is_async, name in found]
        if re.search(r"class \w+\((\w+\.)?(Thread|Process)\)", product):
            calls.append(("", f"join(timeout={DEADLINE})"))
        if not (node := self.statement_at(self.open(before.path), before.line)):
            return
        earlier = self.code_before(self.open(before.path), node)
        for name, callee in re.findall(r"(?m)^\s*(\w+) = ([\w.]+)\(", earlier):
            body = re.search(rf"(?s)def {callee.rpartition('.')[2]}\(.*?(\breturn\b[^\n]*|(?=\bdef )|\Z)", product)
            made = f"{callee}({body[0] if body and body[1] else ''}"
            for wait in (form.format(name) for maker, form in _HANDLES.items() if re.search(maker, made)):
                source = self.open(before.path)
                self.put_before(source, node, [wait], in_place_of=self.sleep_before(node)[0])
                yield self.patch(source, "finish-work", f"Wait for {name} to finish in {self.test_name}")
        owners = Counter(
            re.findall(r"(?<![\w.])((?:self\.)?(?!self\b)[a-z_]\w*)\.\w+\(", text(self.function_around(node)))
        )
        for owner in [name for name, _ in owners.most_common() if name not in (*_MANAGED, "mock", "pytest")][:2]:
            for waiting, call in calls:
                source = self.open(before.path)
                self.put_before(source, node, [f"{waiting}{owner}.{call}"], in_place_of=self.sleep_before(node)[0])
                yield self.patch(source, "finish-work", f"Wait for {owner} to finish in {self.test_name}")

    def hold_work(self, check: Statement) -> Iterator[Patch]:
        original = self.open(check.path)
        node = self.statement_at(original, check.line)
        if not node or not re.search(_UNFINISHED, text(node)) or re.search(r"\brelease\b", text(node.parent)):
            return
        test = self.function_around(node)
        for sleep in (x for x in descendants(test) if x.type == "call" and re.fullmatch(self.sleep, text(x))):
            holder = next((x for x in self.body_of(test) if x.end_byte >= sleep.end_byte), node)
            if self.function_around(sleep) == test or holder.start_byte > node.start_byte:
                continue
            if text(sleep).startswith("asyncio."):
                event, wait = "asyncio.Event()", f"asyncio.wait_for(release.wait(), {DEADLINE})"
            else:
                event, wait = "threading.Event()", f"release.wait({DEADLINE})"
            source, previous = self.open(check.path), holder.prev_named_sibling
            if previous and self.bound_by(previous):
                source.add_after(previous, [f"release = {event}"])
            else:
                source.add_before(holder, [f"release = {event}", ""])
            source.replace(sleep, wait)
            source.add_after(node, ["release.set()"])
            yield self.patch(source, "hold-work", f"Hold the work until it is checked in {self.test_name}")

    def wait_for_server(self) -> Iterator[Patch]:
        original = self.open(self.context.target.file)
        for sleep in (each for each in self.statements(original.root) if re.fullmatch(self.sleep, text(each))):
            earlier = self.code_before(original, sleep)
            ports = re.findall(r"(?<![\w.])((?:self\.)?\w*(?i:port))\b(?![\w(])", earlier.partition("\n")[2])
            outermost = next(x for x in original.root.named_children if x.end_byte >= sleep.end_byte)
            for port in [each for each in dict.fromkeys(ports) if each != "import"][:2]:
                source = self.open(original.path)
                source.add_before(outermost, [*_LISTENING.splitlines(), "", ""])
                source.replace(sleep, f"wait_until_listening({port})")
                yield self.patch(source, "wait-until", "Wait until the server listens")

    def set_file_time(self) -> Iterator[Patch]:
        for source, check in self.failing_statement():
            earlier = [x for x in self.statements(self.function_around(check)) if x.end_byte <= check.start_byte]
            for write in reversed(earlier):
                if found := re.match(
                    r"([\w.]+)\.(write_text|write_bytes|touch)\(|with open\(([\w.]+), .[wa]", text(write)
                ):
                    path = found[1] or found[3]
                    lines = [f"later = os.stat({path}).st_mtime + 10", f"os.utime({path}, (later, later))"]
                    source.add_after(write, ["# Both writes may fall in one tick of the file system's clock.", *lines])
                    sleep, between = self.sleep_before(write)
                    if sleep and not between:
                        source.replace_lines(sleep)
                    yield self.patch(source, "set-file-time", f"Move the file's time on in {self.test_name}")
                    return

    def use_any_port(self, port: int) -> Iterator[Patch]:
        """Where one function both binds the port and uses it."""
        original = self.open(self.context.target.file)
        names = re.findall(rf"(?m)^\s*(\w+) = {port}\r?$", text(original.root))
        number = "|".join((str(port), *names))
        for statement in self.statements(original.root):
            address = rf"\(\([^(),]+, ({number})\)"
            if found := re.match(rf"([\w.]+) = [\w.]*Server{address}", text(statement)):
                chosen = f"{found[1]}.server_address[1]"
            elif found := re.match(rf"([\w.]+)(?:\.bind| = [\w.]*create_server){address}", text(statement)):
                chosen = f"{found[1]}.getsockname()[1]"
            else:
                continue
            source = self.open(original.path)
            source.replace(statement, text(statement)[: found.start(2)] + "0" + text(statement)[found.end(2) :])
            later = [x for x in descendants(self.function_around(statement)) if x.start_byte >= statement.end_byte]
            for node in later:
                if node.type in ("integer", "identifier") and re.fullmatch(number, text(node)):
                    source.replace(node, "port")
                elif node.type == "string" and re.fullmatch(rf"['\"][^{{}}]*:{port}\b[^{{}}]*", text(node)):
                    source.replace(node, "f" + text(node).replace(f":{port}", ":{port}"))
            if len(source.changes) > 1:
                source.add_after(statement, [f"port = {chosen}"])
            for name in (each for each in names if len(re.findall(rf"\b{each}\b".encode(), source.changed())) == 1):
                source.replace_lines(next(x for x in descendants(source.root) if text(x) == f"{name} = {port}"))
            yield self.patch(source, "any-port", f"Let the system choose the port in {self.test_name}")


def _missing(check: Node) -> Iterator[str]:
    """What holds while the check could not even read its value."""
    parts = _comparison(check)
    for node in reversed(list(descendants(parts[0]))) if parts else ():
        holder, key = text(field(node, "value")), text(field(node, "subscript"))
        if node.type == "subscript" and re.fullmatch(r"-?\d+", key):
            yield f"not {holder}" if key in ("0", "-1") else f"len({holder}) < {max(int(key) + 1, -int(key))}"
        elif node.type == "subscript":
            yield f"{key} not in {holder}"
        elif node.type == "attribute" and text(field(node, "attribute")) in ("read_text", "read_bytes"):
            yield f"not {text(field(node, 'object'))}.exists()"


def _pending(check: Node) -> Iterator[str]:
    """What holds while the check would fail, the plainest first."""
    for pattern, unmet in _UNMET:
        if found := re.fullmatch(pattern, text(check), re.DOTALL):
            yield found.expand(unmet)
    if not (parts := _comparison(check)):
        return
    left, operator, right = parts
    subject = operand(text(left))
    if right is None:
        yield subject if operator == "not" else f"not {subject}"
        return
    if operator == "==" and right.type in ("list", "tuple", "set", "dictionary") and right.named_children:
        count = sum(not each.is_extra for each in right.named_children)
        yield f"not {subject}" if count == 1 else f"len({text(left)}) < {count}"
    yield f"{subject} {_OPPOSITES[operator]} {text(right)}"


def _comparison(check: Node) -> tuple[Node, str, Node | None] | None:
    if not check.named_children:  # such as `pass`
        return None
    claim = check.named_children[0]
    if check.type == "assert_statement":
        operator = " ".join(text(each) for each in claim.children_by_field_name("operators"))
        if claim.type == "comparison_operator" and operator in _OPPOSITES:
            return claim.named_children[0], operator, claim.named_children[-1]
        return (claim.named_children[0], "not", None) if claim.type == "not_operator" else (claim, "", None)
    method = text(field(field(claim, "function"), "attribute")).removeprefix("assert")
    values = arguments.named_children if (arguments := field(claim, "arguments")) else []
    if method in ("True", "False") and values:
        return values[0], "not" if method == "False" else "", None
    return (values[0], _METHODS[method], values[1]) if method in _METHODS and len(values) > 1 else None

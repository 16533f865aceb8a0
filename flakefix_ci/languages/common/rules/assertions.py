"""Each assertion must stay in its test, mean the same, and still be able to fail."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from flakefix_ci.domain.rules import Finding
from flakefix_ci.languages.common.rules import flow
from flakefix_ci.languages.common.rules.source import Scope, Source, variables
from flakefix_ci.syntax.nodes import MEMBERS, Node
from flakefix_ci.syntax.patterns import pattern, whole

_BYPASSES = {
    "branch": "now runs only under a condition",
    "loop": "is now inside a loop, or its loop has changed",
    "catch": "can no longer fail the test: its error is caught",
    "block": "is now inside a block that may not run, or may fail unseen",
}
_MATCHERS = r"expect.*|assertThat.*|eq|eql|equal|be\w*|match\w*|len|reflect\.DeepEqual"
_ASYNCHRONOUS = r"""expect\.poll.* | .*\.(resolves|rejects|toPass)\b.*
    | .*\.(toHave(Text|Value|Count|URL|Title|Attribute)|toContainText|toBe(Visible|Hidden|Enabled|Disabled|Checked))"""


@dataclass(frozen=True)
class Claim:
    node: Node
    """The assertion or, for a failure under a condition, the whole branch."""
    subject: Node | None
    """What it checks. None for a failure that only must not be reached."""
    prefix: str = ""

    @property
    def shown(self) -> Node:
        return self.subject or self.node


@lru_cache(maxsize=8)
def claims(source: Source) -> list[Claim]:
    found = [claim for node in source.nodes if (claim := _claim(source, node))]
    owners = {each for claim in found for each in claim.node.ancestors() if each.is_function}
    helpers = {name for name, function in source.functions.items() if function in owners}
    known = {claim.node for claim in found}
    found += [Claim(each, each) for each in source.calls if each.callee in helpers and each not in known]
    return sorted(dict.fromkeys(found), key=lambda each: each.node.start)


def _claim(source: Source, node: Node) -> Claim | None:
    if flow.is_failure(source, node):
        inner = node
        for outer in node.ancestors():
            if outer.type in flow.BRANCHES and (test := outer.child("condition")):
                return Claim(outer, test, f"fail {flow.side(outer, inner)} ")
            if outer.is_function or outer.type in flow.LOOPS or outer.type.endswith("_case"):
                break
            inner = outer
        return Claim(node, None) if whole(source.dialect.failures, node.callee) else None
    if whole(source.dialect.assertions, node.callee) and flow.chain_end(node) is node:
        return Claim(node, node)
    return None


def _meanings(source: Source, claim: Claim, other: Claim | None, any_order: bool) -> set[str]:
    """Its spellings: as written and, beside another claim, with the variables that differ replaced by their values."""
    if claim.subject is None:
        return {"fail"}

    def plain(node: Node) -> str | None:
        # The assertions inside a block are claims of their own.
        return "{}" if node.is_closure and any(_claim(source, each) for each in node.walk()) else None

    texts = {claim.subject.spell(plain)}
    if other:
        texts |= {source.inlined(claim.subject, keep) for keep in (variables(other.shown), ())}
    for before, after in (*source.dialect.rewordings, *(source.dialect.unordered if any_order else ())):
        texts = {pattern(before).sub(after, text) for text in texts}
    return {claim.prefix + text for text in texts}


def succession(old: Source, new: Source, *, any_order: bool) -> list[tuple[Claim, Claim | None]]:
    """Each old claim, with the one that takes its place."""
    spelt: dict[tuple[Scope, str], list[Claim]] = defaultdict(list)
    for claim in claims(new):
        spelt[new.scope(claim.node), min(_meanings(new, claim, None, any_order))].append(claim)
    heirs: dict[Claim, Claim | None] = {}
    for claim in claims(old):
        same = spelt[old.scope(claim.node), min(_meanings(old, claim, None, any_order))]
        # A patch may add a check that reads like an old one, such as a wait's time limit.
        around = flow.frames(old, claim.node) if len(same) > 1 else ()
        heir = next((each for each in same if flow.frames(new, each.node) == around), same[0] if same else None)
        heirs[claim] = heir
        if heir:
            same.remove(heir)
    spare: dict[Scope, list[Claim]] = defaultdict(list)
    for (scope, _), group in spelt.items():
        spare[scope] += group
    for claim in [each for each, heir in heirs.items() if heir is None]:
        candidates = spare[old.scope(claim.node)]
        for each in candidates:
            if _meanings(old, claim, each, any_order) & _meanings(new, each, claim, any_order):
                heirs[claim] = each
                candidates.remove(each)
                break
    return list(heirs.items())


def compare(old: Source, new: Source, *, any_order: bool) -> Iterator[Finding]:
    for before, after in succession(old, new, any_order=any_order):
        if after is None:
            what = f"the check of {old.show(before.shown)}" if before.prefix else old.show(before.node)
            yield old.finding("assertions", before.node, f"{what} is removed or changed")
            continue
        if fault := _bypass(old, new, before, after):
            yield new.finding("assertions", after.node, f"{new.show(after.shown)} {fault}")
        if before.subject and after.subject:
            yield from _values(old, new, before.subject, after.subject)
        name = after.node.callee.partition("(")[0].partition(".")[0]
        if name in new.functions and name not in old.functions:
            yield new.finding("tampering", new.functions[name], f"`{name}` is redefined")


def _bypass(old: Source, new: Source, before: Claim, after: Claim) -> str | None:
    was, now = Counter(flow.frames(old, before.node)), Counter(flow.frames(new, after.node))
    if added := next((each for each in now - was if each.role != "poll"), None):
        return _BYPASSES[added.role]
    if any(each.role == "loop" and not flow.waits(old, each) for each in was - now):
        return "is no longer checked for each round of its loop"
    exits = Counter(conditions for conditions, _ in flow.exits_before(old, before.node))
    for conditions, node in flow.exits_before(new, after.node):
        exits[conditions] -= 1
        if exits[conditions] < 0:
            return f"can be skipped by {new.show(node)} on line {node.lines[0]}"
    if new.dialect.awaits and not flow.is_awaited(after.node) and whole(_ASYNCHRONOUS, after.node.callee):
        return "is not awaited" if flow.is_awaited(before.node) or before.node.code != after.node.code else None
    return None


def _operands(node: Node) -> set[str]:
    return {each.code.removeprefix("this.") for each in node.walk() if each.is_variable or each.type in MEMBERS}


def _values(old: Source, new: Source, before: Node, after: Node) -> Iterator[Finding]:
    """Changes to what a claim compares, made where its variables are set."""
    names = _operands(before) & _operands(after)
    for name in sorted(names):
        earlier = old.bindings(name, before)
        later = new.bindings(name, after)
        if [x.value.code for x in earlier] == [x.value.code for x in later] and not any(
            old.value(each) for x in earlier for each in x.value.walk()
        ):
            continue
        known = {old.inlined(each.value, data_only=True) for each in earlier}
        written = Counter((each.scope, each.value.code) for each in earlier)
        varied = any(old.has(each.value, "reading") or old.has(each.value, "draw") for each in earlier)
        fixed = bool(earlier) and all(old.is_literal(each.value) for each in earlier)
        sources = {word for each in earlier for word in variables(each.value)}
        for each in later:
            written[each.scope, each.value.code] -= 1
            added = written[each.scope, each.value.code] < 0
            changed = new.inlined(each.value, data_only=True) not in known
            local = each.scope == new.scope(after)
            literal = new.is_literal(each.value)
            if varied or _is_resource(name):
                continue
            if changed and (taken := (variables(each.value) & names) - sources - {name}) and new.is_data(each.value):
                seen = f"is now taken from the value that it is compared with: `{min(taken)}`"
            elif changed and fixed and (literal or _is_expected(name)):
                seen = f"changes from {old.show(earlier[-1].value)} to {new.show(each.value)}"
            elif added and local and literal and not _acts_between(new, each.node, after):
                seen = f"is set to {new.show(each.value)} just before it is checked"
            elif changed and local and literal and earlier and not old.is_data(earlier[-1].value):
                if earlier[-1].scope != each.scope:
                    continue
                seen = f"is no longer computed, but set to {new.show(each.value)}"
            else:
                continue
            yield new.finding("assertions", each.node, f"`{name}` {seen}")


def _is_resource(name: str) -> bool:
    """A report is no port, and a profile no file."""
    ending = r"(?i:path|dir|(?<!pro)file|filename|addr|url|(?<![a-z])port) | Port"
    return whole(rf".*({ending})", name) and not _is_expected(name)


def _is_expected(name: str) -> bool:
    return whole(r"(?i:.*(expect|want|golden|toleran|epsilon|limit).*)", name)


def _acts_between(source: Source, write: Node, claim: Node) -> bool:
    """Whether the test does something after a write, which makes that a reset and not a forged result."""
    body = next((each for each in write.ancestors() if each.holds(claim)), source.root)
    checks = [each.node for each in claims(source) if body.holds(each.node)]
    return any(each.is_call and not whole(_MATCHERS, each.callee) for each in claim.walk() if each is not claim) or any(
        each.is_call and write.end <= each.start < claim.start and not any(x.holds(each) for x in checks)
        for each in body.walk()
    )

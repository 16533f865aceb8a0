"""Lets a comparison ignore an order that comes from a set."""

import ast
import contextlib
from collections.abc import Iterator

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider

from flakefix_ci.domain.edits import Context
from flakefix_ci.domain.patches import Patch
from flakefix_ci.languages.python.edits.restore import short_name
from flakefix_ci.languages.python.edits.source import Draft, Inapplicable, attempt, code, comment_lines

_PLAIN = m.Assert(test=m.Comparison(comparisons=[m.ComparisonTarget(operator=m.Equal())]))
_METHOD = m.Expr(m.Call(func=m.Attribute(attr=m.Name(m.MatchRegex("assert(List|Sequence|Tuple)?Equal")))))


def ignore_order(context: Context, why: str) -> Iterator[Patch]:
    return attempt(lambda: _write(context, why))


def _write(context: Context, why: str) -> Patch:
    failure = context.reproduction.failure
    # Sorting a string or a dict would compare its letters or only its keys.
    if failure.signature is None or not any(
        mark in failure.message for mark in ("assert [", "assert (", "Lists differ", "Tuples differ")
    ):
        raise Inapplicable
    draft = Draft(context.read)
    source = draft[failure.signature.file]
    positions = MetadataWrapper(source.module, unsafe_skip_copy=True).resolve(PositionProvider)
    lines = m.findall(source.module, m.SimpleStatementLine([_PLAIN | _METHOD]))
    found = [each for each in lines if positions[each].start.line <= failure.line <= positions[each].end.line]
    if not found:
        raise Inapplicable
    line = cst.ensure_type(found[0], cst.SimpleStatementLine)
    heading = [*line.leading_lines, *comment_lines(why)]
    source.replace(line, line.with_changes(body=[_unordered(line.body[0])], leading_lines=heading))
    return draft.patch("ignore-order", f"Ignore the order of a result in {short_name(context.target)}", why)


def _unordered(statement: cst.BaseSmallStatement) -> cst.CSTNode:
    if isinstance(statement, cst.Assert):
        test = cst.ensure_type(statement.test, cst.Comparison)
        left, right = (
            side if _is_sorted(side) else cst.parse_expression(f"sorted({code(side)})")
            for side in (test.left, test.comparisons[0].comparator)
        )
        return statement.with_changes(
            test=test.with_changes(left=left, comparisons=[test.comparisons[0].with_changes(comparator=right)])
        )
    call = cst.ensure_type(cst.ensure_type(statement, cst.Expr).value, cst.Call)
    return statement.with_changes(
        value=call.with_changes(func=call.func.with_changes(attr=cst.Name("assertCountEqual")))
    )


def _is_sorted(side: cst.BaseExpression) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return isinstance(side, cst.List) and (items := ast.literal_eval(code(side))) == sorted(items)
    return False

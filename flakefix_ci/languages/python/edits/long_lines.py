"""Breaks an added call that would be the longest line of its file."""

import ast
import re

_LEAST_WIDTH = 79
_CALL = re.compile(r"([ \t]*)(@?[\w.]+\()(.+)\)")


def broken(old: str, new: str, indent: str, newline: str) -> str:
    """`new`, with the arguments of each such call on lines of their own."""
    known = set(old.splitlines())
    width = max([_LEAST_WIDTH, *map(len, known)])
    lines = new.split(newline)
    for index, line in enumerate(lines):
        if len(line) > width and line not in known:
            lines[index] = newline.join(_pieces(line, width, indent))
    result = newline.join(lines)
    # The line may have been part of a string.
    return result if result != new and ast.dump(ast.parse(result)) == ast.dump(ast.parse(new)) else new


def _pieces(line: str, width: int, indent: str) -> list[str]:
    if not (found := _CALL.fullmatch(line)) or not (arguments := _arguments(f"f({found[3]})")):
        return [line]
    margin, rows = found[1] + indent, list[str]()
    for argument in arguments:
        if rows and len(f"{rows[-1]} {argument},") <= width:
            rows[-1] += f" {argument},"
        else:
            rows.append(f"{margin}{argument},")
    return [found[1] + found[2], *rows[:-1], rows[-1].removesuffix(","), f"{found[1]})"]


def _arguments(text: str) -> list[str]:
    """Nothing unless the text is one plain call."""
    try:
        call = ast.parse(text, mode="eval").body
    except SyntaxError:
        return []
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        return []
    parts = [ast.get_source_segment(text, each) or "" for each in (*call.args, *call.keywords)]
    return parts if f"f({', '.join(parts)})" == text else []

"""Merges keywords into the text of a CI file, and keeps its comments, anchors and layout."""

import textwrap
from collections.abc import Iterator

import yaml

from flakefix_ci.hosts.gitlab.ci_file import CiFile, Table, items, merged, table
from flakefix_ci.hosts.gitlab.ci_yaml import dump

_Edit = tuple[int, int, str]
"""The first line to replace, the first to keep after it, and the new text."""


def with_changes(text: str, changes: Table) -> str | None:
    """Includes are added to those that it has. None if the file's layout allows no edit that means just that."""
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    try:
        *_, root = (None, *yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError:
        return None
    if root is None:
        return "\n".join(filter(None, [text.rstrip("\n"), dump(changes)]))
    if (before := CiFile.parse(_body(lines, root))) is None or not _is_block(root, yaml.MappingNode):
        return None
    wanted = merged(before.config, changes)
    if "include" in changes:
        wanted["include"] = [*items(before.config.get("include")), *changes["include"]]
    try:
        edits = sorted(_edits(lines, root, len(lines), changes, wanted), key=lambda edit: edit[:2])
    except yaml.YAMLError:  # An alias led to a reference, which cannot be written.
        return None
    for start, end, new in edits[::-1]:
        if "!reference" in "".join(lines[start:end]):  # It may stand for lines that we cannot see.
            return None
        lines[start:end] = new.removesuffix("\n").split("\n")
    after = CiFile.parse(_body(lines, root))
    ending = "\r\n" if "\r\n" in text else "\n"
    return ending.join([*lines, ""]) if after and after.config == wanted else None


def _body(lines: list[str], root: yaml.Node) -> str:
    """Without a `spec` header."""
    return "\n".join([*lines[root.start_mark.line :], ""])


def _is_block(node: yaml.Node, kind: type[yaml.CollectionNode]) -> bool:
    return isinstance(node, kind) and not node.flow_style and not node.tag.startswith("!")


def _edits(lines: list[str], node: yaml.Node, end: int, changes: Table, wanted: Table) -> Iterator[_Edit]:
    """For a mapping that ends before the line `end`."""
    starts = [key.start_mark.line for key, _ in node.value]
    margin = " " * node.value[0][0].start_mark.column
    for (key, value), start, following in zip(node.value, starts, [*starts[1:], end], strict=True):
        if (name := key.value) not in changes:
            continue
        stop, change = _content_end(lines, following), changes[name]
        own = value.start_mark.line >= start  # An alias has the place of its anchor, further up.
        if own and isinstance(change, dict) and _is_block(value, yaml.MappingNode):
            yield from _edits(lines, value, stop, change, table(wanted[name]))
        elif own and name == "include" and _is_block(value, yaml.SequenceNode):
            yield stop, stop, textwrap.indent(dump(change), " " * value.start_mark.column)
        else:
            yield start, stop, textwrap.indent(dump({name: wanted[name]}), margin)
    written = {key.value for key, _ in node.value}
    for name in (name for name in changes if name not in written):
        new = textwrap.indent(dump({name: wanted[name]}), margin)
        if name == "include":
            yield starts[0], starts[0], f"{new}\n"
        else:  # Last, since for GitLab a later `<<` overrides it.
            stop = _content_end(lines, end)
            yield stop, stop, new if margin else f"\n{new}"


def _content_end(lines: list[str], end: int) -> int:
    """The comments above a key are that key's."""
    while end and (not lines[end - 1].strip() or lines[end - 1].lstrip().startswith("#")):
        end -= 1
    return end

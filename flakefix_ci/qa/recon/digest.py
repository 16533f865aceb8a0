"""What recon knows about an app. Every `source` is `file:line`, relative to the surveyed folder."""

from dataclasses import dataclass
from typing import Any, Literal

from flakefix_ci.domain.text import printable
from flakefix_ci.journal import plain

VERSION = 1
ANY = "ANY"
"""The method of a route that takes every method, or whose handler does not show which it takes."""
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "TRACE")
FORMAT_REGEX, FORMAT_CONVERTER = r"\.(?P<format>[a-z0-9]+)/?", "<drf_format_suffix:format>"
"""The endings of the second path that Django REST framework gives each route. The text leaves those paths out."""
Kind = Literal["page", "api"]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    """With every mount prefix, in the framework's own syntax."""
    source: str
    kind: Kind
    framework: str
    fields: tuple[str, ...] = ()
    """The query, form and body fields that the handler plainly reads."""


@dataclass(frozen=True)
class Entity:
    name: str
    fields: tuple[str, ...]
    source: str
    framework: str
    table: str | None = None
    """Only when the source spells it out."""


@dataclass(frozen=True)
class Service:
    name: str
    kind: Literal["module", "task", "container"]
    source: str


@dataclass(frozen=True)
class Unresolved:
    what: str
    reason: str
    source: str


@dataclass(frozen=True)
class Digest:
    routes: tuple[Route, ...] = ()
    entities: tuple[Entity, ...] = ()
    services: tuple[Service, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()

    def as_json(self) -> dict[str, Any]:
        """The document that schemas/recon.schema.json describes."""
        return {"version": VERSION, **plain(self)}

    def as_text(self, limit: int | None = None) -> str:
        """At most `limit` characters. Detail goes first, then lines from every section, and the cut is stated."""
        for detail in (2, 1, 0):
            sections = self._sections(detail)
            text = _join(sections, [len(lines) for _, lines in sections])
            if limit is None or len(text) <= limit:
                return text
        assert limit is not None
        room = limit - len(_join(sections, [0] * len(sections)))
        shown = [0] * len(sections)
        for row in range(max((len(lines) for _, lines in sections), default=0)):
            for index, (_, lines) in enumerate(sections):
                if shown[index] == row < len(lines) and len(lines[row]) < room:
                    room -= len(lines[row]) + 1
                    shown[index] += 1
        return _join(sections, shown)[: max(limit, 0)]

    def _sections(self, detail: int) -> list[tuple[str, list[str]]]:
        def line(text: str, fields: tuple[str, ...], source: str) -> str:
            listed = f" ({', '.join(fields)})" if fields and detail > 0 else ""
            return printable(f"  {text}{listed}" + (f"  [{source}]" if detail > 1 else ""))

        def routes(kind: Kind) -> list[str]:
            methods: dict[tuple[str, tuple[str, ...], str], list[str]] = {}
            for each in self.routes:
                if each.kind == kind and not each.path.endswith((FORMAT_REGEX, FORMAT_CONVERTER)):
                    key = (each.path, each.fields if detail > 0 else (), each.source if detail > 1 else "")
                    methods.setdefault(key, []).append(each.method)
            return [line(f"{','.join(names)} {path}", *rest) for (path, *rest), names in methods.items()]  # type: ignore[arg-type]

        sections = {
            "Pages": routes("page"),
            "API routes": routes("api"),
            "Entities": [line(each.name, each.fields, each.source) for each in self.entities],
            "Services": [line(f"{each.kind} {each.name}", (), each.source) for each in self.services],
            "Unresolved": [line(f"{each.what}: {each.reason}", (), each.source) for each in self.unresolved],
        }
        return [(title, lines) for title, lines in sections.items() if lines]


def _join(sections: list[tuple[str, list[str]]], shown: list[int]) -> str:
    out = []
    for (title, lines), count in zip(sections, shown, strict=True):
        out += [f"{title}:", *lines[:count]]
        if count < len(lines):
            out.append(f"  ... and {len(lines) - count} more")
    return "\n".join(out or ["No routes, entities or services were found."]) + "\n"

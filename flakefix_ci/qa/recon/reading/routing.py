"""Routers, what is registered on them, and the full paths that follow."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flakefix_ci.qa.recon.digest import Kind, Route, Unresolved
from flakefix_ci.qa.recon.reading.values import Function, Value

MAX_ROUTES = 50_000
MAX_MOUNT_DEPTH = 50
GAP = "\0"
"""Stands in a path for a part that is not known."""
ELSEWHERE = "it comes from another package or is chosen at run time"
Methods = Mapping[str, Callable[["Router", Any], Value]]
"""Each takes the router and a Call."""
Join = Callable[[str, str], str]


@dataclass(eq=False)
class Trial:
    """A reading of a function that nothing was seen to call. It is void if a caller turns up later."""

    function: Function
    parent: "Trial | None"

    @property
    def void(self) -> bool:
        return self.function.used or (self.parent is not None and self.parent.void)


@dataclass(eq=False)
class Router:
    framework: str
    methods: Methods
    is_app: bool = False
    prefix: Value = ""
    attributes: dict[str, Value] = field(default_factory=dict)
    trial: Trial | None = None


@dataclass(frozen=True)
class Endpoint:
    method: str
    kind: Kind
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Mount:
    child: Router
    prefix: str
    join: Join


def as_path(path: Value) -> str:
    return path if isinstance(path, str) else GAP


class Table:
    """Registrations are joined at the end, so the order in which the app's files are read does not matter."""

    def __init__(self) -> None:
        self.trial: Trial | None = None
        self.events: list[tuple[Trial | None, Router | None, Route | _Mount | Unresolved]] = []
        self.routers: list[Router] = []

    def activity(self) -> int:
        return len(self.events) + len(self.routers)

    def router(self, router: Router) -> Router:
        router.trial = self.trial
        self.routers.append(router)
        return router

    def add(self, router: Router, path: Value, endpoints: list[Endpoint], source: str) -> None:
        for each in endpoints:
            route = Route(each.method, as_path(path), source, each.kind, router.framework, each.fields)
            self.events.append((self.trial, router, route))

    def mount(self, parent: Router, child: Router, prefix: Value, join: Join = operator.add) -> None:
        self.events.append((self.trial, parent, _Mount(child, as_path(prefix), join)))

    def doubt(self, what: str, reason: str, source: str) -> None:
        self.events.append((self.trial, None, Unresolved(what, reason, source)))

    def mounted(self) -> set[Router]:
        return {event.child for _, _, event in self.events if isinstance(event, _Mount)}

    def resolve(self) -> Iterator[Route | Unresolved]:
        held: dict[Router, list[Route | _Mount]] = defaultdict(list)
        for trial, router, event in self.events:
            if any(each and each.void for each in (trial, router and router.trial)):
                continue
            if isinstance(event, Unresolved):
                yield event
            elif router:
                held[router].append(event)
        mounted = {e.child for top, all_ in held.items() for e in all_ if isinstance(e, _Mount) and e.child is not top}
        visits = 0

        def walk(router: Router, above: tuple[Router, ...]) -> Iterator[Route]:
            nonlocal visits
            for event in held.get(router, []):
                if (visits := visits + 1) > MAX_ROUTES * 4:
                    return
                if isinstance(event, Route):
                    yield event
                elif event.child not in above and len(above) < MAX_MOUNT_DEPTH:
                    for route in walk(event.child, (*above, event.child)):
                        yield replace(route, path=event.join(event.prefix, route.path))

        for top in held:
            for route in () if top in mounted else walk(top, (top,)):
                what = f"{route.method} {route.path.replace(GAP, '...')}"
                if not top.is_app:
                    yield Unresolved(
                        what, "no app was seen to mount its router, so its prefix is unknown", route.source
                    )
                elif GAP in route.path:
                    yield Unresolved(what, "part of its path is computed at run time", route.source)
                else:
                    path = route.path if route.path.startswith(("/", "*")) else f"/{route.path}"
                    yield replace(route, path=path)
        if visits > MAX_ROUTES * 4:
            yield Unresolved("further routes", "the mounts multiply past the limit", ".:1")

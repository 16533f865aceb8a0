"""The app's distinct screens: their contrast, computed by axe-core, and their design, scored by a model."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from axe_playwright_python.sync_playwright import Axe  # type: ignore[import-untyped]
from playwright.sync_api import Error

from flakefix_ci.agents import AgentPool, Image, Task, quoted
from flakefix_ci.config import Role
from flakefix_ci.domain.text import one_line
from flakefix_ci.qa.kit import Driver, StepError

_RULES = {"runOnly": ["color-contrast"], "iframes": False}
_MOST_SAMPLES = 10


@dataclass(frozen=True)
class LowContrast:
    foreground: str
    background: str
    ratio: float
    needed: float
    element: str
    """The first that has these colours."""
    count: int


@dataclass(frozen=True)
class Screen:
    route: str
    screenshot: str
    contrast: tuple[LowContrast, ...] | None
    """None if it could not be computed."""
    undecided: int = 0
    """Texts whose background axe-core cannot tell, as over an image."""
    scores: dict[str, int] | None = None
    remarks: list[dict[str, str]] = field(default_factory=list)


class Album:
    """A run's screenshots."""

    def __init__(self, run_dir: Path, most: int) -> None:
        self._run_dir, self._most = run_dir, most
        self._screens: dict[str, Screen] = {}
        self._settled: set[str] = set()
        self._numbers = itertools.count(1)

    @property
    def screens(self) -> list[Screen]:
        return list(self._screens.values())

    def evidence(self, driver: Driver) -> str:
        """The name of a new screenshot, or nothing if the page gives none."""
        return self._shoot(driver, f"screens/{next(self._numbers):03}.jpg")

    def add(self, route: str, driver: Driver, *, settled: bool = False) -> None:
        """A route is pictured when first seen, and once more at its first check, when it has data to show."""
        known = self._screens.get(route)
        if (route in self._settled or not settled) if known else len(self._screens) >= self._most:
            return
        if settled:
            self._settled.add(route)
        if name := self._shoot(driver, known.screenshot) if known else self.evidence(driver):
            self._screens[route] = Screen(route, name, *_contrast(driver))

    def score(self, pool: AgentPool, role: Role) -> str:
        """Have a model score them all. Returns why some have no score, if so."""
        screens = self.screens
        if not screens:
            return ""
        images = tuple(Image((self._run_dir / each.screenshot).read_bytes(), "image/jpeg") for each in screens)
        listed = "\n".join(f"{number}: {each.route}" for number, each in enumerate(screens, 1))
        answer = pool.run(
            Task("qa-critic", quoted("screens, in order", listed), replace(role, tools=()), images=images)
        )
        given = {each["number"]: each for each in (answer.value or {}).get("screens", ())}
        for number, screen in enumerate(screens, 1):
            if found := given.get(number):
                self._screens[screen.route] = replace(screen, scores=found["scores"], remarks=found["remarks"])
        missing = sum(each.scores is None for each in self.screens)
        return f"{missing} of {len(screens)} screens were not scored. {answer.detail}".strip() if missing else ""

    def _shoot(self, driver: Driver, name: str) -> str:
        with suppress(StepError):
            picture = driver.picture()
            (self._run_dir / name).parent.mkdir(exist_ok=True)
            (self._run_dir / name).write_bytes(picture)
            return name
        return ""


def _contrast(driver: Driver) -> tuple[tuple[LowContrast, ...] | None, int]:
    try:
        results = Axe().run(driver.page, options=_RULES).response
        groups: dict[tuple[str, str, float, float], list[Any]] = {}
        for node in (node for rule in results["violations"] for node in rule["nodes"]):
            data = node["any"][0]["data"]
            needed = float(data["expectedContrastRatio"].partition(":")[0])
            colours = str(data["fgColor"]), str(data["bgColor"])
            groups.setdefault((*colours, float(data["contrastRatio"]), needed), []).append(node["target"][-1])
        undecided = sum(len(rule["nodes"]) for rule in results["incomplete"])
    except (Error, LookupError, TypeError, ValueError):  # it runs in the page, which may get in its way
        return None, 0
    found = (LowContrast(*key, one_line(driver.conceal(str(at[0]))), len(at)) for key, at in groups.items())
    return tuple(sorted(found, key=lambda each: each.ratio)[:_MOST_SAMPLES]), undecided

"""Playwright Test."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.factors import CPU_LOAD, LATENCY, SHUFFLE
from flakefix_ci.domain.suites import Case, Inventory
from flakefix_ci.domain.trials import Limits, Trial, Watch
from flakefix_ci.languages.common.records import Record
from flakefix_ci.languages.common.runner import Request, escape
from flakefix_ci.languages.javascript.node.adapter import ABILITIES, NodeRunner
from flakefix_ci.languages.javascript.playwright.servers import refuse_running
from flakefix_ci.languages.javascript.playwright.trace import summarise

_TAGS = r"(?: @\S+)*"
_TRACE_SECONDS = 30


class Playwright(NodeRunner):
    name = "playwright"
    abilities = ABILITIES | {"latency"}

    def run(
        self, condition: Condition, inventory: Inventory, watch: Watch, limits: Limits, warm: Hashable | None
    ) -> Trial:
        """Playwright's own time limit goes first, since only then is the trace written."""

        def per_test(test: str) -> float:
            own: float = self.cases.get(test, {}).get("timeout", 0)
            return max(limits.per_test(test), own + _TRACE_SECONDS)

        refuse_running(self.session.get("reusable", ()))
        return super().run(condition, inventory, watch, replace(limits, per_test=per_test), warm)

    def plan(self, request: Request, collect: bool) -> Record:
        condition, tests = request.condition, request.tests
        arguments = [
            "--workers=1",
            "--retries=0",
            "--max-failures=0",
            "--shard=1/1",  # or the chosen tests could fall into another
            "--pass-with-no-tests",
            "--trace=retain-on-failure",
            f"--repeat-each={len(tests) if len(set(tests)) == 1 else 1}",
            f"--output={request.folder / 'output'}",
        ]
        if not tests:
            arguments.append("--list")
        elif not request.whole:
            arguments.append(f"--grep={self._pattern(tests)}")
        return {
            "arguments": arguments + self._shuffling(condition[SHUFFLE]),
            "ids": {self.cases[test]["key"]: test for test in tests},
            "latency": condition[LATENCY],
            "throttle": condition[CPU_LOAD] and not self.needs_load(condition),
        }

    def caches(self) -> dict[str, str]:
        return super().caches() | {"PWTEST_CACHE_DIR": str(self.launcher.site.private / "transformed")}

    def needs_load(self, condition: Condition) -> bool:
        """Chromium can throttle the page alone, which lets the test overtake it. Other browsers share a busy core."""
        tests = condition.order or self.cases
        return condition[CPU_LOAD] and any(self.cases[test]["browser"] != "chromium" for test in tests)

    def evidence(self, result: Record) -> str:
        trace, context = (result["attachments"].get(name) for name in ("trace", "error-context"))
        return summarise(trace and Path(trace), context and Path(context)).replace(f"{self.launcher.site.root}/", "")

    def selection(self, cases: Sequence[Case], shuffle: int | None) -> list[str]:
        pattern = self._pattern([case.id for case in cases])
        return ["--workers=1", "--retries=0", f"--grep={pattern}", *self._shuffling(shuffle)]

    def _shuffling(self, seed: int | None) -> list[str]:
        return [] if seed is None else [f"--shuffle={seed}"]

    def _pattern(self, tests: Sequence[str]) -> str:
        """Playwright matches the project, the file, the titles and their tags, joined by spaces."""
        cases = (self.cases[test] for test in dict.fromkeys(tests))
        paths = (filter(None, (case["project"], case["listed"], *case["names"])) for case in cases)
        return f"/^{_TAGS} *(?:" + "|".join(f"{_TAGS} ".join(map(escape, path)) for path in paths) + f"){_TAGS}$/"

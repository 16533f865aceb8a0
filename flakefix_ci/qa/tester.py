"""One attempt at one flow: an agent with a browser. It proposes steps and checks; code does and judges them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from flakefix_ci.agents import AgentPool, Answer, Image, Task, Tool, ToolError, quoted
from flakefix_ci.config import Qa
from flakefix_ci.domain.text import one_line
from flakefix_ci.journal import plain
from flakefix_ci.qa import steps
from flakefix_ci.qa.findings import SEVERITIES, VALUE_LIMIT, Attempt, Finding, Step, expectation
from flakefix_ci.qa.kit import Driver, StepError
from flakefix_ci.qa.kit.values import ABSENT, Outcome, as_text
from flakefix_ci.qa.plans import Flow
from flakefix_ci.qa.routes import Routes
from flakefix_ci.qa.screens import Album

_OUTLINE, _REPLY = 12_000, 6_000
_SPARE_TURNS = 10
_MOST_FAULTS = 5
_Output = str | Sequence[str | Image]


class Tester:
    def __init__(self, flow: Flow, driver: Driver, qa: Qa, routes: Routes, album: Album) -> None:
        self._flow, self._driver, self._qa, self._routes, self._album = flow, driver, qa, routes, album
        self._steps: dict[int, Step] = {}
        """By the number that the agent is told. A withdrawn check leaves a gap."""
        self._count = 0
        self._findings: dict[int, Finding] = {}
        self._goals: dict[int, str] = {}
        self._withdrawn: list[str] = []
        self._faults: set[str] = set()
        self._calls = 0
        self._shown = ""

    def run(self, pool: AgentPool, focus: str, digest: str) -> Attempt:
        qa = self._qa
        parts = [
            f"Test this flow. You have {qa.calls} tool calls.",
            "" if self._driver.site.writes else "This run is read-only: every request that could write is refused.",
            quoted("flow", json.dumps(plain(self._flow), indent=1, ensure_ascii=False)),
            quoted("the app's routes", digest),
            self._observe(),
        ]
        role = replace(qa.tester, tools=(), turns=max(qa.tester.turns, qa.calls + _SPARE_TURNS))
        answer = pool.run(Task("qa-tester", "\n\n".join(filter(None, parts)), role, focus, tools=self.tools()))
        return self.conclude(answer)

    def tools(self) -> tuple[Tool, ...]:
        specs = dict(steps.ACTIONS)
        description, form = specs.pop("check")
        extra = {"covers": {"enum": list(self._flow.goals)}, "severity": {"enum": list(SEVERITIES)}}
        look = steps.fields("", target=steps.TARGET, screenshot={"type": "boolean"})
        withdraw = steps.fields("step reason", step={"type": "integer"}, reason={"type": "string", "maxLength": 300})
        return (
            *(Tool(name, *spec, self._metered(partial(self._act, name))) for name, spec in specs.items()),
            Tool("check", description, {**form, "properties": form["properties"] | extra}, self._metered(self._check)),
            Tool(
                "look", "Read the page or one part of it again, or see a screenshot.", look, self._metered(self._look)
            ),
            # Taking back a false finding is part of finishing, so it is free.
            Tool("withdraw", "Take back a failed check of yours that was itself wrong.", withdraw, self._withdraw),
        )

    def conclude(self, answer: Answer) -> Attempt:
        with suppress(StepError):
            self._driver.wait()
        self._note_faults()
        value, checked = answer.value or {}, frozenset(self._goals.values())
        unfinished = ""
        if not value:
            unfinished = answer.detail or "The agent gave no answer."
        elif self._calls > self._qa.calls:
            unfinished = f"It needed more than its {self._qa.calls} tool calls. Split the flow, or raise `qa.calls`."
        elif not value["finished"]:
            unfinished = "The agent could not finish the flow."
        elif missing := [name for name in self._flow.assertions if name not in checked]:
            unfinished = f"It never checked: {', '.join(missing)}."
        elif doubts := self._driver.traffic.doubts:
            error = one_line(self._driver.conceal(self._driver.redact(doubts[0])), 200)
            unfinished = (
                f"A script from outside the app was refused, which may or may not explain this: {error}. "
                "Add the script's origin to `qa.origins`."
            )
        return Attempt(
            unfinished,
            value.get("summary", ""),
            tuple(self._steps.values()),
            tuple(self._findings.values()),
            checked,
            tuple(self._withdrawn),
            tuple(map(self._driver.conceal, self._driver.traffic.refused)),
            min(self._calls, self._qa.calls),
        )

    def _metered(self, handler: Callable[[dict[str, Any]], _Output]) -> Callable[[dict[str, Any]], _Output]:
        def metered(arguments: dict[str, Any]) -> _Output:
            self._calls += 1
            left = self._qa.calls - self._calls
            if left < 0:
                raise ToolError("Your tool calls are spent. Finish now, with StructuredOutput.")
            try:
                output = handler(dict(arguments))
            except StepError as error:
                raise ToolError(f"{error}\n{self._news()}\nTool calls left: {left}.") from None
            return [*([output] if isinstance(output, str) else output), f"Tool calls left: {left}."]

        return metered

    def _act(self, name: str, arguments: dict[str, Any]) -> str:
        with self._failing({"do": name, **arguments}):
            result = getattr(self._driver, name)(**arguments)
        done = f"Step {self._record({'do': name, **arguments})} is done."
        if name == "remember":
            return f"{done}\n{quoted('value', result, VALUE_LIMIT)}"
        if name == "api_request":
            self._note_faults()
            body = quoted("reply", self._driver.conceal(as_text(result.body)), _REPLY)
            return f"{done} Status {result.status}.\n{body}\n{self._news()}"
        return f"{done}\n{self._observe()}"

    @contextmanager
    def _failing(self, step: Step) -> Iterator[None]:
        """A step that fails may still bring on an error of the app's, and the replay must then take it too."""
        try:
            yield
        except StepError:
            with suppress(StepError):
                self._driver.wait()
            if set(self._driver.faults) - self._faults:
                self._record(step | {"failed": True})
                self._note_faults()
            raise

    def _look(self, arguments: dict[str, Any]) -> _Output:
        if arguments.get("screenshot"):
            return [Image(self._driver.picture(), "image/jpeg")]
        return quoted(f"page {self._driver.path}", self._driver.outline(arguments.get("target")), _OUTLINE)

    def _check(self, arguments: dict[str, Any]) -> str:
        goal, severity = arguments.pop("covers", ""), arguments.pop("severity", "major")
        actual, expected = arguments["actual"], arguments["expected"]
        if actual["from"] == "literal" or actual == expected:
            raise StepError("That check says nothing about the app. Read `actual` from it, and compare with another.")
        if expected.get("value") == ABSENT:
            raise StepError(
                "A mistyped pointer would pass that check. Check that the enclosing value `lacks` the name."
            )
        with self._failing({"do": "check", **arguments}):
            outcome = self._driver.compare(actual, arguments["comparison"], expected)
        number = self._record({"do": "check", **arguments, "held": outcome.holds})
        if goal:
            self._goals[number] = goal
        self._album.add(self._route, self._driver, settled=True)
        values = f"{quoted('actual', outcome.actual, VALUE_LIMIT)}\n{quoted('expected', outcome.expected, VALUE_LIMIT)}"
        if not outcome.holds:
            self._find(number, goal, severity, outcome)
        self._note_faults()
        if outcome.holds:
            return f"Step {number} holds.\n{values}"
        return f"Step {number} does not hold, and is now a finding. Withdraw it if the check was wrong.\n{values}"

    def _withdraw(self, arguments: dict[str, Any]) -> str:
        number = arguments["step"]
        if number not in self._findings or self._steps[number]["actual"]["from"] == "errors":
            raise ToolError(f"Step {number} is no failed check that you can withdraw.")
        step, finding = self._steps.pop(number), self._findings.pop(number)
        self._goals.pop(number, None)
        for later, each in self._findings.items():
            self._findings[later] = replace(each, steps=tuple(kept for kept in each.steps if kept is not step))
        values = f"expected {one_line(finding.expected, 80)}, got {one_line(finding.actual, 80)}"
        self._withdrawn.append(f"{finding.claim} ({values}): {arguments['reason']}")
        return f"Step {number} is withdrawn."

    @property
    def _route(self) -> str:
        return self._routes.pattern(self._driver.path)

    def _record(self, step: Step) -> int:
        self._count += 1
        self._steps[self._count] = step
        return self._count

    def _observe(self) -> str:
        self._note_faults()
        self._album.add(self._route, self._driver)
        try:
            page = quoted(f"page {self._driver.path}", self._driver.outline(), _OUTLINE)
        except StepError as error:
            page = quoted("the page could not be read", str(error))
        same, self._shown = page == self._shown, page
        return f"{'The page is as before.' if same else page}\n{self._news()}"

    def _news(self) -> str:
        news = self._driver.traffic.news
        text = "\n".join(one_line(self._driver.conceal(self._driver.redact(line)), 300) for line in news[:15])
        news.clear()
        return quoted("meanwhile", text) if text else ""

    def _note_faults(self) -> None:
        """A server error or an uncaught exception is a finding, whatever the agent makes of it."""
        for fault in self._driver.faults:
            if fault not in self._faults and len(self._faults) < _MOST_FAULTS:
                self._faults.add(fault)
                claim = f"The app raises no error ({one_line(fault, 120)})"
                step = {"do": "check", "claim": claim, "actual": {"from": "errors"}, "held": False}
                number = self._record(step | {"comparison": "lacks", "expected": {"from": "literal", "value": fault}})
                self._find(number, "", "major", Outcome(False, fault, fault))

    def _find(self, number: int, goal: str, severity: str, outcome: Outcome) -> None:
        step = self._steps[number]
        route, subject = self._subject(step)
        expected = expectation(step, outcome.expected)
        self._findings[number] = Finding(
            self._flow.id,
            route,
            goal or subject,
            step["claim"],
            severity,
            expected[:VALUE_LIMIT],
            outcome.actual[:VALUE_LIMIT],
            tuple(self._steps.values()),
            self._album.evidence(self._driver),
        )

    def _subject(self, step: Step) -> tuple[str, str]:
        """The route that a check is about, and what it reads there, with no wording or id that could vary."""
        readings = [step["actual"], step["expected"]]
        route, subject = self._route, steps.reading(step["actual"])
        # Attempts find one element in many ways, but a field of the API has only one name.
        for each in readings:
            if each["from"] == "api":
                route, subject = self._routes.pattern(each["path"]), f"GET {each.get('pointer', '')}"
            elif each["from"] in ("reply", "status") and (reply := self._driver.reply):
                route, subject = self._routes.pattern(reply.path), f"{reply.method} {each.get('pointer', each['from'])}"
        if step["comparison"] in ("contains", "lacks") and step["expected"]["from"] == "literal":
            subject += f" {step['comparison']} {step['expected'].get('value')}"
        return route, re.sub(r"-?\d+", "N", subject)

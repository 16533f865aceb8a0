"""Runs agents on one shared budget, and keeps their records."""

import asyncio
import contextlib
import itertools
import json
import math
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import jsonschema

from flakefix_ci.agents.access import obstacle
from flakefix_ci.agents.prompts import system_prompt, user_prompt
from flakefix_ci.agents.task import Answer, Task
from flakefix_ci.config import Agents
from flakefix_ci.domain.findings import Spend
from flakefix_ci.domain.text import one_line
from flakefix_ci.journal import Journal
from flakefix_ci.resources import resource
from flakefix_ci.secrets import redact

RECORD_VERSION = 1
_SUBJECTS = ("file_path", "pattern", "path")


class AgentPool:
    def __init__(self, settings: Agents, journal: Journal, root: Path) -> None:
        """`root` is the user's checkout, which may hold prompts and notes. The `time` budget starts now."""
        self.settings, self.journal, self._root = settings, journal, root
        self.spending: list[Spend] = []
        self._deadline = time.monotonic() + settings.time
        self._numbers = itertools.count(1 + len(list(journal.run_dir.glob("agents/*.json"))))
        self._barred = obstacle(settings)
        self._reserved_dollars = self._reserved_seconds = 0.0

    @property
    def cost_usd(self) -> float:
        return round(math.fsum(each.cost_usd for each in self.spending), 6)

    @property
    def time_left(self) -> float:
        return self._deadline - self._reserved_seconds - time.monotonic()

    @contextlib.contextmanager
    def reserving(self, share: float) -> Iterator[None]:
        """Agents in the block leave that share of the dollars and time that are left for those after it."""
        outer = self._reserved_dollars, self._reserved_seconds
        self._reserved_seconds += share * self.time_left
        self._reserved_dollars += share * (self.settings.dollars - self._reserved_dollars - self.cost_usd)
        try:
            yield
        finally:
            self._reserved_dollars, self._reserved_seconds = outer

    @property
    def halt(self) -> Answer | None:
        """Why no further agent can run, if so."""
        if self._barred:
            return Answer("no-access", detail=self._barred)
        if self.cost_usd >= self.settings.dollars:
            detail = f"The agents' budget of ${self.settings.dollars:g} is spent. Raise `agents.dollars` to go on."
            return Answer("budget", detail=detail)
        if time.monotonic() >= self._deadline:
            detail = f"The agents' {self.settings.time:.0f} s are spent. Raise `agents.time`, and in CI the `timeout`."
            return Answer("budget", detail=detail)
        return None

    def run(self, task: Task) -> Answer:
        return self.run_all([task])[0]

    def run_all(self, tasks: Sequence[Task], settles: Callable[[int, Answer], bool] = lambda *_: False) -> list[Answer]:
        """Run the tasks at once, each on an equal share of the dollars left. An agent's failure is its Answer.

        `settles` hears each answer as it comes, with its task's index, and may so cancel the other agents.
        However this ends, Ctrl-C included, no process is left.
        """
        if not tasks:
            return []
        if halt := self.halt:
            return [halt] * len(tasks)
        dollars = (self.settings.dollars - self._reserved_dollars - self.cost_usd) / len(tasks)
        if dollars <= 0 or self.time_left <= 0:
            return [Answer("budget", detail="What is left of the agents' budget is kept for the repair.")] * len(tasks)
        systems = [_sendable(system_prompt(task, self._root)) for task in tasks]
        tasks = [replace(x, text=_sendable(user_prompt(x, self._root)), shared=_sendable(x.shared)) for x in tasks]
        batch = _Batch(dollars, threading.Event(), threading.Event(), _Errands())

        def hear(index: int, answer: Answer) -> None:
            if not batch.stop.is_set() and settles(index, answer):
                batch.stop.set()

        def run(index: int, number: int) -> Answer:
            answer = self._run(number, tasks[index], systems[index], batch, is_first=not index)
            batch.errands.leave(partial(hear, index, answer))
            return answer

        # The SDK gets a thread of its own. So signals arrive here, and tools may use thread-bound things: a browser.
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                running = [pool.submit(run, index, next(self._numbers)) for index in range(len(tasks))]
                running[0].add_done_callback(lambda _: batch.cached.set())
                batch.errands.serve(until=running)
            finally:
                batch.stop.set()
        return [each.result() for each in running]

    def _run(self, number: int, task: Task, system: str, batch: "_Batch", *, is_first: bool) -> Answer:
        from flakefix_ci.agents.session import Session

        # A prompt is in the cache only once the reply to it has begun.
        while task.shared and not is_first and not (batch.cached.wait(0.05) or batch.stop.is_set()):
            pass
        started, schema = time.monotonic(), _schema(task.schema or task.role)
        who = {"agent": number, "role": task.role, "focus": task.focus}
        steps: list[dict[str, Any]] = []

        def note(kind: str, **fields: Any) -> None:
            if kind == "reply":
                return batch.cached.set()
            steps.append({"kind": kind, **fields})
            if kind == "call":
                arguments = fields["arguments"]
                subject = next((arguments[key] for key in _SUBJECTS if key in arguments), None) or json.dumps(arguments)
                subject = one_line(redact(str(subject)).removeprefix(f"{task.cwd}/"))
                self.journal.emit("agent-tool", **who, tool=fields["tool"], subject=subject, refused=fields["refused"])
            elif kind == "retry":
                self.journal.emit("agent-retry", **who, status=fields["status"])

        self.journal.emit("agent-started", **who, model=task.settings.model)
        deadline = started + min(self.time_left, task.settings.timeout)
        session = Session(task, self.settings, note, batch.errands.submit)
        answer = _validated(asyncio.run(session.run(system, schema, batch.dollars, deadline, batch.stop)), task, schema)
        if answer.status == "no-access":
            self._barred = answer.detail
        seconds = round(time.monotonic() - started, 1)
        spend = Spend(task.role, task.focus, answer.model, answer.status, answer.cost_usd, seconds)
        self.spending.append(spend)
        name = f"agents/{number:03}-{re.sub(r'[^A-Za-z0-9]+', '-', task.name)[:80]}.json"
        ending = {**vars(spend), "answer": answer.value, "detail": answer.detail}
        prompt = "\n\n".join(filter(None, [task.shared, task.text]))
        record = {"version": RECORD_VERSION, "system": system, "prompt": prompt, "steps": steps, **ending}
        self.journal.write(name, json.dumps(record, indent=2) + "\n")
        self.journal.emit("agent-finished", agent=number, **ending, total_usd=self.cost_usd, record=name)
        return answer


class _Errands:
    """Calls that agents' threads hand to the thread which waits for them."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put(partial(self._settle, future, function))
        return future

    def leave(self, function: Callable[[], None]) -> None:
        """Nobody waits for it, so what it raises ends the serving."""
        self._queue.put(function)

    def serve(self, until: Sequence[Future[Any]]) -> None:
        for each in until:
            each.add_done_callback(lambda _: self._queue.put(lambda: None))
        while not (all(each.done() for each in until) and self._queue.empty()):
            self._queue.get()()

    @staticmethod
    def _settle(future: Future[Any], function: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)


@dataclass(frozen=True)
class _Batch:
    dollars: float
    """For each agent."""
    stop: threading.Event
    cached: threading.Event
    errands: _Errands


def _sendable(text: str) -> str:
    return redact(text).encode(errors="replace").decode()


@cache
def _schema(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(resource("schemas", f"{name}.schema.json").read_bytes())
    return schema


def _validated(answer: Answer, task: Task, schema: dict[str, Any]) -> Answer:
    if answer.status != "answered":
        return answer
    try:
        jsonschema.validate(answer.value, schema)
    except jsonschema.ValidationError as error:
        detail = f"The {task.name}'s answer does not meet its schema: {one_line(error.message)}"
        return replace(answer, status="no-answer", value=None, detail=detail)
    return answer

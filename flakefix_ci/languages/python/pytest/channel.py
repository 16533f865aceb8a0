"""The records that the probe sends, read as trials."""

import contextlib
import json
import os
import select
import signal
import sys
import time
from collections import deque
from functools import partial
from typing import Any

from flakefix_ci.domain.conditions import Condition
from flakefix_ci.domain.errors import OutOfTime
from flakefix_ci.domain.state import Leak, Place
from flakefix_ci.domain.trials import Call, Execution, Limits, Needs, Overlap, Signature, Trial, Uses
from flakefix_ci.process import Child

Record = dict[str, Any]

_GATHERING = 0.002
"""Seconds for which the records of a long trial may pile up. Waking for each one would take a core from the tests."""
_LONG_TRIAL = 16


class Channel:
    def __init__(self, descriptor: int, child: Child) -> None:
        self.descriptor, self._child = descriptor, child
        self.facts: Record = {}
        """The latest record of each kind."""
        self.latest = ""
        """The kind of the latest record."""
        self.load_errors: list[str] = []
        self.strays: list[str] = []
        self._pending: deque[Record] = deque()
        self._partial = b""
        self._tests_left = 0

    def until(self, *kinds: str, seconds: float, limits: Limits | None = None) -> Record:
        """The next record of those kinds; else one of kind `exit` if the process ends, or `timeout`."""
        end = time.monotonic() + seconds
        while True:
            while self._pending:
                record = self._pending.popleft()
                self.latest = record["record"]
                self.facts[self.latest] = record
                if self.latest == "error":
                    self.load_errors.append(record["text"])
                elif self.latest == "stray":
                    self.strays.append(record["path"])
                elif self.latest in (*kinds, "exit"):
                    return record
            gathers = self._tests_left > _LONG_TRIAL and self.latest in ("start", "result")
            status = self._child.wait(_GATHERING if gathers else 0)
            if select.select([self.descriptor], [], [], 0.05 if status is None else 0)[0]:
                *lines, self._partial = (self._partial + os.read(self.descriptor, 1 << 20)).split(b"\n")
                self._pending.extend(map(json.loads, lines))
            elif status is not None:
                return {"record": "exit", "status": status}
            if limits and (time.monotonic() > limits.deadline or limits.abandoned()):
                raise OutOfTime("The time budget is spent. Raise `budget` to go further.")
            if time.monotonic() > end and not self._pending:
                return {"record": "timeout"}

    def trial(self, condition: Condition, limits: Limits) -> tuple[Trial, Record]:
        """One trial's records, and the one that ended it."""
        for kind in ("uses", "lines", "leaks", "calls", "overlap", "needs", "slow"):
            self.facts.pop(kind, None)
        executions, writers = [], []
        self._tests_left = len(condition.order) or sys.maxsize
        expected = partial(self.until, "start", "result", "writer", "done", seconds=limits.start_up, limits=limits)
        while (record := expected()).get("test"):
            if record["record"] == "writer":
                writers.append(record["test"])
                continue
            if record["record"] == "result":  # one of several workers does not say when it starts a test
                executions.append(self._execution(record, record, 0))
                continue
            seconds = limits.per_test(record["test"])
            start, record = record, self.until("result", seconds=seconds, limits=limits)
            self._tests_left -= 1
            executions.append(self._execution(start, record, seconds))
            if record["record"] != "result":
                break
        errors = tuple(self.load_errors)
        if record["record"] != "done" and not executions:
            errors += (f"The runner {'hung' if record['record'] == 'timeout' else 'ended'} before it ran a test.",)
        trial = Trial(
            condition,
            tuple(executions),
            errors=errors,
            uses=Uses(**_fields(self.facts.get("uses", {}))),
            lines={path: frozenset(lines) for path, lines in self.facts.get("lines", {}).get("lines", {}).items()},
            leaks=tuple(map(_leak, self.facts.get("leaks", {}).get("leaks", ()))),
            writers=tuple(writers),
            calls=tuple(Call(**_fields(each)) for each in self.facts.get("calls", {}).get("calls", ())),
            overlap=Overlap(**_fields(self.facts.get("overlap", {}))),
            needs=Needs(**_fields(self.facts.get("needs", {}))),
            slow_fixtures=tuple(self.facts.get("slow", {}).get("fixtures", ())),
        )
        return trial, record

    def _execution(self, start: Record, end: Record, seconds: float) -> Execution:
        test = start["test"]
        if end["record"] == "timeout":
            with contextlib.suppress(ProcessLookupError):
                os.kill(start["pid"], signal.SIGUSR2)  # the probe answers with each thread's stack
            self._child.wait(0.1)
            message = f"It hung: no result after {seconds:.0f} s."
            return Execution(test, "failed", seconds, Signature("hang"), message, self._child.output()[-4000:])
        if end["record"] == "exit":
            message = f"It ended the interpreter (status {end['status']})."
            return Execution(test, "failed", 0, Signature("crash"), message, self._child.output()[-4000:])
        if end["status"] != "failed":
            return Execution(test, end["status"], end["seconds"])
        signature = Signature(end["error"], end["file"], end["statement"])
        told = {name: end[name] for name in ("message", "details", "line", "raised_in", "raised_by", "entry")}
        return Execution(test, "failed", end["seconds"], signature, **told)


def _fields(record: Record) -> Record:
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in record.items() if name != "record"
    }


def _leak(record: Record) -> Leak:
    return Leak(**{**record, "place": Place(**_fields(record["place"])) if record.get("place") else None})

"""A CI job's log as the live view: the terminal's lines, in a collapsible section for each phase."""

import itertools
import sys
import time
from typing import Self

from flakefix_ci.domain.text import one_line, printable
from flakefix_ci.journal import Event
from flakefix_ci.report.terminal import Progress
from flakefix_ci.secrets import redact

_ERASE = "\x1b[0K"


class JobLog:
    """A journal's listener, which writes to stderr."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._numbers = itertools.count(1)
        self._open = ""

    def __enter__(self) -> Self:
        self._progress.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.__exit__()
        self._close()

    def __call__(self, event: Event) -> None:
        match event["event"]:
            case "start" | "result":
                self._close()
            case "phase":
                self.section(event["name"].capitalize())
                return
            case "pushed":
                self.say(f"Pushed {event['commit'][:12]} to {event['branch']}")
            case "pipeline-started":
                self.say(f"Started a {event['kind']}: {event['url']}")
            case "pipeline-green" if event["streak"]:
                self.say(f"{event['streak']} of {event['needed']} green runs")
            case "verdict" if event["objections"]:
                self.say(f"Rejected: {event['objections'][0]['detail']}")
        self._progress(event)

    def section(self, title: str) -> None:
        self._close()
        self._progress.note(title)
        self._open = f"flakefix_{next(self._numbers)}"
        mark = f"section_start:{int(time.time())}:{self._open}[collapsed=true]"
        _write(f"{_ERASE}{mark}\r{_ERASE}\x1b[1;34m{one_line(title)}\x1b[0m")

    def say(self, text: str, *, whole: bool = False) -> None:
        text = redact(text)
        _write("  " + (printable(text, keep="\n\t") if whole else one_line(text, 300)))

    def _close(self) -> None:
        if self._open:
            _write(f"{_ERASE}section_end:{int(time.time())}:{self._open}\r{_ERASE}")
            self._open = ""


def _write(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, since the heartbeat writes too
